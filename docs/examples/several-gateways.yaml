# The bank's addresses are reached through one gateway, and the rest of the internet through another.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: egressgateway.kubernetes.azure.com/v1alpha1
kind: StaticGatewayConfiguration
metadata: {name: bank, namespace: shop}
spec:
  gatewayNodepoolName: gwpool
  destinationCidrs: [203.0.113.11, 198.51.100.0/24]
---
apiVersion: egressgateway.kubernetes.azure.com/v1alpha1
kind: StaticGatewayConfiguration
metadata: {name: general, namespace: shop}
spec: {gatewayNodepoolName: gwpool}
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: shop
  annotations:
    kubernetes.azure.com/static-gateway-configuration: bank, general
spec:
  containers: [{name: main, image: busybox, command: [sleep, "86400"]}]
