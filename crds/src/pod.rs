//! What every program must read from a Pod in the same way.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

/// On the API's copy of a static pod, whose own UID the node never sees.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// The UID by which kubelet and the runtime know the pod.
pub fn uid_on_node(pod: &Pod) -> String {
    pod.annotations().get(MIRROR_ANNOTATION).cloned().or(pod.uid()).unwrap_or_default()
}

/// Whether its containers have ended for good.
pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}
