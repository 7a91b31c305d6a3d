//! Addresses with a fixed meaning, and sets of addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

/// The router namespace's own address: pods' next hop, and the source of its ICMP errors.
pub const ROUTER: Ipv4Addr = Ipv4Addr::new(240, 0, 0, 1);

/// Where workers send probes. Every gateway node answers for it.
pub const PROBE: Ipv4Addr = Ipv4Addr::new(240, 0, 0, 2);

/// Holds the two above and all grant addresses.
pub const INTERNAL: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(240, 0, 0, 0), 4);

/// Every IPv4 address.
pub const EVERYWHERE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0);

/// Destinations that mean something else on another node, and so never pass through a gateway: loopback, link-local
/// (the metadata service), Azure's host agent, multicast and broadcast.
pub fn local_ranges() -> Vec<IpNet> {
    let v4 = ["127.0.0.0/8", "169.254.0.0/16", "168.63.129.16/32", "224.0.0.0/4", "255.255.255.255/32"];
    ranges(&[&v4[..], &["::1/128", "fe80::/10", "ff00::/8"]].concat())
}

/// Parses ranges that are written in the source.
pub fn ranges(texts: &[&str]) -> Vec<IpNet> {
    texts.iter().map(|text| text.parse().expect("a literal range")).collect()
}

/// The IPv4 ranges among `nets`.
pub fn only_v4<'a>(nets: impl IntoIterator<Item = &'a IpNet>) -> impl Iterator<Item = Ipv4Net> {
    nets.into_iter().filter_map(|net| match net {
        IpNet::V4(net) => Some(*net),
        IpNet::V6(_) => None,
    })
}

/// The addresses from one to another, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span(pub IpAddr, pub IpAddr);

impl From<IpNet> for Span {
    fn from(net: IpNet) -> Self {
        Self(net.network(), net.broadcast())
    }
}

/// The fewest spans, in order, that hold the same addresses.
pub fn merge(spans: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let mut spans: Vec<_> = spans.into_iter().collect();
    spans.sort_unstable();
    spans.dedup_by(|next, last| {
        let joins = next.0 <= last.1 || step(last.1, 1) == Some(next.0);
        if joins {
            last.1 = last.1.max(next.1);
        }
        joins
    });
    spans
}

/// The addresses in `nets` that are not in `holes`.
pub fn subtract(nets: &[impl Into<Span> + Copy], holes: &[impl Into<Span> + Copy]) -> Vec<Span> {
    let holes = merge(holes.iter().copied().map(Into::into));
    let mut left = Vec::new();
    for Span(first, last) in merge(nets.iter().copied().map(Into::into)) {
        let mut next = Some(first);
        for hole in holes[holes.partition_point(|hole| hole.1 < first)..].iter().take_while(|hole| hole.0 <= last) {
            left.extend(next.filter(|next| *next < hole.0).zip(step(hole.0, -1)).map(|(from, to)| Span(from, to)));
            next = step(hole.1, 1);
        }
        left.extend(next.filter(|next| *next <= last).map(|next| Span(next, last)));
    }
    left
}

/// The item whose span holds `address`, of items whose spans are in order and apart.
pub fn find<T>(items: &[T], span: impl Fn(&T) -> Span, address: IpAddr) -> Option<&T> {
    items.get(items.partition_point(|item| span(item).1 < address)).filter(|item| span(item).0 <= address)
}

/// The address so far from `address`, if there is one.
pub fn step(address: IpAddr, by: i8) -> Option<IpAddr> {
    match address {
        IpAddr::V4(v4) => v4.to_bits().checked_add_signed(by.into()).map(|bits| Ipv4Addr::from(bits).into()),
        IpAddr::V6(v6) => v6.to_bits().checked_add_signed(by.into()).map(|bits| Ipv6Addr::from(bits).into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{edges, net, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn subtraction_keeps_exactly_what_is_outside_the_holes(
            nets in prop::collection::vec(net().prop_map(IpNet::V4), 0..6),
            holes in prop::collection::vec(net().prop_map(IpNet::V4), 0..8),
        ) {
            let left = subtract(&nets, &holes);
            prop_assert!(left.iter().all(|span| span.0 <= span.1) && left.is_sorted_by(|a, b| a.1 < b.0));
            for address in edges(only_v4(nets.iter().chain(&holes))).map(IpAddr::V4) {
                let within = |list: &[IpNet]| list.iter().any(|net| net.contains(&address));
                let kept = left.iter().any(|span| (span.0..=span.1).contains(&address));
                prop_assert_eq!(kept, within(&nets) && !within(&holes), "{}", address);
            }
        }
    }

    #[test]
    fn the_two_families_stay_apart() {
        let left = subtract(&ranges(&["0.0.0.0/0", "::/0"]), &ranges(&["128.0.0.0/1", "8000::/1"]));
        assert_eq!(left, ranges(&["0.0.0.0/1", "::/1"]).into_iter().map(Span::from).collect::<Vec<_>>());
    }
}
