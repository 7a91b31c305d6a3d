//! The link side: queues of a persistent tun link, with offloads.

use std::{io, iter};

use netlink_packet_route::link::LinkAttribute;
use nix::libc::EINVAL;
use tun_rs::{DeviceBuilder, ExpandBuffer, GROTable, SyncDevice, VIRTIO_NET_HDR_LEN};

use super::{ip::Ipv4, lane::TURN};
use crate::link::Link;

/// The most segments in one read. The kernel splits a packet that has more.
pub const MAX_SEGMENTS: usize = 128;
/// The longest IPv4 packet.
pub const MAX_PACKET: usize = 65_535;
/// Near enough to [`MAX_PACKET`] that waiting for more would gain little.
const WORTH_A_WRITE: usize = 48 << 10;

/// A lane's two queues. Writing ICMP to one and the rest to the other makes the kernel sort what comes back
/// the same way, so a probe does not wait behind megabytes of bulk traffic.
pub struct Queues {
    pub express: SyncDevice,
    pub bulk: SyncDevice,
}

/// Creates or adopts the link, and opens queues for so many lanes.
pub fn attach(link: &Link, lanes: usize) -> io::Result<Vec<Queues>> {
    let open = || {
        let builder = DeviceBuilder::new().name(link.name.to_string()).offload(true).multi_queue(true);
        let queue = link.netns.enter(|| builder.inherit_enable_state().build_sync())??;
        queue.set_nonblocking(true)?;
        io::Result::Ok(queue)
    };
    let first = match open() {
        // The name belongs to a link of another kind.
        Err(error) if error.raw_os_error() == Some(EINVAL) => link.delete().and_then(|()| open()),
        result => result,
    }?;
    first.persist()?;
    link.set(LinkAttribute::GsoMaxSegs(MAX_SEGMENTS as u32))?;
    let mut first = Some(first);
    (0..lanes).map(|_| Ok(Queues { bulk: first.take().map_or_else(open, Ok)?, express: open()? })).collect()
}

/// Gathers packets for the link, so that those of one flow enter the kernel as one.
pub struct Writer<'a> {
    queues: &'a Queues,
    table: GROTable,
    slots: Vec<Slot>,
    used: usize,
    bytes: usize,
}

impl<'a> Writer<'a> {
    pub fn new(queues: &'a Queues) -> Self {
        let slots = iter::repeat_with(|| Slot(Vec::new())).take(TURN).collect();
        Self { queues, table: GROTable::new(), slots, used: 0, bytes: 0 }
    }

    pub fn push(&mut self, packet: &Ipv4<'_>) {
        let slot = &mut self.slots[self.used].0;
        slot.clear();
        slot.extend_from_slice(&[0; VIRTIO_NET_HDR_LEN]);
        slot.extend_from_slice(packet.bytes());
        if packet.is_icmp() {
            return note_loss(self.queues.express.send(slot));
        }
        self.used += 1;
        self.bytes += slot.len();
        if self.used == self.slots.len() {
            self.flush();
        }
    }

    /// Writes a large batch while it is still in the processor's cache.
    pub fn flush_if_large(&mut self) {
        if self.bytes >= WORTH_A_WRITE {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let slots = &mut self.slots[..self.used];
        note_loss(self.queues.bulk.send_multiple(&mut self.table, slots, VIRTIO_NET_HDR_LEN));
        // A flow is joined in the slot of its first packet. That is mostly an early one; the others give the room back.
        for slot in slots.iter_mut().skip(4).filter(|slot| slot.0.capacity() > MAX_PACKET / 4) {
            slot.0 = Vec::new();
        }
        (self.used, self.bytes) = (0, 0);
    }
}

/// A link that is down refuses packets. One that is gone also fails the next read, which ends the lane.
fn note_loss(result: io::Result<usize>) {
    if let Err(error) = result {
        tracing::trace!(%error, "dropped packets");
    }
}

/// A buffer that grows on demand, where tun-rs would want the longest packet's room in each.
struct Slot(Vec<u8>);

impl AsRef<[u8]> for Slot {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsMut<[u8]> for Slot {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl ExpandBuffer for Slot {
    fn buf_capacity(&self) -> usize {
        VIRTIO_NET_HDR_LEN + MAX_PACKET
    }

    fn buf_resize(&mut self, length: usize, value: u8) {
        self.0.resize(length, value);
    }

    fn buf_extend_from_slice(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }
}
