//! The two packets that the daemon makes itself: probes, and the nudge that ends a forgotten connection.

use std::{
    io,
    net::{Ipv4Addr, SocketAddrV4},
};

use mooring_netns::Netns;
use socket2::{Domain, Protocol, Socket, Type};

use super::TunnelId;
use crate::addresses::PROBE;

const IP_HEADER: usize = 20;
const ICMP: u8 = 1;
const TCP: u8 = 6;
const ECHO_REQUEST: u8 = 8;
const ECHO_REPLY: u8 = 0;

/// Opens a socket in `netns` that sends whole IPv4 packets and receives ICMP.
pub fn socket(netns: &Netns) -> io::Result<Socket> {
    let socket = netns.enter(|| Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::ICMPV4)))??;
    socket.set_header_included_v4(true)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Sends a probe from `grant` through `tunnel`. Its answer carries both back.
pub fn probe(socket: &Socket, tunnel: TunnelId, grant: Ipv4Addr) -> io::Result<()> {
    let mut echo = [&[ECHO_REQUEST, 0, 0, 0][..], &tunnel.0.to_be_bytes(), &[0, 0], &grant.octets()].concat();
    let sum = checksum(&echo);
    echo[2..4].copy_from_slice(&sum);
    socket.set_mark(tunnel.0.into())?;
    send(socket, ICMP, grant, PROBE, &echo)
}

/// Reads an answer to a probe: its tunnel and grant, and whether the gateway node asks for fewer probes.
pub fn answer(packet: &[u8]) -> Option<(TunnelId, Ipv4Addr, bool)> {
    let (header, echo) = packet.split_first_chunk::<IP_HEADER>()?;
    let &[ECHO_REPLY, _, _, _, high, low, _, _, a, b, c, d] = echo else { return None };
    Some((TunnelId(u16::from_be_bytes([high, low])), Ipv4Addr::new(a, b, c, d), header[1] >> 2 != 0))
}

/// Makes a pod speak on an idle connection, so that the router can answer with a reset that the pod will accept: a reset
/// needs the exact sequence number, and an open connection answers a stray SYN with that number (RFC 5961).
pub fn nudge(socket: &Socket, pod: SocketAddrV4, remote: SocketAddrV4) -> io::Result<()> {
    let syn = [0, 0, 0, 0, 0, 0, 0, 0, 5 << 4, 0x02, 0, 0, 0, 0, 0, 0];
    let mut segment = [&remote.port().to_be_bytes()[..], &pod.port().to_be_bytes(), &syn].concat();
    let sum = checksum(&[&remote.ip().octets()[..], &pod.ip().octets(), &[0, TCP, 0, 20], &segment].concat());
    segment[16..18].copy_from_slice(&sum);
    send(socket, TCP, *remote.ip(), *pod.ip(), &segment)
}

/// The kernel fills in the length, the identifier and the header's checksum.
fn send(socket: &Socket, protocol: u8, source: Ipv4Addr, destination: Ipv4Addr, payload: &[u8]) -> io::Result<()> {
    let header = [0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol, 0, 0];
    let packet = [&header[..], &source.octets(), &destination.octets(), payload].concat();
    socket.send_to(&packet, &SocketAddrV4::new(destination, 0).into()).map(drop)
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    (!tun_rs::checksum(bytes, 0)).to_be_bytes()
}
