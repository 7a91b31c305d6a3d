//! Teaches connection tracking who began each connection of a running pod.
//!
//! A plain pod tracks nothing, so whoever spoke next would count as the originator: an outbound connection would keep the
//! node's address, and an inbound one would be reset.

use std::{
    collections::{BTreeSet, HashSet},
    fs, io,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use mooring_netns::Netns;

use crate::{
    kernel::{
        conntrack::{ANY_MARK, Conntrack, Direction},
        sysctl::Sysctl,
    },
    store::if_present,
};

/// Records the true direction of every connection. Tracking must be on already, or later connections would be missed.
///
/// Returns the UDP ports that look like clients but name no peer, and so cannot be recorded.
pub fn seed(netns: &Netns, sysctl: &Sysctl) -> Result<BTreeSet<u16>> {
    let (sockets, ephemeral) = netns.enter(|| anyhow::Ok((sockets()?, ephemeral_ports(sysctl)?)))??;
    let (unconnected, connected): (Vec<_>, Vec<_>) =
        sockets.into_iter().partition(|socket| socket.destination.port() == 0);
    let listening: HashSet<_> = unconnected.iter().map(|socket| (socket.tcp, socket.source.port())).collect();
    let accepted = |socket: &Direction| listening.contains(&(socket.tcp, socket.source.port()));
    let mut unsure: HashSet<_> = connected
        .into_iter()
        .filter(|socket| socket.source.ip() != socket.destination.ip() && !socket.destination.ip().is_loopback())
        .map(|socket| if accepted(&socket) { socket.reversed() } else { socket })
        .collect();
    let clients: BTreeSet<_> =
        listening.iter().filter(|(tcp, port)| !tcp && ephemeral.contains(port)).map(|(_, port)| *port).collect();

    // A packet can make a wrong entry between our deleting one and making the right one.
    let mut conntrack = Conntrack::open(netns)?;
    for _ in 0..100 {
        unsure.iter().try_for_each(|original| conntrack.seed(*original))?;
        let wrong = conntrack.remove(ANY_MARK, |flow| unsure.contains(&flow.original.reversed()))?;
        unsure = wrong.iter().map(|flow| flow.original.reversed()).collect();
        if unsure.is_empty() {
            return Ok(clients);
        }
    }
    bail!("cannot record the direction of {} busy connections", unsure.len())
}

fn ephemeral_ports(sysctl: &Sysctl) -> Result<RangeInclusive<u16>> {
    let text = fs::read_to_string(sysctl.0.join("ipv4/ip_local_port_range"))?;
    let (first, last) = text.split_whitespace().collect_tuple().context("the port range is not two numbers")?;
    Ok(first.parse()?..=last.parse()?)
}

/// Each socket of the calling thread's namespace, from its own address to its peer's.
fn sockets() -> io::Result<Vec<Direction>> {
    let mut sockets = Vec::new();
    for file in ["tcp", "tcp6", "udp", "udp6"] {
        let table = if_present(fs::read_to_string(format!("/proc/thread-self/net/{file}")))?.unwrap_or_default();
        sockets.extend(table.lines().filter_map(|line| {
            let (_, source, destination) = line.split_whitespace().next_tuple()?;
            Some(Direction {
                tcp: file.starts_with("tcp"),
                source: address(source)?,
                destination: address(destination)?,
            })
        }));
    }
    Ok(sockets)
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let word = |start| u32::from_str_radix(words.get(start..start + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..words.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
