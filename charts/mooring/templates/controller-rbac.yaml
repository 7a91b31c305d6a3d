apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-controller
  labels: {{- include "mooring.labels" . | nindent 4 }}
rules:
  # The patch is for the finalizer.
  - apiGroups: [egressgateway.kubernetes.azure.com]
    resources: [staticgatewayconfigurations]
    verbs: [list, watch, patch]
  - apiGroups: [egressgateway.kubernetes.azure.com]
    resources: [staticgatewayconfigurations/status, egressclusters/status]
    verbs: [update]
  - apiGroups: [egressgateway.kubernetes.azure.com]
    resources: [egressnodes]
    verbs: [list, watch, create, update]
  - apiGroups: [egressgateway.kubernetes.azure.com]
    resources: [egressclusters]
    verbs: [get, create]
  - apiGroups: [egressgateway.kubernetes.azure.com]
    resources: [prefixreleases]
    verbs: [get, list, watch]
  - apiGroups: [egressgateway.kubernetes.azure.com]
    resources: [prefixreleases/status]
    verbs: [patch]
  # The patch is for the ready label and the start-up taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # One pod is read as the evidence for each grant, and one node's pods are listed when its namespace loses the gateway.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # The policy below limits the patch to one label and one annotation.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch, patch]
  # To leave gateways alone while kube-egress-gateway runs.
  - apiGroups: [apps]
    resources: [deployments, daemonsets]
    resourceNames: [kube-egress-gateway-controller-manager, kube-egress-gateway-cni-manager]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  - apiGroups: [acn.azure.com]
    resources: [nodenetworkconfigs]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [mooring-webhook]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mooring.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [mooring-controller]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [mooring-grants]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mooring-webhook]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [podtemplates]
    resourceNames: [mooring-guard]
    verbs: [get]
  {{- if .Values.gatewayControllerManager.drainTimeoutSeconds }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, create, delete]
  {{- end }}
  {{- if not (.Capabilities.APIVersions.Has "networking.k8s.io/v1/ServiceCIDR") }}
  # Only as a dry run: the refusal of such a Service is the one place where this server tells its service range.
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  {{- end }}
---
{{ include "mooring.roleBinding" (list . "ClusterRole" "mooring-controller") }}
---
{{ include "mooring.roleBinding" (list . "Role" "mooring-controller") }}
---
{{ include "mooring.policy" (list . "mooring-namespace-marks") }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [namespaces]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:mooring-controller"
  validations:
    {{- range $field, $key := dict "labels" "has-default" "annotations" "default-status" }}
    - expression: >-
        [object, oldObject].all(each, each.metadata.?{{ $field }}.orValue({}).all(key,
        key == 'egressgateway.kubernetes.azure.com/{{ $key }}' || object.metadata.?{{ $field }}[?key] == oldObject.metadata.?{{ $field }}[?key]))
      message: of a namespace's {{ $field }}, the controller may change only egressgateway.kubernetes.azure.com/{{ $key }}
      reason: Forbidden
    {{- end }}
