//! Reads the kernel's counts, and names them. Series are per gateway or gateway node, and end with it.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use mooring_crds::GatewayRef;
use mooring_netns::Netns;
use mooring_telemetry::Page;

use crate::{
    kernel::nft::counts,
    node::Node,
    router::{DROPS, Gateway, Router, Sight, State},
    share,
};

/// Counting connections takes at most one part in this many of the time, however many there are and whoever asks.
const THRIFT: u32 = 20;

type Gateways = BTreeMap<GatewayRef, Gateway>;
/// By translated address: all flows, and those to the busiest destination.
type Usage = HashMap<IpAddr, [u64; 2]>;

/// Makes the page of metrics.
pub struct Scraper {
    pub(super) node: Arc<Node>,
    pub(super) router: Arc<Router>,
    sight: Sight,
    nat: Arc<Netns>,
    /// For each role, the last count of connections and until when it serves.
    usage: HashMap<&'static str, (Usage, Instant)>,
}

impl Scraper {
    pub fn new(node: Arc<Node>, router: Arc<Router>, sight: Sight, nat: Arc<Netns>) -> Self {
        Self { node, router, sight, nat, usage: HashMap::new() }
    }

    pub(super) fn page(&mut self) -> Page {
        let (mut page, gateways) = (Page::new("daemon"), self.sight.gateways());
        self.kept(&mut page, &gateways);
        self.paths(&mut page, &gateways);
        // A series that is missing is honest, and one that fell to zero would count as a restart.
        if let Err(error) = self.traffic(&mut page, &gateways).and(self.flows(&mut page, &gateways)) {
            tracing::warn!("some metrics are missing: {error:#}");
        }
        page
    }

    fn kept(&self, page: &mut Page, gateways: &Gateways) {
        let metrics = &self.node.metrics;
        page.add("connections", "Tracked connections", &metrics.connections);
        page.add("connections_limit", "The size of the connection table", &metrics.connections_limit);
        page.add("gateways_over_share", "Gateways that are refused new connections", &metrics.gateways_over_share);
        let help = "Destinations for which a gateway's ports are running out";
        page.add("destinations_short_of_ports", help, &metrics.destinations_short_of_ports);
        page.add("attach_duration_seconds", "How long a pod was held before it started", &metrics.attach_duration);
        page.add("attach_failures", "Times that a pod was not let start", &metrics.attach_failures);
        page.add("flow_log_lines", "Connections that were logged", &metrics.flow_log_lines);
        page.add("flow_log_dropped", "Connections that the flow log has missed", &metrics.flow_log_dropped);
        let failovers = metrics.failovers();
        let rows = gateways.keys().map(|name| ([name.to_string()], failovers.get(name).copied().unwrap_or_default()));
        page.counters("failovers", "Times that pods left a gateway node because it fell silent", ["gateway"], rows);
    }

    fn paths(&self, page: &mut Page, gateways: &Gateways) {
        let pods = self.sight.pods();
        let rows = gateways.iter().map(|(name, gateway)| ([name.to_string()], pods(gateway) as f64));
        page.gauges("pods", "Attached pods", ["gateway"], rows);

        let (mut paths, mut tunnels) = (Vec::new(), BTreeMap::<_, (bool, Option<Duration>)>::new());
        for name in gateways.keys() {
            let row = |state: State, count| ([name.to_string(), state.name()], count);
            paths.extend(State::ALL.map(|state| row(state, 0.0)));
            for way in self.sight.ways(name) {
                paths.push(row(way.state, 1.0));
                let (up, round_trip) = tunnels.entry(way.node).or_default();
                (*up, *round_trip) = (*up || way.state.answers(), round_trip.or(way.round_trip));
            }
        }
        page.gauges("paths", "The gateway's nodes, by what probes show", ["gateway", "state"], paths);
        let rows = tunnels.iter().map(|(node, (up, _))| ([node.clone()], f64::from(*up)));
        page.gauges("tunnel_up", "Whether the gateway node answers", ["gateway_node"], rows);
        let rows = tunnels.iter().filter_map(|(node, (_, time))| Some(([node.clone()], time.as_ref()?.as_secs_f64())));
        page.gauges("tunnel_round_trip_seconds", "How long the last answer took", ["gateway_node"], rows);
    }

    fn traffic(&self, page: &mut Page, gateways: &Gateways) -> Result<()> {
        // Most nodes of a large cluster use no gateway, and need not start `nft`.
        if gateways.is_empty() && self.router.links.borrow().is_empty() {
            return Ok(());
        }
        let mut carried = Vec::new();
        for direction in ["sent", "received"] {
            let counts = counts(&self.router.netns, direction)?;
            carried.extend(gateways.iter().filter_map(|(name, gateway)| {
                Some(([name.to_string(), direction.into()], *counts.get(&gateway.grant?.to_string())?))
            }));
        }
        let (labels, rows) = (["gateway", "direction"], || carried.iter().cloned());
        page.counters("bytes", "IP traffic of pods", labels, rows().map(|(key, count)| (key, count.bytes)));
        page.counters("packets", "IP packets of pods", labels, rows().map(|(key, count)| (key, count.packets)));

        let by_number = |set: &str| {
            let counts = counts(&self.router.netns, set)?;
            let numbers = gateways.iter().map(|(name, gateway)| (name.to_string(), gateway.number));
            let numbers = numbers.chain([(String::new(), Gateway::default().number)]);
            anyhow::Ok(numbers.filter_map(move |(name, number)| Some((name, counts.get(&number.to_string())?.packets))))
        };
        let rows = by_number("begun")?.filter(|(name, _)| !name.is_empty()).map(|(name, count)| ([name], count));
        page.counters("flows", "Connections begun", ["gateway"], rows);
        let mut rows = Vec::new();
        for set in DROPS {
            let reason = set.trim_start_matches("dropped_");
            rows.extend(by_number(set)?.map(|(name, count)| ([name, reason.into()], count)));
        }
        page.counters("dropped_packets", "Packets that the router refused", ["gateway", "reason"], rows);
        Ok(())
    }

    fn flows(&mut self, page: &mut Page, gateways: &Gateways) -> Result<()> {
        let granted = gateways.iter().filter_map(|(name, gateway)| Some((name.clone(), gateway.grant?))).collect();
        let served = self.node.cluster.own().into_iter().flat_map(|own| own.spec.addresses);
        let served: Vec<_> = served.map(|address| (address.gateway, address.private_ip)).collect();
        let mut rows = Vec::new();
        for (role, netns, addresses) in [("router", &self.router.netns, granted), ("nat", &self.nat, served)] {
            if !addresses.is_empty() && self.usage.get(role).is_none_or(|(_, until)| *until <= Instant::now()) {
                let (start, usage) = (Instant::now(), usage(netns)?);
                self.usage.insert(role, (usage, start + start.elapsed() * THRIFT));
            }
            let of =
                |address| self.usage.get(role).and_then(|(usage, _)| usage.get(&address)).copied().unwrap_or_default();
            rows.extend(
                addresses.into_iter().map(|(name, address)| ([name.to_string(), role.into()], of(address.into()))),
            );
        }
        let column = |index: usize| rows.iter().map(move |(key, counts)| (key.clone(), counts[index] as f64));
        page.gauges("open_flows", "Tracked connections", ["gateway", "role"], column(0));
        page.gauges("ports_used", "Connections to the busiest destination", ["gateway", "role"], column(1));
        Ok(())
    }
}

fn usage(netns: &Netns) -> Result<Usage> {
    let mut usage = Usage::new();
    for ((address, ..), flows) in share::count(netns)? {
        let [all, busiest] = usage.entry(address).or_default();
        (*all, *busiest) = (*all + flows, flows.max(*busiest));
    }
    Ok(usage)
}
