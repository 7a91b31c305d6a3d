//! The embedded engine with wireguard-go at the other end: the one that `WIREGUARD_GO` names, or else Debian's.

use std::{
    collections::HashSet,
    net::{SocketAddr, SocketAddrV4, UdpSocket},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use mooring_lab::bench::{End, WireguardGo};
use mooring_wireguard::{Backend, Peer, PrivateKey};
use parking_lot::Mutex;

use crate::{caller::*, network::*, traffic::transfer};

// WireGuard's types of message.
const INITIATION: u8 = 1;
const RESPONSE: u8 = 2;
const COOKIE: u8 = 3;
const DATA: u8 = 4;

/// A network in which wireguard-go has taken one node's place.
struct Mixed {
    network: Network,
    go: End,
    go_is_worker: bool,
    /// The gateway node, as the worker calls it.
    gateway: Peer,
    /// The datagrams that have passed between them.
    heard: Arc<Mutex<Vec<Vec<u8>>>>,
}

/// Runs `test` with wireguard-go in each role. If `busy`, the gateway node has many other handshakes to answer.
fn each_role(busy: bool, test: impl Fn(Mixed) + Sync) {
    let go = WireguardGo::find_or_install().unwrap();
    thread::scope(|scope| {
        for (name, go_is_worker) in [("wireguard-go as worker", true), ("wireguard-go as gateway node", false)] {
            let (go, test) = (&go, &test);
            let run = move || test(Mixed::new(go, go_is_worker, busy));
            thread::Builder::new().name(name.into()).spawn_scoped(scope, run).unwrap();
        }
    });
}

impl Mixed {
    fn new(go: &WireguardGo, go_is_worker: bool, busy: bool) -> Self {
        let mut network = Network::new(Backend::Embedded, Backend::Embedded);
        let (relay, heard) = relay(&network, busy);
        let gateway = Peer { endpoint: Some(relay), ..network.gateway_peer() };
        network.worker.device().set_peers(std::slice::from_ref(&gateway)).unwrap();
        let (node, other, address, endpoint) = match go_is_worker {
            true => (&mut network.worker, &network.gateway, WORKER, format!("endpoint={relay}\n")),
            false => (&mut network.gateway, &network.worker, GATEWAY, String::new()),
        };
        let (own, other) = (private_key(&node.key), WireguardGo::hex(public(&other.key).as_bytes()));
        let settings = format!("{own}listen_port={PORT}\npublic_key={other}\nallowed_ip=10.0.0.0/24\n{endpoint}");
        let go = node.replace(|host| go.start(host, &settings).unwrap(), address);
        Self { network, go, go_is_worker, gateway, heard }
    }

    /// How many sessions have carried data. Each has a number at either end.
    fn sessions(&self) -> usize {
        let heard = self.heard.lock();
        let data = heard.iter().filter(|datagram| datagram[0] == DATA && datagram.len() > 32);
        data.map(|datagram| &datagram[4..8]).collect::<HashSet<_>>().len() / 2
    }

    /// Sends round trips, none of which may be lost, until a further session carries them.
    fn rekeys_after(&self, cause: impl FnOnce()) {
        let (before, started) = (self.sessions(), Instant::now());
        cause();
        while self.sessions() == before {
            assert!(started.elapsed() < PATIENCE, "no new session");
            self.network.round_trip();
        }
    }
}

fn private_key(key: &PrivateKey) -> String {
    format!("private_key={}\n", WireguardGo::hex(&key.to_bytes()))
}

/// Stands between the worker and the gateway node until they fall silent, and keeps what passes.
fn relay(network: &Network, busy: bool) -> (SocketAddrV4, Arc<Mutex<Vec<Vec<u8>>>>) {
    let (relay, other) = (udp(&network.gateway.host, "192.0.2.2"), udp(&network.gateway.host, "192.0.2.2"));
    let SocketAddr::V4(address) = relay.local_addr().unwrap() else { unreachable!() };
    let (heard, unknown) =
        (Arc::new(Mutex::new(Vec::new())), Caller::new(network, &PrivateKey::generate()).initiation());
    let record = heard.clone();
    thread::spawn(move || {
        let (mut worker, mut buffer) = (None, [0; 2000]);
        while let Ok((length, from)) = relay.recv_from(&mut buffer) {
            record.lock().push(buffer[..length].to_vec());
            if busy && buffer[0] == INITIATION {
                keep_busy(&other, &unknown);
            }
            let to = if from == ENDPOINT.into() { worker.unwrap() } else { ENDPOINT.into() };
            worker = worker.or(Some(from));
            relay.send_to(&buffer[..length], to).unwrap();
        }
    });
    (address, heard)
}

/// Repeats `initiation` until the gateway node asks for a cookie.
fn keep_busy(socket: &UdpSocket, initiation: &[u8]) {
    socket.set_nonblocking(true).unwrap();
    while socket.recv(&mut [0; 64]).is_ok() {}
    let started = Instant::now();
    while socket.recv(&mut [0; 64]).is_err() && started.elapsed() < PATIENCE {
        socket.send_to(initiation, ENDPOINT).unwrap();
    }
}

#[test]
fn streams_arrive_intact_and_either_end_can_rekey() {
    each_role(false, |mixed| {
        let Network { worker, gateway } = &mixed.network;
        transfer(&mixed.network, 1 << 20, None);
        // wireguard-go ignores an initiation within 20 ms of the last.
        thread::sleep(Duration::from_millis(50));
        mixed.rekeys_after(|| match mixed.go_is_worker {
            true => gateway.device().restart_handshake(&peer(&worker.key, None, &["10.0.0.1/32"])).unwrap(),
            false => worker.device().restart_handshake(&mixed.gateway).unwrap(),
        });
        // A change of key and back makes it start a handshake for its next packet.
        let own = if mixed.go_is_worker { &worker.key } else { &gateway.key };
        let settings = private_key(&PrivateKey::generate()) + &private_key(own);
        mixed.rekeys_after(|| WireguardGo::set(&mixed.go, &settings).unwrap());
        transfer(&mixed.network, 1 << 18, Some(536));
    });
}

#[test]
fn a_busy_gateway_nodes_cookie_is_returned_and_accepted() {
    each_role(true, |mixed| {
        if !mixed.go_is_worker {
            mixed.network.probe_until_heard(&mixed.gateway, 600);
        }
        mixed.network.round_trip();
        let heard = mixed.heard.lock();
        let response = heard.iter().find(|datagram| datagram[0] == RESPONSE).unwrap();
        let answered = heard.iter().find(|datagram| datagram[0] == INITIATION && datagram[4..8] == response[8..12]);
        assert!(heard.iter().any(|datagram| datagram[0] == COOKIE), "no cookie was given");
        assert_ne!(answered.unwrap().last_chunk(), Some(&[0; 16]), "the cookie was not returned");
    });
}

#[test]
#[ignore = "it outlasts a session, which takes three minutes"]
fn the_timers_rekey_without_losing_a_packet() {
    each_role(false, |mixed| {
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(190) {
            mixed.network.round_trip();
            thread::sleep(Duration::from_millis(50));
        }
        assert_eq!(mixed.sessions(), 2);
    });
}
