//! Which peer owns which addresses.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::Ipv4Addr,
};

use ipnet::Ipv4Net;

use crate::PublicKey;

/// WireGuard's routing table: a range has one owner, and the longest prefix wins.
#[derive(Default)]
pub struct Allowed {
    owners: HashMap<Ipv4Net, PublicKey>,
    ranges: HashMap<PublicKey, BTreeSet<Ipv4Net>>,
    /// How many ranges have each prefix length. A look-up costs one probe per length in use.
    lengths: BTreeMap<u8, usize>,
}

impl Allowed {
    /// Makes `ranges` all that `peer` owns, taking them from other peers. Returns those that it gave up.
    pub fn assign(&mut self, peer: PublicKey, ranges: &[Ipv4Net]) -> Vec<Ipv4Net> {
        let new: BTreeSet<_> = ranges.iter().map(Ipv4Net::trunc).collect();
        let old = self.ranges.remove(&peer).unwrap_or_default();
        let released: Vec<_> = old.difference(&new).copied().collect();
        for range in &released {
            self.owners.remove(range);
            *self.lengths.entry(range.prefix_len()).or_default() -= 1;
        }
        for range in new.difference(&old) {
            match self.owners.insert(*range, peer) {
                Some(previous) => _ = self.ranges.entry(previous).or_default().remove(range),
                None => *self.lengths.entry(range.prefix_len()).or_default() += 1,
            }
        }
        self.lengths.retain(|_, count| *count > 0);
        if !new.is_empty() {
            self.ranges.insert(peer, new);
        }
        released
    }

    /// The ranges of `peer`, in order.
    pub fn of(&self, peer: &PublicKey) -> Vec<Ipv4Net> {
        self.ranges.get(peer).into_iter().flatten().copied().collect()
    }

    /// Whether a peer owns exactly this range.
    pub fn is_owned(&self, range: &Ipv4Net) -> bool {
        self.owners.contains_key(range)
    }

    /// The peer that gets packets for `address`, and that alone may send from it.
    pub fn owner(&self, address: Ipv4Addr) -> Option<&PublicKey> {
        self.lengths.keys().rev().find_map(|&length| self.owners.get(&Ipv4Net::new_assert(address, length).trunc()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn range() -> impl Strategy<Value = Ipv4Net> {
        (0..16u32, prop_oneof![Just(0u8), 28..=32u8])
            .prop_map(|(host, length)| Ipv4Net::new_assert(host.into(), length))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_agrees_with_a_search_through_every_range(changes in vec((0..4u8, vec(range(), 0..4)), 0..20)) {
            let mut table = Allowed::default();
            let mut model = BTreeMap::new();
            for (peer, ranges) in changes {
                let peer = PublicKey([peer; 32]);
                let before = model.clone();
                model.retain(|_, owner| *owner != peer);
                model.extend(ranges.iter().map(|range| (range.trunc(), peer)));
                let released: Vec<_> = before.into_keys().filter(|range| !model.contains_key(range)).collect();
                prop_assert_eq!(table.assign(peer, &ranges), released);
            }
            for address in (0..20).map(Ipv4Addr::from_bits) {
                let best = model.iter().filter(|(range, _)| range.contains(&address)).max_by_key(|(range, _)| range.prefix_len());
                prop_assert_eq!(table.owner(address), best.map(|(_, owner)| owner));
            }
            for peer in (0..4).map(|peer| PublicKey([peer; 32])) {
                let owned: Vec<_> = model.iter().filter(|(_, owner)| **owner == peer).map(|(range, _)| *range).collect();
                prop_assert_eq!(table.of(&peer), owned);
            }
        }
    }
}
