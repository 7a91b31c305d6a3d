//! Kubernetes objects, parsed into the little that the daemon needs of each.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddrV4},
    sync::Arc,
};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use mooring_crds::{
    EgressNode, GatewayRef, StaticGatewayConfiguration,
    choice::{Choice, NamespaceDefault},
    gateway::{Consent, READY, parse_ranges},
    names::{GATEWAY_ANNOTATION, GATEWAY_ROLE_LABEL, ROTATE_KEYS_ANNOTATION},
    node::{EgressNodeSpec, EgressNodeStatus, GRANT_ADDRESSES, Grant},
    pod::{has_ended, uid_on_node},
    upstream::{Custody, Removal},
};
use serde::{Deserialize, Serialize};

use crate::pod::Destinations;

/// A pod on this node that has a network of its own and has not finished, as the API server lists it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Listed {
    pub namespace: String,
    pub name: String,
    labels: Arc<BTreeMap<String, String>>,
    annotation: Option<String>,
}

/// Such a pod, with its namespace's default taken into account.
#[derive(Clone, Debug, PartialEq)]
pub enum Pod {
    Plain,
    OptedIn(Arc<OptedIn>),
}

/// A pod that uses gateways.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OptedIn {
    pub namespace: String,
    pub name: String,
    pub labels: Arc<BTreeMap<String, String>>,
    /// The gateways, or why the annotation names none.
    pub gateways: Result<Vec<GatewayRef>, String>,
    /// Whether that annotation is the namespace's.
    pub defaulted: bool,
}

impl Listed {
    pub fn read(pod: core::Pod) -> (String, Option<Self>) {
        let on_host = pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true));
        let listed = (!on_host && !has_ended(&pod)).then(|| Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            labels: pod.labels().clone().into(),
            annotation: pod.annotations().get(GATEWAY_ANNOTATION).cloned(),
        });
        (uid_on_node(&pod), listed)
    }

    pub fn within(&self, namespace: &Namespace) -> Pod {
        let (gateways, defaulted) =
            match Choice::read(&self.namespace, self.annotation.as_deref(), namespace.default.as_ref()) {
                Ok(choice) if choice.gateways.is_empty() => return Pod::Plain,
                Ok(choice) => (Ok(choice.gateways), choice.defaulted),
                Err(error) => (Err(error.to_string()), error.defaulted),
            };
        let Self { namespace, name, labels, .. } = self.clone();
        Pod::OptedIn(OptedIn { namespace, name, labels, gateways, defaulted }.into())
    }
}

impl Pod {
    /// The details, if the pod uses gateways.
    pub fn opted_in(&self) -> Option<&Arc<OptedIn>> {
        match self {
            Self::OptedIn(pod) => Some(pod),
            Self::Plain => None,
        }
    }
}

/// What decides which gateways a namespace's pods use, and may use.
#[derive(Debug, PartialEq)]
pub struct Namespace {
    pub labels: BTreeMap<String, String>,
    pub default: Option<NamespaceDefault>,
}

impl Namespace {
    pub(super) fn read(namespace: core::Namespace) -> (String, Option<Self>) {
        let (name, default) = (namespace.name_any(), NamespaceDefault::of(namespace.annotations()));
        (name, Some(Self { labels: namespace.metadata.labels.unwrap_or_default(), default }))
    }
}

/// A gateway, as a node sees it.
#[derive(Debug, PartialEq)]
pub struct Gateway {
    /// They are missing until the controller has published the cluster's ranges.
    pub destinations: Option<Arc<Destinations>>,
    pub consent: Consent,
    /// Its limit, in bits a second.
    pub bandwidth: Option<u64>,
    pub enforces_policy: bool,
    pub custody: Custody,
    /// Why it is not ready, if it is not.
    pub unready: Option<String>,
}

impl Gateway {
    pub(super) fn read(gateway: StaticGatewayConfiguration) -> (GatewayRef, Option<Self>) {
        let status = gateway.status.clone().unwrap_or_default();
        let mut unready = match status.condition(READY) {
            Some(ready) if ready.status == "True" => None,
            Some(ready) => Some(ready.message.clone()),
            None => Some("the controller has not looked at it yet".into()),
        };
        let spec = &gateway.spec;
        let destinations = match spec
            .routes()
            .and_then(|routes| Ok((routes, parse_ranges("status.clusterCidrs", &status.cluster_cidrs)?)))
        {
            Ok((_, cluster)) if cluster.is_empty() => None,
            Ok(((targets, excluded), cluster)) => {
                Some(Destinations { targets: targets.into_iter().collect(), excluded, cluster }.into())
            }
            Err(error) => {
                unready = Some(error.to_string());
                None
            }
        };
        let (consent, bandwidth, enforces_policy) = (spec.consent(), spec.bandwidth(), spec.enforce_network_policy);
        let custody = gateway.custody();
        (gateway.reference(), Some(Self { destinations, consent, bandwidth, enforces_policy, custody, unready }))
    }
}

/// This node's `EgressNode`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Own {
    pub generation: Option<i64>,
    pub is_gateway: bool,
    /// The latest request for new keys.
    pub rotation: Option<String>,
    pub removal: Option<Removal>,
    pub spec: EgressNodeSpec,
    pub status: EgressNodeStatus,
}

impl Own {
    pub(super) fn read(node: EgressNode) -> ((), Option<Self>) {
        let own = Self {
            generation: node.metadata.generation,
            is_gateway: node.labels().get(GATEWAY_ROLE_LABEL).is_some_and(|value| value == "true"),
            rotation: node.annotations().get(ROTATE_KEYS_ANNOTATION).cloned(),
            removal: node.removal(),
            spec: node.spec,
            status: node.status.unwrap_or_default(),
        };
        ((), Some(own))
    }
}

/// A gateway node, as a worker sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatewayNode {
    pub public_key: String,
    pub endpoint: SocketAddrV4,
    pub epoch: u32,
    pub zone: Option<String>,
    /// The gateways that it serves, and for each whether new flows should go elsewhere.
    pub draining: BTreeMap<GatewayRef, bool>,
    /// The address that it gives each one's traffic: the public one, if there is one.
    #[serde(default)]
    pub sources: BTreeMap<GatewayRef, Ipv4Addr>,
}

impl GatewayNode {
    pub(super) fn read(node: EgressNode) -> (String, Option<Self>) {
        let name = node.name_any();
        let reduced = node.status.and_then(|status| status.gateway).map(|status| Self {
            public_key: status.public_key,
            endpoint: SocketAddrV4::new(status.address, status.port),
            epoch: status.epoch,
            zone: node.spec.zone,
            sources: (node.spec.addresses.iter())
                .map(|address| (address.gateway.clone(), address.public_ip.unwrap_or(address.private_ip)))
                .collect(),
            draining: (node.spec.addresses.into_iter())
                .map(|address| (address.gateway, address.draining || status.rotating))
                .collect(),
        });
        (name, reduced)
    }
}

/// A worker that has grants, as a gateway node sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub public_key: String,
    pub grants: BTreeMap<GatewayRef, Ipv4Addr>,
}

impl Worker {
    /// Reads any node's `EgressNode`.
    pub fn read(node: EgressNode) -> (String, Option<Arc<Self>>) {
        let (name, grants) = (node.name_any(), by_gateway(&node.spec.grants));
        let worker = node.status.and_then(|status| status.worker).filter(|_| !grants.is_empty());
        (name, worker.map(|worker| Self { public_key: worker.public_key, grants }.into()))
    }
}

/// The address of each grant.
pub fn by_gateway(grants: &[Grant]) -> BTreeMap<GatewayRef, Ipv4Addr> {
    let valid = grants.iter().filter(|grant| GRANT_ADDRESSES.contains(&grant.address));
    valid.map(|grant| (grant.gateway.clone(), grant.address)).collect()
}
