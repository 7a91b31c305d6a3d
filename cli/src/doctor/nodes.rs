//! Checks of the nodes, from what their daemons report.

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::ResourceExt;
use mooring_crds::{
    EgressNode,
    names::{DAEMON, GATEWAY_LABELS, STARTUP_TAINT},
    node::EgressNodeStatus,
};

use super::{
    Findings,
    Level::{Error, Warning},
    facts::{Facts, unavailable},
};

const MODE: &str = "kubeegressgateway.azure.com/mode=true";
/// What IPv6 and QUIC take for granted.
const SMALL_MTU: u32 = 1280;

fn reports(facts: &Facts) -> impl Iterator<Item = (&EgressNode, &EgressNodeStatus)> {
    facts.egress_nodes.iter().filter_map(|node| Some((node, node.status.as_ref()?)))
}

fn taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

fn logs(facts: &Facts) -> String {
    format!(
        "find the node's pod with `kubectl -n {} get pods -o wide`, and read its events and its log",
        facts.namespace()
    )
}

pub fn daemons(facts: &Facts, found: &mut Findings) -> String {
    let Some(set) = facts.daemon_sets.first() else {
        found.add(Error, DAEMON, "there is no such DaemonSet", "install the chart");
        return String::new();
    };
    let is_ready = |pod: &&Pod| {
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    };
    let unready = facts.daemon_pods.iter().filter(|pod| !is_ready(pod));
    let named: Vec<_> = unready.filter_map(|pod| pod.spec.as_ref()?.node_name.as_ref()).collect();
    for node in &named {
        found.add(Error, node, "the daemon is not ready, so annotated pods cannot start there", logs(facts));
    }
    if let more @ 1.. = unavailable(set) - named.len() as i32 {
        found.add(Error, DAEMON, format!("it is not ready on {more} more nodes"), logs(facts));
    }
    for (node, status) in reports(facts).filter(|(_, status)| status.chained) {
        if let Some(problem) = &status.problem {
            found.add(Error, node.name_any(), problem, format!("correct what it names, or {}", logs(facts)));
        }
    }
    format!("ready on {} nodes", set.status.as_ref().map_or(0, |status| status.number_ready))
}

pub fn chain(facts: &Facts, found: &mut Findings) -> String {
    let spec = facts.daemon_sets.first().and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
    let selective = spec.is_some_and(|spec| spec.affinity.is_some());
    for node in &facts.egress_nodes {
        match &node.status {
            Some(status) if status.chained => {}
            Some(status) => {
                let message =
                    format!("the plugin is not in the chain: {}", status.problem.as_deref().unwrap_or("not yet"));
                let fix = "check that the primary CNI is installed, and that daemon.cniConfDir and daemon.cniBinDir are its directories";
                found.add(Error, node.name_any(), message, fix);
            }
            None if selective && facts.gateway_nodes.iter().all(|each| each.name != node.name_any()) => {}
            None => {
                found.add(Error, node.name_any(), "no daemon has reported, so the plugin is not there", logs(facts))
            }
        }
    }
    format!("the plugin is in the chain of {} nodes", reports(facts).count())
}

pub fn labels(facts: &Facts, found: &mut Findings) -> String {
    if facts.gateway_nodes.is_empty() {
        let fix = format!("add a node pool with the label {MODE} and the taint {MODE}:NoSchedule");
        found.add(Error, "the cluster", "no node is labelled for gateway use", fix);
    }
    let is_mode = |taint: &Taint| GATEWAY_LABELS.iter().any(|(key, _)| taint.key == *key);
    for node in facts.gateway_nodes.iter().filter_map(|each| each.node.as_ref()) {
        if !taints(node).any(|taint| is_mode(taint) && taint.effect != "PreferNoSchedule") {
            let fix = format!("give the pool the taint {MODE}:NoSchedule");
            found.add(Warning, node.name_any(), "any pod may run on this gateway node", fix);
        }
    }
    for pool in facts.overview.iter().flat_map(|overview| &overview.pools) {
        if pool.gateway_nodes < pool.nodes && pool.gateway_nodes + pool.gateways > 0 {
            let message =
                format!("only {} of its {} nodes are labelled for gateway use", pool.gateway_nodes, pool.nodes);
            found.add(
                Warning,
                &pool.name,
                message,
                format!("give the pool itself the label {MODE}, so that new nodes have it"),
            );
        }
    }
    for node in facts.unready_nodes.iter().filter(|node| taints(node).any(|taint| taint.key == STARTUP_TAINT)) {
        let fix =
            "get the daemon running there, or take the taint off a pool that gatewayCNIManager.nodeSelector leaves out";
        found.add(Error, node.name_any(), format!("the taint {STARTUP_TAINT} keeps pods off it"), fix);
    }
    format!("{} gateway nodes are labelled and tainted", facts.gateway_nodes.len())
}

pub fn udp(facts: &Facts, found: &mut Findings) -> String {
    let gateway_nodes: BTreeMap<_, _> = facts.gateway_nodes.iter().map(|each| (&each.name, each)).collect();
    for (worker, status) in reports(facts) {
        // A node that is down is silent for that reason, and the check of the gateways says so.
        for far in status.unreachable.iter().filter_map(|name| gateway_nodes.get(name)).filter(|far| far.is_ready()) {
            let Some(end) = far.egress.gateway_role() else { continue };
            let message = format!("{} does not answer through the tunnel", far.name);
            let fix = format!(
                "allow UDP from the workers to {}:{} in network security groups and firewalls",
                end.address, end.port
            );
            found.add(Error, worker.name_any(), message, fix);
        }
    }
    match facts.egress_nodes.iter().any(|node| !node.spec.grants.is_empty()) {
        true => "no worker finds a running gateway node silent".into(),
        false => "not tried yet: a worker opens its tunnels for its first annotated pod".into(),
    }
}

pub fn mtu(facts: &Facts, found: &mut Findings) -> String {
    let all: Vec<_> = reports(facts).filter_map(|(node, status)| Some((node, status, status.mtu?))).collect();
    let Some(least) = all.iter().map(|(.., mtu)| *mtu).min() else { return "no node has reported one yet".into() };
    let far = all.iter().filter(|(_, status, _)| status.gateway.is_some()).map(|(.., mtu)| *mtu).unique().collect_vec();
    for (node, _, mtu) in &all {
        if let Some(other) = far.iter().find(|other| *other != mtu) {
            let message =
                format!("its tunnels' MTU is {mtu} and a gateway node's is {other}, so large packets may be lost");
            found.add(
                Warning,
                node.name_any(),
                message,
                format!("set daemon.mtu to {least}, or give the nodes one MTU"),
            );
        } else if *mtu < SMALL_MTU {
            let message = format!("its tunnels' MTU is {mtu}, which is too small for QUIC and some other protocols");
            found.add(Warning, node.name_any(), message, "raise daemon.mtu, or the MTU of the node's uplink");
        }
    }
    format!("every tunnel carries {least} bytes")
}
