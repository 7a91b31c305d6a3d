//! From the wire to the link.

use std::{
    array,
    io::{self, IoSliceMut},
    iter,
    net::{SocketAddr, SocketAddrV4},
};

use gotatun::packet::{Packet, WgKind};
use quinn_udp::RecvMeta;

use super::{
    buffer::Buffer,
    ip::{Ipv4, MAX_PACKET},
    lane::Lane,
    tun::Writer,
};

/// Buffers for one system call. The kernel may fill each with up to 64 datagrams.
const BUFFERS: usize = 8;

pub struct Inbound<'a> {
    lane: &'a Lane,
    buffers: [Buffer<MAX_PACKET>; BUFFERS],
    writer: Writer<'a>,
}

impl<'a> Inbound<'a> {
    pub fn new(lane: &'a Lane) -> Self {
        Self { lane, buffers: array::from_fn(|_| Buffer::new()), writer: Writer::new(&lane.queues) }
    }

    /// Opens and delivers what waits in the socket, until `limit` packets are reached.
    /// Returns whether more may wait. The caller must then give it another turn.
    pub fn turn(&mut self, limit: usize) -> io::Result<bool> {
        let mut meta = [RecvMeta::default(); BUFFERS];
        let mut datagrams = 0;
        while datagrams < limit {
            let mut slices = self.buffers.each_mut().map(|buffer| IoSliceMut::new(buffer));
            let filled = self.lane.socket.receive(&mut slices, &mut meta)?;
            for (buffer, meta) in self.buffers.iter_mut().zip(&meta[..filled]) {
                let stride = meta.stride.max(1);
                datagrams += meta.len.div_ceil(stride).max(1);
                let SocketAddr::V4(from) = meta.addr else { continue };
                buffer.lend(meta.len, stride, |pieces| dispatch(self.lane, from, pieces, &mut self.writer));
            }
            if filled < BUFFERS {
                self.writer.flush();
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn dispatch(lane: &Lane, from: SocketAddrV4, datagrams: impl Iterator<Item = Packet>, writer: &mut Writer<'_>) {
    let Lane { peers, socket, .. } = lane;
    let mut messages = datagrams.filter_map(|datagram| peers.verify(from, datagram, socket)).peekable();
    while let Some(message) = messages.next() {
        let WgKind::Data(first) = message else {
            peers.handshake(from, message, socket);
            continue;
        };
        // A run of one session's packets costs one look-up and one lock.
        let session = first.header.receiver_idx.get();
        let Some(peer) = peers.by_session(session) else { continue };
        let rest = iter::from_fn(|| {
            messages.next_if_map(|message| match message {
                WgKind::Data(data) if data.header.receiver_idx.get() == session => Ok(data),
                other => Err(other),
            })
        });
        let mut checked = None;
        let deliver = |plain: &[u8]| {
            let Some(packet) = Ipv4::parse(plain) else { return };
            if checked == Some(packet.source()) || peers.may_send_from(&peer, packet.source()) {
                checked = Some(packet.source());
                writer.push(&packet);
            }
        };
        peers.with(&peer, socket, |tunnel| tunnel.open(from, iter::once(first).chain(rest), deliver));
    }
}
