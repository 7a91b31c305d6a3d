common:
  # The image is IMAGE_REPOSITORY/mooring:IMAGE_TAG. The tag defaults to the chart's version.
  imageRepository: localhost
  imageTag: ""
  imagePullPolicy: IfNotPresent
  # text or json
  logFormat: text

imagePullSecrets: []

config:
  # Azure's cloud config, as in azure.json. Keys that Mooring does not use are ignored.
  azureCloudConfig:
    cloud: AzurePublicCloud
    tenantId: ""
    subscriptionId: ""
    # Where prefixes are made by default. The pool's own group is found from its nodes.
    resourceGroup: ""
    useFederatedWorkloadIdentityExtension: false
    useManagedIdentityExtension: false
    userAssignedIdentityID: ""
    aadClientId: ""
    aadClientSecret: ""
  # A Secret in the release's namespace with the cloud config under the key azure.json, in place of the above.
  # All its keys are mounted in /etc/mooring/azure, so aadClientCertPath can name one of them.
  existingSecret: ""
  # PEM certificates to trust for Azure and the echo URL, beside the usual ones.
  extraCaBundle: ""
  # The proxy for the controller's calls to Azure, and the hosts that bypass it.
  httpsProxy: ""
  noProxy: ""
  # Tells this cluster's prefixes from another's. The default is the cloud config's resourceGroup, so a rebuilt cluster
  # finds its prefixes again. Clusters that share that group need an id each.
  clusterId: ""
  # Where prefixes are made, if not in the cloud config's group. Choose a group that outlives the cluster.
  publicIpPrefixResourceGroup: ""
  # Which prefixes and groups a gateway may name. Unset: any. An empty list: none. For example:
  #   - scope: /subscriptions/ID/resourceGroups/addresses   # a subscription, a group or one prefix
  #     namespaces: [shop]                                  # left out: every namespace
  allowedPublicIpPrefixes: null
  # A URL that answers with its caller's address. Each node then checks each public address before it uses it.
  echoUrl: ""

gatewayControllerManager:
  replicas: 2
  # The longest that a gateway node's drain waits for its flows. 0: it does not wait, and there are no guard pods.
  drainTimeoutSeconds: 300
  # error, warn, info, debug or trace
  logLevel: info
  # The TCP port on which each replica serves /metrics and /livez.
  metricsPort: 9872
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 256Mi}

gatewayCNIManager:
  # Ranges that never use a gateway, beside the cluster's own, which the controller discovers.
  exceptionCidrs: []
  # Which workers run the daemon. Gateway nodes always do.
  nodeSelector: {}
  tolerations: []

daemon:
  # The UDP port on which gateway nodes accept tunnels.
  port: 51871
  # The TCP port on which each node serves /metrics, /livez and /readyz; 0 for none, and so for no probes.
  metricsPort: 9871
  # A line of JSON on standard output for each connection through a gateway. The limit is each node's.
  flowLog: {enabled: false, linesPerSecond: 1000}
  # The largest packet inside a tunnel. 0 means what each node's uplink allows, up to 1500.
  mtu: 0
  # The age at which each node replaces its WireGuard keys; 0 for never.
  keyLifetimeHours: 720
  logLevel: info
  cniBinDir: /opt/cni/bin
  cniConfDir: /etc/cni/net.d
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 256Mi}

monitoring:
  # These two need the Prometheus Operator's CRDs. Their labels are for your Prometheus's selectors.
  podMonitor:
    enabled: false
    # monitoring.coreos.com/v1, or azmonitoring.coreos.com/v1 for Azure's managed Prometheus
    apiVersion: monitoring.coreos.com/v1
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap with the Grafana dashboard, labelled for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
