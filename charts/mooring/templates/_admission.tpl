{{/* Of (list $ NAME): a ValidatingAdmissionPolicy up to its spec, after the binding that enforces it. */}}
{{- define "mooring.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ last . }}
  labels: {{- include "mooring.labels" (first .) | nindent 4 }}
spec:
  policyName: {{ last . }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ last . }}
  labels: {{- include "mooring.labels" (first .) | nindent 4 }}
{{- end }}

{{/* CEL: whether the object that the argument names has the annotation, with any value but "none". */}}
{{- define "mooring.namesGateway" -}}
({{ . }}.metadata.?annotations[?'kubernetes.azure.com/static-gateway-configuration'].orValue('none').trim().lowerAscii() != 'none')
{{- end }}

{{/* CEL: whether the pod asks for Windows. */}}
{{- define "mooring.isWindows" -}}
(object.spec.?os.?name.orValue('') == 'windows' || object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') == 'windows')
{{- end }}
