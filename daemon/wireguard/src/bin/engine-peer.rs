//! One end of a benchmark's tunnel: the embedded engine on the link `wg0`, with one peer, until it is killed.

use std::{env, error::Error, net::SocketAddrV4, thread};

use ipnet::Ipv4Net;
use mooring_netns::Netns;
use mooring_wireguard::{Backend, Device, Peer, PrivateKey};
use wireguard_control::Key;

fn main() -> Result<(), Box<dyn Error>> {
    let [key, peer, place] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: engine-peer THROWAWAY_PRIVATE_KEY PEER_PUBLIC_KEY LISTEN_PORT|PEER_ADDRESS:PORT".into());
    };
    let (port, endpoint) = match place.parse::<SocketAddrV4>() {
        Ok(endpoint) => (None, Some(endpoint)),
        Err(_) => (Some(place.parse()?), None),
    };
    let key = PrivateKey::from_bytes(Key::from_base64(key)?.0);
    let device = Device::open(Backend::Embedded, &Netns::current()?, "wg0", &key, port)?;
    device.set_peers(&[Peer { public_key: peer.parse()?, endpoint, allowed: vec![Ipv4Net::default()] }])?;
    loop {
        thread::park();
    }
}
