{{- $gateway := "kubernetes.azure.com/static-gateway-configuration" | squote }}
{{- $ours := "egressgateway.kubernetes.azure.com" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-defaults
  labels: {{- include "mooring.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces]}
  matchConditions:
    - name: sets-a-default
      expression: >-
        {{ include "mooring.namesGateway" "object" }} &&
        (oldObject == null || oldObject.metadata.?annotations[?{{ $gateway }}] != object.metadata.?annotations[?{{ $gateway }}])
  validations:
    {{- $entry := `\s*([a-z0-9.-]{1,63}\s*/\s*)?[a-z0-9.-]+\s*` }}
    - expression: >-
        object.metadata.annotations[{{ $gateway }}].matches(r'(?i)^{{ $entry }}(,{{ $entry }}){0,7}$') &&
        !object.metadata.annotations[{{ $gateway }}].matches(r'(?i)(^|,)\s*none\s*(,|$)')
      message: the annotation {{ $gateway }} takes either none, or 1 to 8 gateways as NAME or NAMESPACE/NAME with commas between them
    - expression: "!(object.metadata.name in ['kube-system', {{ squote .Release.Namespace }}])"
      message: this namespace cannot have a default gateway, because its pods must start before any gateway can work; annotate single pods
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-defaulted-pods
  labels: {{- include "mooring.labels" . | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ quote .Release.Namespace }}]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  matchConditions:
    - name: is-new-or-changes-its-choice
      expression: oldObject == null || oldObject.metadata.?annotations[?{{ $gateway }}] != object.metadata.?annotations[?{{ $gateway }}]
  variables:
    - name: hasDefault
      expression: {{ include "mooring.namesGateway" "namespaceObject" | quote }}
    - name: own
      expression: object.metadata.?annotations[?{{ $gateway }}]
    - name: defaulted
      expression: variables.hasDefault && !variables.own.hasValue()
  validations:
    - expression: >-
        !variables.hasDefault || !variables.own.hasValue() ||
        namespaceObject.metadata.annotations[?'{{ $ours }}/enforce-default'].orValue('false').trim().lowerAscii() == 'false' ||
        variables.own.value().trim().lowerAscii() == namespaceObject.metadata.annotations[{{ $gateway }}].trim().lowerAscii()
      message: the namespace enforces its default gateway, so a pod cannot name another or none; leave the annotation out
    - expression: "!variables.defaulted || !(object.spec.?hostNetwork.orValue(false) || {{ include "mooring.isWindows" . }})"
      message: >-
        the namespace has a default gateway, which a hostNetwork or Windows pod cannot use. To let the pod leave from its node's
        address, annotate it with {{ $gateway }} set to none
    # The webhook goes by a label, which lags if no controller ran when the default was set.
    - expression: "!variables.defaulted || oldObject != null || object.metadata.?annotations[?'{{ $ours }}/defaulted'].hasValue()"
      message: the namespace has a default gateway that mooring-controller has not seen yet; try again once it runs
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-namespace-marks
  labels: {{- include "mooring.labels" . | nindent 4 }}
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
        key == '{{ $ours }}/{{ $key }}' || object.metadata.?{{ $field }}[?key] == oldObject.metadata.?{{ $field }}[?key]))
      message: of a namespace's {{ $field }}, the controller may change only {{ $ours }}/{{ $key }}
      reason: Forbidden
    {{- end }}
{{- range list "mooring-defaults" "mooring-defaulted-pods" "mooring-namespace-marks" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels: {{- include "mooring.labels" $ | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
