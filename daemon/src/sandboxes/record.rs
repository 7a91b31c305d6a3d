//! All that is known of one attached sandbox. It is stored, so that a daemon can start with no API server.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use mooring_cni::Sandbox;
use mooring_crds::GatewayRef;
use mooring_netns::Netns;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{
        Cluster,
        objects::{Gateway, OptedIn, Pod},
    },
    node::Node,
    pod::Routing,
    policy::{self, Allowed},
    router::{LinkId, PodLink},
    store::{if_present, is_pinned},
};

/// One attached sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub sandbox: Sandbox,
    /// Tells the namespace from a later one at the same path.
    pub netns_id: u64,
    pub link: LinkId,
    pub address: Ipv4Addr,
    pub pod: Arc<OptedIn>,
    pub routing: Arc<Routing>,
    pub allowed: Option<Arc<Allowed>>,
    /// See [`PodNet::learn_connections`](crate::pod::PodNet::learn_connections). It is missing until that has been done.
    pub clients: Option<BTreeSet<u16>>,
}

impl Record {
    /// Takes in what is known of the cluster, and keeps what is not. Returns false if the pod has opted out.
    ///
    /// `rules_changed` says that gateways or policies may differ from the last call's.
    pub fn update(&mut self, cluster: &Cluster, rules_changed: bool) -> bool {
        let (pods, gateways, policies) = (cluster.pods.borrow(), cluster.gateways.borrow(), cluster.policies.borrow());
        let (Some(pods), Some(gateways), Some(policies)) = (&*pods, &*gateways, &*policies) else { return true };
        let pod = match pods.get(&self.sandbox.pod_uid) {
            Some(Pod::Plain) => return false,
            Some(Pod::OptedIn(pod)) => pod.clone(),
            // A pod that was deleted by force runs on until kubelet notices.
            None => self.pod.clone(),
        };
        if !rules_changed && pod == self.pod {
            return true;
        }
        let gateway = pod.gateway.as_ref().ok().and_then(|name| gateways.get(name));
        match gateway.and_then(|gateway| gateway.routing.clone()) {
            Some(routing) => self.routing = routing,
            None if pod.gateway == self.pod.gateway => {}
            None => self.routing = blocked(gateways),
        }
        let enforced = gateway.is_none_or(|gateway| gateway.enforces_policy);
        self.allowed = enforced.then(|| policy::allowed(policies, &pod)).flatten().map(Arc::new);
        self.pod = pod;
        true
    }

    /// What the router needs.
    pub fn pod_link(&self) -> PodLink {
        let (pod_uid, gateway) = (self.sandbox.pod_uid.clone(), self.pod.gateway.clone().ok());
        PodLink { pod_uid, address: self.address, gateway, allowed: self.allowed.clone() }
    }

    /// The sandbox's namespace, unless it has gone.
    pub fn netns(&self, node: &Node) -> Result<Option<Netns>> {
        Ok(open_netns(node, &self.sandbox)?.filter(|netns| netns.id().is_ok_and(|id| id == self.netns_id)))
    }
}

/// The routing of a pod whose gateway is unknown.
pub fn blocked(gateways: &BTreeMap<GatewayRef, Gateway>) -> Arc<Routing> {
    Arc::new(Routing::blocked(gateways.values().find_map(|gateway| gateway.routing.as_deref())))
}

/// Opens a namespace that the runtime has pinned, and no other. Returns `None` if it is not there.
pub fn open_netns(node: &Node, sandbox: &Sandbox) -> Result<Option<Netns>> {
    let pinned_here =
        |parent: &Path| [Path::new("/var/run/netns"), Path::new("/run/netns"), &node.netns_dir].contains(&parent);
    let name = sandbox.netns.file_name().filter(|_| sandbox.netns.parent().is_some_and(pinned_here));
    let path = node
        .netns_dir
        .join(name.with_context(|| format!("the namespace {:?} is not in /var/run/netns", sandbox.netns))?);
    ensure!(node.netns_dir.is_dir(), "{} is missing", node.netns_dir.display());
    if !is_pinned(&path) {
        return Ok(None);
    }
    let Some(netns) = if_present(Netns::open(&path))? else { return Ok(None) };
    ensure!(netns.id()? != node.netns.id()?, "the namespace {:?} is the node's own", sandbox.netns);
    Ok(Some(netns))
}
