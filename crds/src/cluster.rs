//! `EgressCluster`: what only the controller knows, for those who have no Azure credentials. `PrefixRelease`: the one
//! thing that they can ask of it.

use ipnet::IpNet;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GatewayRef, gateway::PoolStatus};

/// The name of the one `EgressCluster`.
pub const NAME: &str = "mooring";

/// There is nothing to choose.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "egressgateway.kubernetes.azure.com",
    version = "v1alpha1",
    kind = "EgressCluster",
    status = "EgressClusterStatus",
    doc = "What Mooring's controller knows about the whole cluster. Users only read it.",
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.version"}"#,
    printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".status.problems[0].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct EgressClusterSpec {}

/// What the leading controller last found. It is written only when it changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EgressClusterStatus {
    /// The controller's version.
    pub version: String,
    /// The Azure identity that the cloud config names.
    pub identity: String,
    /// What the controller cannot do at present, apart from the trouble of single gateways.
    pub problems: Vec<Trouble>,
    /// Every node pool, with or without a gateway.
    pub pools: Vec<NodePool>,
    /// The prefixes that Mooring made for this cluster and that no gateway names.
    pub retained_prefixes: Vec<RetainedPrefix>,
    /// The ids of the resource groups in which it looks for those.
    pub prefix_groups: Vec<String>,
}

/// Something that stands in the way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Trouble {
    /// The cause's stable name, as in a gateway's conditions.
    pub reason: String,
    /// What happened, and what to do.
    pub message: String,
}

/// One node pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePool {
    /// The name that a gateway's gatewayNodepoolName would give. A pool without one has its scale set's.
    pub name: String,
    /// The pool as Azure knows it.
    pub azure: PoolStatus,
    /// How many nodes it has in this cluster.
    pub nodes: u32,
    /// How many of those are labelled for gateway use.
    pub gateway_nodes: u32,
    /// How many gateways it carries.
    pub gateways: u32,
}

/// A prefix that has outlived its gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetainedPrefix {
    /// Its Azure id.
    pub id: String,
    /// Its addresses.
    #[schemars(with = "String")]
    pub range: IpNet,
    /// The gateway that it was made for, as NAMESPACE/NAME. One of that name gets it back.
    pub gateway: GatewayRef,
    /// The id of a resource that uses it, as another cluster's pool may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_by: Option<String>,
}

/// The prefix to release.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "egressgateway.kubernetes.azure.com",
    version = "v1alpha1",
    kind = "PrefixRelease",
    status = "PrefixReleaseStatus",
    doc = "A request to give a retained prefix back to Azure for good. It is answered once, and lapses after five minutes.",
    printcolumn = r#"{"name":"Range","type":"string","jsonPath":".spec.range"}"#,
    printcolumn = r#"{"name":"Released","type":"boolean","jsonPath":".status.released"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PrefixReleaseSpec {
    /// The prefix's Azure id.
    #[schemars(length(max = 400))]
    pub id: String,
    /// Its addresses. A prefix that has others is not released.
    #[schemars(length(max = 43))]
    pub range: String,
    /// The UID of the EgressCluster, so that a request in a restored backup or a copied manifest releases nothing.
    #[schemars(length(max = 64))]
    pub cluster_uid: String,
}

/// The controller's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PrefixReleaseStatus {
    /// Whether the prefix is known to be gone.
    pub released: bool,
    /// What happened.
    pub message: String,
}
