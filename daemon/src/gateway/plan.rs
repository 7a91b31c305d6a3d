//! What a gateway node should accept and translate.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use ipnet::IpNet;
use mooring_crds::{GatewayRef, node::EgressAddress};
use mooring_wireguard::{Peer, PublicKey};
use serde::{Deserialize, Serialize};

use super::OUTWARD;
use crate::{
    addresses::{INTERNAL, PROBE, Span, local_ranges, merge, only_v4},
    cluster::objects::{Gateway, Worker},
    kernel::{
        conntrack::Flow,
        nft::{Atom, Ruleset},
        shaping,
    },
    node::mss,
};

/// The cluster's workers, by name.
pub type Workers = BTreeMap<String, Arc<Worker>>;

/// The node's secondary addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    /// Also those that the echo check has not confirmed.
    pub all: BTreeSet<Ipv4Addr>,
    /// Those that carry their gateway's traffic.
    usable: BTreeMap<GatewayRef, Ipv4Addr>,
    /// Those whose gateway has a limit, with its bits a second.
    pub limits: BTreeMap<Ipv4Addr, u64>,
}

impl Addresses {
    pub fn new(addresses: &[EgressAddress], usable: impl Fn(&EgressAddress) -> bool) -> Self {
        let usable = addresses.iter().filter(|address| usable(address));
        Self {
            all: addresses.iter().map(|address| address.private_ip).collect(),
            usable: usable.map(|address| (address.gateway.clone(), address.private_ip)).collect(),
            limits: BTreeMap::new(),
        }
    }

    /// Takes each address's limit from its gateway.
    pub fn limited_by(self, gateways: &BTreeMap<GatewayRef, Gateway>) -> Self {
        let limits = self.usable.iter().filter_map(|(name, address)| Some((*address, gateways.get(name)?.bandwidth?)));
        Self { limits: limits.collect(), ..self }
    }

    /// Whether any of the worker's grants has another address in `other`.
    pub fn differ_for(&self, other: &Self, worker: &Worker) -> bool {
        worker.grants.keys().any(|gateway| self.usable.get(gateway) != other.usable.get(gateway))
    }
}

/// Who may send from which address.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub addresses: Arc<Addresses>,
    pub workers: Workers,
}

/// A plan before and after a change, each cut down to the workers that the change concerns.
#[derive(Debug)]
pub struct Change {
    pub before: Plan,
    pub after: Plan,
}

/// What the rules depend on besides the plan.
#[derive(Debug, Default, PartialEq)]
pub struct Surroundings {
    /// The node's own addresses.
    pub node: Vec<Ipv4Addr>,
    /// Secondary addresses that may begin no more flows for now.
    pub crowded: BTreeSet<IpAddr>,
    pub mtu: u32,
}

impl Plan {
    /// Each of a worker's grants that this node serves, with its secondary address.
    fn served<'a>(&'a self, worker: &'a Worker) -> impl Iterator<Item = (Ipv4Addr, Ipv4Addr)> + 'a {
        worker.grants.iter().filter_map(|(gateway, grant)| Some((*grant, *self.addresses.usable.get(gateway)?)))
    }

    fn translation(&self) -> impl Iterator<Item = (Ipv4Addr, Ipv4Addr)> {
        self.workers.values().flat_map(|worker| self.served(worker))
    }

    /// The device's peers. A worker that reports an unreadable key, or the device's `own`, locks out only itself.
    pub fn peers(&self, own: PublicKey) -> Vec<Peer> {
        // A node that copies another's public key gains nothing without the private one, and takes nothing away.
        let mut grants = BTreeMap::<PublicKey, BTreeSet<_>>::new();
        for worker in self.workers.values() {
            if let Some(key) = worker.public_key.parse().ok().filter(|key| *key != own) {
                grants.entry(key).or_default().extend(self.served(worker).map(|(grant, _)| grant));
            }
        }
        let peers = grants.into_iter().filter(|(_, grants)| !grants.is_empty()).map(|(public_key, grants)| Peer {
            public_key,
            endpoint: None,
            allowed: grants.into_iter().map(Into::into).collect(),
        });
        peers.collect()
    }

    /// Tells whether a flow may stay.
    pub fn keeps(&self) -> impl Fn(&Flow) -> bool {
        let translation: HashMap<_, _> = self.translation().collect();
        move |flow| {
            let IpAddr::V4(source) = flow.original.source.ip() else { return false };
            self.addresses.all.contains(&source)
                || translation.get(&source).is_some_and(|address| *address == flow.translated)
        }
    }

    /// The NAT namespace's table, less the entries for the addresses if `other` has the same.
    pub fn ruleset_beyond(&self, other: &Self, Surroundings { node, crowded, mtu }: &Surroundings) -> Ruleset {
        let local = local_ranges();
        let forbidden = merge(only_v4(&local).chain([INTERNAL]).map(|net| Span::from(IpNet::V4(net))));
        let mut rules = Ruleset::new(include_str!("rules.nft"))
            .define("probe", PROBE)
            .define("outward", OUTWARD)
            .define("mss", mss(*mtu))
            .fill("forbidden", forbidden);
        for (grant, address) in self.translation() {
            rules.map("translation", &[Atom::Address(grant)], Atom::Address(address));
            rules.insert("pairs", &[grant, address].map(Atom::Address));
            if crowded.contains(&address.into()) {
                rules.insert("crowded", &[Atom::Address(grant)]);
            }
        }
        if self.addresses != other.addresses {
            self.addresses.all.iter().for_each(|address| rules.insert("pairs", &[Atom::Address(*address); 2]));
            for (index, address) in self.addresses.limits.keys().enumerate() {
                rules.map("limits", &[Atom::Address(*address)], Atom::Number(shaping::class(index)));
            }
        }
        node.iter().for_each(|address| rules.insert("node", &[Atom::Address(*address)]));
        rules
    }
}

impl Change {
    /// Whether flows were allowed before that are not now.
    pub fn revokes(&self) -> bool {
        let kept: BTreeSet<_> = self.after.translation().collect();
        self.before.translation().any(|pair| !kept.contains(&pair))
    }
}

#[cfg(test)]
pub mod tests;
