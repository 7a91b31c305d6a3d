//! Checks of each gateway.

use std::collections::BTreeMap;

use itertools::Itertools;
use mooring_crds::{
    gateway::{RECONCILING, parse_ranges},
    standing::Duty,
};

use super::{
    Findings,
    Level::{Error, Warning},
    facts::Facts,
    installation::is_general,
};

pub fn health(facts: &Facts, found: &mut Findings) -> String {
    let mut healthy = BTreeMap::<_, usize>::new();
    for node in &facts.gateway_nodes {
        if !node.is_ready() {
            let fix = format!("repair or replace it: kubectl describe node {}", node.name);
            found.add(Warning, &node.name, "the gateway node is not ready", fix);
        }
        for (address, _) in node.egress.duties(node.is_ready()).filter(|(_, duty)| *duty == Duty::Healthy) {
            *healthy.entry(&address.gateway).or_default() += 1;
        }
    }
    for gateway in &facts.gateways {
        let reference = gateway.reference();
        match gateway.trouble() {
            Some(trouble) if is_general(&trouble.reason) => {}
            Some(trouble) => {
                let level = if gateway.is_ready() || trouble.type_ == RECONCILING { Warning } else { Error };
                let fix = format!("do as the message says; docs/troubleshooting.md explains {}", trouble.reason);
                found.add(level, &reference, format!("{}: {}", trouble.reason, trouble.message), fix);
            }
            None if !gateway.is_ready() => {
                found.add(Warning, &reference, "the controller has not looked at it", "get the controller running");
            }
            None => {}
        }
        let fix = "add a node to the pool, uncordon one, or undo a drain";
        match healthy.get(&reference) {
            _ if !gateway.is_ready() => {}
            None => found.add(Error, &reference, "every node is down or draining", fix),
            Some(1) => found.add(Warning, &reference, "one healthy node is left, so there is no failover", fix),
            Some(_) => {}
        }
    }
    if facts.gateways.is_empty() { "there are none yet" } else { "each is ready on two nodes or more" }.into()
}

pub fn addresses(facts: &Facts, found: &mut Findings) -> String {
    for gateway in &facts.gateways {
        if gateway.spare_addresses() == Some(0) {
            let message = "no address is spare, so an upgrade's surge node gets none and Azure reports it as failed";
            let fix = "upgrade the pool without surge, shrink it by one node, or move to a gateway with more addresses";
            found.add(Warning, gateway.reference(), message, fix);
        }
        if gateway.status.iter().flat_map(|status| &status.prefix).any(|prefix| prefix.deleted_with_cluster) {
            let fix = "before you hand the addresses out, make the gateway again with spec.publicIpPrefixResourceGroup";
            found.add(Warning, gateway.reference(), "Azure deletes its prefix with the cluster", fix);
        }
    }
    "every prefix has a spare address, and outlives the cluster".into()
}

pub fn ranges(facts: &Facts, found: &mut Findings) -> String {
    for (subject, _, message) in facts.troubles().filter(|(_, reason, _)| *reason == "ClusterRangesUnknown") {
        found.add(Error, subject, message, "list the range in the chart's gatewayCNIManager.exceptionCidrs");
    }
    let mut known = Vec::new();
    for (gateway, status) in facts.gateways.iter().filter_map(|gateway| Some((gateway, gateway.status.as_ref()?))) {
        let cluster = parse_ranges("status.clusterCidrs", &status.cluster_cidrs).unwrap_or_default();
        let (mut listed, _) = gateway.spec.routes().unwrap_or_default();
        listed.retain(|range| range.prefix_len() > 0);
        let fix = "take it off the list, or narrow the chart's gatewayCNIManager.exceptionCidrs";
        if let Some(lost) = listed.iter().find(|range| cluster.iter().any(|own| own.contains(*range))) {
            let message = format!("{lost} is listed for the gateway, but is the cluster's own and so bypasses it");
            found.add(Warning, gateway.reference(), message, fix);
        }
        if cluster.iter().any(|own| own.prefix_len() == 0 && own.addr().is_ipv4()) {
            let message = "the cluster's ranges hold every address, so nothing uses the gateway";
            found.add(Error, gateway.reference(), message, "narrow the chart's gatewayCNIManager.exceptionCidrs");
        }
        known = if cluster.is_empty() { known } else { cluster };
    }
    match known.len() {
        0 => "the controller reports no doubt about them".into(),
        1..=8 => format!("{} bypass every gateway", known.iter().join(", ")),
        many => format!("{many} ranges bypass every gateway"),
    }
}
