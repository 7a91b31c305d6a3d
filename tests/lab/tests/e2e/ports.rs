//! Very many connections.

use std::{
    fs,
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    thread,
};

use anyhow::{Context, Result, ensure};
use mooring_lab::{
    Options, PodSpec,
    addresses::{HTTP_PORT, INTERNET},
    items, net, wait_for,
};
use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::{
    checks::{IN_NAT, IN_ROUTER, becomes_refused, comes_to_use, daemon_page},
    harness::{Test, apart, shared},
    user::User,
};

/// The fabric is told to drop this range, so flows to it fill only Mooring's tables.
const NOWHERE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 0);

fn metric(t: &Test, name: &str) -> Result<u64> {
    let page = daemon_page(t, "worker-0", "metrics")?;
    let line = page.lines().find_map(|line| line.strip_prefix(&format!("mooring_{name}{{role=\"router\"}} ")));
    Ok(line.context("there is no such series")?.parse()?)
}

/// Waits until the metric is raised and the node has the event.
fn shows(t: &Test, name: &str, reason: &str, mut provoke: impl FnMut() -> Result<()>) -> Result<()> {
    wait_for(reason, 90, || {
        provoke()?;
        ensure!(metric(t, name)? == 1, "the metric is not raised");
        let events =
            t.api.get(&format!("/api/v1/events?fieldSelector=reason={reason},involvedObject.name=worker-0"))?;
        ensure!(!items(&events["items"]).is_empty(), "there is no event");
        Ok(())
    })
}

/// A server that holds a port in TIME-WAIT lets go of it at the first SYN. The second must come from the same one.
#[test]
fn a_repeated_syn_leaves_from_the_same_port() {
    shared(|t| {
        t.gateway("partner", json!({}))?;
        let (pod, port) = (t.pod(PodSpec::new("client").gateway("partner"))?, t.port());
        // Nothing listens, and the reset ends the flow in every table on the way.
        let attempt = || {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)).into())?;
            socket.connect(&SocketAddr::from((INTERNET, port)).into())
        };
        for _ in 0..3 {
            assert_eq!(pod.enter(attempt)?.map_err(|error| error.kind()), Err(ErrorKind::ConnectionRefused));
        }
        let flows = t.flows_to(port)?;
        ensure!(flows.iter().all(|flow| flow.source_port == Some(port)), "internet saw {flows:?}");
        Ok(())
    });
}

#[test]
fn a_hundred_thousand_connections_succeed_and_exhaustion_shows_and_spares_other_gateways() {
    apart(Options { workers: 1, gateways: 1, ..Options::default() }, |t| {
        t.apply_gateway("quiet", json!({}))?;
        let (busy, quiet) = (t.gateway("busy", json!({}))?, t.ready_gateway("quiet")?);
        let [other, pods @ ..] = t.pods(
            [("other", "quiet"), ("a", "busy"), ("b", "busy"), ("c", "busy"), ("d", "busy")]
                .map(|(name, gateway)| PodSpec::new(name).gateway(gateway)),
        )?;
        thread::scope(|scope| {
            let client = |pod: &mooring_lab::Pod| {
                pod.enter(|| {
                    (0..12_500).try_for_each(|_| {
                        let seen = net::seen_by(INTERNET)?;
                        ensure!(busy.owns(seen), "internet saw {seen}");
                        Ok(())
                    })
                })?
            };
            let clients: Vec<_> = pods.iter().chain(&pods).map(|pod| scope.spawn(move || client(pod))).collect();
            clients.into_iter().try_for_each(|client| client.join().expect("it does not panic"))
        })?;

        t.lab.host("fabric")?.sh(&format!(
            "nft 'table ip nowhere {{ chain c {{ type filter hook prerouting priority -400; ip daddr {NOWHERE}/24 drop; }}; }}'"
        ))?;
        shows(t, "destinations_short_of_ports", "PortsRunningOut", || {
            let send = |port| UdpSocket::bind(("0.0.0.0", port))?.send_to(b"x", (NOWHERE, 9)).map(drop);
            Ok(pods[0].enter(|| (2000..60_000).try_for_each(send))??)
        })?;

        let size: u32 = fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_max")?.trim().parse()?;
        let socket = pods[1].enter(|| UdpSocket::bind("0.0.0.0:0"))??;
        let destination =
            |index: u32| (Ipv4Addr::from(NOWHERE.to_bits() + 1 + index / 60_000), 1 + (index % 60_000) as u16);
        shows(t, "gateways_over_share", "ConnectionTableFull", || {
            (0..size / 2).for_each(|index| drop(socket.send_to(b"x", destination(index))));
            Ok(())
        })?;
        comes_to_use(&other, &quiet)?;
        becomes_refused(&pods[2])?;
        User::new(t, "developers")?.is_dropped(&pods[2], (INTERNET, HTTP_PORT), "Crowded")?;

        // In place of waiting four minutes for the flows to end.
        t.lab.host("worker-0")?.sh(&format!("{IN_ROUTER} conntrack -F"))?;
        t.lab.host("gateway-0")?.sh(&format!("{IN_NAT} conntrack -F"))?;
        comes_to_use(&pods[2], &busy)?;
        wait_for("the metrics to clear", 30, || {
            ensure!(
                metric(t, "gateways_over_share")? + metric(t, "destinations_short_of_ports")? == 0,
                "one is raised"
            );
            Ok(())
        })
    });
}
