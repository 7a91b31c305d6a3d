//! From the link to the wire.

use std::io;

use tun_rs::{SyncDevice, VIRTIO_NET_HDR_LEN};

use super::{
    buffer::Buffer,
    ip::{Ipv4, MAX_PACKET},
    lane::Lane,
    tun::MAX_SEGMENTS,
    udp::Batch,
};

/// Azure's largest MTU, in whole cache lines.
const SLOT: usize = 9000_usize.next_multiple_of(64);

pub struct Outbound<'a> {
    lane: &'a Lane,
    /// One read, before it is split into the slots of `segments`.
    whole: Vec<u8>,
    segments: Buffer<{ MAX_SEGMENTS * SLOT }>,
    sizes: [usize; MAX_SEGMENTS],
    batch: Batch<'a>,
}

impl<'a> Outbound<'a> {
    pub fn new(lane: &'a Lane) -> Self {
        Self {
            lane,
            whole: vec![0; VIRTIO_NET_HDR_LEN + MAX_PACKET],
            segments: Buffer::new(),
            sizes: [0; MAX_SEGMENTS],
            batch: Batch::new(&lane.socket),
        }
    }

    /// Seals and sends what waits in `queue`, until `limit` packets are reached.
    /// Returns whether more may wait. The caller must then give it another turn.
    pub fn turn(&mut self, queue: &SyncDevice, limit: usize) -> io::Result<bool> {
        let mut packets = 0;
        while packets < limit {
            let slots = self.segments.as_chunks_mut::<SLOT>().0;
            match queue.recv_multiple(&mut self.whole, slots, &mut self.sizes, 0) {
                Ok(count) => {
                    self.seal(count);
                    packets += count.max(1);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.batch.flush();
                    return Ok(false);
                }
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(error) => {
                    tracing::debug!(%error, "dropped a packet that cannot be split");
                    packets += 1;
                }
            }
        }
        Ok(true)
    }

    /// The segments of one read share their destination.
    fn seal(&mut self, count: usize) {
        let Lane { peers, socket, .. } = self.lane;
        let first = Ipv4::parse(&self.segments[..self.sizes[0]]);
        let Some(peer) = first.and_then(|packet| peers.by_address(packet.destination())) else { return };
        peers.with(&peer, socket, |tunnel| {
            self.segments.lend(count * SLOT, SLOT, |slots| {
                for (mut packet, &size) in slots.zip(&self.sizes) {
                    packet.truncate(size);
                    tunnel.seal(packet, &mut self.batch);
                }
            });
        });
    }
}
