{{- range $role := list "mooring-view" "mooring-operate" }}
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
---
{{- end }}
# What the controller and the daemons need in order to answer `kubectl mooring`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-controller-answers
  labels: {{- include "mooring.labels" . | nindent 4 }}
rules:
  - {apiGroups: [egressgateway.kubernetes.azure.com], resources: [egressclusters], verbs: [get, create]}
  - {apiGroups: [egressgateway.kubernetes.azure.com], resources: [egressclusters/status], verbs: [update]}
  - {apiGroups: [egressgateway.kubernetes.azure.com], resources: [prefixreleases], verbs: [get, list, watch]}
  - {apiGroups: [egressgateway.kubernetes.azure.com], resources: [prefixreleases/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-daemon-answers
  labels: {{- include "mooring.labels" . | nindent 4 }}
rules:
  - {apiGroups: [egressgateway.kubernetes.azure.com], resources: [egresstraces], verbs: [list, watch]}
  - {apiGroups: [egressgateway.kubernetes.azure.com], resources: [egresstraces/status], verbs: [patch]}
{{- range list "mooring-controller" "mooring-daemon" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ . }}-answers
  labels: {{- include "mooring.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}-answers}
subjects:
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-own-traces
  labels: {{- include "mooring.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [egressgateway.kubernetes.azure.com]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [egresstraces/status]
  matchConditions:
    - name: from-a-daemon
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:mooring-daemon"
  validations:
    - expression: oldObject.spec.node in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: a daemon may answer only for its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-own-traces
  labels: {{- include "mooring.labels" . | nindent 4 }}
spec:
  policyName: mooring-own-traces
  validationActions: [Deny]
