//! Removing what upstream needed for the way back.

use kube::{ResourceExt, api::ApiResource};
use mooring_crds::{
    StaticGatewayConfiguration as Gateway,
    upstream::{Removal, Stage},
};
use serde_json::json;

use super::{Step, delete, mark, waiting};
use crate::migrate::{
    change::{Action, Change, release},
    facts::{BALANCERS, Facts, MACHINES, resource},
};

/// How all three of upstream's finalizers end.
const FINALIZERS: &str = "-configuration-controller.microsoft.com";

pub fn steps(facts: &Facts) -> Vec<Step> {
    let reversible = facts.gateways.iter().filter(|gateway| gateway.is_at(Stage::Reversible));
    let committed = reversible
        .map(|each| Change::of(each, "finishing", Action::Status(json!({"takeover": {"stage": Stage::Finishing}}))));
    let leaving = facts.living().filter(|gateway| gateway.is_at(Stage::Finishing));
    let leaving = leaving.map(|gateway| waiting(gateway, "to leave the load balancer"));
    let workloads = facts.controllers.iter().map(delete).chain(facts.daemon_sets().map(delete));
    let machines = facts.machines.values().filter_map(|child| release(resource(MACHINES), child, FINALIZERS));
    let balancers = facts.balancers.iter().filter_map(|child| release(resource(BALANCERS), child, FINALIZERS));
    let children = machines.chain(balancers);
    let gateways =
        facts.gateways.iter().filter_map(|gateway| release(ApiResource::erase::<Gateway>(&()), gateway, FINALIZERS));
    let (ending, defined): (Vec<_>, Vec<_>) =
        facts.definitions.iter().partition(|each| each.metadata.deletion_timestamp.is_some());
    let rest = defined.into_iter().map(delete).chain(facts.secrets.iter().map(delete));
    let ending = ending.into_iter().map(|definition| format!("{} to go", definition.name_any()));
    vec![
        Step::new("Give up the way back, and delete kube-egress-gateway's load balancer.", committed, leaving),
        Step::new("Remove its plugins, links and addresses from each node.", mark(facts, Removal::Finished), []),
        Step::new("Delete its Deployment and DaemonSets.", workloads, []),
        // A controller that started again would take a deleted child with a finalizer as its cue to delete the prefix.
        Step::new("Take its finalizers off the gateways and their children.", children.chain(gateways), []),
        Step::new("Delete its keys, and its own kinds with their objects.", rest, ending),
    ]
}
