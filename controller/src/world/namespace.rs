//! Which namespaces may use a gateway, and how far each one's default has spread.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use mooring_crds::{
    GatewayRef,
    choice::NamespaceDefault,
    first_few,
    names::{DEFAULT_STATUS_ANNOTATION, HAS_DEFAULT_LABEL},
};

use super::{State, World, node::requests, put};

/// How many of the nodes that lack a default are named.
const NAMED: usize = 3;

/// What matters about a Namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Namespace {
    labels: BTreeMap<String, String>,
    default: Option<NamespaceDefault>,
    /// The value of [`DEFAULT_STATUS_ANNOTATION`].
    status: Option<String>,
}

impl From<core::Namespace> for Namespace {
    fn from(namespace: core::Namespace) -> Self {
        Self {
            default: NamespaceDefault::of(namespace.annotations()),
            status: namespace.annotations().get(DEFAULT_STATUS_ANNOTATION).cloned(),
            labels: namespace.metadata.labels.unwrap_or_default(),
        }
    }
}

impl World {
    /// Records a namespace, or with `None` that it is gone.
    pub fn set_namespace(&self, name: &String, namespace: Option<Namespace>) {
        let mut state = self.state();
        let Some(old) = put(&mut state.namespaces, name, namespace.clone()) else { return };
        if namespace.is_none_or(|new| (&new.labels, &new.default) != (&old.labels, &old.default)) {
            let concerned = state.egress_nodes.iter().filter(|(_, node)| {
                let earners = node.spec.grants.iter().flat_map(|grant| &grant.namespace);
                earners.chain(requests(node).iter().map(|request| &request.pod_namespace)).any(|each| each == name)
            });
            self.stale_nodes.extend(concerned.map(|(node, _)| node.clone()));
        }
    }

    /// Whether the pods of `namespace` may use the gateway.
    pub fn admits(&self, name: &GatewayRef, namespace: &str) -> bool {
        let state = self.state();
        let labels = state.namespaces.get(namespace).map(|namespace| &namespace.labels);
        state.gateways.get(name).is_some_and(|gateway| gateway.spec.consent().admits(name, namespace, labels))
    }

    /// The namespace's default, if it has one.
    pub fn default_of(&self, namespace: &str) -> Option<NamespaceDefault> {
        self.state().namespaces.get(namespace)?.default.clone()
    }

    /// The namespaces whose label or status is out of date, each with its status if it has a default.
    pub fn unmarked_namespaces(&self) -> Vec<(String, Option<String>)> {
        let (state, mut waiting) = (self.state(), None);
        let unmarked = state.namespaces.iter().filter_map(|(name, namespace)| {
            let status =
                namespace.default.as_ref().map(NamespaceDefault::applied).map(|applied| match &namespace.status {
                    // Another namespace's change does not take this one's default off any node.
                    Some(status) if *status == applied => applied,
                    _ => waiting.get_or_insert_with(|| state.waiting()).clone().unwrap_or(applied),
                });
            let marked =
                status == namespace.status && status.is_some() == namespace.labels.contains_key(HAS_DEFAULT_LABEL);
            (!marked).then(|| (name.clone(), status))
        });
        unmarked.collect()
    }
}

impl State {
    /// Names the nodes that take pods with gateways and lack the present defaults, if there are any.
    fn waiting(&self) -> Option<String> {
        let defaults = self.namespaces.iter().filter_map(|(name, namespace)| Some((name, namespace.default.as_ref()?)));
        let digest = NamespaceDefault::digest(defaults);
        let behind = self.egress_nodes.iter().filter(|(name, node)| {
            self.nodes.contains_key(*name)
                && node.status.as_ref().is_some_and(|status| status.chained && status.defaults != digest)
        });
        let behind: Vec<_> = behind.map(|(name, _)| name.clone()).collect();
        (!behind.is_empty()).then(|| format!("waiting for {}", first_few(&behind, NAMED)))
    }
}
