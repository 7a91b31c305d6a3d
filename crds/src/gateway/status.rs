//! What the controller reports about a gateway.

use std::net::Ipv4Addr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::MAX_ID;
use crate::upstream::Takeover;

/// The condition that is true while at least one node sends the gateway's traffic from the right address.
pub const READY: &str = "Ready";
/// The condition that is true while the controller works or waits, and expects to finish unaided.
pub const RECONCILING: &str = "Reconciling";
/// The condition that is true while the spec cannot be met until someone acts.
pub const STALLED: &str = "Stalled";
/// The condition that is true while the gateway is ready although something has failed.
pub const DEGRADED: &str = "Degraded";

/// What became of the gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatewayStatus {
    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready, Reconciling, Stalled and Degraded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The addresses to put on an allow-list: a public prefix such as 198.18.0.4/30, or the private addresses joined by
    /// commas. It is set once Azure has given the pool the addresses, which can be before Ready.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub egress_ip_prefix: String,
    /// The cluster's own ranges, which never use the gateway: services, pods, node subnets and the chart's
    /// exceptionCidrs. It is empty while they are unknown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_cidrs: Vec<String>,
    /// The pool that carries the traffic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolStatus>,
    /// The pools that the addresses are still moving away from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub previous_pools: Vec<PoolStatus>,
    /// The public IP prefix that the gateway has claimed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<PrefixStatus>,
    /// The addresses on each machine.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<AddressStatus>,
    /// For a private gateway: whether its addresses outlast the replacement of a node. A scale set's do not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private_addresses_stable: Option<bool>,
    /// For a gateway that was kube-egress-gateway's: what `kubectl mooring migrate` has handed to Mooring.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub takeover: Option<Takeover>,
    /// Left by kube-egress-gateway. Mooring keeps it and does not use it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub gateway_server_profile: Option<serde_json::Value>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

impl GatewayStatus {
    /// The condition of one type, such as [`READY`].
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }
}

/// A pool as Azure knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    /// What the pool is made of.
    pub kind: PoolKind,
    /// The scale set's name, or for virtual machines the node pool's.
    pub name: String,
    /// The resource group that it is in.
    pub resource_group: String,
    /// The scale set's Azure id, or for virtual machines their resource group's.
    pub id: String,
}

/// What a pool is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PoolKind {
    /// The instances of one scale set.
    ScaleSet,
    /// Virtual machines, each with a network interface that is a resource of its own.
    VirtualMachines,
}

/// A public IP prefix as Azure knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrefixStatus {
    /// Its Azure id. A gateway in another cluster takes the addresses over by giving this as publicIpPrefixId.
    #[schemars(length(max = MAX_ID))]
    pub id: String,
    /// Its prefix length, once it exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length: Option<u8>,
    /// Whether Mooring made it for this gateway.
    pub managed: bool,
    /// Whether it is in the cluster's node resource group, which Azure deletes with the cluster.
    pub deleted_with_cluster: bool,
}

/// The gateway's addresses on one machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddressStatus {
    /// The node. A machine that has not joined the cluster, or a spare network interface, has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The secondary private address.
    pub private_ip: Ipv4Addr,
    /// The public address that Azure maps it to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_ip: Option<Ipv4Addr>,
}
