//! How soon new connections work after their gateway node's cable is taken out, with no control plane.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{figures::percentile, in_lab, stopwatch::Stopwatch, wireguard_go::WireguardGo};
use crate::{
    Lab, Options, PodSpec,
    addresses::{HTTP_PORT, INTERNET},
    condition, items, wait_for,
};

const CUTS: usize = 20;
const BASELINE_CUTS: usize = 5;
/// Between cuts of one node. A worker holds out a node that has fallen silent three times in 30 s.
const REST: Duration = Duration::from_secs(16);

/// Times in milliseconds. The percentiles are by nearest rank.
#[derive(Serialize)]
struct Spread {
    p50: f64,
    p95: f64,
    max: f64,
    samples: Vec<f64>,
}

impl Spread {
    fn of(times: &[Duration]) -> Self {
        let mut samples: Vec<_> = times.iter().map(|time| time.as_micros() as f64 / 1000.0).collect();
        samples.sort_by(f64::total_cmp);
        let [p50, p95, max] = [50, 95, 100].map(|percent| percentile(&samples, percent));
        Self { p50, p95, max, samples }
    }

    fn print(&self, title: &str) {
        let Self { p50, p95, max, samples } = self;
        println!("{title}: p50 {p50:.0} ms, p95 {p95:.0} ms, max {max:.0} ms over {} cuts", samples.len());
    }
}

pub(super) fn run(program: &Path) -> Result<Value> {
    let wireguard_go = WireguardGo::find()?;
    let [failover, comeback] = in_lab(program, Options::default(), measure)?.map(|times| Spread::of(&times));
    failover.print("Mooring, until another node serves");
    comeback.print("Mooring, until the healed node serves again");

    let baseline = wireguard_go.as_ref().map(|wireguard_go| wireguard_go.failovers(BASELINE_CUTS)).transpose()?;
    let baseline = baseline.map(|times| Spread::of(&times));
    if let Some(baseline) = &baseline {
        baseline.print("wireguard-go, until the other peer serves");
    }
    Ok(json!({
        "ours": failover.p95,
        "baseline": baseline.as_ref().map(|baseline| baseline.p95),
        "ratio": baseline.as_ref().map(|baseline| failover.p95 / baseline.p95),
        "unit": "ms at p95",
        "failover": failover,
        "return": comeback,
        "baselineFailover": baseline,
        "baselineVersion": wireguard_go.map(|wireguard_go| wireguard_go.version),
    }))
}

/// The times to fail over, and the times to return.
fn measure(lab: &Lab) -> Result<[Vec<Duration>; 2]> {
    let namespace = lab.namespace("bench")?;
    namespace.apply_gateway("partner", json!({}))?;
    let nodes = wait_for("every gateway node to serve", 120, || {
        let gateway = namespace.api.get(&namespace.gateway_path("partner"))?;
        let settled = condition(&gateway, "Ready")["status"] == "True";
        ensure!(settled && condition(&gateway, "Reconciling")["status"] == "False", "it says {}", gateway["status"]);
        let pairs = items(&gateway["status"]["addresses"]).iter().map(|each| json!([each["publicIp"], each["node"]]));
        Ok(pairs.map(serde_json::from_value).collect::<Result<BTreeMap<IpAddr, String>, _>>()?)
    })?;
    // Enough that each node is likely to be some pod's choice, so that one can be cut while the other rests.
    let pods = namespace.pods(["a", "b", "c", "d", "e", "f"].map(|name| PodSpec::new(name).gateway("partner")))?;
    lab.scale_controller(0)?;
    lab.stop_api_server()?;

    let (mut failovers, mut returns, mut last_cut) = (vec![], vec![], BTreeMap::<IpAddr, Instant>::new());
    while failovers.len() < CUTS {
        let stopwatches = pods.iter().map(|pod| Stopwatch { client: &pod.netns, server: (INTERNET, HTTP_PORT).into() });
        let paths = stopwatches.map(|stopwatch| Ok((stopwatch.path()?, stopwatch))).collect::<Result<Vec<_>>>()?;
        let (address, stopwatch) = paths.iter().min_by_key(|(path, _)| last_cut.get(path)).expect("there are pods");
        let node = nodes.get(address).with_context(|| format!("{address} is not the gateway's"))?;
        thread::sleep(last_cut.get(address).map_or(Duration::ZERO, |last| REST.saturating_sub(last.elapsed())));

        let away = stopwatch.time(*address, || lab.cut(node)).with_context(|| format!("cutting {node}"))?;
        last_cut.insert(*address, away.first_new);
        let substitute = stopwatch.path()?;
        ensure!(nodes.contains_key(&substitute), "{substitute} is not the gateway's");
        let back = stopwatch.time(substitute, || lab.heal(node)).with_context(|| format!("healing {node}"))?;
        let (failover, comeback) = (away.first_new - away.last_old, back.first_new - back.asked);
        failovers.push(failover);
        returns.push(comeback);
        eprintln!("Cut {} of {CUTS}, {node}: failover {failover:.0?}, return {comeback:.0?}", failovers.len());
    }
    Ok([failovers, returns])
}
