//! From a pod to `internet` through the whole product.
//!
//! The baseline has kube-egress-gateway's shape, in the same lab: wireguard-go in a pod, and on another node a second
//! one whose link is in a namespace that translates with iptables.

use std::{
    net::{IpAddr, SocketAddrV4},
    os::fd::{AsFd, AsRawFd},
    path::Path,
    process,
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    ends::{CLIENT, End, PORT, SERVER, Settings},
    figures::Pair,
    in_lab,
    load::{Load, ROUNDS},
    sh,
    tunnel::throughput,
    wireguard_go::WireguardGo,
};
use crate::{Lab, Options, Pod, PodSpec, addresses::INTERNET, wait_for};

const WORKER: &str = "worker-0";
const GATEWAY: &str = "gateway-0";
const CALLERS: usize = 8;

pub(super) fn run(program: &Path) -> Result<Value> {
    let wireguard_go = WireguardGo::find()?;
    let options = Options { workers: 1, gateways: 1, ..Options::default() };
    let mut result = in_lab(program, options, |lab| measure(lab, wireguard_go.as_ref()))?;
    result["baselineVersion"] = json!(wireguard_go.map(|wireguard_go| wireguard_go.version));
    Ok(result)
}

fn measure(lab: &Lab, wireguard_go: Option<&WireguardGo>) -> Result<Value> {
    let namespace = lab.namespace("bench")?;
    let gateway = namespace.gateway("partner", json!({}))?;
    let [ours, plain, nat] = namespace.pods([
        PodSpec::new("ours").gateway("partner").on(WORKER),
        PodSpec::new("plain").on(WORKER),
        PodSpec::new("nat").on(GATEWAY),
    ])?;
    let seen: IpAddr = ours.seen_by(INTERNET)?;
    ensure!(gateway.owns(seen), "the pod leaves from {seen}, which is not the gateway's");
    let ends = wireguard_go.map(|wireguard_go| by_hand(lab, wireguard_go, &plain, &nat)).transpose()?;

    let internet = lab.host("internet")?.netns()?;
    let pods = Pair { ours: &ours, baseline: ends.as_ref().map(|_| &plain) };
    let loads = pods.map(|pod| Load { client: &pod.netns, server: &internet, address: INTERNET });
    let mut result = throughput(&loads)?;
    let connections = loads.alternate(ROUNDS, |load| load.connections(CALLERS))?;
    result["connections"] = connections.report("New connections", 50, "thousand/s");
    Ok(result)
}

/// Leads `pod`'s traffic for `internet` through a tunnel to `nat`, a plain pod that serves as the gateway's namespace.
fn by_hand(lab: &Lab, wireguard_go: &WireguardGo, pod: &Pod, nat: &Pod) -> Result<[End; 2]> {
    let [calling, listening] = Settings::pair(SocketAddrV4::new(lab.node(GATEWAY)?.address, PORT));
    // The socket stays in the node's namespace, so that datagrams take no further hop.
    let far = wireguard_go.start(lab.host(GATEWAY)?.netns()?, &listening.for_wireguard_go())?;
    sh(&far.netns, &format!("ip link set wg0 netns /proc/{}/fd/{}", process::id(), nat.netns.as_fd().as_raw_fd()))?;
    End::raise(&nat.netns, SERVER)?;
    nat.sh(&format!(
        "echo 1 >/proc/sys/net/ipv4/ip_forward; iptables -t nat -A POSTROUTING -o eth0 -j SNAT --to-source {}",
        nat.address()
    ))?;
    let near = wireguard_go.start(pod.netns.try_clone()?, &calling.for_wireguard_go())?;
    End::raise(&pod.netns, CLIENT)?;
    pod.sh(&format!("ip route add {INTERNET} dev wg0"))?;
    wait_for("wireguard-go to carry a connection", 30, || pod.seen_by(INTERNET)).map(|_| [near, far])
}
