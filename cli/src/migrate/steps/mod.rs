//! The steps to each goal, and what each still needs. Nothing here does I/O.

mod finish;
mod undo;

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;
use mooring_crds::{
    EgressNode, StaticGatewayConfiguration as Gateway,
    names::MIGRATION_ANNOTATION,
    path,
    upstream::{self, Custody, Remains, Removal, Stage, Takeover},
};
use serde_json::json;

use super::{
    Goal,
    change::{Action, Change},
    facts::Facts,
};

/// On upstream's Deployment: how many replicas it had. In its DaemonSets' node selectors: a label that no node has.
const STOPPED: &str = "egressgateway.kubernetes.azure.com/stopped";

/// No step begins before those above it are done.
pub struct Step {
    pub title: &'static str,
    pub changes: Vec<Change>,
    pub waits: Vec<String>,
}

impl Step {
    fn new(
        title: &'static str,
        changes: impl Iterator<Item = Change>,
        waits: impl IntoIterator<Item = String>,
    ) -> Self {
        Self { title, changes: changes.collect(), waits: waits.into_iter().collect() }
    }

    pub fn is_done(&self) -> bool {
        self.changes.is_empty() && self.waits.is_empty()
    }
}

pub fn plan(facts: &Facts, goal: Goal) -> Vec<Step> {
    match goal {
        // Only the controller can release a prefix, so it goes first. Without their agents, upstream's tunnels lose the
        // load balancer and its CNI file stops every pod from starting, so those go last.
        Goal::Switch => vec![stop_controller(facts), adopt(facts), switch_nodes(facts), stop_agents(facts)],
        Goal::Finish => finish::steps(facts),
        Goal::Undo => undo::steps(facts),
    }
}

/// Whether upstream has nothing to do with any traffic.
pub fn is_switched(facts: &Facts) -> bool {
    // A node that has joined since needs no mark.
    [stop_controller, adopt, stop_agents].iter().all(|step| step(facts).is_done())
        && switch_nodes(facts).waits.is_empty()
}

fn stop_controller(facts: &Facts) -> Step {
    let changes = facts.controllers.iter().filter_map(|controller| {
        let replicas = controller.spec.as_ref()?.replicas.filter(|replicas| *replicas > 0)?;
        let patch = json!({"metadata": {"annotations": {STOPPED: replicas.to_string()}}, "spec": {"replicas": 0}});
        Some(Change::of(controller, "stopped", Action::Patch(patch)))
    });
    let unsettled = facts.controllers.iter().filter(|controller| {
        let observed = controller.status.as_ref().and_then(|status| status.observed_generation);
        observed < controller.metadata.generation || upstream::runs(controller)
    });
    let waits = unsettled.map(|controller| format!("{} to stop", path(&controller.metadata)));
    let title = "Stop kube-egress-gateway's controller. Traffic goes on.";
    Step::new(title, changes, waits.chain(ending(facts, upstream::CONTROLLER)))
}

fn adopt(facts: &Facts) -> Step {
    let changes = facts.living().filter(|gateway| gateway.custody() == Custody::Upstream).map(|gateway| {
        let takeover = Takeover { name: facts.azure_name(gateway), stage: Stage::Reversible, leftover: None };
        Change::of(gateway, "handed to Mooring", Action::Status(json!({"takeover": takeover})))
    });
    // One that never had addresses holds nobody up.
    let awaited = facts.living().filter(|each| each.is_at(Stage::Reversible) && each.published().next().is_some());
    let waits = awaited.filter(|gateway| !gateway.is_ready()).map(|gateway| waiting(gateway, "to be served"));
    let title = "Have Mooring serve each gateway from the same addresses. Running pods move over, and their open \
                 connections through the gateway break once.";
    Step::new(title, changes, waits)
}

fn switch_nodes(facts: &Facts) -> Step {
    let moved = "to move its pods to a gateway node that answers, which takes daemon.port open to UDP";
    let waits = nodes(facts, "to remove upstream's CNI file", |has| has.cni_file);
    let waits = waits.chain(nodes(facts, moved, |has| has.pods > 0));
    Step::new("Remove kube-egress-gateway's CNI file from each node.", mark(facts, Removal::Switched), waits)
}

fn stop_agents(facts: &Facts) -> Step {
    let changes = facts.daemon_sets().filter(|set| !is_stopped(set)).map(|set| select(set, "stopped", Some("true")));
    let waits = ending(facts, upstream::CNI_MANAGER).chain(ending(facts, upstream::DAEMON_MANAGER));
    Step::new("Stop kube-egress-gateway's DaemonSets.", changes, waits)
}

fn waiting(gateway: &Gateway, goal: &str) -> String {
    let trouble = gateway.trouble().map(|trouble| format!(" ({}: {})", trouble.reason, trouble.message));
    format!("{} {goal}{}", gateway.reference(), trouble.unwrap_or_default())
}

fn ending(facts: &Facts, workload: &str) -> impl Iterator<Item = String> {
    facts.pods_of(workload).map(|(pod, _)| format!("the pod {} to end", path(&pod.metadata)))
}

fn has(node: &EgressNode) -> Remains {
    node.status.as_ref().map(|status| status.upstream).unwrap_or_default()
}

/// A wait for each node that is `behind`, with its daemon's problem.
fn nodes(facts: &Facts, goal: &str, behind: fn(Remains) -> bool) -> impl Iterator<Item = String> {
    facts.nodes.values().filter(move |node| behind(has(node))).map(move |node| {
        let problem = node.status.as_ref().and_then(|status| Some(format!(" ({})", status.problem.as_ref()?)));
        format!("{} {goal}{}", node.name_any(), problem.unwrap_or_default())
    })
}

/// Brings the nodes to `removal`, unless the cluster has no trace of upstream.
fn mark(facts: &Facts, removal: Removal) -> impl Iterator<Item = Change> {
    let traces = facts.workloads().next().is_some() || !facts.machines.is_empty();
    let due = move |node: &&EgressNode| {
        node.removal() < Some(removal) && (traces || node.removal().is_some() || has(node).cni_file)
    };
    facts.nodes.values().filter(due).map(move |node| annotate(node, Some(removal)))
}

fn annotate(node: &EgressNode, removal: Option<Removal>) -> Change {
    let patch = json!({"metadata": {"annotations": {MIGRATION_ANNOTATION: removal}}});
    Change::of(node, if removal.is_some() { "marked" } else { "unmarked" }, Action::Patch(patch))
}

fn is_stopped(set: &DaemonSet) -> bool {
    let selector = set.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()?.node_selector.as_ref());
    selector.is_some_and(|selector| selector.contains_key(STOPPED))
}

fn select(set: &DaemonSet, done: &'static str, value: Option<&str>) -> Change {
    Change::of(set, done, Action::Patch(json!({"spec": {"template": {"spec": {"nodeSelector": {STOPPED: value}}}}})))
}

fn delete<K: kube::Resource<DynamicType = ()>>(object: &K) -> Change {
    Change::of(object, "deleted", Action::Delete)
}
