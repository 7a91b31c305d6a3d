//! The link side: queues of a persistent tun link, with offloads.

use std::io::{self, IoSlice};

use netlink_packet_route::link::LinkAttribute;
use nix::libc::EINVAL;
use tun_rs::{DeviceBuilder, SyncDevice, VIRTIO_NET_HDR_LEN};

use super::{coalesce::Run, ip::Ipv4};
use crate::link::Link;

/// The most segments in one read. The kernel splits a packet that has more.
pub const MAX_SEGMENTS: usize = 128;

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

/// Writes packets to a lane's queues, joined where they can be.
pub struct Writer<'a> {
    queues: &'a Queues,
    run: Run,
}

impl<'a> Writer<'a> {
    pub fn new(queues: &'a Queues) -> Self {
        Self { queues, run: Run::new(queues.bulk.udp_gso()) }
    }

    pub fn push(&mut self, packet: &Ipv4<'_>) {
        if packet.is_icmp() {
            write(&self.queues.express, &[&[0; VIRTIO_NET_HDR_LEN], packet.bytes()]);
        } else {
            self.run.push(packet, |frame| write(&self.queues.bulk, &[frame]));
        }
    }

    pub fn flush(&mut self) {
        self.run.flush(|frame| write(&self.queues.bulk, &[frame]));
    }
}

/// A link that is down refuses packets. One that is gone also fails the next read, which ends the lane.
fn write<const N: usize>(queue: &SyncDevice, parts: &[&[u8]; N]) {
    if let Err(error) = queue.send_vectored(&parts.map(IoSlice::new)) {
        tracing::trace!(%error, "dropped packets");
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use mooring_netns::Netns;
    use nix::poll::{PollFd, PollFlags, poll};
    use tun_rs::checksum;

    use super::*;

    /// An echo request from 10.0.0.`host` to 10.0.0.1.
    fn echo(host: u8) -> Vec<u8> {
        let mut packet = vec![0x45, 0, 0, 28, 0, 0, 0, 0, 64, 1, 0, 0, 10, 0, 0, host, 10, 0, 0, 1];
        let sum = !checksum(&packet, 0);
        packet[10..12].copy_from_slice(&sum.to_be_bytes());
        packet.extend([8, 0, 0xf7, 0xff, 0, 0, 0, 0]);
        packet
    }

    #[test]
    fn the_kernel_learns_to_put_probes_in_the_express_queue() {
        let link = Link::new(&Netns::create().unwrap(), "wg0").unwrap();
        let queues = attach(&link, 1).unwrap().remove(0);
        link.shell("ip link set wg0 addrgenmode none; ip link set wg0 up; ip address add 10.0.0.1/24 dev wg0");
        let mut writer = Writer::new(&queues);
        let mut answered_express = |host| {
            writer.push(&Ipv4::parse(&echo(host)).unwrap());
            writer.flush();
            let mut ready = [&queues.express, &queues.bulk].map(|queue| PollFd::new(queue.as_fd(), PollFlags::POLLIN));
            assert_eq!(poll(&mut ready, 10_000u16), Ok(1));
            let express = queues.express.recv(&mut [0; 100]).is_ok();
            assert!(express || queues.bulk.recv(&mut [0; 100]).is_ok());
            express
        };
        for host in 2..40 {
            answered_express(host);
            assert!(answered_express(host), "10.0.0.{host}");
        }
    }
}
