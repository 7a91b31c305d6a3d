//! Which destinations use the gateway, and the routes that say so. The primary CNI's routes are never changed.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use crate::{
    addresses::{ROUTER, Span, local_ranges, only_v4, ranges, subtract},
    kernel::routes::{Hop, MAIN, Route},
};

/// Holds a copy of the primary link's routes, for replies.
pub const REPLY_TABLE: u32 = 1090;

/// A gateway's choice of destinations.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routing {
    /// These use the gateway. IPv6 ones are refused, since a gateway has no IPv6 address.
    targets: Vec<IpNet>,
    /// These never do, even inside a target.
    bypass: Vec<IpNet>,
    cluster: Vec<IpNet>,
}

impl Routing {
    /// Everything uses the gateway but `excluded` and the cluster.
    pub fn all_but(excluded: Vec<IpNet>, cluster: Vec<IpNet>) -> Self {
        Self::new(ranges(&["0.0.0.0/0", "::/0"]), excluded, cluster)
    }

    /// Only `targets` use the gateway, and of those only what is outside the cluster.
    pub fn only(targets: Vec<IpNet>, cluster: Vec<IpNet>) -> Self {
        Self::new(targets, Vec::new(), cluster)
    }

    /// For a running pod whose gateway has never been seen: nothing may leave the cluster. Any other gateway knows the
    /// cluster's ranges. If there is none, private ranges stay open, which keeps the pod in service and off the internet.
    pub fn blocked(other: Option<&Self>) -> Self {
        let private = || ranges(&["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"]);
        Self::all_but(Vec::new(), other.map_or_else(private, |other| other.cluster.clone()))
    }

    fn new(targets: Vec<IpNet>, excluded: Vec<IpNet>, cluster: Vec<IpNet>) -> Self {
        let bypass = [excluded, cluster.clone(), local_ranges()].concat();
        Self { targets: IpNet::aggregate(&targets), bypass: IpNet::aggregate(&bypass), cluster }
    }

    /// The destinations that must not be reached by the primary link.
    pub fn routed(&self) -> Vec<Span> {
        subtract(&self.targets, &self.bypass)
    }

    /// Our routes in a pod that has the `foreign` ones, given the indexes of its two links.
    pub fn routes(&self, foreign: &[Route], primary: u32, egress: u32) -> BTreeSet<Route> {
        let on_primary = foreign.iter().rev().filter(|route| route.hop.is_some_and(|hop| hop.link == primary));
        let primary: BTreeMap<_, _> = on_primary.map(|route| (route.destination, route.hop)).collect();
        let (targets, bypass): (BTreeSet<_>, BTreeSet<_>) =
            (only_v4(&self.targets).collect(), only_v4(&self.bypass).collect());
        let within = |set: &BTreeSet<Ipv4Net>, net| enclosing(net).any(|outer| set.contains(&outer));

        let copy = |(destination, hop): (&Ipv4Net, &Option<Hop>)| Route {
            table: REPLY_TABLE,
            destination: *destination,
            hop: *hop,
        };
        let mut routes: BTreeSet<_> = primary.iter().map(copy).collect();

        // A longer prefix wins whatever its metric, so each primary route that is in the way is beaten by its halves.
        let beaten = primary.keys().filter(|net| within(&targets, **net));
        let mut pending: Vec<_> = targets.iter().chain(beaten).copied().collect();
        while let Some(destination) = pending.pop() {
            if within(&bypass, destination) {
                continue;
            }
            if primary.contains_key(&destination) || destination.prefix_len() == 0 {
                pending.extend(destination.subnets(destination.prefix_len() + 1).into_iter().flatten());
            } else {
                routes.insert(Route { table: MAIN, destination, hop: Some(Hop { link: egress, via: Some(ROUTER) }) });
            }
        }

        for &destination in bypass.iter().filter(|net| within(&targets, **net) && !primary.contains_key(net)) {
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
    use std::net::{IpAddr, Ipv4Addr};

    use proptest::prelude::*;

    use super::*;
    use crate::testing::{edges, net, seeded};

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
        fn routed_destinations_use_the_gateway_and_all_others_go_as_before(
            listed in nets(), cluster in nets(), all in any::<bool>(), theirs in prop::collection::vec(net(), 0..5),
        ) {
            let hop = |index: usize| Some(Hop { link: PRIMARY, via: Some(Ipv4Addr::from(index as u32 + 1)) });
            let foreign: Vec<_> =
                theirs.iter().enumerate().map(|(index, net)| Route { table: MAIN, destination: *net, hop: hop(index) }).collect();
            let routing = if all { Routing::all_but } else { Routing::only }(listed.clone(), cluster.clone());
            let ours = routing.routes(&foreign, PRIMARY, EGRESS);
            let local = local_ranges();
            for address in edges(only_v4(listed.iter().chain(&cluster).chain(&local)).chain(theirs)) {
                let within = |list: &[IpNet]| list.iter().any(|net| net.contains(&IpAddr::V4(address)));
                let routed = within(&listed) != all && !within(&cluster) && !within(&local);
                let before = look_up(foreign.iter(), MAIN, address);
                let expected = if routed { Some(Hop { link: EGRESS, via: Some(ROUTER) }) } else { before };
                prop_assert_eq!(look_up(foreign.iter().chain(&ours), MAIN, address), expected, "{}", address);
                prop_assert_eq!(look_up(ours.iter(), REPLY_TABLE, address), before);
                prop_assert_eq!(routing.routed().iter().any(|span| (span.0..=span.1).contains(&IpAddr::V4(address))), routed);
            }
        }
    }
}
