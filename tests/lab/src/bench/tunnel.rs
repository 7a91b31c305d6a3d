//! TCP throughput between two namespaces: the embedded engine at both ends, and wireguard-go at both.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    ends::Tunnel,
    figures::{Pair, result},
    load::{Load, ROUNDS},
    wireguard_go::WireguardGo,
};

pub(super) fn run() -> Result<Value> {
    let wireguard_go = WireguardGo::find()?;
    let tunnels = Tunnel::pair(wireguard_go.as_ref())?;
    let mut result = throughput(&tunnels.map(Tunnel::load))?;
    result["memory"] = tunnels.alternate(1, Tunnel::peak_memory)?.report("Most memory at one end", 100, "MB");
    result["baselineVersion"] = json!(wireguard_go.map(|wireguard_go| wireguard_go.version));
    Ok(result)
}

/// Measures one stream and eight. The one with the lower ratio leads the result.
pub(super) fn throughput(loads: &Pair<Load>) -> Result<Value> {
    let one = loads.alternate(ROUNDS, |load| load.throughput(1))?.report("One stream", 50, "Gbit/s");
    let eight = loads.alternate(ROUNDS, |load| load.throughput(8))?.report("Eight streams", 50, "Gbit/s");
    let lower = if eight["ratio"].as_f64() < one["ratio"].as_f64() { &eight } else { &one };
    Ok(result(lower, json!({ "oneStream": one, "eightStreams": eight })))
}
