//! The kernel's WireGuard.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
};

use ipnet::Ipv4Net;
use nix::libc::{ENODEV, ENOENT, EOPNOTSUPP};
use parking_lot::Mutex;
use wireguard_control::{Backend, DeviceUpdate, InterfaceName, Key, PeerConfigBuilder};

use crate::{Peer, PrivateKey, PublicKey, allowed::Allowed, device::Driver, link::Link};

/// One entry for a peer must fit a netlink message of 8 kB, and a range takes 28 bytes.
const RANGES_PER_ENTRY: usize = 200;

/// Asks about a link that is not WireGuard's. That loads the module, and changes nothing else.
pub fn is_available() -> io::Result<bool> {
    let loopback: InterfaceName = "lo".parse()?;
    match wireguard_control::Device::get(&loopback, Backend::Kernel) {
        Err(error) if error.raw_os_error() == Some(ENOENT) => Ok(false),
        Err(error) if error.raw_os_error() != Some(EOPNOTSUPP) => Err(error),
        _ => Ok(true),
    }
}

pub struct Kernel {
    link: Link,
    index: Option<u32>,
    key: PrivateKey,
    /// The kernel's table as last read or written, so that a change need not read thousands of peers first.
    /// Its lock also keeps changes of several steps apart.
    allowed: Mutex<Allowed>,
}

impl Kernel {
    pub fn open(link: Link, key: &PrivateKey, listen_port: Option<u16>) -> io::Result<Self> {
        let found = match read(&link) {
            Ok(device) => device.public_key,
            Err(error) if matches!(error.raw_os_error(), Some(ENODEV | EOPNOTSUPP)) => None,
            Err(error) => return Err(error),
        };
        // A link without a key is of another kind, or a stray that may have its socket in the wrong namespace.
        if found.is_none() {
            if link.index()?.is_some() {
                link.delete()?;
            }
            link.create_wireguard()?;
        }
        let mut update = DeviceUpdate::new().set_private_key(Key(key.to_bytes()));
        if found != Some(Key(key.public_key().0)) {
            update = update.replace_peers();
        }
        if let Some(port) = listen_port {
            update = update.set_listen_port(port);
        }
        let kernel = Self { index: link.index()?, link, key: key.clone(), allowed: Mutex::default() };
        kernel.apply(update)?;
        kernel.peers()?;
        Ok(kernel)
    }

    fn apply(&self, update: DeviceUpdate) -> io::Result<()> {
        // wireguard-control would create a missing link, with its socket inside the namespace.
        self.check_link()?;
        self.link.netns.enter(|| update.apply(&self.link.name, Backend::Kernel))?
    }

    fn check_link(&self) -> io::Result<()> {
        match self.link.index()? {
            Some(index) if self.index == Some(index) => Ok(()),
            _ => Err(io::Error::new(io::ErrorKind::NotFound, "its link was deleted")),
        }
    }

    /// Reads the peers, and brings `allowed` up to date with them.
    fn observe(&self, allowed: &mut Allowed) -> io::Result<Vec<Peer>> {
        self.check_link()?;
        // A peer with many ranges comes in several entries.
        let mut peers = BTreeMap::new();
        for config in read(&self.link)?.peers.into_iter().map(|peer| peer.config) {
            let public_key = PublicKey(config.public_key.0);
            let peer = peers.entry(public_key).or_insert(Peer { public_key, endpoint: None, allowed: Vec::new() });
            if let Some(SocketAddr::V4(endpoint)) = config.endpoint {
                peer.endpoint = Some(endpoint);
            }
            peer.allowed.extend(config.allowed_ips.iter().filter_map(|range| match range.address {
                IpAddr::V4(address) => Ipv4Net::new(address, range.cidr).ok(),
                IpAddr::V6(_) => None,
            }));
        }
        *allowed = Allowed::default();
        for peer in peers.values_mut() {
            peer.allowed.sort();
            allowed.assign(peer.public_key, &peer.allowed);
        }
        Ok(peers.into_values().collect())
    }

    /// Applies a change that `allowed` already shows. If that fails part of the way, `allowed` is read again.
    fn commit(&self, allowed: &mut Allowed, entries: &[PeerConfigBuilder]) -> io::Result<()> {
        self.apply(DeviceUpdate::new().add_peers(entries)).inspect_err(|_| _ = self.observe(allowed))
    }
}

impl Driver for Kernel {
    fn peers(&self) -> io::Result<Vec<Peer>> {
        self.observe(&mut self.allowed.lock())
    }

    fn set_peers(&self, peers: &[Peer]) -> io::Result<()> {
        let mut allowed = self.allowed.lock();
        let (mut entries, mut released) = (Vec::new(), Vec::new());
        for peer in peers {
            released.extend(allowed.assign(peer.public_key, &peer.allowed));
            entries.push(match peer.endpoint {
                Some(endpoint) => entry(&peer.public_key).set_endpoint(endpoint.into()),
                None => entry(&peer.public_key),
            });
            entries.extend(add_ranges(&peer.public_key, &peer.allowed));
        }
        // The kernel's own way to replace ranges empties the list first, and drops packets meanwhile.
        // So the ranges that must go move to a throwaway peer, which is then removed.
        released.retain(|range| !allowed.is_owned(range));
        if !released.is_empty() {
            let throwaway = PrivateKey::generate().public_key();
            entries.extend(add_ranges(&throwaway, &released));
            entries.push(entry(&throwaway).remove());
        }
        self.commit(&mut allowed, &entries)
    }

    fn remove_peers(&self, keys: &[PublicKey]) -> io::Result<()> {
        let mut allowed = self.allowed.lock();
        for key in keys {
            allowed.assign(*key, &[]);
        }
        self.commit(&mut allowed, &keys.iter().map(|key| entry(key).remove()).collect::<Vec<_>>())
    }

    /// The kernel has no command for this. A change of key ends sending in the current session and lifts the 5 s
    /// limit on handshakes; unlike removing the peer, it keeps the receiving keys, the waiting packets and the cookie.
    /// Turning keepalives on then sends a packet, which needs a handshake.
    fn shake_hands(&self, peer: &PublicKey) -> io::Result<()> {
        let _steps = self.allowed.lock();
        self.apply(DeviceUpdate::new().unset_private_key())?;
        self.apply(
            DeviceUpdate::new()
                .set_private_key(Key(self.key.to_bytes()))
                .add_peer(entry(peer).set_persistent_keepalive_interval(u16::MAX))
                .add_peer(entry(peer).unset_persistent_keepalive()),
        )
    }

    fn is_intact(&self) -> bool {
        self.check_link().is_ok()
    }
}

fn read(link: &Link) -> io::Result<wireguard_control::Device> {
    link.netns.enter(|| wireguard_control::Device::get(&link.name, Backend::Kernel))?
}

fn entry(peer: &PublicKey) -> PeerConfigBuilder {
    PeerConfigBuilder::new(&Key(peer.0))
}

fn add_ranges(peer: &PublicKey, ranges: &[Ipv4Net]) -> impl Iterator<Item = PeerConfigBuilder> {
    ranges.chunks(RANGES_PER_ENTRY).map(|ranges| {
        ranges.iter().fold(entry(peer), |entry, range| entry.add_allowed_ip(range.network().into(), range.prefix_len()))
    })
}
