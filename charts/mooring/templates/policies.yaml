{{- /* What admission refuses of pods and namespaces. */}}
{{- $gateway := "kubernetes.azure.com/static-gateway-configuration" | squote }}
{{- $ours := "egressgateway.kubernetes.azure.com" }}
{{ include "mooring.policy" (list . "mooring-pods") }}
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
---
{{ include "mooring.policy" (list . "mooring-defaults") }}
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
{{ include "mooring.policy" (list . "mooring-defaulted-pods") }}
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
