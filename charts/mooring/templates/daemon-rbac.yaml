apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-daemon
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mooring.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-daemon
  labels: {{- include "mooring.labels" . | nindent 4 }}
rules:
  # It gets a pod and its namespace to confirm that a default no longer applies.
  - {apiGroups: [""], resources: [pods, namespaces], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - apiGroups: [egressgateway.kubernetes.azure.com]
    resources: [staticgatewayconfigurations, egressnodes, egresstraces]
    verbs: [list, watch]
  # The policies below limit these to its own node.
  - {apiGroups: [egressgateway.kubernetes.azure.com], resources: [egressnodes/status, egresstraces/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-daemon
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mooring.labels" . | nindent 4 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [mooring-daemon], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [mooring-installed], verbs: [list, watch]}
---
{{ include "mooring.roleBinding" (list . "ClusterRole" "mooring-daemon") }}
---
{{ include "mooring.roleBinding" (list . "Role" "mooring-daemon") }}
---
{{ include "mooring.policy" (list . "mooring-own-node") }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [egressgateway.kubernetes.azure.com]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [egressnodes, egressnodes/status]
  matchConditions:
    - name: from-a-daemon
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:mooring-daemon"
  validations:
    - expression: >-
        request.?subResource.orValue("") == "status" &&
        request.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: a daemon may write only the status of its own node's EgressNode
      reason: Forbidden
---
{{ include "mooring.policy" (list . "mooring-own-traces") }}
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
