//! NetworkPolicy for traffic that leaves the cluster. The primary CNI never sees it, so the router has to enforce it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::RangeInclusive,
};

use ipnet::IpNet;
use k8s_openapi::{
    api::networking::v1::{IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyPort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    addresses::{EVERYWHERE, Span, merge, subtract},
    cluster::objects::OptedIn,
    shared::{Pool, Shared},
};

/// The most entries that one pod's policies may come to. The kernel's time to load them grows with their square, to over
/// a second for so many, and the router does nothing else meanwhile.
pub const MAX_ENTRIES: usize = 10_000;

/// A range of one protocol's ports, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ports {
    pub protocol: u8,
    pub first: u16,
    pub last: u16,
}

/// A policy that restricts egress.
#[derive(Debug, PartialEq)]
pub struct Policy {
    selector: Selector,
    /// Destinations, on some ports or with any protocol.
    rules: Vec<(Option<Ports>, Vec<Span>)>,
}

/// What a restricted pod may reach. No two entries of a list overlap, as nftables demands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowed {
    /// With any protocol.
    pub open: Vec<Span>,
    pub ports: Vec<(Ports, Span)>,
    /// Whether the lists are empty because they would have more than [`MAX_ENTRIES`].
    pub too_large: bool,
}

impl Allowed {
    /// The ports of `protocol` that are allowed at `address`, or `None` if everything is.
    pub fn ports_to(&self, address: IpAddr, protocol: u8) -> Option<Vec<RangeInclusive<u16>>> {
        let holds = |span: &Span| (span.0..=span.1).contains(&address);
        let matching = self.ports.iter().filter(|(ports, span)| ports.protocol == protocol && holds(span));
        (!self.open.iter().any(holds)).then(|| matching.map(|(ports, _)| ports.first..=ports.last).collect())
    }

    fn share(self) -> Shared<Self> {
        static POOL: Pool<Allowed> = Pool::new();
        POOL.share(self, Self::eq, |allowed| allowed)
    }
}

impl<'de> Deserialize<'de> for Shared<Allowed> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Allowed::deserialize(deserializer).map(Allowed::share)
    }
}

impl Policy {
    /// Reads a policy, unless it is only about ingress.
    pub fn read(policy: NetworkPolicy) -> ((String, String), Option<Self>) {
        let read = mooring_crds::policy::egress(&policy)
            .map(|(selector, rules)| Self { selector, rules: rules.iter().flat_map(read_rule).collect() });
        ((policy.namespace().unwrap_or_default(), policy.name_any()), read)
    }
}

fn read_rule(rule: &NetworkPolicyEgressRule) -> Vec<(Option<Ports>, Vec<Span>)> {
    let destinations = match rule.to.as_deref().unwrap_or_default() {
        [] => vec![IpNet::V4(EVERYWHERE).into()],
        // The other kinds of peer are pods, whose traffic does not pass through a gateway.
        peers => merge(peers.iter().filter_map(|peer| read_block(peer.ip_block.as_ref()?)).flatten()),
    };
    match rule.ports.as_deref().unwrap_or_default() {
        [] => vec![(None, destinations)],
        ports => ports.iter().filter_map(read_ports).map(|ports| (Some(ports), destinations.clone())).collect(),
    }
}

/// A block with a range that cannot be read allows nothing.
fn read_block(block: &IPBlock) -> Option<Vec<Span>> {
    let holes: Vec<IpNet> = block.except.iter().flatten().map(|hole| hole.parse().ok()).collect::<Option<_>>()?;
    Some(subtract(&[IpNet::V4(block.cidr.parse().ok()?)], &holes))
}

fn read_ports(port: &NetworkPolicyPort) -> Option<Ports> {
    let protocol = match port.protocol.as_deref().unwrap_or("TCP") {
        "TCP" => 6,
        "UDP" => 17,
        "SCTP" => 132,
        _ => return None,
    };
    let (first, last) = match &port.port {
        None => (0, u16::MAX.into()),
        Some(IntOrString::Int(first)) => (*first, port.end_port.unwrap_or(*first)),
        // Only pods give their ports names.
        Some(IntOrString::String(_)) => return None,
    };
    Some(Ports { protocol, first: first.try_into().ok()?, last: last.try_into().ok()? })
}

/// What `pod` may reach, or `None` if no policy restricts it.
pub fn allowed(policies: &BTreeMap<(String, String), Policy>, pod: &OptedIn) -> Option<Shared<Allowed>> {
    let in_namespace = policies.range((pod.namespace.clone(), String::new())..);
    let selecting: Vec<_> = in_namespace
        .take_while(|((namespace, _), _)| *namespace == pod.namespace)
        .filter(|(_, policy)| policy.selector.matches(&pod.labels))
        .collect();
    if selecting.is_empty() {
        return None;
    }
    let mut by_ports = BTreeMap::<_, Vec<Span>>::new();
    for (ports, destinations) in selecting.iter().flat_map(|(_, policy)| &policy.rules) {
        by_ports.entry(*ports).or_default().extend(destinations);
    }
    let open = merge(by_ports.remove(&None).unwrap_or_default());
    let room = MAX_ENTRIES.checked_sub(open.len());
    let rules = by_ports.into_iter().filter_map(|(ports, spans)| Some((ports?, spans)));
    let allowed = match room.and_then(|room| separate(rules, room)) {
        Some(ports) => Allowed { open, ports, too_large: false },
        None => Allowed { too_large: true, ..Allowed::default() },
    };
    Some(allowed.share())
}

/// Cuts overlapping port ranges, which come in order, at each other's ends. Gives up past `room` entries.
fn separate(rules: impl Iterator<Item = (Ports, Vec<Span>)>, room: usize) -> Option<Vec<(Ports, Span)>> {
    let rules: Vec<_> = rules.collect();
    let ends = |ports: &Ports| [ports.first.into(), u32::from(ports.last) + 1].map(|port| (ports.protocol, port));
    let cuts: Vec<(u8, u32)> =
        rules.iter().flat_map(|(ports, _)| ends(ports)).collect::<BTreeSet<_>>().into_iter().collect();
    let (mut waiting, mut active, mut separated) = (rules.iter().peekable(), Vec::new(), Vec::new());
    for (&cut @ (protocol, first), &(_, next)) in cuts.iter().zip(cuts.iter().skip(1)) {
        active.extend(std::iter::from_fn(|| waiting.next_if(|(ports, _)| ends(ports)[0] == cut)));
        active.retain(|(ports, _)| ends(ports)[1] > cut);
        let destinations = merge(active.iter().flat_map(|(_, spans)| spans).copied());
        let piece = |span| (Ports { protocol, first: first as u16, last: (next - 1) as u16 }, span);
        separated.extend(destinations.into_iter().map(piece));
        if separated.len() > room {
            return None;
        }
    }
    Some(separated)
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{edges, net, seeded};

    fn allowed_by(specs: &[(&str, Value)]) -> Option<Allowed> {
        let policies = specs.iter().enumerate().filter_map(|(index, (namespace, spec))| {
            let object = json!({"metadata": {"namespace": namespace, "name": index.to_string()}, "spec": spec});
            let (key, policy) = Policy::read(serde_json::from_value(object).unwrap());
            Some((key, policy?))
        });
        let labels = BTreeMap::from([("app".into(), "pay".into())]).into();
        let pod =
            OptedIn { namespace: "shop".into(), name: "pay".into(), labels, gateways: Ok(vec![]), defaulted: false };
        allowed(&policies.collect(), &pod).as_deref().cloned()
    }

    fn egress(rules: Value) -> Value {
        json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": rules})
    }

    #[test]
    fn only_an_egress_policy_that_selects_the_pod_restricts_it() {
        let ingress = json!({"podSelector": {}, "policyTypes": ["Ingress"]});
        let others = json!({"podSelector": {"matchLabels": {"app": "web"}}, "policyTypes": ["Egress"]});
        assert_eq!(allowed_by(&[("shop", ingress), ("shop", others), ("shop2", egress(json!([])))]), None);
        assert_eq!(allowed_by(&[("shop", egress(json!([])))]), Some(Allowed::default()));
    }

    #[test]
    fn pod_peers_named_ports_and_unreadable_ranges_open_nothing() {
        let rules = json!([
            {"to": [{"namespaceSelector": {}}, {"ipBlock": {"cidr": "::/0"}}]},
            {"ports": [{"port": "https"}]},
            {"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["nonsense"]}}]},
        ]);
        assert_eq!(allowed_by(&[("shop", egress(rules))]), Some(Allowed::default()));
    }

    #[test]
    fn past_the_limit_nothing_is_allowed() {
        let entries = |ports: usize| {
            let to: Vec<_> = (0..100).map(|third| json!({"ipBlock": {"cidr": format!("20.0.{third}.0/25")}})).collect();
            let ports: Vec<_> = (1..=ports).map(|port| json!({"port": port})).collect();
            let allowed = allowed_by(&[("shop", egress(json!([{"to": to, "ports": ports}])))]).unwrap();
            (allowed.ports.len(), allowed.too_large)
        };
        assert_eq!(entries(MAX_ENTRIES / 100), (MAX_ENTRIES, false));
        assert_eq!(entries(MAX_ENTRIES / 100 + 1), (0, true));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_packet_that_a_rule_allows_matches_exactly_one_entry(
            rules in prop::collection::vec((net(), net(), any::<bool>(), 65530..=65535u16, 0..4u16), 0..6),
        ) {
            let written = rules.iter().map(|(cidr, except, tcp, port, more)| json!({
                "to": [{"ipBlock": {"cidr": cidr, "except": [except]}}],
                "ports": [{"protocol": if *tcp { "TCP" } else { "UDP" }, "port": port, "endPort": port.saturating_add(*more)}],
            }));
            let allowed = allowed_by(&[("shop", egress(written.collect()))]).unwrap();
            let addresses = edges(rules.iter().flat_map(|rule| [rule.0, rule.1]));
            for (address, protocol, port) in itertools::iproduct!(addresses, [6, 17], 65529..=65535) {
                let expected = rules.iter().any(|(cidr, except, tcp, first, more)| {
                    let ports = *first..=first.saturating_add(*more);
                    cidr.contains(&address) && !except.contains(&address) && *tcp == (protocol == 6) && ports.contains(&port)
                });
                let matching = allowed.ports.iter().filter(|(ports, span)| {
                    let on_port = ports.protocol == protocol && (ports.first..=ports.last).contains(&port);
                    on_port && (span.0..=span.1).contains(&IpAddr::V4(address))
                });
                prop_assert_eq!(matching.count(), usize::from(expected));
            }
        }
    }
}
