//! The way back: the steps of the switch, in the other order.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ApiResource};
use mooring_crds::{
    StaticGatewayConfiguration as Gateway,
    names::FINALIZER,
    path,
    upstream::{self, Custody},
};
use serde_json::json;

use super::{STOPPED, Step, annotate, delete, is_stopped, nodes, select};
use crate::migrate::{
    change::{Action, Change, release},
    facts::Facts,
};

/// How long upstream's agent may take to write its file, and a node to report that.
const AGENT_START: SignedDuration = SignedDuration::from_secs(15);

pub fn steps(facts: &Facts) -> Vec<Step> {
    let unmarked = facts.nodes.values().filter(|node| node.removal().is_some()).map(|node| annotate(node, None));
    let unmark = Step::new("Let kube-egress-gateway have its CNI file on each node again.", unmarked, []);
    vec![unmark, start_agents(facts), hand_back(facts), start_controller(facts)]
}

fn start_agents(facts: &Facts) -> Step {
    let fileless = |(_, node): &(&Pod, &str)| facts.daemon_on(node).is_some_and(|daemon| !daemon.upstream.cni_file);
    let idle: Vec<_> = facts.pods_of(upstream::CNI_MANAGER).filter(fileless).collect();
    // An agent that was never stopped does not notice that its file has gone.
    let is_old = |pod: &&Pod| {
        let since = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let mut since = since.filter_map(|each| each.state.as_ref()?.running.as_ref()?.started_at.as_ref());
        pod.metadata.deletion_timestamp.is_none() && since.any(|at| Timestamp::now().duration_since(at.0) > AGENT_START)
    };
    let restarted = idle.iter().map(|(pod, _)| *pod).filter(is_old).map(delete);
    let started = facts.daemon_sets().filter(|set| is_stopped(set)).map(|set| select(set, "started", None));
    let starting = facts.daemon_sets().filter(|set| {
        let status = set.status.clone().unwrap_or_default();
        status.observed_generation < set.metadata.generation || status.number_ready < status.desired_number_scheduled
    });
    let starting = starting.map(|set| format!("{} to be ready", path(&set.metadata)));
    let starting = starting.chain(idle.iter().map(|(_, node)| format!("{node} to have upstream's CNI file")));
    Step::new("Start its DaemonSets.", started.chain(restarted), starting)
}

fn hand_back(facts: &Facts) -> Step {
    let fields = ["takeover", "conditions", "pool", "prefix", "addresses", "clusterCidrs", "privateAddressesStable"];
    let cleared = || Action::Status(fields.into_iter().map(|field| (field, ())).collect());
    let taken = facts.gateways.iter().filter(|gateway| gateway.takeover().is_some());
    let returned = taken.map(|gateway| Change::of(gateway, "handed back", cleared()));
    // Mooring's controller would do the rest, but it may be the reason for going back.
    let back = || facts.living().filter(|gateway| gateway.custody() == Custody::Upstream);
    let released = back().filter_map(|gateway| release(ApiResource::erase::<Gateway>(&()), gateway, FINALIZER));
    let upstreams: BTreeSet<_> = back().map(Gateway::reference).collect();
    let withdrawn = facts.nodes.values().filter_map(|node| {
        let rest: Vec<_> = node.spec.addresses.iter().filter(|address| !upstreams.contains(&address.gateway)).collect();
        let patch = Action::Patch(json!({"spec": {"addresses": rest}}));
        (rest.len() < node.spec.addresses.len()).then(|| Change::of(node, "no longer serves", patch))
    });
    let returning = nodes(facts, "to hand its pods back", |has| has.converted_pods > 0);
    Step::new(
        "Hand each gateway back. Open connections through it break once.",
        returned.chain(withdrawn).chain(released),
        returning,
    )
}

fn start_controller(facts: &Facts) -> Step {
    let resumed = facts.controllers.iter().filter_map(|controller| {
        let replicas: u16 = controller.annotations().get(STOPPED)?.parse().unwrap_or(1);
        let patch = json!({"metadata": {"annotations": {STOPPED: null}}, "spec": {"replicas": replicas}});
        Some(Change::of(controller, "started", Action::Patch(patch)))
    });
    Step::new("Start its controller.", resumed, [])
}
