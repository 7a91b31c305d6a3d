# The controller fills this Secret and the caBundle below, so that the chart renders the same every time.
apiVersion: v1
kind: Secret
metadata:
  name: mooring-webhook
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mooring.labels" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: mooring-webhook
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mooring.labels" . | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/name: mooring-controller
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: mooring-webhook
  labels: {{- include "mooring.labels" . | nindent 4 }}
webhooks:
  - name: placement.egressgateway.kubernetes.azure.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service: {name: mooring-webhook, namespace: {{ .Release.Namespace }}, path: /pods}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    # The API server decides these itself, so no other pod depends on the controller.
    matchConditions:
      - name: annotated
        expression: "has(object.metadata.annotations) && 'kubernetes.azure.com/static-gateway-configuration' in object.metadata.annotations"
      - name: not-yet-placed
        expression: "object.spec.?nodeSelector[?'egressgateway.kubernetes.azure.com/cni-ready'].orValue('') != 'true'"
