//! The interface that both back ends share.

use std::{collections::HashMap, fmt, io, net::SocketAddrV4, slice, str::FromStr, time::Instant};

use ipnet::Ipv4Net;
use mooring_netns::Netns;
use parking_lot::Mutex;

use crate::{PrivateKey, PublicKey, engine::Engine, kernel, kernel::Kernel, link::Link, pace::Pace};

/// What encrypts a device's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// The kernel's WireGuard, which carries on while this process is away.
    Kernel,
    /// Threads of this process, behind a tun link.
    Embedded,
}

impl Backend {
    /// The kernel's WireGuard if it has or can load one, else the embedded engine.
    pub fn detect() -> io::Result<Self> {
        Ok(if kernel::is_available()? { Self::Kernel } else { Self::Embedded })
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kernel => "kernel",
            Self::Embedded => "embedded",
        })
    }
}

impl FromStr for Backend {
    type Err = UnknownBackend;

    fn from_str(text: &str) -> Result<Self, UnknownBackend> {
        let named = |backend: &Self| backend.to_string().eq_ignore_ascii_case(text.trim());
        [Self::Kernel, Self::Embedded].into_iter().find(named).ok_or_else(|| UnknownBackend(text.into()))
    }
}

/// The text names no [`Backend`].
#[derive(Debug, thiserror::Error)]
#[error("the WireGuard back end is `kernel` or `embedded`, not {0:?}")]
pub struct UnknownBackend(String);

/// The far end of a tunnel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Who it is.
    pub public_key: PublicKey,
    /// Where it is. Its packets update this, and setting `None` keeps what they told.
    pub endpoint: Option<SocketAddrV4>,
    /// The addresses that it may send from, and whose packets it gets. A range belongs to one peer.
    pub allowed: Vec<Ipv4Net>,
}

/// What a back end does for a [`Device`].
pub(crate) trait Driver: Send + Sync {
    fn peers(&self) -> io::Result<Vec<Peer>>;
    fn set_peers(&self, peers: &[Peer]) -> io::Result<()>;
    fn remove_peers(&self, keys: &[PublicKey]) -> io::Result<()>;
    fn shake_hands(&self, peer: &PublicKey) -> io::Result<()>;
    fn is_intact(&self) -> bool;
}

/// A WireGuard device. Dropping it stops the embedded engine and leaves the link.
pub struct Device {
    name: String,
    public_key: PublicKey,
    driver: Box<dyn Driver>,
    paces: Mutex<HashMap<PublicKey, Pace>>,
}

impl Device {
    /// Creates or adopts the link `name` in `netns`, with its UDP socket in the calling thread's namespace.
    ///
    /// An adopted link keeps its routes. In the kernel it also keeps its peers and sessions, if `key` is the same.
    /// A link that the other back end left is replaced. The caller sets the MTU, at most 9,000, and brings the link up.
    pub fn open(
        backend: Backend,
        netns: &Netns,
        name: &str,
        key: &PrivateKey,
        listen_port: Option<u16>,
    ) -> io::Result<Self> {
        let driver = Link::new(netns, name).and_then(|link| -> io::Result<Box<dyn Driver>> {
            Ok(match backend {
                Backend::Kernel => Box::new(Kernel::open(link, key, listen_port)?),
                Backend::Embedded => Box::new(Engine::open(link, key, listen_port)?),
            })
        });
        let driver = driver.map_err(context("open", name))?;
        Ok(Self { name: name.into(), public_key: key.public_key(), driver, paces: Mutex::default() })
    }

    /// Every peer in order of its key, with its ranges in order and the endpoint where it was last heard.
    pub fn peers(&self) -> io::Result<Vec<Peer>> {
        let mut peers = self.driver.peers().map_err(context("read", &self.name))?;
        peers.sort_by_key(|peer| peer.public_key);
        Ok(peers)
    }

    /// Adds or updates these peers. Sessions stay, and so does traffic for an address that stays allowed.
    pub fn set_peers(&self, peers: &[Peer]) -> io::Result<()> {
        // The kernel would ignore it without a word.
        let result = if peers.iter().any(|peer| peer.public_key == self.public_key) {
            Err(io::Error::new(io::ErrorKind::InvalidInput, "a peer has the device's own key"))
        } else {
            self.driver.set_peers(peers)
        };
        result.map_err(context("set peers of", &self.name))
    }

    /// Removes these peers, if it has them.
    pub fn remove_peers(&self, keys: &[PublicKey]) -> io::Result<()> {
        for key in keys {
            self.paces.lock().remove(key);
        }
        self.driver.remove_peers(keys).map_err(context("remove peers of", &self.name))
    }

    /// Sets `peer` and shakes hands with it now, because it may have lost its sessions.
    ///
    /// Call it as often as you like: it does nothing while the last attempt may still be answered, which is 150 ms
    /// at first and 600 ms at most. Packets of the old session are still accepted. The embedded engine also goes on
    /// sending in it; the kernel holds packets back until the handshake is done, for every peer of the device.
    pub fn restart_handshake(&self, peer: &Peer) -> io::Result<()> {
        if !self.paces.lock().entry(peer.public_key).or_default().admit(Instant::now()) {
            return Ok(());
        }
        self.set_peers(slice::from_ref(peer))?;
        self.driver.shake_hands(&peer.public_key).map_err(context("restart a handshake of", &self.name))
    }

    /// False once the link was deleted or the engine has died. Drop the device then, and open it again.
    pub fn is_intact(&self) -> bool {
        self.driver.is_intact()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").field("name", &self.name).field("public_key", &self.public_key).finish()
    }
}

fn context(action: &str, name: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {action} WireGuard device {name}: {error}"))
}
