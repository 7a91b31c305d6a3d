//! Checks of the controller, and of what shares the cluster with it.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use mooring_crds::{names::CONTROLLER, path, upstream};

use super::{
    Findings,
    Level::{Error, Warning},
    facts::Facts,
};

/// A Lease is renewed every few seconds. The rest is room for this machine's clock.
const STALE_LEASE: SignedDuration = SignedDuration::from_mins(3);

const MIGRATE: &str = "before you edit or delete a gateway: kubectl mooring migrate";

/// The reasons that concern the way to Azure, each with its fix.
const AZURE: [(&str, &str); 9] = [
    ("InvalidCloudConfig", "correct the cloud config; docs/azure.md has its keys"),
    ("CredentialsExpired", "put valid credentials in the cloud config; no restart is needed"),
    ("CredentialsRejected", "put valid credentials in the cloud config; no restart is needed"),
    ("IdentityNotAssigned", "assign the managed identity to the machines that run the controller"),
    ("PermissionMissing", "assign the role in docs/roles to Mooring's identity, at the scope in the message"),
    ("DenyAssignment", "remove the deny assignment or the lock"),
    ("PolicyRefused", "meet the Azure Policy, with spec.tags if it asks for tags, or get an exemption"),
    ("AzureUnavailable", "if it lasts, check config.httpsProxy and config.extraCaBundle"),
    ("Throttled", "wait; if it recurs, look for another client that uses up the subscription's budget"),
];

/// Whether another check than that of the gateways reports this reason.
pub fn is_general(reason: &str) -> bool {
    AZURE.iter().any(|(known, _)| *known == reason) || ["ClusterRangesUnknown", "OwnedByUpstream"].contains(&reason)
}

pub fn controller(facts: &Facts, found: &mut Findings) -> String {
    let look = format!("kubectl -n {} describe pods -l app.kubernetes.io/name={CONTROLLER}", facts.namespace());
    let Some(deployment) = facts.controllers.first() else {
        found.add(Error, CONTROLLER, "there is no such Deployment", "install the chart");
        return String::new();
    };
    let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or_default();
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    let lease = facts.lease.as_ref().and_then(|lease| lease.spec.as_ref());
    let fresh = lease
        .and_then(|lease| lease.renew_time.as_ref())
        .is_some_and(|at| Timestamp::now().duration_since(at.0) < STALE_LEASE);
    let leader = lease.and_then(|lease| lease.holder_identity.as_deref()).filter(|name| fresh && !name.is_empty());
    let stale = "annotated pods cannot be created, and what it reports below may be old";
    if wanted == 0 {
        found.add(
            Error,
            CONTROLLER,
            format!("it is scaled to 0, so {stale}"),
            "set gatewayControllerManager.replicas to 2",
        );
    } else if ready == 0 {
        found.add(Error, CONTROLLER, format!("no replica is ready, so {stale}"), look);
    } else if leader.is_none() || facts.overview.is_none() {
        let fix = format!("kubectl -n {} logs deployment/{CONTROLLER}", facts.namespace());
        found.add(Error, CONTROLLER, "no replica leads, or the leader has published nothing yet", fix);
    } else if ready < wanted {
        found.add(Warning, CONTROLLER, format!("{ready} of {wanted} replicas are ready"), look);
    }
    format!("{ready} of {wanted} replicas are ready, and {} leads", leader.unwrap_or_default())
}

pub fn versions(facts: &Facts, found: &mut Findings) -> String {
    let (own, (major, minor)) = (env!("CARGO_PKG_VERSION"), &facts.server);
    let controller = facts.overview.as_ref().map_or(own, |overview| &overview.version);
    for (subject, _, message) in facts.troubles().filter(|(_, reason, _)| *reason == "UnsupportedKubernetes").take(1) {
        found.add(Error, subject, message, "upgrade Kubernetes, and restart the controller");
    }
    if controller != own {
        let message = format!("it is {own}, and the controller is {controller}");
        found.add(Warning, "kubectl-mooring", message, "install the plugin of the controller's version");
    }
    for (node, status) in facts.egress_nodes.iter().filter_map(|node| Some((node, node.status.as_ref()?))) {
        if !status.version.is_empty() && status.version != controller {
            let message = format!("the daemon is {}, and the controller is {controller}", status.version);
            let fix =
                format!("finish the upgrade: kubectl -n {} rollout status daemonset/mooring-daemon", facts.namespace());
            found.add(Warning, node.name_any(), message, fix);
        }
    }
    format!("every part is {own}, on Kubernetes {major}.{minor}")
}

pub fn azure(facts: &Facts, found: &mut Findings) -> String {
    for (subject, reason, message) in facts.troubles() {
        let level = if reason == "Throttled" { Warning } else { Error };
        match AZURE.iter().find(|(known, _)| *known == reason) {
            Some((_, fix)) => found.add(level, subject, format!("{reason}: {message}"), *fix),
            None if subject == CONTROLLER && !is_general(reason) && reason != "UnsupportedKubernetes" => {
                found.add(level, subject, format!("{reason}: {message}"), "correct what the message names");
            }
            None => {}
        }
    }
    let Some(overview) = &facts.overview else {
        found.add(Warning, CONTROLLER, "it has reported nothing about Azure", "get the controller running");
        return String::new();
    };
    format!("Azure has refused nothing to {}", overview.identity)
}

pub fn rivals(facts: &Facts, found: &mut Findings) -> String {
    for deployment in facts.upstream.iter().filter(|each| upstream::runs(each)) {
        let message =
            "kube-egress-gateway's controller acts on the same gateways, and deletes a prefix with its gateway";
        found.add(Error, path(&deployment.metadata), message, MIGRATE);
    }
    for gateway in &facts.gateways {
        let held = gateway.finalizers().iter().any(|finalizer| finalizer == upstream::FINALIZER);
        if held && gateway.takeover().is_some() {
            let message = "its takeover from kube-egress-gateway is not finished";
            found.add(Warning, gateway.reference(), message, "kubectl mooring migrate --finish");
        } else if held {
            found.add(Error, gateway.reference(), "it has the finalizer of kube-egress-gateway's controller", MIGRATE);
        }
    }
    for deployment in facts.controllers.iter().filter(|_| facts.controllers.len() > 1) {
        found.add(Error, path(&deployment.metadata), "Mooring is installed more than once", "uninstall all but one");
    }
    "no other controller acts on the gateways".into()
}

pub fn policies(facts: &Facts, found: &mut Findings) -> String {
    for resource in &facts.foreign_policies {
        let fix = "repeat their egress rules as NetworkPolicy for the pods that use a gateway";
        found.add(Warning, resource, "these do not apply to traffic through a gateway", fix);
    }
    for gateway in facts.gateways.iter().filter(|gateway| !gateway.spec.enforce_network_policy) {
        let fix = "if that is not meant, remove spec.enforceNetworkPolicy";
        found.add(Warning, gateway.reference(), "NetworkPolicy does not apply to its traffic", fix);
    }
    "NetworkPolicy applies to every gateway, and no other engine has policies".into()
}
