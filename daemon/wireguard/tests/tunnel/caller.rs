//! A worker that is only a socket and a session, so that a test can have thousands and choose every byte.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
};

use gotatun::{
    noise::{Tunn, TunnResult, index_table::IndexTable, rate_limiter::RateLimiter},
    packet::Packet,
    x25519,
};
use mooring_wireguard::PrivateKey;
use tun_rs::checksum;

use crate::network::*;

/// The length of an IPv4 and a UDP header.
pub const HEADERS: usize = 28;

pub struct Caller {
    pub noise: Tunn,
    pub socket: UdpSocket,
}

impl Caller {
    /// One that has `key`, and knows the gateway node of `network`.
    pub fn new(network: &Network, key: &PrivateKey) -> Self {
        let secret = x25519::StaticSecret::from(key.to_bytes());
        let limiter = Arc::new(RateLimiter::new(&(&secret).into(), u64::MAX));
        let noise = Tunn::new(secret, public(&network.gateway.key), None, None, IndexTable::from_os_rng(), limiter);
        // No port is used twice, or a caller would get what the gateway node's timers send to an earlier one.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(10_000);
        let socket = udp_at(&network.worker.host, "192.0.2.1", NEXT_PORT.fetch_add(1, Relaxed));
        socket.connect(ENDPOINT).unwrap();
        Self { noise, socket }
    }

    /// One that the gateway node allows to send from `address`, with a session.
    pub fn admitted(network: &Network, address: Ipv4Addr) -> Self {
        let key = PrivateKey::generate();
        network.gateway.device().set_peers(&[peer(&key, None, &[&format!("{address}/32")])]).unwrap();
        let mut caller = Self::new(network, &key);
        while !caller.shake_hands() {}
        caller
    }

    pub fn initiation(&mut self) -> Packet {
        self.noise.format_handshake_initiation(true).unwrap().into_bytes()
    }

    /// Tries once. False if it was given a cookie instead of a session.
    pub fn shake_hands(&mut self) -> bool {
        let initiation = self.initiation();
        self.socket.send(&initiation).unwrap();
        match self.hear() {
            TunnResult::WriteToNetwork(keepalive) => self.socket.send(&Packet::from(keepalive)).is_ok(),
            TunnResult::Done => false,
            other => panic!("{other:?}"),
        }
    }

    pub fn seal(&mut self, packet: &[u8]) -> Packet {
        self.noise.encapsulate_with_session(Packet::copy_from(packet)).unwrap().into_bytes()
    }

    pub fn send(&mut self, packet: &[u8]) {
        let sealed = self.seal(packet);
        self.socket.send(&sealed).unwrap();
    }

    /// The next packet that is no keepalive.
    pub fn receive(&mut self) -> Packet {
        loop {
            match self.hear() {
                TunnResult::WriteToTunnel(packet) if packet.is_empty() => {}
                TunnResult::WriteToTunnel(packet) => return packet,
                other => panic!("{other:?}"),
            }
        }
    }

    fn hear(&mut self) -> TunnResult {
        self.noise.handle_incoming_packet(Packet::copy_from(&receive(&self.socket)[..]).try_into_wg().unwrap())
    }
}

pub fn public(key: &PrivateKey) -> x25519::PublicKey {
    (&x25519::StaticSecret::from(key.to_bytes())).into()
}

/// A UDP packet for `to`, without the optional checksum.
pub fn datagram(from: Ipv4Addr, to: &UdpSocket, payload: &[u8]) -> Vec<u8> {
    let SocketAddr::V4(to) = to.local_addr().unwrap() else { unreachable!() };
    let length = (HEADERS + payload.len()) as u16;
    let ip = [0x4500, length, 0, 0x4000, 0x4011, 0].map(u16::to_be_bytes);
    let udp = [1000, to.port(), length - 20, 0].map(u16::to_be_bytes);
    let mut packet = [ip.as_flattened(), &from.octets(), &to.ip().octets(), udp.as_flattened(), payload].concat();
    let sum = !checksum(&packet[..20], 0);
    packet[10..12].copy_from_slice(&sum.to_be_bytes());
    packet
}
