{{- range $role := list "mooring-view" "mooring-operate" }}
---
# For users of `kubectl mooring`. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "mooring.labels" $ | nindent 4 }}
rules:
  - apiGroups: [egressgateway.kubernetes.azure.com]
    resources: [staticgatewayconfigurations, egressnodes, egressclusters]
    verbs: [get, list]
  - {apiGroups: [egressgateway.kubernetes.azure.com], resources: [egresstraces], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [pods, nodes, namespaces], verbs: [get, list]}
  # The rest is for doctor.
  - apiGroups: [apps]
    resources: [deployments, daemonsets]
    resourceNames: [mooring-controller, mooring-daemon, kube-egress-gateway-controller-manager]
    verbs: [list]
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mooring-controller], verbs: [get]}
  - {apiGroups: [cilium.io], resources: [ciliumnetworkpolicies, ciliumclusterwidenetworkpolicies], verbs: [list]}
  - {apiGroups: [crd.projectcalico.org], resources: [networkpolicies, globalnetworkpolicies], verbs: [list]}
  - {apiGroups: [crd.antrea.io], resources: [networkpolicies, clusternetworkpolicies], verbs: [list]}
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list]
  {{- if eq $role "mooring-operate" }}
  # For release and drain.
  - {apiGroups: [egressgateway.kubernetes.azure.com], resources: [prefixreleases], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
{{- end }}
