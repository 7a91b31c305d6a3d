//! Inputs that several modules' property tests share.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use proptest::{prelude::*, test_runner::RngSeed};

/// The same cases in every run.
pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Ranges from so small a space that they often nest, touch and coincide.
pub fn net() -> impl Strategy<Value = Ipv4Net> {
    (0..32u32, 0..=6u8).prop_map(|(top, length)| Ipv4Net::new_assert((top << 27).into(), length).trunc())
}

/// The addresses at and next to both ends of each range.
pub fn edges(nets: impl Iterator<Item = Ipv4Net>) -> impl Iterator<Item = Ipv4Addr> {
    nets.flat_map(|net| {
        let (first, last) = (net.network().to_bits(), net.broadcast().to_bits());
        [first.wrapping_sub(1), first, last, last.wrapping_add(1)].map(Ipv4Addr::from)
    })
}
