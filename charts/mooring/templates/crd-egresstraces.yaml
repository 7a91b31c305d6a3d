# Generated from the types in crds/; see crds/src/manifests.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: egresstraces.egressgateway.kubernetes.azure.com
spec:
  group: egressgateway.kubernetes.azure.com
  names:
    kind: EgressTrace
    plural: egresstraces
    singular: egresstrace
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .status.paths[0].verdict
      name: Verdict
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Asks a node where it sends the traffic of a pod in this namespace. It is
          answered once, and sends no packet.
        properties:
          spec:
            description: The question.
            properties:
              address:
                description: >-
                  The destination's address. Without one, the answer has a path for each of the
                  pod's gateways.
                maxLength: 45
                nullable: true
                type: string
              node:
                description: The pod's node.
                maxLength: 253
                type: string
              podUid:
                description: The UID by which kubelet knows the pod.
                maxLength: 64
                type: string
              port:
                description: The destination's port.
                format: uint16
                maximum: 65535.0
                minimum: 0.0
                nullable: true
                type: integer
              protocol:
                description: "The IP protocol's number: 6 for TCP, 17 for UDP."
                format: uint8
                maximum: 255.0
                minimum: 0.0
                type: integer
            required:
            - node
            - podUid
            - protocol
            type: object
          status:
            description: The node's answer.
            nullable: true
            properties:
              paths:
                description: What becomes of a new connection.
                items:
                  description: What becomes of a new connection, and why.
                  properties:
                    address:
                      description: The source address that the destination sees.
                      format: ipv4
                      nullable: true
                      type: string
                    gateway:
                      description: The gateway, as NAMESPACE/NAME.
                      nullable: true
                      pattern: ^[a-z0-9.-]{1,63}/[a-z0-9.-]{1,253}$
                      type: string
                    gatewayNode:
                      description: The gateway node that new connections take.
                      nullable: true
                      type: string
                    link:
                      description: The link by which the pod's kernel routes the destination.
                      nullable: true
                      type: string
                    message:
                      default: ""
                      description: The cause in words.
                      type: string
                    reason:
                      default: ""
                      description: The cause's stable name.
                      type: string
                    tunnels:
                      description: Each node of the gateway, as this worker finds it.
                      items:
                        description: One gateway node, as a worker finds it.
                        properties:
                          address:
                            description: The source address that it gives the gateway's traffic.
                            format: ipv4
                            nullable: true
                            type: string
                          draining:
                            description: Whether it takes new connections only as the last one left.
                            type: boolean
                          node:
                            description: The gateway node.
                            type: string
                          roundTripMicros:
                            description: The round trip of the last answered probe, in microseconds.
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          state:
                            description: healthy, presumed, flapping, suspect or dead.
                            type: string
                        required:
                        - draining
                        - node
                        - state
                        type: object
                      type: array
                    verdict:
                      default: Unknown
                      description: The outcome.
                      enum:
                      - Gateway
                      - Bypass
                      - Waiting
                      - Dropped
                      - Unknown
                      type: string
                  type: object
                type: array
            required:
            - paths
            type: object
        required:
        - spec
        title: EgressTrace
        type: object
    served: true
    storage: true
    subresources:
      status: {}
