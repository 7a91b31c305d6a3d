//! One line of JSON on standard output for each connection through a gateway. It has a thread of its own, so a log that
//! nobody reads holds up nothing else.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, BufWriter, Write},
    mem,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use jiff::Timestamp;
use mooring_crds::GatewayRef;
use serde::Serialize;
use serde_json::json;

use super::{LinkId, Links, Router, Sight, Way, unmark};
use crate::{
    kernel::{arrivals::Arrivals, conntrack::Flow},
    node::Node,
};

/// Between batches. With the size of the kernel's queue, this bounds the work that a flood can cause.
const PAUSE: Duration = Duration::from_millis(100);
const WINDOW: Duration = Duration::from_secs(1);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    time: &'a str,
    event: &'a str,
    namespace: &'a str,
    pod: &'a str,
    pod_uid: &'a str,
    node: &'a str,
    protocol: &'a str,
    source: IpAddr,
    source_port: u16,
    destination: IpAddr,
    destination_port: u16,
    gateway: Option<&'a GatewayRef>,
    gateway_node: Option<&'a str>,
    address: Option<Ipv4Addr>,
}

/// The lines of one second. A pod may have fewer than remain, so a noisy one gets half and hides no other.
struct Budget {
    remaining: u32,
    spent: HashMap<u16, u32>,
}

impl Budget {
    fn new(lines: u32) -> Self {
        Self { remaining: lines, spent: HashMap::new() }
    }

    fn admits(&mut self, link: LinkId) -> bool {
        let spent = self.spent.entry(link.0).or_default();
        let admits = *spent < self.remaining;
        (*spent, self.remaining) = (*spent + u32::from(admits), self.remaining - u32::from(admits));
        admits
    }
}

struct FlowLog {
    node: Arc<Node>,
    router: Arc<Router>,
    sight: Sight,
    lines_per_second: u32,
}

/// Logs every connection that begins from now on, up to the limit.
pub fn start(node: Arc<Node>, router: Arc<Router>, sight: Sight, lines_per_second: u32) -> Result<()> {
    let (mut arrivals, log) = (Arrivals::open(&router.netns)?, FlowLog { node, router, sight, lines_per_second });
    thread::Builder::new().name("flow-log".into()).spawn(move || {
        // Traffic does not depend on the log, so its end is only reported.
        log.node.report.outcome("flow log", log.run(&mut arrivals));
    })?;
    Ok(())
}

impl FlowLog {
    fn run(&self, arrivals: &mut Arrivals) -> Result<!> {
        let (metrics, mut out) = (&self.node.metrics, BufWriter::with_capacity(64 << 10, io::stdout()));
        let (mut budget, mut began) = (Budget::new(self.lines_per_second), Instant::now());
        let (mut dropped, mut lost) = (0, 0);
        // A pod may have ended since its connection began, so the pods of the last batch are remembered.
        let (mut changes, mut earlier) = (self.router.links.subscribe(), Links::new());
        let mut links = changes.borrow_and_update().clone();
        loop {
            arrivals.wait();
            let (flows, time) = (arrivals.take()?, format!("{:.3}", Timestamp::now()));
            if changes.has_changed()? {
                earlier = mem::replace(&mut links, changes.borrow_and_update().clone());
            }
            if began.elapsed() >= WINDOW {
                let now_lost = arrivals.lost()?;
                let count =
                    mem::take(&mut dropped) + u64::from(now_lost.wrapping_sub(mem::replace(&mut lost, now_lost)));
                if count > 0 {
                    metrics.flow_log_dropped.inc_by(count);
                    writeln!(
                        out,
                        "{}",
                        json!({"time": time, "event": "dropped", "node": self.node.name, "count": count})
                    )?;
                }
                (budget, began) = (Budget::new(self.lines_per_second), Instant::now());
            }
            let mut gateways = BTreeMap::new();
            for flow in &flows {
                let (link, tunnel) = unmark(flow.mark);
                let Some(pod) = links.get(&link).or(earlier.get(&link)).filter(|_| budget.admits(link)) else {
                    dropped += 1;
                    continue;
                };
                let (gateway, ways) = gateways.entry(flow.translated).or_insert_with(|| self.gateway_of(flow));
                let (way, original) = (ways.iter().find(|way| way.tunnel == tunnel), flow.original);
                let line = Line {
                    time: &time,
                    event: "flow",
                    namespace: &pod.namespace,
                    pod: &pod.name,
                    pod_uid: &pod.pod_uid,
                    node: &self.node.name,
                    protocol: &flow.protocol(),
                    source: original.source.ip(),
                    source_port: original.source.port(),
                    destination: original.destination.ip(),
                    destination_port: original.destination.port(),
                    gateway: gateway.as_ref(),
                    gateway_node: way.map(|way| &*way.node),
                    address: way.and_then(|way| way.source),
                };
                // A line goes into the buffer whole, so that no write ends within one.
                out.write_all((serde_json::to_string(&line)? + "\n").as_bytes())?;
                metrics.flow_log_lines.inc();
            }
            out.flush()?;
            if !flows.is_empty() {
                thread::sleep(PAUSE);
            }
        }
    }

    fn gateway_of(&self, flow: &Flow) -> (Option<GatewayRef>, Vec<Way>) {
        let gateway = if let IpAddr::V4(grant) = flow.translated { self.sight.granted(grant) } else { None };
        let ways = gateway.iter().flat_map(|gateway| self.sight.ways(gateway)).collect();
        (gateway, ways)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noisy_pod_leaves_lines_for_the_others_and_the_limit_holds() {
        let mut budget = Budget::new(100);
        let admitted: Vec<_> = (1..=20).map(|link| (0..1000).filter(|_| budget.admits(LinkId(link))).count()).collect();
        assert_eq!((&admitted[..3], admitted.iter().sum()), (&[50, 25, 13][..], 100));
    }
}
