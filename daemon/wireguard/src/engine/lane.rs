//! One thread's loop.

use std::{
    io,
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::eventfd::EventFd,
};

use super::{inbound::Inbound, outbound::Outbound, peers::Peers, tun::Queues, udp::Socket};

/// WireGuard's shortest timer is 5 s.
const TICK: Duration = Duration::from_secs(1);

/// A source yields to the others after about this many packets: one full batch of segmentation offload.
pub const TURN: usize = 64;

pub struct Lane {
    pub peers: Arc<Peers>,
    pub socket: Arc<Socket>,
    pub queues: Queues,
    pub stop: Arc<EventFd>,
    /// One lane runs the timers of all peers.
    pub keeps_time: bool,
}

impl Lane {
    /// Moves packets until told to stop, or until the link is gone.
    pub fn run(&self) -> io::Result<()> {
        let (mut inbound, mut outbound) = (Inbound::new(self), Outbound::new(self));
        let sources = [self.stop.as_fd(), self.queues.express.as_fd(), self.socket.as_fd(), self.queues.bulk.as_fd()];
        let mut sources = sources.map(|source| PollFd::new(source, PollFlags::POLLIN));
        let timeout = if self.keeps_time { TICK.try_into().map_err(io::Error::other)? } else { PollTimeout::NONE };
        let mut ticked = Instant::now();
        loop {
            match poll(&mut sources, timeout) {
                Err(Errno::EINTR) => continue,
                result => result?,
            };
            let [stop, express, socket, bulk] = sources.each_ref().map(|source| source.any().unwrap_or(true));
            if stop {
                return Ok(());
            }
            if self.keeps_time && ticked.elapsed() >= TICK {
                ticked = Instant::now();
                self.peers.tick(&self.socket);
            }
            if express {
                outbound.turn(&self.queues.express)?;
            }
            if socket {
                inbound.turn()?;
            }
            if bulk {
                outbound.turn(&self.queues.bulk)?;
            }
        }
    }
}
