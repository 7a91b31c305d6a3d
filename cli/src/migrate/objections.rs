//! Why a migration must not go on. Each line names the cause and what to do.

use itertools::Itertools;
use kube::ResourceExt;
use mooring_crds::{
    StaticGatewayConfiguration as Gateway,
    gateway::GatewaySpec,
    path,
    upstream::{self, Custody, Stage},
};

use super::{Goal, facts::Facts, some, steps::is_switched};

/// What could have upstream's controller release a prefix behind the command's back. It is asked before every step.
pub fn rivals(facts: &Facts, goal: Goal) -> Vec<String> {
    if facts.workloads().any(upstream::is_add_on) {
        return vec![upstream::ADD_ON.into()];
    }
    let hidden = goal == Goal::Switch && facts.controllers.is_empty() && facts.daemon_sets().next().is_some();
    let hidden = hidden.then(|| {
        format!(
            "kube-egress-gateway's DaemonSets are here and its Deployment {} is not, so its controller may run \
             elsewhere. If it does not, make that Deployment with no replicas",
            upstream::CONTROLLER
        )
    });
    let deleted = deleted(facts).filter(|_| goal == Goal::Undo).map(|name| {
        format!(
            "{name} has been deleted, and kube-egress-gateway would delete its prefix. To keep that, take the finalizers \
             off its GatewayLBConfiguration and GatewayVMConfiguration, and off any gateway of that name that is terminating"
        )
    });
    facts.gitops.iter().cloned().chain(hidden).chain(deleted).collect()
}

/// What is asked only at the start.
pub fn others(facts: &Facts, goal: Goal) -> Vec<String> {
    let mut found = Vec::new();
    if !facts.defined {
        found.push(
            "the gateways' CRD is not this Mooring's: install or upgrade the chart as in docs/migrating.md".into(),
        );
    }
    let ready = facts.mooring.iter().filter_map(|each| each.status.as_ref()?.ready_replicas).max();
    if goal != Goal::Undo && ready < Some(1) {
        found.push("Mooring's controller is not ready; `kubectl mooring doctor` says why".into());
    }
    match goal {
        Goal::Switch => found.extend(unready(facts).into_iter().chain(unfit(facts))),
        Goal::Finish if is_switched(facts) => {}
        Goal::Finish => {
            found.push("Mooring does not serve every gateway and pod yet: run `kubectl mooring migrate`".into())
        }
        Goal::Undo => found.extend(irreversible(facts)),
    }
    found
}

/// Where Mooring could not carry what upstream does.
fn unready(facts: &Facts) -> Vec<String> {
    let problems = facts.overview.iter().flat_map(|overview| &overview.problems);
    let problems = problems.map(|each| format!("Mooring's controller reports {}: {}", each.reason, each.message));
    let agents = facts.pods_of(upstream::CNI_MANAGER).chain(facts.pods_of(upstream::DAEMON_MANAGER));
    let bare = agents.map(|(_, node)| node).filter(|node| !node.is_empty() && facts.daemon_on(node).is_none());
    let bare: Vec<_> = bare.unique().map(String::from).collect();
    let bare = (!bare.is_empty())
        .then(|| format!("Mooring's daemon is not ready on {}; `kubectl mooring doctor` says why", some(&bare)));
    problems.chain(bare).collect()
}

/// The gateways that Mooring cannot take as they are.
fn unfit(facts: &Facts) -> Vec<String> {
    let brought = |gateway: &Gateway| gateway.spec.public_ip_prefix_id.trim().to_lowercase();
    let first_to_bring = facts.living().map(|each| (brought(each), each.reference())).into_grouping_map().min();
    let fault = |gateway: &Gateway| {
        let (prefix, name) = (brought(gateway), gateway.reference());
        let twin = first_to_bring.get(&prefix).filter(|first| !prefix.is_empty() && **first != name);
        Some(match facts.machines_of(gateway) {
            _ if gateway.name_any() == "none" => {
                "has a name that opts a pod out in Mooring. Make it again under another".into()
            }
            _ if let Some(twin) = twin => {
                format!("names the prefix of {twin}, and in Mooring one gateway has a prefix at a time")
            }
            _ if let Err(error) = gateway.spec.routes() => format!("is invalid: {error}"),
            None if gateway.published().next().is_some() => {
                "has no GatewayVMConfiguration, whose UID is the name of its addresses in Azure".into()
            }
            Some(_) if differs(facts, gateway) => {
                "has an edit that kube-egress-gateway has not applied. Wait for that, or take it back".into()
            }
            _ => return None,
        })
    };
    let waiting = facts.living().filter(|gateway| gateway.custody() == Custody::Upstream);
    let faults = waiting.filter_map(|gateway| Some(format!("the gateway {} {}", gateway.reference(), fault(gateway)?)));
    // A controller that runs is in the middle of this; one that has stopped never gets to it.
    let runs = facts.pods_of(upstream::CONTROLLER).next().is_some();
    let deleted =
        deleted(facts).filter(|_| runs).map(|name| format!("kube-egress-gateway is deleting {name}; wait for that"));
    faults.chain(deleted).collect()
}

/// What would make a restarted upstream delete a prefix or make another.
fn irreversible(facts: &Facts) -> Vec<String> {
    if facts.gateways.iter().any(|gateway| gateway.takeover().is_some() && !gateway.is_at(Stage::Reversible)) {
        return vec!["`--finish` has been run, so there is no way back".into()];
    }
    let fault = |gateway: &Gateway| {
        let status = gateway.status.as_ref().filter(|status| status.pool.is_some() || status.takeover.is_some())?;
        Some(match &status.takeover {
            None => "was made for Mooring, and would get other addresses. Delete it",
            Some(takeover) if takeover.name != facts.azure_name(gateway) => {
                "has lost the GatewayVMConfiguration by which kube-egress-gateway finds its addresses"
            }
            _ if differs(facts, gateway) || !status.previous_pools.is_empty() => {
                "has a pool or a publicIpPrefixId that kube-egress-gateway did not know, and it could delete the \
                 prefix. Take that edit back"
            }
            _ if !gateway.spec.destination_cidrs.is_empty() => "has destinationCidrs, which only Mooring knows",
            _ => return None,
        })
    };
    let faults = facts.living().filter_map(|each| Some(format!("the gateway {} {}", each.reference(), fault(each)?)));
    let missing = [facts.controllers.len(), facts.cni_managers.len(), facts.daemon_managers.len()].contains(&0);
    let missing = missing.then(|| "kube-egress-gateway's Deployment or one of its DaemonSets is gone".into());
    faults.chain(missing).collect()
}

/// The gateways whose prefix a running upstream deletes: they or their children are being deleted.
fn deleted(facts: &Facts) -> impl Iterator<Item = String> {
    let children = facts.machines.values().chain(&facts.balancers).map(|child| &child.metadata);
    let owned = facts.gateways.iter().filter(|each| each.finalizers().iter().any(|name| name == upstream::FINALIZER));
    let all = children.chain(owned.map(|gateway| &gateway.metadata));
    all.filter(|object| object.deletion_timestamp.is_some()).map(path).unique()
}

/// Whether the gateway asks Azure for something else than upstream last copied from it.
fn differs(facts: &Facts, gateway: &Gateway) -> bool {
    let essence = |spec: &GatewaySpec| {
        let profile = spec.gateway_vmss_profile.clone().unwrap_or_default();
        let names =
            [&spec.gateway_nodepool_name, &profile.vmss_resource_group, &profile.vmss_name, &spec.public_ip_prefix_id];
        (names.map(|name| name.to_lowercase()), spec.provision_public_ips)
    };
    facts.machines_of(gateway).is_some_and(|child| {
        !serde_json::from_value(child.data["spec"].clone()).is_ok_and(|copy| essence(&copy) == essence(&gateway.spec))
    })
}
