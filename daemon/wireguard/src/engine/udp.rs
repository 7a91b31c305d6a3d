//! The wire side: UDP sockets with segmentation and receive offload.

use std::{
    io::{self, IoSliceMut},
    net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket},
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use nix::sys::socket::{
    setsockopt,
    sockopt::{RcvBufForce, SndBufForce},
};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::{Domain, Type};

/// The kernel doubles it. That rides out a lost time slice, and holds a probe up for 7 ms at 5 Gbit/s.
const BUFFER: usize = 2 << 20;
/// The most that one IPv4 datagram holds, which also limits one offloaded send.
const MAX_PAYLOAD: usize = 65_507;

pub struct Socket {
    socket: UdpSocket,
    state: UdpSocketState,
}

impl Socket {
    /// Binds `count` sockets to one port.
    pub fn bind(mut port: u16, count: usize) -> io::Result<Vec<Arc<Self>>> {
        let mut sockets = Vec::new();
        for _ in 0..count {
            let socket = socket2::Socket::new(Domain::IPV4, Type::DGRAM, None)?;
            // The first one shares only once it is bound, so that it fails if another device has the port.
            socket.set_reuse_port(!sockets.is_empty())?;
            socket
                .bind(&SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port).into())
                .map_err(|error| io::Error::new(error.kind(), format!("UDP port {port}: {error}")))?;
            socket.set_reuse_port(count > 1)?;
            setsockopt(&socket, RcvBufForce, &BUFFER)?;
            setsockopt(&socket, SndBufForce, &BUFFER)?;
            let socket = UdpSocket::from(socket);
            port = socket.local_addr()?.port();
            sockets.push(Arc::new(Self { state: UdpSocketState::new((&socket).into())?, socket }));
        }
        Ok(sockets)
    }

    /// Returns how many buffers it filled, each with one or more datagrams of one sender.
    pub fn receive(&self, buffers: &mut [IoSliceMut<'_>], meta: &mut [RecvMeta]) -> io::Result<usize> {
        match self.state.recv((&self.socket).into(), buffers, meta) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            result => result,
        }
    }

    pub fn send(&self, to: SocketAddrV4, datagram: &[u8]) {
        self.transmit(to, datagram, None);
    }

    /// What cannot leave now is lost, as on any link: waiting for one peer would hold up all the others.
    fn transmit(&self, to: SocketAddrV4, contents: &[u8], segment_size: Option<usize>) {
        let transmit = Transmit { destination: SocketAddr::V4(to), ecn: None, contents, segment_size, src_ip: None };
        if let Err(error) = self.state.try_send((&self.socket).into(), &transmit) {
            tracing::trace!(%to, %error, "dropped datagrams");
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Datagrams that leave in one call: for one address, and all of one size but for a shorter last one.
pub struct Batch<'a> {
    socket: &'a Socket,
    bytes: Vec<u8>,
    to: SocketAddrV4,
    size: usize,
}

impl<'a> Batch<'a> {
    pub fn new(socket: &'a Socket) -> Self {
        Self {
            socket,
            bytes: Vec::with_capacity(MAX_PAYLOAD),
            to: SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0),
            size: 0,
        }
    }

    pub fn push(&mut self, to: SocketAddrV4, datagram: &[u8]) {
        let room = MAX_PAYLOAD.min(self.size * self.socket.state.max_gso_segments());
        if to != self.to || datagram.len() > self.size || self.bytes.len() + self.size > room {
            self.flush();
        }
        if self.bytes.is_empty() {
            (self.to, self.size) = (to, datagram.len());
        }
        self.bytes.extend_from_slice(datagram);
        if datagram.len() < self.size {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if !self.bytes.is_empty() {
            self.socket.transmit(self.to, &self.bytes, Some(self.size));
            self.bytes.clear();
        }
    }
}
