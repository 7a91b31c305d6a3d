//! The largest cluster that Mooring supports, beside the same cluster at a tenth of the size.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    commands,
    crowd::{Crowd, GATEWAY_NODE, PODS_PER_WORKER, Size, gateway_name},
    figures::{Pair, percentile, result},
    in_lab,
    reactions::comes_to_leave,
    starts::{Sandbox, WORKER, milliseconds, take_over, timed},
    usage::{CONTROLLER, DAEMON, Process},
};
use crate::{EGRESS_NODES, Lab, Options, items};

const TENTH: Size = Size { workers: 500, gateways: 26, gateway_nodes: 2 };
const FULL: Size = Size { workers: 5000, gateways: 255, gateway_nodes: 16 };
/// The real worker asks for this many new grants at each size.
const GRANTS: u32 = 20;
const IDLE: Duration = Duration::from_secs(10);

/// Each has a title and a unit.
type Figures = Vec<(String, &'static str, f64)>;

pub(super) fn run(program: &Path) -> Result<Value> {
    let [tenth, full] = in_lab(program, Options { workers: 1, gateways: 1, ..Options::default() }, |lab| {
        let mut crowd = Crowd::new(lab.namespace("bench")?)?;
        take_over(lab)?;
        Ok([measure(lab, &mut crowd, TENTH, 0..GRANTS)?, measure(lab, &mut crowd, FULL, GRANTS + 1..2 * GRANTS + 1)?])
    })?;
    println!("{}; the baseline is {}", json!(FULL), json!(TENTH));
    let reports = full.iter().zip(tenth).map(|((title, unit, ours), (.., baseline))| {
        (title, Pair { ours: *ours, baseline: Some(baseline) }.report(title, unit))
    });
    let reports: Vec<_> = reports.collect();
    let details = json!({ "size": FULL, "baselineSize": TENTH, "figures": BTreeMap::from_iter(reports.clone()) });
    Ok(result(&reports[0].1, details))
}

/// `unused` and the one after it are gateways that the real worker has no grant for.
fn measure(lab: &Lab, crowd: &mut Crowd, size: Size, unused: Range<u32>) -> Result<Figures> {
    eprintln!("Growing to {}", json!(size));
    let added = crowd.grow(size)?;
    let (mut figures, last) = (Figures::new(), size.gateways - 1);
    let mut note = |title: &str, unit, value| {
        eprintln!("{title}: {value:.2} {unit}");
        figures.push((title.into(), unit, value));
    };
    let programs = [
        ("Controller", Process::on(lab, WORKER, CONTROLLER)?),
        ("Gateway node's daemon", Process::on(lab, GATEWAY_NODE, DAEMON)?),
        ("Worker's daemon", Process::on(lab, WORKER, DAEMON)?),
    ];
    let each = |read: fn(&Process) -> Result<f64>| {
        programs.iter().map(|(_, process)| read(process)).collect::<Result<Vec<_>>>()
    };
    let processor = |process: &Process| process.threads_time().map(milliseconds);
    let ready = timed(|| crowd.apply_gateway(last).and_then(|()| crowd.gateway(last)))?;
    crowd.serve(size.gateways)?;

    // The daemon asks for a grant as soon as it sees the pod, so the time counts from before the pod is made.
    let start = |number| {
        let sandbox = Sandbox::new(&crowd.namespace, Some(&gateway_name(number)))?;
        sandbox.add_primary().and_then(|_| sandbox.add()).map(|_| sandbox)
    };
    // The first also opens tunnels to the new gateway nodes.
    let (witness, gateway) = (start(unused.end)?, crowd.gateway(unused.end)?);
    let (versions, mut used) = (others(crowd)?, vec![each(processor)?]);
    let grant = |number| {
        let (gateway, asked) = (crowd.gateway(number)?, Instant::now());
        let sandbox = start(number)?;
        let time = asked.elapsed();
        sandbox.leaves_from(&gateway)?;
        used.push(each(processor)?);
        Ok(milliseconds(time))
    };
    let times = unused.map(grant).collect::<Result<Vec<_>>>()?;
    for percent in [50, 99] {
        note(
            &format!("A new grant, from the pod's creation until it is live, p{percent}"),
            "ms",
            percentile(&times, percent),
        );
    }
    let changed = others(crowd)?.into_iter().filter(|(name, version)| versions.get(name) != Some(version));
    note("Other nodes and gateways written meanwhile", "objects", changed.count() as f64);
    note("A new gateway until it is Ready, with Azure at 20 times its speed", "s", ready.as_secs_f64());

    let (memory, events) = (each(Process::peak_memory)?, pod_events(crowd)?);
    let pods = added.len() as f64 * f64::from(PODS_PER_WORKER);
    crowd.add_pods(added, |worker| crowd.clients(worker))?;
    note("Pods on other nodes", "pods", (size.workers * PODS_PER_WORKER).into());
    note(
        "Watch events for each, of which the API server itself takes one",
        "events",
        (pod_events(crowd)? - events) / pods,
    );
    for (index, (name, process)) in programs.iter().enumerate() {
        let peak = process.peak_memory()?;
        note(&format!("{name}, peak memory"), "MB", peak);
        note(&format!("{name}, of which since those pods"), "MB", peak - memory[index]);
        let grants: Vec<_> = used.array_windows().map(|[before, after]| after[index] - before[index]).collect();
        note(&format!("{name}, processor for a grant, p50"), "ms", percentile(&grants, 50));
        note(&format!("{name}, at idle"), "% of a core", process.idle_load(IDLE)?);
    }

    lab.stop_daemon(GATEWAY_NODE)?;
    lab.start_daemon(GATEWAY_NODE)?;
    comes_to_leave(&witness.netns, |seen| gateway.owns(seen))?;
    let restarted = Process::on(lab, GATEWAY_NODE, DAEMON)?;
    note("Gateway node's daemon, from its start until it serves", "ms", milliseconds(restarted.age()?));
    thread::sleep(IDLE);
    note("Gateway node's daemon, peak memory after that start", "MB", restarted.peak_memory()?);

    commands::time(crowd, &witness.id, |title, time| note(title, "ms", time))?;
    Ok(figures)
}

/// The version of every gateway, and of every `EgressNode` but the real worker's.
fn others(crowd: &Crowd) -> Result<BTreeMap<String, Value>> {
    let mut versions = BTreeMap::new();
    for path in [EGRESS_NODES, crowd.namespace.gateway_path("").trim_end_matches('/')] {
        let list = crowd.namespace.api.get(path)?;
        let metadata = items(&list["items"]).iter().map(|item| &item["metadata"]).filter(|each| each["name"] != WORKER);
        versions.extend(metadata.map(|each| (each["name"].to_string(), each["resourceVersion"].clone())));
    }
    Ok(versions)
}

/// How many events about pods the API server has sent to all of its watchers.
fn pod_events(crowd: &Crowd) -> Result<f64> {
    let metrics = crowd.namespace.api.text("/metrics")?;
    let series = metrics.lines().filter(|line| line.starts_with("apiserver_watch_events_total{"));
    let counts = series.filter(|line| line.contains("\"pods\"")).filter_map(|line| line.rsplit(' ').next());
    let counts = counts.map(str::parse::<f64>).collect::<Result<Vec<_>, _>>()?;
    ensure!(!counts.is_empty(), "the API server does not count watch events for pods");
    Ok(counts.iter().sum())
}
