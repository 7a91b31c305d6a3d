{{/* The stem of every object's name. A cluster has one Mooring, so it does not depend on the release's name. */}}
{{- define "mooring.fullname" -}}
mooring
{{- end }}

{{- define "mooring.image" -}}
{{ required "common.imageRepository must name the registry that holds the image" .Values.common.imageRepository }}/mooring:{{ .Values.common.imageTag | default .Chart.AppVersion }}
{{- end }}

{{- define "mooring.logFormat" -}}
{{- $format := .Values.common.logFormat | toString | trim | lower | default "text" }}
{{- if not (has $format (list "text" "json")) }}{{ fail "common.logFormat must be text or json" }}{{ end -}}
--log-format={{ $format }}
{{- end }}

{{/* Labels for every object. Each workload adds its own app.kubernetes.io/name. */}}
{{- define "mooring.labels" -}}
app.kubernetes.io/part-of: mooring
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
