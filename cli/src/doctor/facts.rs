//! What the checks look at. Of each worker it reads only the `EgressNode`, unless that worker is in trouble.

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use mooring_crds::{
    EgressNode, StaticGatewayConfiguration,
    cluster::EgressClusterStatus,
    names::{CONTROLLER, DAEMON, NODE_READY_LABEL},
};

use crate::read::{self, GatewayNode};

/// Other engines' policies, by group and plural. The chart's roles list the same.
const FOREIGN_POLICIES: [(&str, &[&str]); 4] = [
    ("cilium.io", &["ciliumnetworkpolicies", "ciliumclusterwidenetworkpolicies"]),
    ("crd.projectcalico.org", &["networkpolicies", "globalnetworkpolicies"]),
    ("crd.antrea.io", &["networkpolicies", "clusternetworkpolicies"]),
    ("policy.networking.k8s.io", &["adminnetworkpolicies", "baselineadminnetworkpolicies", "clusternetworkpolicies"]),
];

/// Where a list serves only to name examples, this many are read.
const SAMPLE: u32 = 200;

pub struct Facts {
    pub server: (String, String),
    pub overview: Option<EgressClusterStatus>,
    pub controllers: Vec<Deployment>,
    pub lease: Option<Lease>,
    pub upstream: Vec<Deployment>,
    pub daemon_sets: Vec<DaemonSet>,
    /// Some of the daemons' pods, if any is unavailable.
    pub daemon_pods: Vec<Pod>,
    pub gateways: Vec<StaticGatewayConfiguration>,
    pub gateway_nodes: Vec<GatewayNode>,
    pub egress_nodes: Vec<EgressNode>,
    /// Some of the Linux nodes that are not labelled as ready for Mooring.
    pub unready_nodes: Vec<Node>,
    /// The resources of other policy engines that have any object.
    pub foreign_policies: Vec<String>,
}

impl Facts {
    pub async fn read(client: &Client) -> Result<Self> {
        let controller = async {
            let controllers: Vec<Deployment> = read::named(client, CONTROLLER).await?;
            let lease = match controllers.first().and_then(ResourceExt::namespace) {
                Some(namespace) => Api::<Lease>::namespaced(client.clone(), &namespace).get_opt(CONTROLLER).await?,
                None => None,
            };
            anyhow::Ok((controllers, lease))
        };
        let daemons = async {
            let sets: Vec<DaemonSet> = read::named(client, DAEMON).await?;
            let pods = match sets.iter().find(|set| unavailable(set) > 0).and_then(ResourceExt::namespace) {
                Some(namespace) => {
                    let some = ListParams::default().labels(&format!("app.kubernetes.io/name={DAEMON}")).limit(SAMPLE);
                    Api::<Pod>::namespaced(client.clone(), &namespace).list(&some).await?.items
                }
                None => Vec::new(),
            };
            Ok((sets, pods))
        };
        let unready = async {
            let labels = format!("!{NODE_READY_LABEL},kubernetes.io/os!=windows");
            Ok(Api::<Node>::all(client.clone()).list(&ListParams::default().labels(&labels).limit(SAMPLE)).await?.items)
        };
        let (server, overview, controller, upstream, daemons, gateways, gateway_nodes, egress_nodes, unready, policies) =
            tokio::try_join!(
                async { Ok(client.apiserver_version().await?) },
                read::overview(client),
                controller,
                read::named(client, mooring_crds::upstream::CONTROLLER),
                daemons,
                read::gateways(client, true, &[]),
                read::gateway_nodes(client),
                read::egress_nodes(client, ListParams::default()),
                unready,
                foreign_policies(client),
            )?;
        Ok(Self {
            server: (server.major, server.minor),
            overview: overview.map(|(_, status)| status),
            controllers: controller.0,
            lease: controller.1,
            upstream,
            daemon_sets: daemons.0,
            daemon_pods: daemons.1,
            gateways,
            gateway_nodes,
            egress_nodes,
            unready_nodes: unready,
            foreign_policies: policies,
        })
    }

    /// Where Mooring is installed.
    pub fn namespace(&self) -> String {
        self.controllers.first().and_then(ResourceExt::namespace).unwrap_or("mooring-system".into())
    }

    /// Each reason and message that the controller reports, after what it is about.
    pub fn troubles(&self) -> impl Iterator<Item = (String, &str, &str)> {
        let general = self.overview.iter().flat_map(|overview| &overview.problems);
        let general = general.map(|each| (CONTROLLER.into(), &*each.reason, &*each.message));
        general.chain(self.gateways.iter().filter_map(|gateway| {
            gateway.trouble().map(|each| (gateway.reference().to_string(), &*each.reason, &*each.message))
        }))
    }
}

/// How many nodes should have a ready daemon and do not.
pub fn unavailable(set: &DaemonSet) -> i32 {
    set.status.as_ref().map_or(0, |status| status.desired_number_scheduled - status.number_ready)
}

async fn foreign_policies(client: &Client) -> Result<Vec<String>> {
    let groups = client.list_api_groups().await?.groups;
    let served = FOREIGN_POLICIES.iter().flat_map(|(name, plurals)| {
        let versions = groups.iter().filter(move |group| group.name == *name).flat_map(|group| &group.versions);
        versions.flat_map(move |version| {
            plurals.iter().map(move |plural| ApiResource {
                group: (*name).into(),
                version: version.version.clone(),
                api_version: version.group_version.clone(),
                kind: String::new(),
                plural: (*plural).into(),
            })
        })
    });
    let used = served.map(async |resource| {
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        match api.list_metadata(&ListParams::default().limit(1)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            listed => anyhow::Ok(listed?.items.first().map(|_| format!("{}.{}", resource.plural, resource.group))),
        }
    });
    let used: std::collections::BTreeSet<_> = try_join_all(used).await?.into_iter().flatten().collect();
    Ok(used.into_iter().collect())
}
