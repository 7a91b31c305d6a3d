//! From the link to the wire.

use std::{io, iter, mem};

use gotatun::packet::{Packet, PacketBufPool};
use tun_rs::{SyncDevice, VIRTIO_NET_HDR_LEN};

use super::{
    ip::{Ipv4, MAX_PACKET},
    lane::{Lane, TURN},
    tun::MAX_SEGMENTS,
    udp::Batch,
};

/// Azure's largest MTU.
const MAX_MTU: usize = 9000;

pub struct Outbound<'a> {
    lane: &'a Lane,
    /// One read, before it is split into `segments`.
    whole: Vec<u8>,
    segments: Vec<Segment>,
    sizes: [usize; MAX_SEGMENTS],
    /// Sealing consumes a buffer, which comes back through the pool.
    pool: PacketBufPool<MAX_MTU>,
    batch: Batch<'a>,
}

impl<'a> Outbound<'a> {
    pub fn new(lane: &'a Lane) -> Self {
        let pool = PacketBufPool::new(1);
        Self {
            lane,
            whole: vec![0; VIRTIO_NET_HDR_LEN + MAX_PACKET],
            segments: iter::repeat_with(|| Segment(pool.get())).take(MAX_SEGMENTS).collect(),
            sizes: [0; MAX_SEGMENTS],
            pool,
            batch: Batch::new(&lane.socket),
        }
    }

    /// Seals and sends what waits in `queue`, up to a turn's worth.
    pub fn turn(&mut self, queue: &SyncDevice) -> io::Result<()> {
        let mut packets = 0;
        while packets < TURN {
            match queue.recv_multiple(&mut self.whole, &mut self.segments, &mut self.sizes, 0) {
                Ok(count) => {
                    self.seal(count);
                    packets += count.max(1);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(error) => {
                    tracing::debug!(%error, "dropped a packet that cannot be split");
                    packets += 1;
                }
            }
        }
        self.batch.flush();
        Ok(())
    }

    /// The segments of one read share their destination.
    fn seal(&mut self, count: usize) {
        let Lane { peers, socket, .. } = self.lane;
        let first = Ipv4::parse(&self.segments[0].0[..self.sizes[0]]);
        let Some(peer) = first.and_then(|packet| peers.by_address(packet.destination())) else { return };
        peers.with(&peer, socket, |tunnel| {
            for (segment, &size) in self.segments.iter_mut().zip(&self.sizes[..count]) {
                let mut packet = mem::replace(&mut segment.0, self.pool.get());
                packet.truncate(size);
                tunnel.seal(packet, &mut self.batch);
            }
        });
    }
}

struct Segment(Packet);

impl AsRef<[u8]> for Segment {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsMut<[u8]> for Segment {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
