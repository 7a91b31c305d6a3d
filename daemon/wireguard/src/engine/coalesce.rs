//! Joins consecutive packets of one flow, so that they cross the kernel as one.
//!
//! tun-rs can do this too, but it allocates for every packet and lets some overtake others. Checksums are not
//! verified, as in the kernel's WireGuard: the packets are authenticated.

use std::ops::Range;

use tun_rs::{VIRTIO_NET_HDR_LEN, checksum};

use super::ip::{Ipv4, MAX_PACKET};

const TCP: u8 = 6;
const UDP: u8 = 17;
/// The most that older kernels accept of UDP.
const MAX_JOINED: u16 = 64;

// Fields, from the start of a packet whose IP header has no options.
const IP_HEADER: usize = 20;
const IP_LENGTH: usize = 2;
const IP_ID: usize = 4;
const IP_FRAGMENT: usize = 6;
const IP_PROTOCOL: usize = 9;
const IP_CHECKSUM: usize = 10;
const IP_ADDRESSES: Range<usize> = 12..20;
const TCP_SEQUENCE: usize = 24;
const TCP_OFFSET: usize = 32;
const TCP_FLAGS: usize = 33;
const TCP_CHECKSUM: usize = 36;
const UDP_LENGTH: usize = 24;
const UDP_CHECKSUM: usize = 26;

const DONT_FRAGMENT: u16 = 0x4000;
const ACK: u8 = 0x10;
const PSH: u8 = 0x08;

// From the virtio specification's `virtio_net_hdr`.
const NEEDS_CHECKSUM: u8 = 1;
const GSO_TCP: u8 = 1;
const GSO_UDP: u8 = 5;

/// One write to the link in the making: a virtio header, a packet, and the payloads of those that followed it.
pub struct Run {
    frame: Vec<u8>,
    joins_udp: bool,
    count: u16,
    /// The lengths of the first packet's headers and payload.
    header: usize,
    size: usize,
    /// Whether another packet may follow.
    open: bool,
}

impl Run {
    /// Kernels before 6.2 take no joined UDP.
    pub fn new(joins_udp: bool) -> Self {
        let frame = Vec::with_capacity(VIRTIO_NET_HDR_LEN + MAX_PACKET);
        Self { frame, joins_udp, count: 0, header: 0, size: 0, open: false }
    }

    /// Adds `packet`. If it does not continue the run, the run goes to `write` first.
    pub fn push(&mut self, packet: &Ipv4<'_>, write: impl FnOnce(&[u8])) {
        let packet = packet.bytes();
        let header = self.joinable(packet);
        if self.open && header == Some(self.header) && self.is_continued_by(packet) {
            self.frame.extend_from_slice(&packet[self.header..]);
        } else {
            self.flush(write);
            self.frame.extend_from_slice(&[0; VIRTIO_NET_HDR_LEN]);
            self.frame.extend_from_slice(packet);
            self.header = header.unwrap_or(0);
            self.size = packet.len() - self.header;
        }
        self.count += 1;
        let pushed = header.is_some() && packet[IP_PROTOCOL] == TCP && packet[TCP_FLAGS] & PSH != 0;
        if pushed {
            self.frame[VIRTIO_NET_HDR_LEN + TCP_FLAGS] |= PSH;
        }
        self.open = header.is_some() && !pushed && packet.len() == self.header + self.size && self.count < MAX_JOINED;
    }

    /// Gives the run to `write`, unless it is empty.
    pub fn flush(&mut self, write: impl FnOnce(&[u8])) {
        if self.count > 1 {
            self.describe();
        }
        if self.count > 0 {
            write(&self.frame);
        }
        self.frame.clear();
        (self.count, self.open) = (0, false);
    }

    /// The length of the headers, if `packet` is plain data that the kernel can cut out of a run again.
    fn joinable(&self, packet: &[u8]) -> Option<usize> {
        let header = match packet[IP_PROTOCOL] {
            TCP if packet.len() > 40 && packet[TCP_FLAGS] & !PSH == ACK && packet[TCP_OFFSET] >> 4 >= 5 => {
                IP_HEADER + usize::from(packet[TCP_OFFSET] >> 4) * 4
            }
            UDP if self.joins_udp && packet.len() > 28 => {
                (usize::from(word(packet, UDP_LENGTH)) == packet.len() - IP_HEADER).then_some(28)?
            }
            _ => return None,
        };
        (packet[0] == 0x45 && word(packet, IP_FRAGMENT) & !DONT_FRAGMENT == 0 && packet.len() > header)
            .then_some(header)
    }

    fn is_continued_by(&self, packet: &[u8]) -> bool {
        let run = &self.frame[VIRTIO_NET_HDR_LEN..];
        let same = |range: Range<usize>| run[range.clone()] == packet[range];
        let payload = packet.len() - self.header;
        // The kernel numbers the packets afresh, which matters only to those that may be fragmented.
        let numbered = word(packet, IP_FRAGMENT) == DONT_FRAGMENT
            || word(packet, IP_ID) == word(run, IP_ID).wrapping_add(self.count);
        let fits = payload <= self.size && run.len() + payload <= MAX_PACKET;
        // Every field is the same but for lengths, checksums, the two numbers and PSH.
        let same_flow = same(0..IP_LENGTH) && same(IP_FRAGMENT..IP_CHECKSUM) && same(IP_ADDRESSES.start..TCP_SEQUENCE);
        let next_in_stream = || {
            sequence(packet) == sequence(run).wrapping_add((run.len() - self.header) as u32)
                && same(TCP_SEQUENCE + 4..TCP_FLAGS)
                && same(TCP_FLAGS + 1..TCP_CHECKSUM)
                && same(TCP_CHECKSUM + 2..self.header)
        };
        numbered && fits && same_flow && (packet[IP_PROTOCOL] == UDP || next_in_stream())
    }

    /// Makes the first packet's headers speak for the whole run.
    fn describe(&mut self) {
        let (virtio, run) = self.frame.split_at_mut(VIRTIO_NET_HDR_LEN);
        let (protocol, length) = (run[IP_PROTOCOL], run.len() as u16);
        let transport_length = length - IP_HEADER as u16;
        set_word(run, IP_LENGTH, length);
        set_word(run, IP_CHECKSUM, 0);
        set_word(run, IP_CHECKSUM, !checksum(&run[..IP_HEADER], 0));
        let (kind, checksum_at) = if protocol == TCP {
            (GSO_TCP, TCP_CHECKSUM)
        } else {
            set_word(run, UDP_LENGTH, transport_length);
            (GSO_UDP, UDP_CHECKSUM)
        };
        // The kernel, or the network card, carries on from the sum of the pseudo-header.
        set_word(run, checksum_at, checksum(&run[IP_ADDRESSES], u64::from(protocol) + u64::from(transport_length)));
        let fields = [self.header, self.size, IP_HEADER, checksum_at - IP_HEADER];
        virtio[..2].copy_from_slice(&[NEEDS_CHECKSUM, kind]);
        virtio[2..].copy_from_slice(fields.map(|field| (field as u16).to_ne_bytes()).as_flattened());
    }
}

fn word(packet: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([packet[at], packet[at + 1]])
}

fn set_word(packet: &mut [u8], at: usize, value: u16) {
    packet[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

fn sequence(packet: &[u8]) -> u32 {
    u32::from(word(packet, TCP_SEQUENCE)) << 16 | u32::from(word(packet, TCP_SEQUENCE + 2))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use mooring_netns::Netns;
    use nix::poll::{PollFd, PollFlags, poll};
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};
    use tun_rs::{DeviceBuilder, VirtioNetHdr, gso_split};

    use super::*;
    use crate::{engine::tun, link::Link};

    /// One flow's packets with these payload sizes, each with at most one bit of its headers flipped.
    fn flow(protocol: u8, packets: &[(usize, Option<usize>)]) -> Vec<Vec<u8>> {
        let mut sequence = u32::MAX - 2000;
        let build = |(&(size, flipped), id): (&(usize, Option<usize>), u16)| {
            let mut packet = vec![0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2, 1, 1, 2, 2];
            if protocol == TCP {
                packet.extend(sequence.to_be_bytes());
                packet.extend([0, 0, 0, 9, 0x60, ACK, 9, 9, 0, 0, 0, 0, 1, 1, 1, 1]);
            } else {
                packet.extend([(size as u16 + 8).to_be_bytes(), [0, 0]].concat());
            }
            let (header, length) = (packet.len(), packet.len() + size);
            packet.resize(length, id as u8);
            sequence = sequence.wrapping_add(size as u32);
            set_word(&mut packet, IP_LENGTH, length as u16);
            set_word(&mut packet, IP_ID, id);
            if let Some(bit) = flipped {
                packet[bit / 8 % header] ^= 1 << (bit % 8);
            }
            packet
        };
        packets.iter().zip(0..).map(build).collect()
    }

    fn join(packets: &[Vec<u8>], joins_udp: bool) -> Vec<Vec<u8>> {
        let (mut run, mut frames) = (Run::new(joins_udp), Vec::new());
        for packet in packets {
            run.push(&Ipv4::parse(packet).unwrap(), |frame| frames.push(frame.to_vec()));
        }
        run.flush(|frame| frames.push(frame.to_vec()));
        frames
    }

    /// What the kernel makes of a frame, by tun-rs's account.
    fn split(mut frame: Vec<u8>) -> Vec<Vec<u8>> {
        let header = VirtioNetHdr::decode(&frame).unwrap();
        let packet = &mut frame[VIRTIO_NET_HDR_LEN..];
        if header.gso_size == 0 {
            return vec![packet.to_vec()];
        }
        assert_eq!((checksum(&packet[..IP_HEADER], 0), word(packet, IP_LENGTH).into()), (0xffff, packet.len()));
        let (mut buffers, mut sizes) = (vec![vec![0; 1500]; 64], [0; 64]);
        let count = gso_split(packet, header, &mut buffers, &mut sizes, 0, false).unwrap();
        buffers.iter().zip(&sizes[..count]).map(|(buffer, &size)| buffer[..size].to_vec()).collect()
    }

    /// Blanks the fields that the kernel may fill in afresh.
    fn essence(mut packet: Vec<u8>) -> Vec<u8> {
        let transport = if packet[IP_PROTOCOL] == TCP { TCP_CHECKSUM } else { UDP_CHECKSUM };
        let id = (word(&packet, IP_FRAGMENT) == DONT_FRAGMENT).then_some(IP_ID);
        for at in [IP_CHECKSUM, transport].into_iter().chain(id) {
            packet.iter_mut().skip(at).take(2).for_each(|byte| *byte = 0);
        }
        packet
    }

    fn survives_joining(packets: &[Vec<u8>]) -> bool {
        let packets: Vec<_> = packets.iter().filter_map(|bytes| Some(Ipv4::parse(bytes)?.bytes().to_vec())).collect();
        join(&packets, true).into_iter().flat_map(split).map(essence).eq(packets.into_iter().map(essence))
    }

    #[test]
    fn a_steady_flow_is_joined_up_to_the_limits() {
        let frames = |protocol, size, joins_udp| join(&flow(protocol, &[(size, None); 100]), joins_udp).len();
        assert_eq!([frames(TCP, 1400, true), frames(UDP, 64, true), frames(UDP, 64, false)], [3, 2, 100]);
    }

    #[test]
    fn the_kernel_forwards_a_run_as_packets_with_right_checksums() {
        let link = Link::new(&Netns::create().unwrap(), "wg0").unwrap();
        let queue = tun::attach(&link, 1).unwrap().remove(0).bulk;
        let plain = link.netns.enter(|| DeviceBuilder::new().name("plain").build_sync()).unwrap().unwrap();
        link.shell("echo 1 >/proc/sys/net/ipv4/ip_forward; ip link set wg0 up");
        link.shell("ip route add 10.0.0.1 dev wg0; ip route add 10.0.0.2 dev plain");
        for protocol in [TCP].into_iter().chain(queue.udp_gso().then_some(UDP)) {
            let [frame] = &join(&flow(protocol, &[(1400, None), (1400, None), (33, None)]), true)[..] else { panic!() };
            queue.send(frame).unwrap();
            let (mut buffer, mut sizes) = ([0; 1500], Vec::new());
            while sizes.len() < 3 {
                assert_eq!(poll(&mut [PollFd::new(plain.as_fd(), PollFlags::POLLIN)], 10_000u16), Ok(1));
                let length = plain.recv(&mut buffer).unwrap();
                let Some(packet) = Ipv4::parse(&buffer[..length]) else { continue };
                let transport = &packet.bytes()[IP_HEADER..];
                let pseudo = [&buffer[IP_ADDRESSES], &[0, protocol], &(transport.len() as u16).to_be_bytes()].concat();
                assert_eq!(checksum(&[&pseudo, transport].concat(), 0), 0xffff);
                sizes.push(transport.len() - if protocol == TCP { 24 } else { 8 });
            }
            assert_eq!(sizes, [1400, 1400, 33]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

        #[test]
        fn joined_packets_split_into_the_same_ones_in_the_same_order(
            protocol in prop_oneof![Just(TCP), Just(UDP)],
            shapes in vec((prop_oneof![8 => Just(1400usize), 1 => 0..3usize], option::weighted(0.2, 0..352usize)), 0..60),
        ) {
            prop_assert!(survives_joining(&flow(protocol, &shapes)));
        }

        /// The same bytes are overwritten in every packet, so that odd headers still look like one flow's.
        #[test]
        fn so_do_packets_with_any_headers_and_lengths(
            protocol in prop_oneof![Just(TCP), Just(UDP)],
            shapes in vec((0..50usize, Just(None)), 1..3),
            changes in vec((0..64usize, any::<u8>()), 0..4),
            length in option::of(0..70u16),
        ) {
            let mut packets = flow(protocol, &shapes.repeat(3));
            for packet in &mut packets {
                length.inspect(|&length| set_word(packet, IP_LENGTH, length));
                changes.iter().for_each(|&(at, value)| _ = packet.get_mut(at).map(|byte| *byte = value));
            }
            prop_assert!(survives_joining(&packets));
        }
    }
}
