{{- $config := .Values.config }}
{{- $values := .Values.gatewayControllerManager }}
{{- $azure := include "mooring.cloudConfig" . | fromJson }}
{{- $federated := include "mooring.isOn" (get $azure "usefederatedworkloadidentityextension") }}
{{- $secret := include "mooring.text" $config.existingSecret }}
{{- $settings := dict "exceptionCidrs" (include "mooring.exceptionCidrs" . | fromJsonArray) "allowedPublicIpPrefixes" $config.allowedPublicIpPrefixes }}
{{- range $key := list "clusterId" "publicIpPrefixResourceGroup" "echoUrl" }}
{{- $_ := set $settings $key (include "mooring.text" (get $config $key)) }}
{{- end }}
{{- if not $secret }}
{{- /* A default would contradict the same key in another case. */}}
{{- $given := dict }}
{{- range $key, $value := $config.azureCloudConfig }}{{ if $value }}{{ $_ := set $given $key $value }}{{ end }}{{ end }}
apiVersion: v1
kind: Secret
metadata:
  name: mooring-azure
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mooring.labels" . | nindent 4 }}
data:
  azure.json: {{ toJson $given | b64enc }}
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mooring.labels" . | nindent 4 }}
  {{- $client := get $azure "aadclientid" | default (get $azure "userassignedidentityid") }}
  {{- if and $federated $client }}
  annotations:
    azure.workload.identity/client-id: {{ quote $client }}
    {{- with get $azure "tenantid" }}
    azure.workload.identity/tenant-id: {{ quote . }}
    {{- end }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mooring-controller
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: mooring-controller
    {{- include "mooring.labels" . | nindent 4 }}
spec:
  replicas: {{ int $values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mooring-controller
        {{- include "mooring.labels" . | nindent 8 }}
        {{- if $federated }}
        azure.workload.identity/use: "true"
        {{- end }}
    spec:
      serviceAccountName: mooring-controller
      priorityClassName: system-cluster-critical
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") (include "mooring.textLabels" $values.nodeSelector | fromJson) | toJson }}
      # The controller is what lifts the start-up taint, so it cannot wait for that.
      tolerations: {{ append ($values.tolerations | default list) (dict "key" "egressgateway.kubernetes.azure.com/cni-not-ready" "operator" "Exists") | toJson }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: mooring-controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: {{ include "mooring.image" . | quote }}
          imagePullPolicy: {{ .Values.common.imagePullPolicy }}
          command: [/usr/local/bin/mooring-controller, run]
          args:
            - --cloud-config=/etc/mooring/azure/azure.json
            - {{ include "mooring.logLevel" $values | quote }}
            - {{ include "mooring.logFormat" . }}
            - --metrics-port={{ int $values.metricsPort }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- $env := dict "MOORING_SETTINGS" (toJson $settings) "MOORING_EXTRA_CA_BUNDLE" $config.extraCaBundle "HTTPS_PROXY" $config.httpsProxy "NO_PROXY" $config.noProxy }}
            {{- range $name, $value := $env }}
            {{- with include "mooring.text" $value }}
            - name: {{ $name }}
              value: {{ replace "$" "$$" . | toJson }}
            {{- end }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
            {{- with int $values.metricsPort }}
            - {name: metrics, containerPort: {{ . }}}
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: webhook, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson $values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: azure, mountPath: /etc/mooring/azure, readOnly: true}
      volumes:
        - name: azure
          secret:
            secretName: {{ $secret | default "mooring-azure" | quote }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mooring-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mooring.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # Replicas that cannot start must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-controller
---
# The controller keeps the next free grant address here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mooring-grants
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mooring.labels" . | nindent 4 }}
