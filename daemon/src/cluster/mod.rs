//! What the daemon reads from Kubernetes, reduced to what it needs, and what it writes back.

mod events;
mod follow;
pub mod objects;
mod report;

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1 as core, networking::v1::NetworkPolicy};
use kube::{Api, Client, runtime::watcher::Config};
use mooring_crds::{EgressNode, GatewayRef, StaticGatewayConfiguration, names::GATEWAY_ROLE_LABEL};

use self::objects::{Gateway, GatewayNode, Own, Pod};
pub use self::{
    events::Events,
    follow::{Source, follow, publish},
    report::Report,
};
use crate::policy::Policy;

/// The objects that every node follows.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// This node's pods, by UID.
    pub pods: Source<String, Pod>,
    pub gateways: Source<GatewayRef, Gateway>,
    /// By namespace and name.
    pub policies: Source<(String, String), Policy>,
    /// This node's `EgressNode`.
    pub own: Source<(), Own>,
    /// By name.
    pub gateway_nodes: Source<String, GatewayNode>,
}

impl Cluster {
    /// Starts the watches for the node of that name.
    pub fn follow(client: Client, node: &str) -> Self {
        let all = Config::default;
        let nodes = Api::<EgressNode>::all(client.clone());
        let on_node = all().fields(&format!("spec.nodeName={node}"));
        Self {
            pods: follow(Api::<core::Pod>::all(client.clone()), on_node, Pod::read),
            gateways: follow(Api::<StaticGatewayConfiguration>::all(client.clone()), all(), Gateway::read),
            policies: follow(Api::<NetworkPolicy>::all(client.clone()), all(), Policy::read),
            own: follow(nodes.clone(), all().fields(&format!("metadata.name={node}")), Own::read),
            gateway_nodes: follow(nodes, all().labels(&format!("{GATEWAY_ROLE_LABEL}=true")), GatewayNode::read),
            client,
        }
    }

    /// This node's `EgressNode`, if it is known.
    pub fn own(&self) -> Option<Own> {
        self.own.borrow().as_ref().and_then(|own: &BTreeMap<_, _>| own.get(&()).cloned())
    }
}
