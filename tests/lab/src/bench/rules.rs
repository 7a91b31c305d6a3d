//! What many excluded ranges, NetworkPolicies and flows cost a packet and a pod's start, beside having none.

use std::{
    net::{Ipv4Addr, UdpSocket},
    path::Path,
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    crowd::GATEWAY_NODE,
    figures::{Pair, result},
    in_lab,
    load::Load,
    starts::{Sandbox, WORKER, milliseconds, take_over},
};
use crate::{
    Gateway, Lab, Namespace, Options,
    addresses::{INTERNET, INTERNET_2},
    net, wait_for,
};

const RANGES: u32 = 1000;
const POLICIES: u32 = 1000;
const FLOWS: usize = 100_000;
const ROUNDS: usize = 5;
/// In each round.
const BURSTS: usize = 3;
const STARTS: usize = 5;
const GATEWAY: &str = "partner";

/// A namespace with a gateway and one pod.
struct Side {
    namespace: Namespace,
    gateway: Gateway,
    pod: Sandbox,
    flows: usize,
}

pub(super) fn run(program: &Path) -> Result<Value> {
    in_lab(program, Options { workers: 1, gateways: 1, ..Options::default() }, measure)
}

fn measure(lab: &Lab) -> Result<Value> {
    // With gaps between them, so that none merge.
    let range = |number: u32| format!("{}/24", Ipv4Addr::from_bits(0x1400_0000 + (number << 9)));
    let (mut heavy, light) = (lab.namespace("heavy")?, lab.namespace("light")?);
    heavy.api = heavy.api.persistent()?;
    heavy.apply_gateway(GATEWAY, json!({ "excludeCidrs": (0..RANGES).map(range).collect::<Vec<_>>() }))?;
    light.apply_gateway(GATEWAY, json!({}))?;
    for number in 0..POLICIES {
        let rule = match number {
            0 => json!({ "to": [{ "ipBlock": { "cidr": "203.0.113.0/24" } }] }),
            _ => json!({ "to": [{ "ipBlock": { "cidr": range(RANGES + number) } }], "ports": [{ "port": number }] }),
        };
        heavy.apply_policy(&format!("partner-{number}"), json!({}), json!([rule]))?;
    }
    take_over(lab)?;
    let side = |namespace: Namespace, flows| {
        let (gateway, pod) = (namespace.ready_gateway(GATEWAY)?, Sandbox::new(&namespace, Some(GATEWAY))?);
        pod.start(&gateway).map(|_| Side { namespace, gateway, pod, flows })
    };
    let (sides, internet) =
        (Pair { ours: side(heavy, FLOWS)?, baseline: Some(side(light, 0)?) }, lab.host("internet")?.netns()?);

    let rounds = sides.alternate(ROUNDS, |side| {
        side.set_flows()?;
        let load = Load { client: &side.pod.netns, server: &internet, address: INTERNET };
        let start = |_| {
            let sandbox = Sandbox::new(&side.namespace, Some(GATEWAY))?;
            let [ours, _] = sandbox.start(&side.gateway)?;
            sandbox.remove(&side.namespace).map(|()| milliseconds(ours))
        };
        let packets = (0..BURSTS).map(|_| load.packets()).collect::<Result<_>>()?;
        Ok([load.round_trips(0)?, packets, (0..STARTS).map(start).collect::<Result<_>>()?])
    })?;
    let report = |index: usize, title, unit| {
        let samples = rounds.map(|rounds| rounds.iter().flat_map(|round| round[index].clone()).collect::<Vec<_>>());
        samples.report(title, 50, unit)
    };
    println!("With {RANGES} excluded ranges, {POLICIES} policies and {FLOWS} flows; the baseline has none");
    let round_trip = report(0, "Round trip", "µs");
    let (packets, start) = (report(1, "Small packets", "thousand/s"), report(2, "CNI ADD", "ms"));
    Ok(result(&round_trip, json!({ "roundTrip": round_trip, "packets": packets, "start": start })))
}

impl Side {
    /// Leaves both nodes with this side's number of flows. They are UDP, and so outlast the round.
    fn set_flows(&self) -> Result<()> {
        let conntrack = |verb: &str| {
            [(WORKER, "router"), (GATEWAY_NODE, "nat")].map(|(node, netns)| {
                self.namespace.lab.host(node)?.sh(&format!("nsenter --net=/run/mooring/netns/{netns} conntrack {verb}"))
            })
        };
        conntrack("--flush").into_iter().collect::<Result<Vec<_>>>()?;
        let destinations = (10_000..=u16::MAX).flat_map(|port| [(INTERNET, port), (INTERNET_2, port)]);
        wait_for("the flows", 25, || {
            let counts = conntrack("--count").into_iter().map(|count| Ok(count?.trim().parse::<usize>()?));
            let fewest = counts.collect::<Result<Vec<_>>>()?.into_iter().min().unwrap_or_default();
            let socket = self.pod.netns.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)))??;
            for (destination, number) in destinations.clone().zip(0..self.flows.saturating_sub(fewest)) {
                socket.send_to(&[0], destination)?;
                // A longer burst would overflow the tunnel, and leave the worker with far more flows than the gateway node.
                if number % 200 == 199 {
                    self.pod.netns.enter(|| net::echo_udp(INTERNET, &[0]))??;
                }
            }
            ensure!(fewest >= self.flows, "there are {fewest}");
            Ok(())
        })
    }
}
