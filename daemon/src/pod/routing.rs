//! Which destinations use a gateway, and the routes that say so. The primary CNI's routes are never changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::{IpNet, Ipv4Net, Ipv4Subnets};
use serde::{Deserialize, Deserializer, Serialize};

use super::claims::{Claim, Division};
use crate::{
    addresses::{ROUTER, Span, local_ranges, merge, only_v4, subtract},
    kernel::routes::{Hop, MAIN, Route},
    shared::{Pool, Shared},
};

/// Holds a copy of the primary link's routes, for replies.
pub const REPLY_TABLE: u32 = 1090;

/// What follows from one list of gateways. The pod's routes send all that any of them takes to the router, which
/// chooses among them.
#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct Routing {
    pub claims: Vec<Claim>,
    /// The destinations that must not be reached by the primary link.
    #[serde(skip)]
    pub routed: Vec<Span>,
    #[serde(skip)]
    pub division: Division,
    /// `routed` for IPv4, as ranges and the exceptions within them.
    #[serde(skip)]
    targets: BTreeSet<Ipv4Net>,
    #[serde(skip)]
    bypass: BTreeSet<Ipv4Net>,
}

impl<'de> Deserialize<'de> for Shared<Routing> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Routing::of)
    }
}

impl Routing {
    /// The routing of every pod with these gateways.
    pub fn of(claims: Vec<Claim>) -> Shared<Self> {
        static POOL: Pool<Routing> = Pool::new();
        POOL.share(claims, |routing, claims| routing.claims == *claims, Self::new)
    }

    fn new(claims: Vec<Claim>) -> Self {
        let all = || claims.iter().map(|claim| &claim.destinations);
        let never: Vec<_> = all().flat_map(|each| &each.cluster).copied().chain(local_ranges()).collect();
        let taken: Vec<_> = all()
            .map(|each| subtract(&Vec::from_iter(each.targets.iter().copied()), &[&each.excluded[..], &never].concat()))
            .collect();
        let routed = merge(taken.iter().flatten().copied());
        let targets = IpNet::aggregate(&all().flat_map(|each| &each.targets).copied().collect());
        let bypass = subtract(&targets, &routed).into_iter().filter_map(|span| match span {
            Span(IpAddr::V4(first), IpAddr::V4(last)) => Some(Ipv4Subnets::new(first, last, 0)),
            _ => None,
        });
        let (bypass, division) = (bypass.flatten().collect(), Division::new(&claims, &taken));
        Self { targets: only_v4(&targets).collect(), bypass, routed, division, claims }
    }

    /// Our routes in a pod that has the `foreign` ones, given the indexes of its two links.
    pub fn routes(&self, foreign: &[Route], primary: u32, egress: u32) -> BTreeSet<Route> {
        let on_primary = foreign.iter().rev().filter(|route| route.hop.is_some_and(|hop| hop.link == primary));
        let primary: BTreeMap<_, _> = on_primary.map(|route| (route.destination, route.hop)).collect();
        let Self { targets, bypass, .. } = self;
        let within = |set: &BTreeSet<Ipv4Net>, net| enclosing(net).any(|outer| set.contains(&outer));

        let copy = |(destination, hop): (&Ipv4Net, &Option<Hop>)| Route {
            table: REPLY_TABLE,
            destination: *destination,
            hop: *hop,
        };
        let mut routes: BTreeSet<_> = primary.iter().map(copy).collect();

        // A longer prefix wins whatever its metric, so each primary route that is in the way is beaten by its halves.
        let beaten = primary.keys().filter(|net| within(targets, **net));
        let mut pending: Vec<_> = targets.iter().chain(beaten).copied().collect();
        while let Some(destination) = pending.pop() {
            if within(bypass, destination) {
                continue;
            }
            if primary.contains_key(&destination) || destination.prefix_len() == 0 {
                pending.extend(destination.subnets(destination.prefix_len() + 1).into_iter().flatten());
            } else {
                routes.insert(Route { table: MAIN, destination, hop: Some(Hop { link: egress, via: Some(ROUTER) }) });
            }
        }

        for &destination in bypass.iter().filter(|net| within(targets, **net) && !primary.contains_key(net)) {
            let hop = enclosing(destination).find_map(|outer| primary.get(&outer)).copied().flatten();
            routes.insert(Route { table: MAIN, destination, hop });
        }
        routes
    }
}

/// `net` itself, then each range that contains it.
fn enclosing(net: Ipv4Net) -> impl Iterator<Item = Ipv4Net> {
    std::iter::successors(Some(net), Ipv4Net::supernet)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use itertools::Itertools;
    use mooring_crds::GatewayRef;
    use proptest::prelude::*;

    use super::*;
    use crate::{
        addresses::{EVERYWHERE, find},
        pod::Destinations,
        testing::{edges, net, seeded},
    };

    const PRIMARY: u32 = 2;
    const EGRESS: u32 = 3;

    /// As the kernel chooses: the longest prefix, and of equal ones the primary CNI's.
    fn look_up<'a>(routes: impl Iterator<Item = &'a Route>, table: u32, address: Ipv4Addr) -> Option<Hop> {
        let matching = routes.filter(|route| route.table == table && route.destination.contains(&address));
        matching.min_by_key(|route| 32 - route.destination.prefix_len())?.hop
    }

    fn nets() -> impl Strategy<Value = Vec<IpNet>> {
        prop::collection::vec(net().prop_map(IpNet::V4), 0..4)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_longest_target_that_is_not_excluded_wins_and_all_else_goes_as_before(
            gateways in prop::collection::vec((prop_oneof![Just(vec![EVERYWHERE.into()]), nets()], nets()), 1..4),
            cluster in nets(), theirs in prop::collection::vec(net(), 0..5),
        ) {
            let hop = |index: usize| Some(Hop { link: PRIMARY, via: Some(Ipv4Addr::from(index as u32 + 1)) });
            let foreign: Vec<_> =
                theirs.iter().enumerate().map(|(index, net)| Route { table: MAIN, destination: *net, hop: hop(index) }).collect();
            let claims = gateways.iter().cloned().enumerate().map(|(index, (targets, excluded))| Claim {
                gateway: Some(GatewayRef::new("shop", index.to_string())),
                destinations: Destinations { targets: targets.into_iter().collect(), excluded, cluster: cluster.clone() }.into(),
            });
            let routing = Routing::new(claims.collect());
            let ours = routing.routes(&foreign, PRIMARY, EGRESS);
            let (local, mut tied) = (local_ranges(), false);
            let listed = gateways.iter().flat_map(|(targets, excluded)| targets.iter().chain(excluded));
            for address in edges(only_v4(listed.chain(&cluster).chain(&local)).chain(theirs)) {
                let longest = |list: &[IpNet]| list.iter().filter(|net| net.contains(&IpAddr::V4(address))).map(IpNet::prefix_len).max();
                let bids = gateways.iter().enumerate().filter(|(_, (_, excluded))| longest(excluded).or(longest(&cluster)).or(longest(&local)).is_none());
                let winners = bids.filter_map(|(index, (targets, _))| Some((index, longest(targets)?))).max_set_by_key(|bid| bid.1);
                let (routed, before) = (!winners.is_empty(), look_up(foreign.iter(), MAIN, address));
                let expected = if routed { Some(Hop { link: EGRESS, via: Some(ROUTER) }) } else { before };
                prop_assert_eq!(look_up(foreign.iter().chain(&ours), MAIN, address), expected, "{}", address);
                prop_assert_eq!(look_up(ours.iter(), REPLY_TABLE, address), before);
                prop_assert_eq!(find(&routing.routed, |span| *span, address.into()).is_some(), routed);
                let winner = winners.iter().exactly_one().ok().map(|bid| bid.0);
                prop_assert!(!routed || routing.division.claim_for(address.into()) == winner, "{}", address);
                tied |= winners.len() > 1;
            }
            prop_assert_eq!(routing.division.ambiguity.is_some(), tied);
        }
    }
}
