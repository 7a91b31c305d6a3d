//! The threads' loops.

use std::{io, os::fd::AsFd, sync::Arc};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::eventfd::EventFd,
};

use super::{inbound::Inbound, outbound::Outbound, peers::Peers, tun::Queues, udp::Socket};

/// In milliseconds. WireGuard's shortest timer is 5 s.
const TICK: u16 = 1000;

/// A source yields to the others after about this many packets: two full batches of segmentation offload.
const TURN: usize = 128;
/// All that a queue of a tun link holds. A new flow may start in the express queue and move to the bulk queue when its
/// first answer is written. It stays in order because the express queue is emptied between that write and the next
/// turn of the bulk queue.
const EXPRESS_TURN: usize = 500;

pub struct Lane {
    pub peers: Arc<Peers>,
    pub socket: Arc<Socket>,
    pub queues: Queues,
    pub stop: Arc<EventFd>,
}

impl Lane {
    /// Moves packets until told to stop, or until the link is gone.
    pub fn run(&self) -> io::Result<()> {
        let (mut inbound, mut outbound) = (Inbound::new(self), Outbound::new(self));
        let sources = [self.stop.as_fd(), self.queues.express.as_fd(), self.socket.as_fd(), self.queues.bulk.as_fd()];
        let mut sources = sources.map(|source| PollFd::new(source, PollFlags::POLLIN));
        // A source that used up its turn keeps its last, partial batch, and fills it in the next.
        let (mut more_express, mut more_in, mut more_out) = (false, false, false);
        loop {
            let timeout = if more_express || more_in || more_out { PollTimeout::ZERO } else { PollTimeout::NONE };
            match poll(&mut sources, timeout) {
                Err(Errno::EINTR) => continue,
                result => result?,
            };
            let [stop, express, socket, bulk] = sources.each_ref().map(|source| source.any().unwrap_or(true));
            if stop {
                return Ok(());
            }
            more_express = (express || more_express) && outbound.turn(&self.queues.express, EXPRESS_TURN)?;
            more_out = (bulk || more_out) && outbound.turn(&self.queues.bulk, TURN)?;
            more_in = (socket || more_in) && inbound.turn(TURN)?;
        }
    }
}

/// Runs the peers' timers until told to stop. In a lane, thousands of them would hold up packets for milliseconds.
pub fn keep_time(peers: &Peers, socket: &Socket, stop: &EventFd) -> io::Result<()> {
    loop {
        match poll(&mut [PollFd::new(stop.as_fd(), PollFlags::POLLIN)], TICK) {
            Ok(0) | Err(Errno::EINTR) => peers.tick(socket),
            result => return Ok(result.map(drop)?),
        }
    }
}
