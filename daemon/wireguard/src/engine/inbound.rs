//! From the wire to the link.

use std::{
    array,
    io::{self, IoSliceMut},
    iter, mem,
    net::{SocketAddr, SocketAddrV4},
};

use gotatun::packet::{Packet, PacketBufPool, WgData, WgKind};
use quinn_udp::RecvMeta;

use super::{
    ip::{Ipv4, MAX_PACKET},
    lane::{Lane, TURN},
    tun::Writer,
};

/// Buffers for one system call. The kernel may fill each with up to 64 datagrams.
const BUFFERS: usize = 8;

pub struct Inbound<'a> {
    lane: &'a Lane,
    buffers: [Packet; BUFFERS],
    /// Datagrams are cut from a buffer and opened in place; the pool makes the buffer whole again.
    pool: PacketBufPool<MAX_PACKET>,
    writer: Writer<'a>,
}

impl<'a> Inbound<'a> {
    pub fn new(lane: &'a Lane) -> Self {
        let pool = PacketBufPool::new(1);
        Self { lane, buffers: array::from_fn(|_| pool.get()), pool, writer: Writer::new(&lane.queues) }
    }

    /// Opens and delivers what waits in the socket, up to a turn's worth.
    pub fn turn(&mut self) -> io::Result<()> {
        let mut meta = [RecvMeta::default(); BUFFERS];
        let (mut datagrams, mut filled) = (0, BUFFERS);
        while datagrams < TURN && filled == BUFFERS {
            let mut slices = self.buffers.each_mut().map(|buffer| IoSliceMut::new(buffer));
            filled = self.lane.socket.receive(&mut slices, &mut meta)?;
            for (index, meta) in meta[..filled].iter().enumerate() {
                let stride = meta.stride.max(1);
                datagrams += meta.len.div_ceil(stride).max(1);
                let SocketAddr::V4(from) = meta.addr else { continue };
                let mut buffer = mem::replace(&mut self.buffers[index], self.pool.get());
                buffer.truncate(meta.len);
                self.dispatch(from, split(&mut buffer, stride));
            }
        }
        self.writer.flush();
        Ok(())
    }

    fn dispatch(&mut self, from: SocketAddrV4, datagrams: impl Iterator<Item = Packet>) {
        let Lane { peers, socket, .. } = self.lane;
        let mut messages = datagrams.filter_map(|datagram| peers.verify(from, datagram, socket)).peekable();
        while let Some(message) = messages.next() {
            let WgKind::Data(first) = message else {
                peers.handshake(from, message, socket);
                continue;
            };
            // A run of one session's packets costs one look-up and one lock.
            let session = first.header.receiver_idx.get();
            let rest = iter::from_fn(|| {
                messages.next_if_map(|message| match message {
                    WgKind::Data(data) if data.header.receiver_idx.get() == session => Ok(data),
                    other => Err(other),
                })
            });
            self.open(from, session, iter::once(first).chain(rest));
        }
    }

    fn open(&mut self, from: SocketAddrV4, session: u32, run: impl Iterator<Item = Packet<WgData>>) {
        let Lane { peers, socket, .. } = self.lane;
        let Some(peer) = peers.by_session(session) else { return };
        peers.with(&peer, socket, |tunnel| {
            let mut checked = None;
            for plain in run.filter_map(|data| tunnel.receive(from, data.into())) {
                let Some(packet) = Ipv4::parse(&plain) else { continue };
                if checked == Some(packet.source()) || peers.may_send_from(&peer, packet.source()) {
                    checked = Some(packet.source());
                    self.writer.push(&packet);
                }
            }
        });
    }
}

fn split(buffer: &mut Packet, stride: usize) -> impl Iterator<Item = Packet> {
    let bytes = buffer.buf_mut();
    iter::from_fn(move || (!bytes.is_empty()).then(|| Packet::from_bytes(bytes.split_to(stride.min(bytes.len())))))
}
