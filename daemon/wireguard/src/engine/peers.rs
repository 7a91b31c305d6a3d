//! The peers of one device, and the ways to find one: by key, by address and by session.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, SocketAddrV4},
    sync::Arc,
};

use gotatun::{
    noise::{Tunn, TunnResult, handshake::parse_handshake_anon, index_table::IndexTable, rate_limiter::RateLimiter},
    packet::{Packet, WgKind},
    x25519,
};
use parking_lot::{Mutex, RwLock};

use super::{tunnel::Tunnel, udp::Socket};
use crate::{Peer, PrivateKey, PublicKey, allowed::Allowed};

/// An address that sends more handshakes in a second must prove itself with a cookie.
/// A peer that restarts its handshake as fast as it may sends three.
const HANDSHAKES_PER_SECOND: u64 = 20;

/// A peer's lock is taken before either table's, never while one of those is held.
pub struct Peers {
    secret: x25519::StaticSecret,
    public: x25519::PublicKey,
    limiter: Arc<RateLimiter>,
    indices: IndexTable,
    table: RwLock<Table>,
    /// By the number that this end gave a handshake, and then its session.
    sessions: RwLock<HashMap<u32, Arc<Entry>>>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<PublicKey, Arc<Entry>>,
    allowed: Allowed,
}

pub struct Entry {
    key: PublicKey,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    endpoint: Option<SocketAddrV4>,
    /// Made on first use: it takes 10 kB and two curve multiplications.
    noise: Option<Box<Tunn>>,
    /// A lane may still hold the entry.
    removed: bool,
}

impl Peers {
    pub fn new(key: &PrivateKey) -> Self {
        let public = x25519::PublicKey::from(&key.0);
        Self {
            secret: key.0.clone(),
            public,
            limiter: Arc::new(RateLimiter::new(&public, HANDSHAKES_PER_SECOND)),
            indices: IndexTable::from_os_rng(),
            table: RwLock::default(),
            sessions: RwLock::default(),
        }
    }

    pub fn list(&self) -> Vec<Peer> {
        let describe = |entry: Arc<Entry>| {
            let endpoint = entry.state.lock().endpoint;
            Peer { public_key: entry.key, endpoint, allowed: self.table.read().allowed.of(&entry.key) }
        };
        let entries: Vec<_> = self.table.read().entries.values().cloned().collect();
        entries.into_iter().map(describe).collect()
    }

    pub fn set(&self, peers: &[Peer]) {
        for peer in peers {
            let (key, mut table) = (peer.public_key, self.table.write());
            table.allowed.assign(key, &peer.allowed);
            let entry = table.entries.entry(key).or_insert_with(|| Arc::new(Entry { key, state: Mutex::default() }));
            let entry = entry.clone();
            drop(table);
            if peer.endpoint.is_some() {
                entry.state.lock().endpoint = peer.endpoint;
            }
        }
    }

    pub fn remove(&self, keys: &[PublicKey]) {
        for key in keys {
            let mut table = self.table.write();
            table.allowed.assign(*key, &[]);
            let entry = table.entries.remove(key);
            drop(table);
            if let Some(entry) = entry {
                *entry.state.lock() = State { removed: true, ..State::default() };
            }
        }
    }

    pub fn by_key(&self, key: &PublicKey) -> Option<Arc<Entry>> {
        self.table.read().entries.get(key).cloned()
    }

    pub fn by_address(&self, address: Ipv4Addr) -> Option<Arc<Entry>> {
        let table = self.table.read();
        table.entries.get(table.allowed.owner(address)?).cloned()
    }

    pub fn by_session(&self, index: u32) -> Option<Arc<Entry>> {
        self.sessions.read().get(&index).cloned()
    }

    pub fn may_send_from(&self, peer: &Entry, source: Ipv4Addr) -> bool {
        self.table.read().allowed.owner(source) == Some(&peer.key)
    }

    /// Locks the tunnel to `peer` for `work`, unless the peer was removed.
    pub fn with(&self, peer: &Arc<Entry>, socket: &Socket, work: impl FnOnce(&mut Tunnel<'_>)) {
        let State { endpoint, noise, removed: false } = &mut *peer.state.lock() else { return };
        let noise = noise.get_or_insert_with(|| {
            let (indices, limiter) = (self.indices.clone(), self.limiter.clone());
            Box::new(Tunn::new(self.secret.clone(), peer.key.0.into(), None, None, indices, limiter))
        });
        let register = &|index| _ = self.sessions.write().insert(index, peer.clone());
        work(&mut Tunnel { noise, endpoint, socket, register });
    }

    /// Parses a datagram. A handshake must also show that it knows this device's key and, under load, a cookie.
    pub fn verify(&self, from: SocketAddrV4, datagram: Packet, socket: &Socket) -> Option<WgKind> {
        // The type has four bytes. gotatun reads only the first, and nothing authenticates the others in data.
        let [1..=4, 0, 0, 0, ..] = *datagram else { return None };
        match self.limiter.verify_packet(from.into(), datagram) {
            Ok(message) => return Some(message),
            Err(TunnResult::WriteToNetwork(cookie)) => socket.send(from, &Packet::from(cookie)),
            Err(_) => {}
        }
        None
    }

    /// Hands a verified handshake or cookie message to the peer that it belongs to.
    pub fn handshake(&self, from: SocketAddrV4, message: WgKind, socket: &Socket) {
        let peer = match &message {
            WgKind::HandshakeInit(initiation) => parse_handshake_anon(&self.secret, &self.public, initiation)
                .ok()
                .and_then(|half| self.by_key(&PublicKey(half.peer_static_public))),
            WgKind::HandshakeResp(response) => self.by_session(response.receiver_idx.get()),
            WgKind::CookieReply(cookie) => self.by_session(cookie.receiver_idx.get()),
            WgKind::Data(_) => None,
        };
        let Some(peer) = peer else { return };
        self.with(&peer, socket, |tunnel| tunnel.answer(from, message));
    }

    /// Runs the timers, and forgets sessions that have ended. A peer with no session or handshake costs nothing.
    pub fn tick(&self, socket: &Socket) {
        self.limiter.try_reset_count();
        let sessions: Vec<_> = self.sessions.read().iter().map(|(index, peer)| (*index, peer.clone())).collect();
        for (index, peer) in sessions {
            self.with(&peer, socket, |tunnel| tunnel.tick());
            // Under the lock, or a new session could take the number in between.
            let mut sessions = self.sessions.write();
            if !self.indices.in_use(index) {
                sessions.remove(&index);
            }
        }
    }
}
