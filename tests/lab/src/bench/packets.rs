//! Small packets between two namespaces: how many get through, and how long one takes.

use anyhow::Result;
use serde_json::{Value, json};

use super::{ends::Tunnel, figures::result, load::ROUNDS, wireguard_go::WireguardGo};

pub(super) fn run() -> Result<Value> {
    let wireguard_go = WireguardGo::find()?;
    let tunnels = Tunnel::pair(wireguard_go.as_ref())?;
    let loads = tunnels.map(Tunnel::load);
    let round_trips = |title: &str, streams| -> Result<Value> {
        let times = loads.alternate(ROUNDS, |load| load.round_trips(streams))?.map(|rounds| rounds.concat());
        let [p50, p99] = [50, 99].map(|percent| times.report(&format!("{title}, p{percent}"), percent, "µs"));
        Ok(json!({ "p50": p50, "p99": p99 }))
    };
    let idle = round_trips("Round trip when idle", 0)?;
    let loaded = round_trips("Round trip beside eight streams", 8)?;
    let packets = loads.alternate(ROUNDS, |load| load.packets())?.report("64-byte datagrams", 50, "thousand/s");
    let memory = tunnels.alternate(1, Tunnel::peak_memory)?.report("Most memory at one end", 100, "MB");
    let version = wireguard_go.map(|wireguard_go| wireguard_go.version);
    Ok(result(&packets, json!({ "idle": idle, "loaded": loaded, "memory": memory, "baselineVersion": version })))
}
