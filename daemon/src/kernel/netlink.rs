//! Netlink sockets whose requests run on the calling thread. Deleting a link keeps that thread for 35 ms, which must not
//! happen to one of the runtime's.

use std::io;

use futures::StreamExt;
use mooring_netns::Netns;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily};
use rtnetlink::{
    Handle,
    packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload},
    packet_route::RouteNetlinkMessage,
    proto::{Connection, ConnectionHandle},
    sys::{SocketAddr, protocols::NETLINK_NETFILTER},
};

/// The links, addresses, routes and rules of one namespace.
pub struct Net {
    connection: Connection<RouteNetlinkMessage>,
    handle: Handle,
}

impl Net {
    /// Opens a socket in `netns`, which then lives at least as long as this value.
    pub fn open(netns: &Netns) -> io::Result<Self> {
        let (connection, handle, _) = netns.enter(rtnetlink::new_connection)??;
        Ok(Self { connection, handle })
    }

    pub(super) fn run<T, F>(&mut self, request: impl FnOnce(&Handle) -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, rtnetlink::Error>>,
    {
        drive(&mut self.connection, request(&self.handle))?.map_err(|error| match error {
            rtnetlink::Error::NetlinkError(error) => error.to_io(),
            other => io::Error::other(other),
        })
    }
}

/// The connection tracking and nftables of one namespace.
pub(super) struct Netfilter {
    connection: Connection<NetfilterMessage>,
    handle: ConnectionHandle<NetfilterMessage>,
}

impl Netfilter {
    pub fn open(netns: &Netns) -> io::Result<Self> {
        let (connection, handle, _) = netns.enter(|| rtnetlink::proto::new_connection(NETLINK_NETFILTER))??;
        Ok(Self { connection, handle })
    }

    /// Sends one request, and gives each answer to `receive` as it comes.
    pub fn request(
        &mut self,
        family: NetfilterProtoFamily,
        request: impl Into<NetfilterMessageInner>,
        flags: u16,
        mut receive: impl FnMut(NetfilterMessageInner),
    ) -> io::Result<()> {
        let mut message = NetlinkMessage::from(NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), request));
        message.header.flags = NLM_F_REQUEST | flags;
        let mut answers = self.handle.request(message, SocketAddr::new(0, 0)).map_err(io::Error::other)?;
        drive(&mut self.connection, async {
            while let Some(answer) = answers.next().await {
                match answer.payload {
                    NetlinkPayload::InnerMessage(message) => receive(message.inner),
                    NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                    _ => {}
                }
            }
            Ok(())
        })?
    }
}

fn drive<T>(connection: impl Future, request: impl Future<Output = T>) -> io::Result<T> {
    tokio::runtime::Handle::current().block_on(async {
        tokio::select! {
            // A connection that ends also ends its streams, and a cut-off list must not pass for a whole one.
            biased;
            _ = connection => Err(io::Error::other("the netlink socket failed")),
            outcome = request => Ok(outcome),
        }
    })
}

/// Turns the error `errno` into `None`.
pub(super) fn unless<T>(errno: nix::errno::Errno, outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.raw_os_error() == Some(errno as i32) => Ok(None),
        other => other.map(Some),
    }
}
