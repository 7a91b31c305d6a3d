# Each gateway node carries at most 16 Mbit/s of this gateway's traffic in each direction.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: egressgateway.kubernetes.azure.com/v1alpha1
kind: StaticGatewayConfiguration
metadata: {name: backups, namespace: shop}
spec:
  gatewayNodepoolName: gwpool
  bandwidthLimit: 16M
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: shop
  annotations:
    kubernetes.azure.com/static-gateway-configuration: backups
spec:
  containers: [{name: main, image: busybox, command: [sleep, "86400"]}]
