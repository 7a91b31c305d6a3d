//! A plan as the elements of `rules.nft`'s sets.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use super::{
    LinkId, POD_STEM, mark,
    plan::{Gateway, Plan, Steering},
};
use crate::{
    addresses::{INTERNAL, PROBE, ROUTER, Span},
    kernel::nft::{
        Atom::{self, Address, Class, Port, Protocol},
        Ruleset,
    },
    node::mss,
    policy::Allowed,
};

/// The sets that count refused packets.
pub const DROPS: [&str; 4] = ["dropped_policy", "dropped_no_path", "dropped_crowded", "dropped_invalid"];

impl Plan {
    /// The router's table, less what is the same in `other`'s. So one more pod costs its own few elements.
    pub fn ruleset_beyond(&self, other: &Self, mtu: u32) -> Ruleset {
        let mut rules = Ruleset::new(include_str!("rules.nft"))
            .define("router", ROUTER)
            .define("probe", PROBE)
            .define("internal", INTERNAL)
            .define("mss", mss(mtu));
        let gateways = self.gateways.iter().filter(|(name, gateway)| other.gateways.get(name) != Some(gateway));
        for gateway in gateways.map(|(_, gateway)| gateway).chain([&Gateway::default()]) {
            add_gateway(&mut rules, gateway);
        }
        for (id, steering) in self.links.iter().filter(|(id, steering)| other.links.get(id) != Some(steering)) {
            add_link(&mut rules, *id, steering);
        }
        let (lists, classes) = (other.lists(), other.classes());
        for (_, steering) in self.lists().into_iter().filter(|(number, _)| !lists.contains_key(number)) {
            add_list(&mut rules, steering);
        }
        for (number, allowed) in self.classes().into_iter().filter(|(number, _)| !classes.contains_key(number)) {
            add_class(&mut rules, Class(number), allowed);
        }
        rules
    }

    /// One link for each list in use. A gateway keeps its number for as long as any link names it.
    fn lists(&self) -> BTreeMap<u16, &Steering> {
        let divided = self.links.values().filter(|steering| !steering.routing.division.shares.is_empty());
        divided.map(|steering| (steering.routing.number, steering)).collect()
    }

    fn classes(&self) -> BTreeMap<u16, &Allowed> {
        self.links.values().flat_map(|steering| &steering.allowed).map(|allowed| (allowed.number, &**allowed)).collect()
    }
}

fn add_gateway(rules: &mut Ruleset, gateway: &Gateway) {
    let number = [Atom::Number(gateway.number.into())];
    DROPS
        .into_iter()
        .chain(["begun"])
        .chain(gateway.crowded.then_some("crowded"))
        .for_each(|set| rules.insert(set, &number));
    if let Some(grant) = gateway.grant.map(Address) {
        rules.map("grants", &number, grant);
        ["sent", "received"].into_iter().for_each(|set| rules.insert(set, &[grant]));
    }
}

fn add_link(rules: &mut Ruleset, id: LinkId, steering: &Steering) {
    let (name, routing) = (Atom::Link(POD_STEM, id.0), &steering.routing);
    rules.map("zones", &[name, Address(steering.address)], Atom::Zone(id.0));
    rules.map("gateways", &[name], number(steering, routing.division.rest));
    if !routing.division.shares.is_empty() {
        rules.map("lists", &[name], Class(routing.number));
    }
    if let Some(allowed) = &steering.allowed {
        rules.map("classes", &[name], Class(allowed.number));
    }
    for leg in &steering.legs {
        let key = [name, Atom::Number(leg.number.into())];
        if steering.allowed.is_some() && !leg.enforces_policy {
            rules.insert("unenforced", &key);
        }
        if let Some(grant) = leg.grant {
            rules.insert("granted", &[name, Address(grant)]);
        }
        if let Some((tunnel, _)) = leg.path {
            rules.map("paths", &key, Atom::Number(mark(id, tunnel)));
        }
    }
}

fn add_list(rules: &mut Ruleset, steering: &Steering) {
    let list = Class(steering.routing.number);
    for (span, claim) in &steering.routing.division.shares {
        let (first, last) = ends(span);
        rules.range("shares", &[list, first], &[list, last], Some(number(steering, *claim)));
    }
}

fn add_class(rules: &mut Ruleset, class: Atom, allowed: &Allowed) {
    for (first, last) in allowed.open.iter().map(ends) {
        rules.range("open", &[class, first], &[class, last], None);
    }
    for (ports, span) in &allowed.ports {
        let ((first, last), protocol) = (ends(span), Protocol(ports.protocol));
        rules.range(
            "ports",
            &[class, first, protocol, Port(ports.first)],
            &[class, last, protocol, Port(ports.last)],
            None,
        );
    }
}

fn number(steering: &Steering, claim: Option<usize>) -> Atom {
    Atom::Number(claim.map_or(0, |index| steering.legs[index].number.into()))
}

/// Only IPv4 reaches the router.
fn ends(span: &Span) -> (Atom, Atom) {
    let v4 = |address| Address(if let IpAddr::V4(v4) = address { v4 } else { Ipv4Addr::UNSPECIFIED });
    (v4(span.0), v4(span.1))
}
