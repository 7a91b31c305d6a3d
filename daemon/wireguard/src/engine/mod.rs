//! WireGuard in this process, for kernels that have none.
//!
//! The work is split into lanes: a thread, a UDP socket and two queues of the tun link. The kernel keeps each peer's
//! datagrams on one socket, and hands a flow's packets to the queue that last wrote that flow. So a peer stays on one
//! lane in both directions, its packets stay in order, and no packet passes between threads.

mod buffer;
mod coalesce;
mod inbound;
mod ip;
mod lane;
mod outbound;
mod peers;
mod tun;
mod tunnel;
mod udp;

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
};

use nix::sys::eventfd::{EfdFlags, EventFd};

use self::{lane::Lane, peers::Peers, udp::Socket};
use crate::{Peer, PrivateKey, PublicKey, device::Driver, link::Link};

/// Bounds the memory in buffers, which is up to 2 MB a lane.
const MAX_LANES: usize = 8;

pub struct Engine {
    link: Link,
    index: Option<u32>,
    peers: Arc<Peers>,
    /// For handshakes that the caller starts.
    socket: Arc<Socket>,
    stop: Arc<EventFd>,
    threads: Vec<JoinHandle<()>>,
}

impl Engine {
    pub fn open(link: Link, key: &PrivateKey, listen_port: Option<u16>) -> io::Result<Self> {
        // A device that nobody can call has one peer, and a peer uses one lane.
        let count = if listen_port.is_some() { thread::available_parallelism()?.get().min(MAX_LANES) } else { 1 };
        let sockets = Socket::bind(listen_port.unwrap_or(0), count)?;
        let queues = tun::attach(&link, count)?;
        let mut engine = Self {
            index: link.index()?,
            link,
            peers: Arc::new(Peers::new(key)),
            socket: sockets[0].clone(),
            stop: Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?),
            threads: Vec::new(),
        };
        for (socket, queues) in sockets.into_iter().zip(queues) {
            let lane = Lane { peers: engine.peers.clone(), socket, queues, stop: engine.stop.clone() };
            engine.spawn(engine.link.name.to_string(), move || lane.run())?;
        }
        let (peers, socket, stop) = (engine.peers.clone(), engine.socket.clone(), engine.stop.clone());
        engine.spawn("wg-timers".into(), move || lane::keep_time(&peers, &socket, &stop))?;
        Ok(engine)
    }

    fn spawn(&mut self, name: String, work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
        let device = self.link.name.to_string();
        self.threads.push(thread::Builder::new().name(name).spawn(move || {
            if let Err(error) = work() {
                tracing::warn!(device, %error, "the WireGuard engine stopped");
            }
        })?);
        Ok(())
    }
}

impl Driver for Engine {
    fn peers(&self) -> io::Result<Vec<Peer>> {
        Ok(self.peers.list())
    }

    fn set_peers(&self, peers: &[Peer]) -> io::Result<()> {
        self.peers.set(peers);
        Ok(())
    }

    fn remove_peers(&self, keys: &[PublicKey]) -> io::Result<()> {
        self.peers.remove(keys);
        Ok(())
    }

    fn shake_hands(&self, peer: &PublicKey) -> io::Result<()> {
        if let Some(peer) = self.peers.by_key(peer) {
            self.peers.with(&peer, &self.socket, |tunnel| tunnel.shake_hands());
        }
        Ok(())
    }

    fn is_intact(&self) -> bool {
        !self.threads.iter().any(JoinHandle::is_finished) && self.link.index().is_ok_and(|index| index == self.index)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Nobody reads the event, so every thread sees it.
        if self.stop.write(1).is_ok() {
            self.threads.drain(..).for_each(|thread| _ = thread.join());
        }
    }
}
