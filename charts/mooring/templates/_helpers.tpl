{{/* Labels for every object. Each workload adds its own app.kubernetes.io/name. */}}
{{- define "mooring.labels" -}}
app.kubernetes.io/part-of: mooring
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Of (list $ KIND NAME): binds the Role or ClusterRole of that name to the service account of that name. */}}
{{- define "mooring.roleBinding" -}}
{{- $root := first . }}{{ $kind := index . 1 }}{{ $name := last . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $root.Release.Namespace }}
  {{- end }}
  labels: {{- include "mooring.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace }}}
{{- end }}
