//! The baseline: two wireguard-go peers with one key behind one address, as a load balancer presents them.
//!
//! The address moves at once, so the figure leaves out the time that a balancer's probe would take.

use std::{
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, Shutdown, TcpListener},
    os::unix::net::UnixStream,
    path::Path,
    process::{Child, Command},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use mooring_netns::Netns;
use wireguard_control::{Key, KeyPair};

use super::stopwatch::Stopwatch;
use crate::{Run, addresses::HTTP_PORT, tools::SYSTEM_PATH, wait_for};

/// The address that moves.
const FRONT: &str = "10.0.0.100";
/// The two ends inside the tunnel.
const CLIENT: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);
const SERVER: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 2);

/// A wireguard-go binary.
pub struct WireguardGo {
    program: String,
    /// The first line of its `--version`.
    pub version: String,
}

/// One wireguard-go in a network namespace of its own.
struct Peer {
    netns: Netns,
    process: Child,
}

impl Drop for Peer {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

impl WireguardGo {
    /// Checks that `program` runs.
    pub fn at(program: String) -> Result<Self> {
        let output = Command::new(&program).arg("--version").run().context("WIREGUARD_GO does not run")?;
        Ok(Self { program, version: output.lines().next().unwrap_or_default().into() })
    }

    /// Times `count` failovers side by side. Each has new peers: one that was cut earlier would still be calling.
    pub fn failovers(&self, count: usize) -> Result<Vec<Duration>> {
        thread::scope(|scope| {
            let threads: Vec<_> = (0..count).map(|_| scope.spawn(|| self.failover())).collect();
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
        })
    }

    fn failover(&self) -> Result<Duration> {
        let (balancer, logs) = (Netns::create()?, tempfile::tempdir()?);
        sh(&balancer, "echo 1 >/proc/sys/net/ipv4/ip_forward")?;
        let (near, far) = (KeyPair::generate(), KeyPair::generate());
        let settings = |own: &KeyPair, other: &KeyPair| {
            let (private, public) = (hex(&own.private), hex(&other.public));
            format!("private_key={private}\nlisten_port=51820\npublic_key={public}\nallowed_ip=0.0.0.0/0\n")
        };
        let calling = format!("{}endpoint={FRONT}:51820\n", settings(&near, &far));
        let client = self.start(&balancer, 1, CLIENT, &calling, logs.path())?;
        let mut servers = Vec::new();
        for index in [2, 3] {
            let server = self.start(&balancer, index, SERVER, &settings(&far, &near), logs.path())?;
            sh(&server.netns, &format!("ip address add {FRONT}/32 dev eth0"))?;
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
    fn start(&self, balancer: &Netns, index: u8, inner: Ipv4Addr, settings: &str, logs: &Path) -> Result<Peer> {
        let (netns, log) = (Netns::create()?, logs.join(index.to_string()));
        // Its control socket has a fixed place under /run.
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", r#"mount -t tmpfs tmpfs /run; exec "$0" -f wg0"#, &self.program]);
        let peer = Peer { process: netns.enter(|| command.start(&log))??, netns };
        let pid = peer.process.id();
        let socket = format!("/proc/{pid}/root/run/wireguard/wg0.sock");
        let control = wait_for("wireguard-go to start", 10, || {
            // Until the process is wireguard-go, that path may lead to the machine's own /run.
            ensure!(peer.netns.enter(|| nix::net::if_::if_nametoindex("wg0"))?.is_ok(), "it has made no device");
            Ok(UnixStream::connect(&socket)?)
        });
        let mut control = control.with_context(|| crate::process::tail(&log))?;
        write!(control, "set=1\n{settings}\n")?;
        control.shutdown(Shutdown::Write)?;
        let reply = std::io::read_to_string(control)?;
        ensure!(reply.trim() == "errno=0", "wireguard-go refuses its settings: {reply}");

        let link = format!("peer{index}");
        let outside = format!(
            "ip link add {link} up type veth peer name eth0 netns {pid}
             ip address add 10.0.{index}.1/24 dev {link}"
        );
        let inside = format!(
            "ip address add 10.0.{index}.2/24 dev eth0; ip link set eth0 up; ip route add default via 10.0.{index}.1
             ip address add {inner}/24 dev wg0; ip link set wg0 up"
        );
        sh(balancer, &outside).and_then(|()| sh(&peer.netns, &inside)).map(|()| peer)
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

fn sh(netns: &Netns, script: &str) -> Result<()> {
    netns.enter(|| Command::new("sh").env("PATH", SYSTEM_PATH).args(["-ec", script]).run())?.map(drop)
}

fn hex(key: &Key) -> String {
    key.as_bytes().iter().map(|byte| format!("{byte:02x}")).collect()
}
