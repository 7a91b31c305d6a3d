# Every pod in the namespace uses the gateway, but for the one that opts out.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  annotations:
    kubernetes.azure.com/static-gateway-configuration: partner
    # With "true", no pod could name another gateway or opt out.
    egressgateway.kubernetes.azure.com/enforce-default: "false"
---
apiVersion: egressgateway.kubernetes.azure.com/v1alpha1
kind: StaticGatewayConfiguration
metadata: {name: partner, namespace: shop}
spec: {gatewayNodepoolName: gwpool}
---
apiVersion: v1
kind: Pod
metadata: {name: client, namespace: shop}
spec:
  containers: [{name: main, image: busybox, command: [sleep, "86400"]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: crawler
  namespace: shop
  annotations:
    kubernetes.azure.com/static-gateway-configuration: none
spec:
  containers: [{name: main, image: busybox, command: [sleep, "86400"]}]
