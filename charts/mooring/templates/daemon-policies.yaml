apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-own-node
  labels:
    {{- include "mooring.labels" . | nindent 4 }}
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-pods
  labels:
    {{- include "mooring.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  matchConditions:
    # A pod that had the annotation before Mooring came can still be edited and deleted.
    - name: opts-in
      expression: >-
        {{ include "mooring.namesGateway" "object" }} &&
        (oldObject == null || !{{ include "mooring.namesGateway" "oldObject" }})
  validations:
    - expression: "!object.spec.?hostNetwork.orValue(false)"
      message: a hostNetwork pod cannot use a static gateway, because it has no network of its own and would leave from its node's address
    - expression: "!{{ include "mooring.isWindows" . }}"
      message: a Windows pod cannot use a static gateway, because Mooring runs only on Linux nodes
{{- range list "mooring-own-node" "mooring-pods" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels:
    {{- include "mooring.labels" $ | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
