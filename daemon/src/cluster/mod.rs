//! What the daemon reads from Kubernetes, reduced to what it needs, and what it writes back.

mod events;
mod follow;
pub mod objects;
mod report;

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1 as core, networking::v1::NetworkPolicy};
use kube::{Api, Client, runtime::watcher::Config};
use mooring_crds::{EgressNode, GatewayRef, StaticGatewayConfiguration, names::GATEWAY_ROLE_LABEL};
use tokio::sync::watch;

use self::objects::{Gateway, GatewayNode, Listed, Namespace, Own, Pod};
pub use self::{
    events::Events,
    follow::{Source, Update, follow, publish, updates},
    report::Report,
};
use crate::policy::Policy;

/// The objects that every node follows.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// This node's pods, by UID. One whose namespace has not been seen yet is missing.
    pub pods: Source<String, Pod>,
    listed: Source<String, Listed>,
    pub namespaces: Source<String, Namespace>,
    pub gateways: Source<GatewayRef, Gateway>,
    /// By namespace and name.
    pub policies: Source<(String, String), Policy>,
    /// This node's `EgressNode`.
    pub own: Source<(), Own>,
    /// By name.
    pub gateway_nodes: Source<String, GatewayNode>,
}

/// All that decides a pod's egress, at one moment.
pub struct View<'a> {
    pub pods: &'a BTreeMap<String, Pod>,
    pub gateways: &'a BTreeMap<GatewayRef, Gateway>,
    pub policies: &'a BTreeMap<(String, String), Policy>,
    pub namespaces: &'a BTreeMap<String, Namespace>,
}

impl View<'_> {
    /// Whether the gateway exists, and lets the pods of `namespace` use it. A grant is a whole node's, so it does not tell.
    pub fn admits(&self, name: &GatewayRef, namespace: &str) -> bool {
        let labels = self.namespaces.get(namespace).map(|namespace| &namespace.labels);
        self.gateways.get(name).is_some_and(|gateway| gateway.consent.admits(name, namespace, labels))
    }
}

impl Cluster {
    /// Starts the watches for the node of that name.
    pub fn follow(client: Client, node: &str) -> Self {
        let all = Config::default;
        let nodes = Api::<EgressNode>::all(client.clone());
        let on_node = all().fields(&format!("spec.nodeName={node}"));
        let listed = follow(Api::<core::Pod>::all(client.clone()), on_node, Listed::read);
        let namespaces = follow(Api::<core::Namespace>::all(client.clone()), all(), Namespace::read);
        Self {
            pods: resolve(listed.clone(), namespaces.clone()),
            listed,
            namespaces,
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

    /// Calls `read` if every list is in. It must borrow none of them again.
    pub fn view<T>(&self, read: impl FnOnce(&View) -> T) -> Option<T> {
        let (pods, gateways) = (self.pods.borrow(), self.gateways.borrow());
        let (policies, namespaces) = (self.policies.borrow(), self.namespaces.borrow());
        Some(read(&View {
            pods: pods.as_ref()?,
            gateways: gateways.as_ref()?,
            policies: policies.as_ref()?,
            namespaces: namespaces.as_ref()?,
        }))
    }

    /// Whether the API server says at this moment that the pod uses no gateway.
    pub async fn confirms_plain(&self, uid: &str) -> bool {
        let ask = async {
            let Listed { namespace, name, .. } = self.listed.borrow().as_ref()?.get(uid)?.clone();
            let (found, pod) = Listed::read(Api::namespaced(self.client.clone(), &namespace).get(&name).await.ok()?);
            let (_, namespace) = Namespace::read(Api::all(self.client.clone()).get(&namespace).await.ok()?);
            Some(found == uid && pod?.within(&namespace?) == Pod::Plain)
        };
        ask.await.unwrap_or(false)
    }
}

/// Follows what the pods' annotations and their namespaces' say together.
fn resolve(mut listed: Source<String, Listed>, mut namespaces: Source<String, Namespace>) -> Source<String, Pod> {
    let (sender, receiver) = watch::channel(None);
    tokio::spawn(async move {
        while tokio::select! { change = listed.changed() => change, change = namespaces.changed() => change }.is_ok() {
            let pods = listed.borrow().as_ref().zip(namespaces.borrow().as_ref()).map(|(listed, namespaces)| {
                listed
                    .iter()
                    .filter_map(|(uid, pod)| Some((uid.clone(), pod.within(namespaces.get(&pod.namespace)?))))
                    .collect()
            });
            publish(&sender, pods);
        }
    });
    receiver
}
