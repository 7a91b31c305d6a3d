{{- with .Values.gatewayControllerManager.drainTimeoutSeconds }}
# The controller runs one of these on each gateway node, so that a drain waits for the node's flows.
apiVersion: v1
kind: PodTemplate
metadata:
  name: mooring-guard
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "mooring.labels" $ | nindent 4 }}
template:
  metadata:
    # Not the release's labels: a deployment tool would take the pods for its own, and prune them.
    labels:
      app.kubernetes.io/name: mooring-guard
    annotations:
      cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
  spec:
    serviceAccountName: mooring-guard
    priorityClassName: system-node-critical
    terminationGracePeriodSeconds: {{ int . }}
    imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
    tolerations: [{operator: Exists}]
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      runAsGroup: 65532
      seccompProfile: {type: RuntimeDefault}
    containers:
      - name: guard
        image: {{ include "mooring.image" $ | quote }}
        imagePullPolicy: {{ $.Values.common.imagePullPolicy }}
        command: [/usr/local/bin/mooring-controller, guard, {{ include "mooring.logFormat" $ }}]
        env:
          - name: NODE_NAME
            valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        resources:
          requests: {cpu: 1m, memory: 16Mi}
          limits: {memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-guard
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "mooring.labels" $ | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mooring-guard
  labels: {{- include "mooring.labels" $ | nindent 4 }}
rules:
  - apiGroups: [egressgateway.kubernetes.azure.com]
    resources: [egressnodes]
    verbs: [get]
---
{{ include "mooring.roleBinding" (list $ "ClusterRole" "mooring-guard") }}
{{- end }}
