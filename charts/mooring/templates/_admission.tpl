{{/* CEL: whether the object that the argument names has the annotation, with any value but "none". */}}
{{- define "mooring.namesGateway" -}}
({{ . }}.metadata.?annotations[?'kubernetes.azure.com/static-gateway-configuration'].orValue('none').trim().lowerAscii() != 'none')
{{- end }}

{{/* CEL: whether the pod asks for Windows. */}}
{{- define "mooring.isWindows" -}}
(object.spec.?os.?name.orValue('') == 'windows' || object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') == 'windows')
{{- end }}
