//! What a migration looks at, apart from the users' pods.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment},
        core::v1::{Pod, Secret},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Definition,
};
use kube::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    core::{ObjectMeta, PartialObjectMeta},
};
use mooring_crds::{
    EgressNode, StaticGatewayConfiguration as Gateway,
    cluster::EgressClusterStatus,
    names::CONTROLLER,
    node::EgressNodeStatus,
    path,
    upstream::{self, Custody},
};

use super::{Goal, gitops};
use crate::{
    output::{Cell, table},
    read::{self, named},
};

/// Upstream finds a prefix by the UID of this child of the gateway.
pub const MACHINES: &str = "GatewayVMConfiguration";
pub const BALANCERS: &str = "GatewayLBConfiguration";
pub const ENDPOINTS: &str = "PodEndpoint";
/// On upstream's pods.
const COMPONENT_LABEL: &str = "kube-egress-gateway-control-plane";
/// On the Secrets with its keys.
const OWNER_LABEL: &str = "egressgateway.kubernetes.azure.com/owning-gateway-config-name";

#[derive(Default)]
pub struct Facts {
    pub gateways: Vec<Gateway>,
    /// Whether the gateways' CRD is Mooring's.
    pub defined: bool,
    pub mooring: Vec<Deployment>,
    pub overview: Option<EgressClusterStatus>,
    /// By name.
    pub nodes: BTreeMap<String, EgressNode>,
    pub controllers: Vec<Deployment>,
    pub cni_managers: Vec<DaemonSet>,
    pub daemon_managers: Vec<DaemonSet>,
    pub pods: Vec<Pod>,
    /// By namespace and name, which are their gateway's.
    pub machines: BTreeMap<String, DynamicObject>,
    pub balancers: Vec<DynamicObject>,
    /// What would start upstream again, and what to do about that.
    pub gitops: Vec<String>,
    /// The CRDs that only upstream uses, and its keys. They are read only for [`Goal::Finish`].
    pub definitions: Vec<PartialObjectMeta<Definition>>,
    pub secrets: Vec<PartialObjectMeta<Secret>>,
}

/// One of upstream's kinds.
pub fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(&Gateway::group(&()), &Gateway::version(&()), kind))
}

/// Every object of a kind that may not be defined.
pub async fn all_of(client: &Client, resource: &ApiResource) -> Result<Vec<DynamicObject>> {
    match Api::all_with(client.clone(), resource).list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        listed => Ok(listed.with_context(|| format!("cannot list {}", resource.plural))?.items),
    }
}

impl Facts {
    pub async fn read(client: &Client, goal: Goal) -> Result<Self> {
        let definitions = Api::<Definition>::all(client.clone());
        let pods = async {
            let running = "status.phase!=Succeeded,status.phase!=Failed";
            let own = ListParams::default().labels(COMPONENT_LABEL).fields(running);
            Ok(Api::<Pod>::all(client.clone()).list(&own).await?.items)
        };
        let (kinds, gateways) = ([MACHINES, BALANCERS].map(resource), Gateway::crd_name());
        let (gateways, definition, mooring, overview, nodes, controllers, cni_managers, daemon_managers, pods) = tokio::try_join!(
            read::gateways(client, true, &[]),
            async { Ok(serde_json::to_value(definitions.get_opt(gateways).await?)?) },
            named(client, CONTROLLER),
            read::overview(client),
            read::egress_nodes(client, ListParams::default()),
            named(client, upstream::CONTROLLER),
            named(client, upstream::CNI_MANAGER),
            named(client, upstream::DAEMON_MANAGER),
            pods,
        )?;
        let (machines, balancers) = tokio::try_join!(all_of(client, &kinds[0]), all_of(client, &kinds[1]))?;
        let field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/takeover";
        let mut facts = Self {
            gateways,
            defined: definition.pointer(field).is_some(),
            mooring,
            overview: overview.map(|(_, status)| status),
            nodes: nodes.into_iter().map(|node| (node.name_any(), node)).collect(),
            controllers,
            cni_managers,
            daemon_managers,
            pods,
            machines: machines.into_iter().map(|child| (path(&child.metadata), child)).collect(),
            balancers,
            gitops: Vec::new(),
            definitions: Vec::new(),
            secrets: Vec::new(),
        };
        if goal != Goal::Undo {
            facts.gitops = gitops::threats(client, facts.workloads()).await?;
        }
        if goal == Goal::Finish {
            for ApiResource { plural, group, .. } in [MACHINES, BALANCERS, ENDPOINTS, "GatewayStatus"].map(resource) {
                facts.definitions.extend(definitions.get_metadata_opt(&format!("{plural}.{group}")).await?);
            }
            let keys = ListParams::default().labels(OWNER_LABEL);
            facts.secrets = Api::<Secret>::all(client.clone()).list_metadata(&keys).await?.items;
            facts.secrets.retain(|secret| secret.name_any().starts_with("sgw-"));
        }
        Ok(facts)
    }

    /// Upstream's Deployment and DaemonSets.
    pub fn workloads(&self) -> impl Iterator<Item = &ObjectMeta> {
        self.controllers.iter().map(Resource::meta).chain(self.daemon_sets().map(Resource::meta))
    }

    pub fn daemon_sets(&self) -> impl Iterator<Item = &DaemonSet> {
        self.cni_managers.iter().chain(&self.daemon_managers)
    }

    /// The pods of one of upstream's workloads, also while they end, each with its node.
    pub fn pods_of(&self, workload: &str) -> impl Iterator<Item = (&Pod, &str)> {
        let is_its = move |pod: &&Pod| pod.labels().get(COMPONENT_LABEL).is_some_and(|part| workload.ends_with(part));
        let pods = self.pods.iter().filter(is_its);
        pods.map(|pod| (pod, pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()))
    }

    /// What Mooring's daemon on a node reports, if its plugin is in place there.
    pub fn daemon_on(&self, node: &str) -> Option<&EgressNodeStatus> {
        self.nodes.get(node)?.status.as_ref().filter(|status| status.chained)
    }

    /// The gateways that are not being deleted.
    pub fn living(&self) -> impl Iterator<Item = &Gateway> {
        self.gateways.iter().filter(|gateway| gateway.metadata.deletion_timestamp.is_none())
    }

    /// The gateway's `GatewayVMConfiguration`.
    pub fn machines_of(&self, gateway: &Gateway) -> Option<&DynamicObject> {
        self.machines.get(&path(&gateway.metadata))
    }

    /// The name under which upstream keeps the gateway's addresses. It has made none for a gateway without that child.
    pub fn azure_name(&self, gateway: &Gateway) -> String {
        let uid = self.machines_of(gateway).map_or(gateway.uid(), ResourceExt::uid);
        format!("{}{}", upstream::STEM, uid.unwrap_or_default())
    }

    /// The gateways that a migration concerns, with the addresses that they keep.
    pub fn table(&self) -> String {
        let concerned = self.living().filter(|each| each.custody() == Custody::Upstream || each.takeover().is_some());
        let rows = concerned.map(|gateway| {
            let server = if gateway.custody() < Custody::Reversible { "kube-egress-gateway" } else { "Mooring" };
            [gateway.reference().into(), Cell::list(gateway.published()), server.into()]
        });
        table([("GATEWAY", true), ("ADDRESSES", true), ("SERVED BY", true)], rows)
    }
}
