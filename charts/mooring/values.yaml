# The table in docs/reference.md is made from this file: each value with the comment above it.

common:
  # Required. Where you pushed the image, which is IMAGE_REPOSITORY/mooring:IMAGE_TAG.
  imageRepository: ""
  # The default is the chart's version.
  imageTag: ""
  # Always, IfNotPresent or Never.
  imagePullPolicy: IfNotPresent
  # text or json.
  logFormat: text

# Secrets for pulling the image, each as `name: SECRET`.
imagePullSecrets: []

config:
  # Azure's cloud config, as in azure.json. Keys that Mooring does not use are ignored.
  azureCloudConfig:
    # AzureUSGovernmentCloud or AzureChinaCloud, if not AzurePublicCloud.
    cloud: ""
    # The identity's tenant.
    tenantId: ""
    # Required. The subscription of the gateway pools.
    subscriptionId: ""
    # Required. Where prefixes are made by default. The pool's own group is found from its nodes.
    resourceGroup: ""
    # Sign in by workload identity, as aadClientId.
    useFederatedWorkloadIdentityExtension: false
    # Sign in as a managed identity of the controller's node.
    useManagedIdentityExtension: false
    # That identity's client id or resource id, if it is user-assigned.
    userAssignedIdentityID: ""
    # The client id for workload identity, a client secret or a certificate.
    aadClientId: ""
    # Sign in with this client secret.
    aadClientSecret: ""
  # A Secret in the release's namespace with the cloud config under the key azure.json, in place of the above.
  # All its keys are mounted in /etc/mooring/azure, so aadClientCertPath can name one of them.
  existingSecret: ""
  # PEM certificates that the controller trusts for its calls to Azure, beside the usual ones.
  extraCaBundle: ""
  # The URL of a proxy for the controller's calls to Azure.
  httpsProxy: ""
  # The hosts that bypass it, with commas between them.
  noProxy: ""
  # Tells this cluster's prefixes from another's. The default is the cloud config's resourceGroup, so a rebuilt cluster
  # finds its prefixes again. Clusters that share that group need an id each.
  clusterId: ""
  # Where prefixes are made, if not in the cloud config's group. Choose a group that outlives the cluster.
  publicIpPrefixResourceGroup: ""
  # Which prefixes and groups a gateway may name. Unset: any. An empty list: none. Each entry has a `scope`, the id of a
  # subscription, a group or one prefix, and may limit it to some `namespaces`.
  allowedPublicIpPrefixes: null
  # A URL that answers with its caller's address. Each node then checks each public address before it uses it.
  echoUrl: ""

gatewayControllerManager:
  # One leads, and all serve the webhook.
  replicas: 2
  # The longest that a gateway node's drain waits for its flows. 0: it does not wait, and there are no guard pods.
  drainTimeoutSeconds: 300
  # error, warn, info, debug or trace.
  logLevel: info
  # The TCP port on which each replica serves /metrics and /livez; 0 for none.
  metricsPort: 9872
  # Which nodes run the controller.
  nodeSelector: {}
  # The taints that it tolerates.
  tolerations: []
  # Each replica's requests and limits.
  resources: {requests: {cpu: 20m, memory: 64Mi}, limits: {memory: 256Mi}}

gatewayCNIManager:
  # Ranges that never use a gateway, beside the cluster's own, which the controller discovers.
  exceptionCidrs: []
  # Which workers run the daemon, which tolerates every taint. Gateway nodes always run it.
  nodeSelector: {}

daemon:
  # The UDP port on which gateway nodes accept tunnels.
  port: 51871
  # The TCP port on which each node serves /metrics, /livez and /readyz; 0 for none, and so for no probes.
  metricsPort: 9871
  flowLog:
    # Write a line of JSON on standard output for each connection through a gateway.
    enabled: false
    # The most that one node writes, from 1 to 10,000.
    linesPerSecond: 1000
  # The largest packet inside a tunnel, from 576 to 8940. 0 means what each node's uplink allows, up to 1500.
  mtu: 0
  # The age at which each node replaces its WireGuard keys; 0 for never.
  keyLifetimeHours: 720
  # error, warn, info, debug or trace, or a filter as in RUST_LOG.
  logLevel: info
  # Where the container runtime looks for CNI plugins.
  cniBinDir: /opt/cni/bin
  # Where it looks for their configuration.
  cniConfDir: /etc/cni/net.d
  # Each daemon's requests and limits. A limit on the processor would delay probes and cause false failovers.
  resources: {requests: {cpu: 20m, memory: 32Mi}, limits: {memory: 256Mi}}

monitoring:
  podMonitor:
    # Add a PodMonitor, which gives each series the label `node`. It needs the Prometheus Operator's CRDs.
    enabled: false
    # monitoring.coreos.com/v1, or azmonitoring.coreos.com/v1 for Azure's managed Prometheus.
    apiVersion: monitoring.coreos.com/v1
    # The time between scrapes.
    interval: 30s
    # For your Prometheus's selector.
    labels: {}
  prometheusRule:
    # Add the alerts as a PrometheusRule. It needs the same CRDs.
    enabled: false
    # For your Prometheus's selector.
    labels: {}
  dashboard:
    # Add a ConfigMap with the Grafana dashboard.
    enabled: false
    # For Grafana's sidecar.
    labels: {grafana_dashboard: "1"}
