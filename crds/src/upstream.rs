//! What Mooring knows of kube-egress-gateway ("upstream"), and how far a gateway or a node has been taken over from it.

use k8s_openapi::api::apps::v1::Deployment;
use kube::{ResourceExt, core::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{EgressNode, StaticGatewayConfiguration, names::MIGRATION_ANNOTATION};

/// Upstream's finalizer on a gateway.
pub const FINALIZER: &str = "static-gateway-configuration-controller.microsoft.com";
/// How the names of its prefixes and ipConfigurations begin. The rest is a `GatewayVMConfiguration`'s UID.
pub const STEM: &str = "egressgateway-";
/// Its Deployment, which alone writes to Azure.
pub const CONTROLLER: &str = "kube-egress-gateway-controller-manager";
/// Its DaemonSet on workers. While its CNI file is on a node, no pod starts there without it.
pub const CNI_MANAGER: &str = "kube-egress-gateway-cni-manager";
/// Its DaemonSet on gateway nodes, which answers the load balancer's probes.
pub const DAEMON_MANAGER: &str = "kube-egress-gateway-daemon-manager";

/// Why nothing is taken over from the copy of upstream that AKS runs.
pub const ADD_ON: &str = "AKS's managed static egress gateway is enabled. Its controller runs in AKS's control plane, \
    where you cannot stop it, and would delete a prefix that Mooring uses; see docs/migrating.md";

/// Whether one of upstream's workloads belongs to AKS's managed add-on.
pub fn is_add_on(workload: &ObjectMeta) -> bool {
    let manager = workload.labels.as_ref().and_then(|labels| labels.get("kubernetes.azure.com/managedby"));
    workload.namespace.as_deref() == Some("aks-static-egress-gateway") || manager.is_some_and(|name| name == "aks")
}

/// Whether upstream's controller has a pod, or is meant to have one.
pub fn runs(controller: &Deployment) -> bool {
    let wanted = controller.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    wanted > 0 || controller.status.as_ref().and_then(|status| status.replicas).unwrap_or_default() > 0
}

/// The record of a gateway that was kube-egress-gateway's.
// It is in the status so that a gateway's owner cannot claim another's addresses with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Takeover {
    /// The name that kube-egress-gateway gave the gateway's ipConfigurations, and its prefix if it made one.
    #[schemars(regex(pattern = "^egressgateway-[0-9a-f-]{1,64}$"))]
    pub name: String,
    /// Reversible until `kubectl mooring migrate --finish`, then Finishing, then Finished.
    pub stage: Stage,
    /// Why kube-egress-gateway's load balancer was not deleted, if it was not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leftover: Option<String>,
}

/// How far a takeover has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    /// All that kube-egress-gateway needs to go on is still there.
    Reversible,
    /// The controller is removing the load balancer.
    Finishing,
    /// It has done so.
    Finished,
}

/// Whose tunnels a gateway's pods use. A takeover goes through these in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Custody {
    /// Upstream's.
    Upstream,
    /// Upstream's if they have one, because Mooring has no address to offer yet.
    Changing,
    /// Mooring's, and upstream's are kept for the way back.
    Reversible,
    /// Mooring's.
    Mooring,
}

impl StaticGatewayConfiguration {
    /// The record of its takeover, if there has been one.
    pub fn takeover(&self) -> Option<&Takeover> {
        self.status.as_ref()?.takeover.as_ref()
    }

    /// Whether it is being taken over, and has come to `stage`.
    pub fn is_at(&self, stage: Stage) -> bool {
        self.takeover().is_some_and(|takeover| takeover.stage == stage)
    }

    /// Whose tunnels its pods use.
    pub fn custody(&self) -> Custody {
        let placed = self.status.as_ref().filter(|status| status.pool.is_some());
        match placed {
            _ if self.is_at(Stage::Reversible) => match placed.is_some_and(|status| !status.addresses.is_empty()) {
                true => Custody::Reversible,
                false => Custody::Changing,
            },
            None if self.takeover().is_none() && self.finalizers().iter().any(|each| each == FINALIZER) => {
                Custody::Upstream
            }
            _ => Custody::Mooring,
        }
    }
}

/// What a node is to remove of upstream's: the values of [`MIGRATION_ANNOTATION`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Removal {
    /// Its CNI file, which its agent writes again when it starts.
    Switched,
    /// Also its plugins, and on a gateway node its link and the load balancer's address.
    Finished,
}

impl EgressNode {
    /// What the node has been told to remove of upstream's.
    pub fn removal(&self) -> Option<Removal> {
        serde_json::from_value(self.annotations().get(MIGRATION_ANNOTATION)?.as_str().into()).ok()
    }
}

/// What a node has of kube-egress-gateway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Remains {
    /// Whether its CNI file is on the node.
    pub cni_file: bool,
    /// How many pods Mooring leaves to it, or has converted and not yet given a working path.
    pub pods: u32,
    /// How many pods it set up that Mooring has attached.
    pub converted_pods: u32,
}

impl Remains {
    /// Whether there is nothing to report.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
