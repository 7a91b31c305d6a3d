# Generated from the types in crds/; see crds/src/manifests.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: egressclusters.egressgateway.kubernetes.azure.com
spec:
  group: egressgateway.kubernetes.azure.com
  names:
    kind: EgressCluster
    plural: egressclusters
    singular: egresscluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.problems[0].reason
      name: Problem
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What Mooring's controller knows about the whole cluster. Users only read it.
        properties:
          spec:
            description: There is nothing to choose.
            type: object
          status:
            description: What the leading controller last found. It is written only when it changes.
            nullable: true
            properties:
              identity:
                default: ""
                description: The Azure identity that the cloud config names.
                type: string
              pools:
                default: []
                description: Every node pool, with or without a gateway.
                items:
                  description: One node pool.
                  properties:
                    azure:
                      description: The pool as Azure knows it.
                      properties:
                        id:
                          description: The scale set's Azure id, or for virtual machines their resource group's.
                          type: string
                        kind:
                          description: What the pool is made of.
                          enum:
                          - ScaleSet
                          - VirtualMachines
                          type: string
                        name:
                          description: The scale set's name, or for virtual machines the node pool's.
                          type: string
                        resourceGroup:
                          description: The resource group that it is in.
                          type: string
                      required:
                      - id
                      - kind
                      - name
                      - resourceGroup
                      type: object
                    gatewayNodes:
                      description: How many of those are labelled for gateway use.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    gateways:
                      description: How many gateways it carries.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    name:
                      description: >-
                        The name that a gateway's gatewayNodepoolName would give. A pool without one
                        has its scale set's.
                      type: string
                    nodes:
                      description: How many nodes it has in this cluster.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  required:
                  - azure
                  - gatewayNodes
                  - gateways
                  - name
                  - nodes
                  type: object
                type: array
              prefixGroups:
                default: []
                description: The ids of the resource groups in which it looks for those.
                items:
                  type: string
                type: array
              problems:
                default: []
                description: >-
                  What the controller cannot do at present, apart from the trouble of single
                  gateways.
                items:
                  description: Something that stands in the way.
                  properties:
                    message:
                      description: What happened, and what to do.
                      type: string
                    reason:
                      description: The cause's stable name, as in a gateway's conditions.
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                type: array
              retainedPrefixes:
                default: []
                description: The prefixes that Mooring made for this cluster and that no gateway names.
                items:
                  description: A prefix that has outlived its gateway.
                  properties:
                    gateway:
                      description: >-
                        The gateway that it was made for, as NAMESPACE/NAME. One of that name gets it
                        back.
                      pattern: ^[a-z0-9.-]{1,63}/[a-z0-9.-]{1,253}$
                      type: string
                    id:
                      description: Its Azure id.
                      type: string
                    range:
                      description: Its addresses.
                      type: string
                    usedBy:
                      description: The id of a resource that uses it, as another cluster's pool may.
                      nullable: true
                      type: string
                  required:
                  - gateway
                  - id
                  - range
                  type: object
                type: array
              version:
                default: ""
                description: The controller's version.
                type: string
            type: object
        required:
        - spec
        title: EgressCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
