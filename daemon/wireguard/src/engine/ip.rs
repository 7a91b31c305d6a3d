//! The little that the engine reads of a packet.

use std::net::Ipv4Addr;

/// The longest IPv4 packet.
pub const MAX_PACKET: usize = 65_535;
const MIN_HEADER: usize = 20;
const ICMP: u8 = 1;

/// An IPv4 packet that is as long as it says.
pub struct Ipv4<'a>(&'a [u8]);

impl<'a> Ipv4<'a> {
    /// The packet at the start of `bytes`, without the padding that a sender may add.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let &[version, _, high, low] = bytes.first_chunk()?;
        let packet = bytes.get(..u16::from_be_bytes([high, low]).into())?;
        (version >> 4 == 4 && packet.len() >= MIN_HEADER).then_some(Self(packet))
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.0
    }

    pub fn is_icmp(&self) -> bool {
        self.0[9] == ICMP
    }

    pub fn source(&self) -> Ipv4Addr {
        self.address(12)
    }

    pub fn destination(&self) -> Ipv4Addr {
        self.address(16)
    }

    fn address(&self, at: usize) -> Ipv4Addr {
        Ipv4Addr::new(self.0[at], self.0[at + 1], self.0[at + 2], self.0[at + 3])
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn only_whole_ipv4_packets_pass_and_padding_is_cut(
            version in 3..7u8, claimed in 0..64u8, rest in vec(any::<u8>(), 0..60), cut in 0..64usize,
        ) {
            let mut bytes = [&[version << 4 | 5, 0, 0, claimed], &rest[..]].concat();
            bytes.truncate(cut);
            let whole = version == 4 && (20..=bytes.len()).contains(&claimed.into());
            let packet = Ipv4::parse(&bytes);
            prop_assert_eq!(packet.is_some(), whole);
            if let Some(packet) = packet {
                prop_assert_eq!(packet.bytes().len(), usize::from(claimed));
                prop_assert_eq!([packet.source().octets(), packet.destination().octets()].concat(), &bytes[12..20]);
            }
        }
    }
}
