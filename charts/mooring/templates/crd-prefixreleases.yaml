# Generated from the types in crds/; see crds/src/manifests.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: prefixreleases.egressgateway.kubernetes.azure.com
spec:
  group: egressgateway.kubernetes.azure.com
  names:
    kind: PrefixRelease
    plural: prefixreleases
    singular: prefixrelease
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.range
      name: Range
      type: string
    - jsonPath: .status.released
      name: Released
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A request to give a retained prefix back to Azure for good. It is answered
          once, and lapses after five minutes.
        properties:
          spec:
            description: The prefix to release.
            properties:
              clusterUid:
                description: >-
                  The UID of the EgressCluster, so that a request in a restored backup or a
                  copied manifest releases nothing.
                maxLength: 64
                type: string
              id:
                description: The prefix's Azure id.
                maxLength: 400
                type: string
              range:
                description: Its addresses. A prefix that has others is not released.
                maxLength: 43
                type: string
            required:
            - clusterUid
            - id
            - range
            type: object
          status:
            description: The controller's answer.
            nullable: true
            properties:
              message:
                description: What happened.
                type: string
              released:
                description: Whether the prefix is known to be gone.
                type: boolean
            required:
            - message
            - released
            type: object
        required:
        - spec
        title: PrefixRelease
        type: object
    served: true
    storage: true
    subresources:
      status: {}
