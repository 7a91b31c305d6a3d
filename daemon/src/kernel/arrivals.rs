//! The kernel's notices of new connections. It never waits for their reader, and counts those that find no room.

use std::{
    fs::File,
    io::{self, Seek},
    os::fd::AsFd,
};

use mooring_netns::Netns;
use netlink_packet_netfilter::{NetfilterMessageInner, conntrack::ConntrackMessage};
use nix::{
    libc::NETLINK_NETFILTER,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        socket::{setsockopt, sockopt::RcvBufForce},
        stat::fstat,
    },
};
use rtnetlink::sys::Socket;

use super::{conntrack::Flow, netlink::parse_netfilter};

/// `NFNLGRP_CONNTRACK_NEW`.
const NEW_CONNECTIONS: u32 = 1;
/// The kernel doubles this, and charges about a kilobyte for each notice.
const QUEUE_BYTES: usize = 2 << 20;
/// More than the queue holds, so that only a flood keeps a reader from its end.
const BATCH: usize = 8192;

/// The new connections of one namespace.
pub struct Arrivals {
    socket: Socket,
    /// The namespace's netlink sockets, with what each has lost.
    sockets: File,
}

impl Arrivals {
    /// Queues those that begin from now on.
    pub fn open(netns: &Netns) -> io::Result<Self> {
        let socket = netns.enter(|| Socket::new(NETLINK_NETFILTER))??;
        setsockopt(&socket, RcvBufForce, &QUEUE_BYTES)?;
        socket.set_no_enobufs(true)?;
        socket.set_nonblocking(true)?;
        socket.bind_auto()?;
        socket.add_membership(NEW_CONNECTIONS)?;
        Ok(Self { socket, sockets: netns.enter(|| File::open("/proc/thread-self/net/netlink"))?? })
    }

    /// Blocks until one is queued, or for a second.
    pub fn wait(&self) {
        // An interruption is as good as the time running out.
        let _ = poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], PollTimeout::from(1000u16));
    }

    /// Takes those that are queued.
    pub fn take(&self) -> io::Result<Vec<Flow>> {
        let (mut flows, mut datagram) = (Vec::new(), [0; 4096]);
        for _ in 0..BATCH {
            let length = match self.socket.recv(&mut datagram, 0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                received => received?,
            };
            if let Some(NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes))) =
                parse_netfilter(&datagram[..length])?
            {
                flows.extend(Flow::parse(attributes));
            }
        }
        Ok(flows)
    }

    /// How many have found the queue full so far. The number wraps.
    pub fn lost(&mut self) -> io::Result<u32> {
        let inode = fstat(&self.socket)?.st_ino.to_string();
        self.sockets.rewind()?;
        let table = io::read_to_string(&self.sockets)?;
        // The last two columns are the drops and the inode.
        let own = table.lines().find_map(|line| {
            let mut columns = line.split_whitespace().rev();
            columns.next().filter(|last| *last == inode).and(columns.next()?.parse().ok())
        });
        own.ok_or_else(|| io::Error::other("the kernel does not list the socket"))
    }
}
