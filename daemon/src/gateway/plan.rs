//! What a gateway node should accept and translate.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use ipnet::IpNet;
use mooring_crds::node::EgressAddress;
use mooring_wireguard::{Peer, PublicKey};
use serde::{Deserialize, Serialize};

use super::OUTWARD;
use crate::{
    addresses::{INTERNAL, PROBE, Span, local_ranges, merge, only_v4},
    cluster::objects::Worker,
    kernel::{
        conntrack::Flow,
        nft::{Atom, Ruleset},
    },
    node::mss,
};

/// It is stored, so that a daemon can start with no API server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The secondary addresses, also those that the echo check has not confirmed.
    pub addresses: BTreeSet<Ipv4Addr>,
    /// From grant to secondary address.
    translation: BTreeMap<Ipv4Addr, Ipv4Addr>,
    /// The grants of each worker's public key.
    peers: BTreeMap<String, Vec<Ipv4Addr>>,
}

impl Plan {
    /// Plans for the `workers` of the cluster. Only addresses that are `usable` carry their traffic.
    pub fn new(
        addresses: &[EgressAddress],
        usable: impl Fn(&EgressAddress) -> bool,
        workers: &BTreeMap<String, Worker>,
    ) -> Self {
        let mut plan =
            Self { addresses: addresses.iter().map(|address| address.private_ip).collect(), ..Self::default() };
        let served: BTreeMap<_, _> = addresses
            .iter()
            .filter(|address| usable(address))
            .map(|address| (&address.gateway, address.private_ip))
            .collect();
        for worker in workers.values() {
            for (grant, address) in
                worker.grants.iter().filter_map(|(gateway, grant)| Some((grant, served.get(gateway)?)))
            {
                plan.translation.insert(*grant, *address);
                // A node that copies another's public key gains nothing without the private one, and takes nothing away.
                plan.peers.entry(worker.public_key.clone()).or_default().push(*grant);
            }
        }
        plan.peers.values_mut().for_each(|grants| grants.sort_unstable());
        plan
    }

    /// The device's peers. A worker that reports an unreadable key, or the device's `own`, locks out only itself.
    pub fn peers(&self, own: PublicKey) -> impl Iterator<Item = Peer> {
        self.peers.iter().filter_map(move |(key, grants)| {
            let public_key = key.parse().ok().filter(|key| *key != own)?;
            Some(Peer { public_key, endpoint: None, allowed: grants.iter().map(|grant| (*grant).into()).collect() })
        })
    }

    /// Whether a flow may stay.
    pub fn keeps(&self, flow: &Flow) -> bool {
        let IpAddr::V4(source) = flow.original.source.ip() else { return false };
        self.addresses.contains(&source)
            || self.translation.get(&source).is_some_and(|address| *address == flow.translated)
    }

    /// Whether `earlier` kept flows that this plan does not.
    pub fn outdates(&self, earlier: &Self) -> bool {
        earlier.translation.iter().any(|(grant, address)| self.translation.get(grant) != Some(address))
    }

    /// The NAT namespace's table. `node` are the node's own addresses, and `crowded` may begin no more flows for now.
    pub fn ruleset(&self, node: impl Iterator<Item = Ipv4Addr>, crowded: &BTreeSet<IpAddr>, mtu: u32) -> Ruleset {
        let local = local_ranges();
        let forbidden = merge(only_v4(&local).chain([INTERNAL]).map(|net| Span::from(IpNet::V4(net))));
        let mut rules = Ruleset::new(include_str!("rules.nft"))
            .define("probe", PROBE)
            .define("outward", OUTWARD)
            .define("mss", mss(mtu))
            .fill("forbidden", forbidden);
        for (grant, address) in &self.translation {
            rules.map("translation", &[Atom::Address(*grant)], Atom::Address(*address));
            rules.insert("pairs", &[*grant, *address].map(Atom::Address));
            if crowded.contains(&(*address).into()) {
                rules.insert("crowded", &[Atom::Address(*grant)]);
            }
        }
        self.addresses.iter().for_each(|address| rules.insert("pairs", &[Atom::Address(*address); 2]));
        node.for_each(|address| rules.insert("node", &[Atom::Address(address)]));
        rules
    }
}

#[cfg(test)]
mod tests {
    use mooring_crds::GatewayRef;
    use mooring_wireguard::PrivateKey;

    use super::*;

    #[test]
    fn a_worker_gets_only_its_own_grants_for_usable_addresses() {
        let ip = |last| Ipv4Addr::new(240, 0, 1, last);
        let gateway = |name| GatewayRef::new("shop", name);
        let address = |name, last| EgressAddress {
            gateway: gateway(name),
            private_ip: ip(last),
            public_ip: None,
            draining: false,
        };
        let [own, good] = [(); 2].map(|()| PrivateKey::generate().public_key());
        let worker = |key: String, grants: &[(&'static str, u8)]| {
            let grants = grants.iter().map(|(name, last)| (gateway(*name), ip(*last))).collect();
            (key.clone(), Worker { public_key: key, grants })
        };
        let workers = BTreeMap::from([
            worker(good.to_string(), &[("served", 1), ("refused", 2), ("elsewhere", 3)]),
            worker(own.to_string(), &[("served", 4)]),
            worker("nonsense".into(), &[("served", 5)]),
        ]);
        let addresses = [address("served", 100), address("refused", 101)];
        let plan = Plan::new(&addresses, |address| address.gateway.name == "served", &workers);
        let expected = Peer { public_key: good, endpoint: None, allowed: vec![ip(1).into()] };
        assert_eq!(plan.peers(own).collect::<Vec<_>>(), [expected]);

        let wider = Plan::new(&addresses, |_| true, &workers);
        assert!(plan.outdates(&wider) && !wider.outdates(&plan));
    }
}
