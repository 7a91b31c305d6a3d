//! The embedded engine in a process of its own, for measurements. It serves the link `wg0` until it is killed.

use std::{env, error::Error, net::SocketAddrV4, thread};

use mooring_netns::Netns;
use mooring_wireguard::{Backend, Device, Peer, PrivateKey};
use wireguard_control::Key;

const USAGE: &str = "usage: engine-peer THROWAWAY_PRIVATE_KEY LISTEN_PORT|PEER_ADDRESS:PORT [PEER_PUBLIC_KEY RANGE]...";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let ([[key, place], peers @ ..], []) = arguments.as_chunks() else { return Err(USAGE.into()) };
    let (port, endpoint) = match place.parse::<SocketAddrV4>() {
        Ok(endpoint) => (None, Some(endpoint)),
        Err(_) => (Some(place.parse()?), None),
    };
    let key = PrivateKey::from_bytes(Key::from_base64(key)?.0);
    let device = Device::open(Backend::Embedded, &Netns::current()?, "wg0", &key, port)?;
    for [peer, range] in peers {
        device.set_peers(&[Peer { public_key: peer.parse()?, endpoint, allowed: vec![range.parse()?] }])?;
    }
    loop {
        thread::park();
    }
}
