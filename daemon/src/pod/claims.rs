//! Which of a pod's gateways gets each destination.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use itertools::Itertools;
use mooring_crds::GatewayRef;
use serde::{Deserialize, Serialize};

use crate::addresses::{EVERYWHERE, Span, find, ranges, step};

/// One gateway's choice of destinations.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destinations {
    /// These use the gateway. IPv6 ones are refused, since a gateway has no IPv6 address.
    pub targets: BTreeSet<IpNet>,
    /// These do not use this gateway, even inside a target.
    pub excluded: Vec<IpNet>,
    /// These use no gateway.
    pub cluster: Vec<IpNet>,
}

/// One of a pod's gateways.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// Without one, the destinations are refused.
    pub gateway: Option<GatewayRef>,
    pub destinations: Arc<Destinations>,
}

impl Claim {
    /// For a running pod with a gateway that has never been seen: nothing may leave the cluster. Any other gateway knows
    /// the cluster's ranges. If there is none, private ranges stay open, which keeps the pod in service and off the internet.
    pub fn blocked(other: Option<&Destinations>) -> Self {
        let private = || ranges(&["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"]);
        let targets = ranges(&["0.0.0.0/0", "::/0"]).into_iter().collect();
        let cluster = other.map_or_else(private, |other| other.cluster.clone());
        Self { gateway: None, destinations: Destinations { targets, excluded: Vec::new(), cluster }.into() }
    }
}

/// IPv4 destinations, divided among claims. A claim is known by its index, and `None` refuses.
#[derive(Debug, Default)]
pub struct Division {
    /// The claim for all that is not in `shares`. Its own share is the costliest to list, being full of holes.
    pub rest: Option<usize>,
    /// In order.
    pub shares: Vec<(Span, Option<usize>)>,
    /// Says which claims tie, if any do.
    pub ambiguity: Option<String>,
}

impl Division {
    /// Gives each address to the claim with the longest target for it. `taken` is what exceptions leave of each claim.
    pub fn new(claims: &[Claim], taken: &[Vec<Span>]) -> Self {
        let takes_all = claims.iter().positions(|claim| claim.destinations.targets.contains(&EVERYWHERE.into()));
        let mut division = Self { rest: takes_all.exactly_one().ok(), ..Self::default() };
        let targets = claims.iter().flat_map(|claim| &claim.destinations.targets).map(|net| Span::from(*net));
        let spans = targets.chain(taken.iter().flatten().copied()).filter(|span| span.0.is_ipv4());
        let cuts: BTreeSet<_> = spans.flat_map(|span| [Some(span.0), step(span.1, 1)]).flatten().collect();
        let ends = cuts.iter().skip(1).filter_map(|next| step(*next, -1)).chain([EVERYWHERE.broadcast().into()]);
        for piece in cuts.iter().zip(ends).map(|(first, last)| Span(*first, last)) {
            let takers = (0..claims.len()).filter(|index| find(&taken[*index], |span| *span, piece.0).is_some());
            let bids = takers.filter_map(|index| Some((index, longest(&claims[index].destinations.targets, piece.0)?)));
            let owner = match bids.max_set_by_key(|(_, target)| target.prefix_len())[..] {
                [] => continue,
                [(only, _)] => Some(only),
                [(one, target), (other, _), ..] => {
                    let names = [one, other].into_iter().flat_map(|index| &claims[index].gateway).format(" and ");
                    division.ambiguity.get_or_insert_with(|| {
                        format!(
                            "the list of gateways is ambiguous: {names} both take {target}; give one of them narrower \
                             destinationCidrs, or list the range in its excludeCidrs"
                        )
                    });
                    None
                }
            };
            match division.shares.last_mut() {
                _ if owner == division.rest => {}
                Some((last, same)) if *same == owner && step(last.1, 1) == Some(piece.0) => last.1 = piece.1,
                _ => division.shares.push((piece, owner)),
            }
        }
        division
    }

    /// The claim that gets a packet which the pod sends to the router.
    pub fn claim_for(&self, destination: IpAddr) -> Option<usize> {
        find(&self.shares, |(span, _)| *span, destination).map_or(self.rest, |(_, owner)| *owner)
    }
}

fn longest(targets: &BTreeSet<IpNet>, address: IpAddr) -> Option<IpNet> {
    std::iter::successors(Some(address.into()), IpNet::supernet).find(|net| targets.contains(net))
}
