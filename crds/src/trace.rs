//! `EgressTrace`: a question to one node's daemon about one pod. It goes through the API server, so RBAC decides who may
//! ask, and the daemon needs no port for it.

use std::net::Ipv4Addr;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GatewayRef;

/// On an `EgressTrace`: the [`node_label`] of the node that is to answer. Each daemon watches only its own.
pub const NODE_LABEL: &str = "egressgateway.kubernetes.azure.com/node";

/// As much of a node's name as a label holds. Names differ at their end.
pub fn node_label(node: &str) -> &str {
    node[node.ceil_char_boundary(node.len().saturating_sub(63))..].trim_start_matches(['-', '.'])
}

/// The question.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "egressgateway.kubernetes.azure.com",
    version = "v1alpha1",
    kind = "EgressTrace",
    namespaced,
    status = "EgressTraceStatus",
    doc = "Asks a node where it sends the traffic of a pod in this namespace. It is answered once, and sends no packet.",
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".spec.node"}"#,
    printcolumn = r#"{"name":"Verdict","type":"string","jsonPath":".status.paths[0].verdict"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct EgressTraceSpec {
    /// The pod's node.
    #[schemars(length(max = 253))]
    pub node: String,
    /// The UID by which kubelet knows the pod.
    #[schemars(length(max = 64))]
    pub pod_uid: String,
    /// The destination's address. Without one, the answer has a path for each of the pod's gateways.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 45))]
    pub address: Option<String>,
    /// The destination's port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The IP protocol's number: 6 for TCP, 17 for UDP.
    pub protocol: u8,
}

/// The node's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EgressTraceStatus {
    /// What becomes of a new connection.
    pub paths: Vec<Path>,
}

/// What becomes of a new connection, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Path {
    /// The outcome.
    pub verdict: Verdict,
    /// The cause's stable name.
    pub reason: String,
    /// The cause in words.
    pub message: String,
    /// The link by which the pod's kernel routes the destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    /// The gateway, as NAMESPACE/NAME.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayRef>,
    /// The gateway node that new connections take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway_node: Option<String>,
    /// The source address that the destination sees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
    /// Each node of the gateway, as this worker finds it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tunnels: Vec<Tunnel>,
}

/// What becomes of a new connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    /// It leaves through a gateway.
    Gateway,
    /// It goes as a plain pod's does.
    Bypass,
    /// The pod is not attached yet.
    Waiting,
    /// It is refused or lost.
    Dropped,
    /// The node cannot tell.
    #[default]
    Unknown,
}

/// One gateway node, as a worker finds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tunnel {
    /// The gateway node.
    pub node: String,
    /// healthy, presumed, flapping, suspect or dead.
    pub state: String,
    /// Whether it takes new connections only as the last one left.
    pub draining: bool,
    /// The source address that it gives the gateway's traffic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
    /// The round trip of the last answered probe, in microseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round_trip_micros: Option<u32>,
}

impl Path {
    /// A path of which only the outcome is known.
    pub fn new(verdict: Verdict, reason: &str, message: impl Into<String>) -> Self {
        Self { verdict, reason: reason.into(), message: message.into(), ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_name_gives_a_valid_label() {
        assert_eq!(super::node_label("worker-0"), "worker-0");
        assert_eq!(super::node_label(&format!("pool-{}", "a".repeat(62))), "a".repeat(62));
    }
}
