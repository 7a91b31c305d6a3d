apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-daemon
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "mooring.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-daemon
  labels:
    {{- include "mooring.labels" . | nindent 4 }}
rules:
  # It gets a pod and its namespace to confirm that a default no longer applies.
  - {apiGroups: [""], resources: [pods, namespaces], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - apiGroups: [egressgateway.kubernetes.azure.com]
    resources: [staticgatewayconfigurations, egressnodes]
    verbs: [list, watch]
  - {apiGroups: [egressgateway.kubernetes.azure.com], resources: [egressnodes/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-daemon
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "mooring.labels" . | nindent 4 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [mooring-daemon], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [mooring-installed], verbs: [list, watch]}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: mooring-daemon
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "mooring.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: mooring-daemon}
subjects:
  - {kind: ServiceAccount, name: mooring-daemon, namespace: {{ $.Release.Namespace }}}
{{- end }}
