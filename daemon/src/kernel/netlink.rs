//! Netlink sockets. The kernel does a request's work, and queues its answers, before the call that sends it returns. So
//! nothing here waits for a socket, but a call can take long: deleting a link keeps its thread for 35 ms.

use std::io;

use mooring_netns::Netns;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily};
use nix::{
    errno::Errno,
    libc::{NETLINK_NETFILTER, NETLINK_ROUTE, NLMSG_DONE, NLMSG_ERROR},
    sys::socket::{MsgFlags, setsockopt, sockopt::SndBufForce},
};
use rtnetlink::{
    MulticastGroup,
    packet_core::{Emitable, NLM_F_REQUEST, NetlinkBuffer, NetlinkMessage, NetlinkPayload},
    packet_route::RouteNetlinkMessage,
    sys,
};

/// The kernel sends no longer datagram, and takes one of this length from any socket.
const DATAGRAM: usize = 32 << 10;
const DONT_WAIT: i32 = MsgFlags::MSG_DONTWAIT.bits();

/// Requests that reach the kernel in one call.
#[derive(Default)]
pub(super) struct Batch(Vec<u8>);

impl Batch {
    /// Adds a request for connection tracking or nftables.
    pub fn push(&mut self, request: NetfilterMessage, flags: u16) -> &mut Self {
        let mut message = netfilter_core::NetlinkMessage::from(request);
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let start = self.0.len();
        self.0.resize(start + message.buffer_len().next_multiple_of(4), 0);
        message.serialize(&mut self.0[start..]);
        self
    }

    /// Adds a request for links, addresses, routes or rules.
    pub fn push_route(&mut self, request: RouteNetlinkMessage, flags: u16) -> io::Result<&mut Self> {
        let mut message = NetlinkMessage::from(request);
        message.header.flags = NLM_F_REQUEST | flags;
        message.emit(&mut self.0).map_err(io::Error::other)?;
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        Ok(self)
    }

    pub fn append(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }
}

/// A socket, which keeps its namespace alive.
pub(super) struct Socket(sys::Socket);

impl Socket {
    fn open(netns: &Netns, protocol: i32) -> io::Result<Self> {
        netns.enter(|| sys::Socket::new(protocol))?.map(Self)
    }

    /// Sends `batch`, gives each answer to `receive`, and returns the first error.
    pub fn exchange(&mut self, batch: &Batch, mut receive: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        if batch.0.is_empty() {
            return Ok(());
        }
        if batch.0.len() > DATAGRAM {
            setsockopt(&self.0, SndBufForce, &batch.0.len())?;
        }
        self.0.send(&batch.0, 0)?;
        // Every answer is read, also after an error, or it would pass for the next request's.
        let (mut outcome, mut datagram) = (Ok(()), vec![0; DATAGRAM]);
        loop {
            let mut rest = match self.0.recv(&mut datagram, DONT_WAIT) {
                Ok(length) => &datagram[..length],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return outcome,
                Err(error) if error.raw_os_error() == Some(Errno::ENOBUFS as i32) => {
                    outcome = outcome.and(Err(error));
                    continue;
                }
                Err(error) => return Err(error),
            };
            while !rest.is_empty() {
                let message = NetlinkBuffer::new(rest).map_err(io::Error::other)?;
                let length = message.length() as usize;
                outcome =
                    outcome.and_then(|()| match (message.message_type().into(), message.payload().first_chunk()) {
                        (NLMSG_ERROR | NLMSG_DONE, None | Some([0, 0, 0, 0])) => Ok(()),
                        (NLMSG_ERROR | NLMSG_DONE, Some(code)) => {
                            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(*code)))
                        }
                        _ => receive(&rest[..length]),
                    });
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

/// The links, addresses, routes and rules of one namespace.
pub struct Net(pub(super) Socket);

impl Net {
    /// Opens a socket in `netns`, which then lives at least as long as this value.
    pub fn open(netns: &Netns) -> io::Result<Self> {
        Socket::open(netns, NETLINK_ROUTE).map(Self)
    }

    /// Sends one request, and gives each answer to `receive` as it comes.
    pub(super) fn request(
        &mut self,
        request: RouteNetlinkMessage,
        flags: u16,
        mut receive: impl FnMut(RouteNetlinkMessage),
    ) -> io::Result<()> {
        self.0.exchange(Batch::default().push_route(request, flags)?, |answer| {
            if let NetlinkPayload::InnerMessage(answer) =
                NetlinkMessage::deserialize(answer).map_err(io::Error::other)?.payload
            {
                receive(answer);
            }
            Ok(())
        })
    }
}

/// The connection tracking and nftables of one namespace. Closing it may wait until the kernel has freed deleted rules.
pub(super) struct Netfilter(pub Socket);

impl Netfilter {
    pub fn open(netns: &Netns) -> io::Result<Self> {
        Socket::open(netns, NETLINK_NETFILTER).map(Self)
    }

    /// Sends one request, and gives each answer to `receive` as it comes.
    pub fn request(
        &mut self,
        family: NetfilterProtoFamily,
        request: impl Into<NetfilterMessageInner>,
        flags: u16,
        mut receive: impl FnMut(NetfilterMessageInner),
    ) -> io::Result<()> {
        let request = NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), request);
        self.0.exchange(Batch::default().push(request, flags), |answer| {
            if let Some(answer) = parse_netfilter(answer)? {
                receive(answer);
            }
            Ok(())
        })
    }
}

/// What a message from connection tracking or nftables says, unless it is one of netlink's own.
pub(super) fn parse_netfilter(message: &[u8]) -> io::Result<Option<NetfilterMessageInner>> {
    match netfilter_core::NetlinkMessage::<NetfilterMessage>::deserialize(message).map_err(io::Error::other)?.payload {
        netfilter_core::NetlinkPayload::InnerMessage(message) => Ok(Some(message.inner)),
        _ => Ok(None),
    }
}

/// Tells whether anybody has touched a namespace's links, or its IPv4 addresses, routes, rules or link settings.
pub struct Tripwire(Socket);

impl Tripwire {
    /// Notices what happens in `netns` from now on.
    pub fn set(netns: &Netns) -> io::Result<Self> {
        use MulticastGroup::{Ipv4Ifaddr, Ipv4Netconf, Ipv4Route, Ipv4Rule, Link};
        let socket = Socket::open(netns, NETLINK_ROUTE)?;
        // One notice is as good as many.
        socket.0.set_rx_buf_sz(0)?;
        socket.0.bind_auto()?;
        [Link, Ipv4Ifaddr, Ipv4Route, Ipv4Rule, Ipv4Netconf]
            .into_iter()
            .try_for_each(|group| socket.0.add_membership(group as u32))?;
        Ok(Self(socket))
    }

    /// Whether nothing has happened since it was set.
    pub fn is_intact(&self) -> bool {
        let notice = self.0.0.recv(&mut [0], DONT_WAIT | MsgFlags::MSG_PEEK.bits());
        notice.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

/// Turns the error `errno` into `None`.
pub(super) fn unless<T>(errno: Errno, outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.raw_os_error() == Some(errno as i32) => Ok(None),
        other => other.map(Some),
    }
}
