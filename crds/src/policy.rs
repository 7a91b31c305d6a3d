//! Which pods a NetworkPolicy restricts, as the daemon enforces it and `migrate` warns of it.

use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyEgressRule};
use kube::core::Selector;

/// The pods of its namespace whose egress the policy restricts, and what it allows them. `None` if it is only about ingress.
pub fn egress(policy: &NetworkPolicy) -> Option<(Selector, &[NetworkPolicyEgressRule])> {
    let spec = policy.spec.as_ref().filter(|spec| spec.policy_types.iter().flatten().any(|kind| kind == "Egress"))?;
    Some(match Selector::try_from(spec.pod_selector.clone().unwrap_or_default()) {
        Ok(selector) => (selector, spec.egress.as_deref().unwrap_or_default()),
        // A selector of a kind that is newer than this code may mean any pod, and must allow none too much.
        Err(_) => (Selector::default(), &[]),
    })
}
