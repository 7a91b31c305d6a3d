//! A worker and a gateway node, joined by a cable and by a tunnel.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddrV4, UdpSocket},
    os::fd::{AsFd, AsRawFd},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use mooring_lab::wait_for;
use mooring_netns::Netns;
use mooring_wireguard::{Backend, Device, Peer, PrivateKey};

pub const PORT: u16 = 51871;
/// Where the gateway node listens, on the cable.
pub const ENDPOINT: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), PORT);
/// The addresses inside the tunnel.
pub const WORKER: &str = "10.0.0.1";
pub const GATEWAY: &str = "10.0.0.2";
/// How long anything may take, on a busy machine under emulation.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn backends() -> Vec<Backend> {
    match Backend::detect().unwrap() {
        Backend::Kernel => vec![Backend::Kernel, Backend::Embedded],
        Backend::Embedded => vec![Backend::Embedded],
    }
}

/// Runs `test` on a new network for each pair of back ends.
pub fn each_pair(test: impl Fn(Network)) {
    for worker in backends() {
        for gateway in backends() {
            println!("{worker} to {gateway}");
            test(Network::new(worker, gateway));
        }
    }
}

/// Runs `ip` commands, separated by semicolons.
pub fn ip(netns: &Netns, commands: &str) -> String {
    let run = |command: &str| {
        let output = netns.enter(|| Command::new("ip").args(command.split_whitespace()).output()).unwrap().unwrap();
        assert!(output.status.success(), "ip {command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    commands.split(';').map(run).collect()
}

pub fn udp(netns: &Netns, address: &str) -> UdpSocket {
    udp_at(netns, address, 0)
}

pub fn udp_at(netns: &Netns, address: &str, port: u16) -> UdpSocket {
    let socket = netns.enter(|| UdpSocket::bind((address, port))).unwrap().unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub fn send(from: &UdpSocket, to: &UdpSocket, bytes: &[u8]) {
    from.send_to(bytes, to.local_addr().unwrap()).unwrap();
}

pub fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut buffer = [0; 9000];
    let length = socket.recv(&mut buffer).expect("a datagram arrives");
    buffer[..length].into()
}

pub fn peer(key: &PrivateKey, endpoint: Option<SocketAddrV4>, allowed: &[&str]) -> Peer {
    Peer {
        public_key: key.public_key(),
        endpoint,
        allowed: allowed.iter().map(|range| range.parse().unwrap()).collect(),
    }
}

pub struct Node {
    pub backend: Backend,
    /// Has the cable and the UDP socket.
    pub host: Netns,
    /// Has the link `wg0`.
    pub inner: Netns,
    pub key: PrivateKey,
    port: Option<u16>,
    device: Option<Device>,
}

impl Node {
    pub fn new(backend: Backend, port: Option<u16>, address: &str) -> Self {
        let (host, inner) = (Netns::create().unwrap(), Netns::create().unwrap());
        let mut node = Self { backend, host, inner, key: PrivateKey::generate(), port, device: None };
        node.reopen();
        node.bring_up(address);
        node
    }

    pub fn bring_up(&self, address: &str) {
        ip(&self.inner, &format!("link set wg0 mtu 1420 up; address add {address}/24 dev wg0"));
    }

    pub fn device(&self) -> &Device {
        self.device.as_ref().unwrap()
    }

    pub fn close(&mut self) {
        self.device = None;
    }

    /// Gives the node's place to a process that `start` runs on the host, and that makes its link there.
    pub fn replace<T>(&mut self, start: impl FnOnce(Netns) -> T, address: &str) -> T {
        self.close();
        wait_for("the port to be free", 30, || (!self.listens()).then_some(()).context("it is taken")).unwrap();
        self.inner = self.host.try_clone().unwrap();
        let process = start(self.host.try_clone().unwrap());
        self.bring_up(address);
        wait_for("the process to listen", 30, || self.listens().then_some(()).context("it does not")).unwrap();
        process
    }

    fn listens(&self) -> bool {
        let sockets = self.host.enter(|| fs::read_to_string("/proc/thread-self/net/udp")).unwrap().unwrap();
        sockets.contains(&format!(" 00000000:{PORT:04X} "))
    }

    /// Does what a restart of the process does.
    pub fn reopen(&mut self) {
        self.close();
        let start = Instant::now();
        self.device = loop {
            match self.host.enter(|| Device::open(self.backend, &self.inner, "wg0", &self.key, self.port)).unwrap() {
                // Another test's child process holds a copy of the old socket until it has started.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && start.elapsed() < PATIENCE => {
                    thread::yield_now()
                }
                device => break Some(device.unwrap()),
            }
        };
    }
}

pub struct Network {
    pub worker: Node,
    pub gateway: Node,
}

impl Network {
    pub fn new(worker: Backend, gateway: Backend) -> Self {
        let (worker, gateway) = (Node::new(worker, None, WORKER), Node::new(gateway, Some(PORT), GATEWAY));
        let far = format!("/proc/{}/fd/{}", std::process::id(), gateway.host.as_fd().as_raw_fd());
        ip(&worker.host, &format!("link add eth0 type veth peer eth0 netns {far}"));
        ip(&worker.host, "link set eth0 up; address add 192.0.2.1/24 dev eth0");
        ip(&gateway.host, "link set lo up; link set eth0 up; address add 192.0.2.2/24 dev eth0");
        let network = Self { worker, gateway };
        network.worker.device().set_peers(&[network.gateway_peer()]).unwrap();
        network.allow(&["10.0.0.1/32"]);
        network
    }

    pub fn gateway_peer(&self) -> Peer {
        peer(&self.gateway.key, Some(ENDPOINT), &["0.0.0.0/0"])
    }

    /// Sets the worker's addresses at the gateway node.
    pub fn allow(&self, ranges: &[&str]) {
        self.gateway.device().set_peers(&[peer(&self.worker.key, None, ranges)]).unwrap();
    }

    /// A socket at each end of the tunnel: the worker's and the gateway node's.
    pub fn sockets(&self) -> (UdpSocket, UdpSocket) {
        (udp(&self.worker.inner, WORKER), udp(&self.gateway.inner, GATEWAY))
    }

    /// One datagram each way, with no second try.
    pub fn round_trip(&self) {
        let (near, far) = self.sockets();
        send(&near, &far, b"there");
        assert_eq!(receive(&far), b"there");
        send(&far, &near, b"back");
        assert_eq!(receive(&near), b"back");
    }

    /// Probes as the daemon does, restarting the handshake until a probe arrives.
    pub fn probe_until_heard(&self, peer: &Peer, limit: usize) {
        let (near, far) = self.sockets();
        far.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        let heard = (0..limit).any(|_| {
            self.worker.device().restart_handshake(peer).unwrap();
            send(&near, &far, b"probe");
            far.recv(&mut [0; 8]).is_ok()
        });
        assert!(heard, "none of {limit} probes arrived");
    }
}
