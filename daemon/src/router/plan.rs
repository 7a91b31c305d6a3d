//! Which tunnel each pod's new flows take, and which flows may stay.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use itertools::Itertools;
use mooring_crds::GatewayRef;
use sha2::{Digest, Sha256};

use super::{LinkId, Links, TunnelId, health::State, mark, next_id, prober::States, topology::Topology, unmark};
use crate::{kernel::conntrack::Flow, pod::Routing, policy::Allowed, shared::Shared};

/// What the router should do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub links: BTreeMap<LinkId, Steering>,
    /// Those that the node has a grant for, and those that its pods name.
    pub gateways: BTreeMap<GatewayRef, Gateway>,
    /// The paths that may carry flows. False means only flows that have been answered: the rest do better to start anew.
    paths: BTreeMap<(TunnelId, Ipv4Addr), bool>,
    last_number: u16,
}

/// One gateway, for all of its pods. The default stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gateway {
    pub number: u16,
    pub grant: Option<Ipv4Addr>,
    /// Whether it may begin no more flows for now.
    pub crowded: bool,
}

/// Where one pod's new flows go.
#[derive(Clone, Debug, PartialEq)]
pub struct Steering {
    pub address: Ipv4Addr,
    pub routing: Shared<Routing>,
    pub allowed: Option<Shared<Allowed>>,
    /// One for each of the routing's claims.
    pub legs: Vec<Leg>,
}

/// One pod's way through one gateway.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leg {
    /// The gateway's.
    pub number: u16,
    pub enforces_policy: bool,
    /// It is missing also if the node has one that this pod may not use.
    pub grant: Option<Ipv4Addr>,
    pub path: Option<(TunnelId, State)>,
}

impl Plan {
    /// The plan for `links` that follows this one. `crowded` are the grants that may begin no more flows for now.
    pub fn next(&self, topology: &Topology, states: &States, crowded: &BTreeSet<IpAddr>, links: &Links) -> Self {
        let mut plan = Self { last_number: self.last_number, ..Self::default() };
        let named = links.values().flat_map(|link| &link.routing.claims).flat_map(|claim| &claim.gateway);
        for name in topology.grants.keys().chain(named).collect::<BTreeSet<_>>() {
            let taken = |number| self.gateways.values().any(|gateway| gateway.number == number);
            let number =
                self.gateways.get(name).map(|known| known.number).or_else(|| next_id(&mut plan.last_number, taken));
            let grant = topology.grants.get(name).copied();
            let crowded = grant.is_some_and(|grant| crowded.contains(&grant.into()));
            plan.gateways.extend(number.map(|number| (name.clone(), Gateway { number, grant, crowded })));
        }
        let mut best = BTreeMap::new();
        for (gateway, grant) in &topology.grants {
            let candidates = candidates(topology, states, gateway, *grant);
            let elsewhere = candidates.iter().any(|candidate| candidate.state.answers());
            for Candidate { tunnel, state, .. } in &candidates {
                if !(elsewhere && *state == State::Dead) {
                    plan.paths.insert((*tunnel, *grant), !(elsewhere && *state == State::Suspect));
                }
            }
            let living = candidates.into_iter().filter(|candidate| candidate.state != State::Dead);
            best.insert(*grant, living.min_set_by_key(|candidate| candidate.rank));
        }
        for (id, link) in links {
            let legs = link.routing.claims.iter().zip(&link.terms).map(|(claim, terms)| {
                let gateway =
                    claim.gateway.as_ref().and_then(|name| plan.gateways.get(name)).copied().unwrap_or_default();
                let grant = gateway.grant.filter(|_| terms.consented);
                // Rendezvous hashing: a pod moves only if its own node goes, or to a node that has come.
                let weight = |node: &str| Reverse(Sha256::new_with_prefix(&link.pod_uid).chain_update(node).finalize());
                let chosen = grant.and_then(|grant| best[&grant].iter().min_by_key(|candidate| weight(candidate.node)));
                let path = chosen.map(|chosen| (chosen.tunnel, chosen.state));
                Leg { number: gateway.number, enforces_policy: terms.enforces_policy, grant, path }
            });
            let (routing, allowed) = (link.routing.clone(), link.allowed.clone());
            let steering = Steering { address: link.address, routing, allowed, legs: legs.collect() };
            plan.links.insert(*id, steering);
        }
        plan
    }

    /// Whether a flow may stay.
    pub fn keeps(&self, flow: &Flow) -> bool {
        let (link, tunnel) = unmark(flow.mark);
        let grant = self.links.get(&link).and_then(|steering| {
            steering.legs[steering.routing.division.claim_for(flow.original.destination.ip())?].grant
        });
        let path = grant
            .filter(|grant| IpAddr::V4(*grant) == flow.translated)
            .and_then(|grant| self.paths.get(&(tunnel, grant)));
        path.is_some_and(|keeps_all| *keeps_all || flow.answered)
    }

    /// Marks and masks that cover every flow which `earlier` kept and this plan does not.
    pub fn outdates(&self, earlier: &Self) -> BTreeSet<(u32, u32)> {
        let links = earlier.links.iter().filter(|(id, before)| {
            let same = |now: &Steering| now.grants().eq(before.grants()) && now.routing == before.routing;
            before.grants().any(|grant| grant.is_some()) && !self.links.get(id).is_some_and(same)
        });
        let paths = earlier.paths.iter().filter(|(path, before)| self.paths.get(path) < Some(before));
        let (any_link, any_tunnel) = (LinkId(u16::MAX), TunnelId(u16::MAX));
        (links.map(|(id, _)| (mark(*id, TunnelId(0)), mark(any_link, TunnelId(0)))))
            .chain(paths.map(|((id, _), _)| (mark(LinkId(0), *id), mark(LinkId(0), any_tunnel))))
            .collect()
    }

    /// The gateways some of whose pods have left a node that `earlier` gave them because it is silent.
    pub fn failed_over(&self, earlier: &Self, states: &States) -> impl Iterator<Item = &GatewayRef> {
        let both = earlier.links.iter().filter_map(|(id, old)| Some(old.legs.iter().zip(&self.links.get(id)?.legs)));
        let numbers = both.flatten().filter_map(|(old, new)| {
            let ((from, _), (to, _)) = old.path.zip(new.path).filter(|_| old.number == new.number)?;
            (from != to && matches!(states.get(&(from, old.grant?))?, State::Suspect | State::Dead))
                .then_some(old.number)
        });
        let numbers: BTreeSet<_> = numbers.collect();
        self.gateways.iter().filter(move |(_, gateway)| numbers.contains(&gateway.number)).map(|(name, _)| name)
    }

    /// How many pods no longer send new flows to a node that `earlier` gave them.
    pub fn moved(&self, earlier: &Self) -> usize {
        let tunnel = |leg: &Leg| leg.path.map(|(tunnel, _)| tunnel);
        let both = earlier.links.iter().filter_map(|(id, old)| Some(old.legs.iter().zip(&self.links.get(id)?.legs)));
        both.filter(|legs| legs.clone().any(|(old, new)| old.path.is_some() && tunnel(old) != tunnel(new))).count()
    }
}

impl Steering {
    fn grants(&self) -> impl Iterator<Item = Option<Ipv4Addr>> {
        self.legs.iter().map(|leg| leg.grant)
    }
}

struct Candidate<'a> {
    tunnel: TunnelId,
    node: &'a str,
    state: State,
    /// Lower is better: silent, flapping, draining, in another zone.
    rank: [bool; 4],
}

fn candidates<'a>(
    topology: &'a Topology,
    states: &States,
    gateway: &GatewayRef,
    grant: Ipv4Addr,
) -> Vec<Candidate<'a>> {
    let serving = topology.tunnels.iter().filter_map(|(tunnel, (name, node))| {
        let state = states.get(&(*tunnel, grant)).copied().unwrap_or(State::Suspect);
        let rank = [
            state == State::Suspect,
            state == State::Flapping,
            *node.draining.get(gateway)?,
            node.zone != topology.zone,
        ];
        Some(Candidate { tunnel: *tunnel, node: name, state, rank })
    });
    serving.collect()
}

#[cfg(test)]
mod tests;
