//! The controller's tests: against a real API server, and in process on a paused clock. Azure is simulated in both.

mod beside;
mod chart;
mod config;
mod kubernetes;
mod manual;
mod pools;

use mooring_azure_sim::{Machine, lab};
use serde_json::{Value, json};

const API_VERSION: &str = "egressgateway.kubernetes.azure.com/v1alpha1";

/// A gateway in `default`, on the lab's pool unless `spec` names one.
fn gateway(name: &str, mut spec: Value) -> Value {
    if spec["gatewayNodepoolName"].is_null() && spec["gatewayVmssProfile"]["vmssName"].is_null() {
        spec["gatewayNodepoolName"] = lab::POOL.into();
    }
    let metadata = json!({"name": name, "namespace": "default"});
    json!({"apiVersion": API_VERSION, "kind": "StaticGatewayConfiguration", "metadata": metadata, "spec": spec})
}

/// The Node that a kubelet on `machine` would register.
fn node(machine: &Machine, number: u32, gateway: bool) -> Value {
    let mut labels = json!({"kubernetes.azure.com/agentpool": machine.pool, "topology.kubernetes.io/zone": "eastus-1"});
    labels["kubernetes.io/os"] = if machine.windows { "windows" } else { "linux" }.into();
    if gateway {
        labels["kubeegressgateway.azure.com/mode"] = "true".into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": machine.name, "labels": labels},
        "spec": {"providerID": machine.provider_id, "podCIDR": format!("10.244.{number}.0/24")},
        "status": {"addresses": [{"type": "InternalIP", "address": machine.primary}]},
    })
}
