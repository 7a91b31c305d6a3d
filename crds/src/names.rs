//! Names, labels, annotations and taints that more than one program reads.

/// The controller's Deployment and its Lease.
pub const CONTROLLER: &str = "mooring-controller";

/// The daemon's DaemonSet.
pub const DAEMON: &str = "mooring-daemon";

/// On a pod: the gateways that its external traffic leaves through. On a Namespace: the default for its pods.
pub const GATEWAY_ANNOTATION: &str = "kubernetes.azure.com/static-gateway-configuration";

/// On a Namespace, with any value but `false`: its pods can neither replace its default nor opt out.
pub const ENFORCE_ANNOTATION: &str = "egressgateway.kubernetes.azure.com/enforce-default";

/// On a Namespace, from the controller: whether its default has reached every node.
pub const DEFAULT_STATUS_ANNOTATION: &str = "egressgateway.kubernetes.azure.com/default-status";

/// On a Namespace that has a default, with the value `true`. A webhook can select namespaces only by label.
pub const HAS_DEFAULT_LABEL: &str = "egressgateway.kubernetes.azure.com/has-default";

/// On a pod, from admission: its namespace had a default then. It holds the pod on a node that has not heard of that.
pub const DEFAULTED_ANNOTATION: &str = "egressgateway.kubernetes.azure.com/defaulted";

/// On an `EgressNode`, with the value `true`: the node is in a gateway pool. Workers watch only these.
pub const GATEWAY_ROLE_LABEL: &str = "egressgateway.kubernetes.azure.com/gateway";

/// On a Node, with the value `true`: the plugin is in its CNI chain, so annotated pods may be placed there.
pub const NODE_READY_LABEL: &str = "egressgateway.kubernetes.azure.com/cni-ready";

/// Either marks a Node for gateway use. Its pool has the same pair as a taint.
pub const GATEWAY_LABELS: [(&str, &str); 2] =
    [("kubeegressgateway.azure.com/mode", "true"), ("kubernetes.azure.com/mode", "gateway")];

/// The start-up taint that kube-egress-gateway's users put on their pools.
pub const STARTUP_TAINT: &str = "egressgateway.kubernetes.azure.com/cni-not-ready";

/// On an `EgressNode`: each new value asks the node's daemon to replace its WireGuard keys.
pub const ROTATE_KEYS_ANNOTATION: &str = "egressgateway.kubernetes.azure.com/rotate-keys";

/// On a gateway node, with any value but `false`: send new flows elsewhere, as a cordon does.
pub const DRAIN_ANNOTATION: &str = "egressgateway.kubernetes.azure.com/drain";

/// On an `EgressNode`, from `kubectl mooring migrate`: what the node's daemon is to remove of kube-egress-gateway's.
pub const MIGRATION_ANNOTATION: &str = "egressgateway.kubernetes.azure.com/migration";

/// On a gateway, as a finalizer: it stays until its addresses are off its pools.
pub const FINALIZER: &str = "egressgateway.kubernetes.azure.com/mooring";
