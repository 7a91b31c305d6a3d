# The platform team's gateway serves every namespace with the label egress=partner.
apiVersion: v1
kind: Namespace
metadata: {name: platform}
---
apiVersion: egressgateway.kubernetes.azure.com/v1alpha1
kind: StaticGatewayConfiguration
metadata: {name: partner, namespace: platform}
spec:
  gatewayNodepoolName: gwpool
  allowedNamespaces:
    from: Selector
    selector:
      matchLabels: {egress: partner}
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {egress: partner}
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: shop
  annotations:
    kubernetes.azure.com/static-gateway-configuration: platform/partner
spec:
  containers: [{name: main, image: busybox, command: [sleep, "86400"]}]
