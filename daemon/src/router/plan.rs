//! Which tunnel each pod's new flows take, and which flows may stay.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use mooring_crds::GatewayRef;
use sha2::{Digest, Sha256};

use super::{LinkId, Links, POD_STEM, TunnelId, health::State, mark, prober::States, topology::Topology, unmark};
use crate::{
    addresses::{INTERNAL, PROBE, ROUTER},
    kernel::{
        conntrack::Flow,
        nft::{Atom, Ruleset},
    },
    node::mss,
};

/// What the router should do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub links: BTreeMap<LinkId, Steering>,
    /// The paths that may carry flows. False means only flows that have been answered: the rest do better to start anew.
    paths: BTreeMap<(TunnelId, Ipv4Addr), bool>,
}

/// Where one pod's new flows go.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Steering {
    pub grant: Option<Ipv4Addr>,
    pub path: Option<(TunnelId, State)>,
}

impl Plan {
    /// Plans for `links`.
    pub fn new(topology: &Topology, states: &States, links: &Links) -> Self {
        let mut plan = Self::default();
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
            best.insert(gateway, (*grant, itertools::Itertools::min_set_by_key(living, |candidate| candidate.rank)));
        }
        for (id, link) in links {
            let steering = link.gateway.as_ref().and_then(|gateway| best.get(gateway)).map(|(grant, candidates)| {
                // Rendezvous hashing: a pod moves only if its own node goes, or to a node that has come.
                let weight = |node: &str| Reverse(Sha256::new_with_prefix(&link.pod_uid).chain_update(node).finalize());
                let chosen = candidates.iter().min_by_key(|candidate| weight(candidate.node));
                Steering { grant: Some(*grant), path: chosen.map(|chosen| (chosen.tunnel, chosen.state)) }
            });
            plan.links.insert(*id, steering.unwrap_or_default());
        }
        plan
    }

    /// Whether a flow may stay.
    pub fn keeps(&self, flow: &Flow) -> bool {
        let (link, tunnel) = unmark(flow.mark);
        let grant = self.links.get(&link).and_then(|steering| steering.grant);
        let path = grant
            .filter(|grant| IpAddr::V4(*grant) == flow.translated)
            .and_then(|grant| self.paths.get(&(tunnel, grant)));
        path.is_some_and(|keeps_all| *keeps_all || flow.answered)
    }

    /// Marks and masks that cover every flow which `earlier` kept and this plan does not.
    pub fn outdates(&self, earlier: &Self) -> BTreeSet<(u32, u32)> {
        let links = earlier.links.iter().filter(|(id, before)| {
            before.grant.is_some() && self.links.get(id).and_then(|now| now.grant) != before.grant
        });
        let paths = earlier.paths.iter().filter(|(path, before)| self.paths.get(path) < Some(before));
        let (any_link, any_tunnel) = (LinkId(u16::MAX), TunnelId(u16::MAX));
        (links.map(|(id, _)| (mark(*id, TunnelId(0)), mark(any_link, TunnelId(0)))))
            .chain(paths.map(|((id, _), _)| (mark(LinkId(0), *id), mark(LinkId(0), any_tunnel))))
            .collect()
    }

    /// The router's table. `crowded` are the grants that may begin no more flows for now.
    pub fn ruleset(&self, links: &Links, crowded: &BTreeSet<IpAddr>, mtu: u32) -> Ruleset {
        let classes: BTreeSet<_> = links.values().filter_map(|link| link.allowed.as_deref()).collect();
        let classes: BTreeMap<_, u32> = classes.into_iter().zip(1..).collect();
        let open = classes
            .iter()
            .flat_map(|(allowed, class)| allowed.open.iter().map(move |span| format!("{class} . {span}")));
        let ports = classes.iter().flat_map(|(allowed, class)| {
            allowed
                .ports
                .iter()
                .map(move |(on, span)| format!("{class} . {span} . {} . {}-{}", on.protocol, on.first, on.last))
        });
        let mut rules = Ruleset::new(include_str!("rules.nft"))
            .define("router", ROUTER)
            .define("probe", PROBE)
            .define("internal", INTERNAL)
            .define("mss", mss(mtu))
            .fill("open", open)
            .fill("ports", ports);
        for ((id, link), steering) in links.iter().zip(self.links.values()) {
            let name = Atom::Link(POD_STEM, id.0);
            rules.map("zones", &[name, Atom::Address(link.address)], Atom::Number(id.0.into()));
            if let Some(allowed) = link.allowed.as_deref() {
                rules.map("classes", &[name], Atom::Number(classes[allowed]));
            }
            if let Some(grant) = steering.grant {
                rules.map("grants", &[name], Atom::Address(grant));
                rules.insert("granted", &[name, Atom::Address(grant)]);
                if crowded.contains(&grant.into()) {
                    rules.insert("crowded", &[name]);
                }
            }
            if let Some((tunnel, _)) = steering.path {
                rules.map("paths", &[name], Atom::Number(mark(*id, tunnel)));
            }
        }
        rules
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
