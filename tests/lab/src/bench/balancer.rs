//! Failover's baseline: two wireguard-go peers with one key behind one address, as a load balancer presents them.
//!
//! The address moves at once, so the figure leaves out the time that a balancer's probe would take.

use std::{
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, SocketAddrV4, TcpListener},
    thread,
    time::Duration,
};

use anyhow::Result;
use mooring_netns::Netns;

use super::{
    ends::{CLIENT, End, PORT, SERVER, Settings},
    sh,
    starts::together,
    stopwatch::Stopwatch,
    wireguard_go::WireguardGo,
};
use crate::{addresses::HTTP_PORT, wait_for};

/// The address that moves.
const FRONT: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 100);

impl WireguardGo {
    /// Times `count` failovers side by side. Each has new peers: one that was cut earlier would still be calling.
    pub(super) fn failovers(&self, count: usize) -> Result<Vec<Duration>> {
        together(0..count, |_| self.failover())
    }

    fn failover(&self) -> Result<Duration> {
        let balancer = Netns::create()?;
        sh(&balancer, "echo 1 >/proc/sys/net/ipv4/ip_forward")?;
        let [calling, listening] = Settings::pair(SocketAddrV4::new(FRONT, PORT));
        let client = self.attach(&balancer, 1, CLIENT, &calling)?;
        let mut servers = Vec::new();
        for index in [2, 3] {
            let server = self.attach(&balancer, index, SERVER, &listening)?;
            sh(&server.netns, &format!("ip address add {FRONT}/32 dev eth0"))?;
            // The client would follow an answer from the peer's own address, and never call the front again.
            sh(&server.netns, &format!("ip route replace default via 10.0.{index}.1 src {FRONT}"))?;
            let listener = server.netns.enter(|| TcpListener::bind((SERVER, HTTP_PORT)))??;
            thread::spawn(move || answer(&listener, &format!("10.0.{index}.2")));
            servers.push(server);
        }
        sh(&balancer, &format!("ip route add {FRONT} via 10.0.2.2"))?;

        let stopwatch = Stopwatch { client: &client.netns, server: (SERVER, HTTP_PORT).into() };
        let first = wait_for("wireguard-go's first handshake", 20, || stopwatch.path())?;
        let script = format!("ip route replace {FRONT} via 10.0.3.2; ip link set peer2 down");
        let change = stopwatch.time(first, || sh(&balancer, &script))?;
        Ok(change.first_new - change.last_old)
    }

    /// Starts a peer at 10.0.INDEX.2, with `inner` as its address in the tunnel.
    fn attach(&self, balancer: &Netns, index: u8, inner: Ipv4Addr, settings: &Settings) -> Result<End> {
        let end = self.start(Netns::create()?, &settings.for_wireguard_go())?;
        end.plug_into(balancer, index)?;
        End::raise(&end.netns, inner).map(|()| end)
    }
}

/// Answers each request with `name`.
fn answer(listener: &TcpListener, name: &str) {
    for mut stream in listener.incoming().flatten() {
        if BufReader::new(&stream).lines().map_while(Result::ok).any(|line| line.is_empty()) {
            drop(write!(stream, "HTTP/1.0 200 OK\r\n\r\n{name}\n"));
        }
    }
}
