# Generated from the types in crds/; see crds/src/manifests.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: staticgatewayconfigurations.egressgateway.kubernetes.azure.com
spec:
  group: egressgateway.kubernetes.azure.com
  names:
    kind: StaticGatewayConfiguration
    plural: staticgatewayconfigurations
    shortNames:
    - sgc
    singular: staticgatewayconfiguration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.egressIpPrefix
      name: Addresses
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.pool.name
      name: Pool
      type: string
    - jsonPath: .status.pool.resourceGroup
      name: Group
      priority: 1
      type: string
    - jsonPath: .spec.reclaimPolicy
      name: Reclaim
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A fixed set of source addresses for the pods that name it in an annotation.
        properties:
          spec:
            description: What the user asks for.
            properties:
              allowedNamespaces:
                description: |-
                  The other namespaces whose pods may use the gateway, as NAMESPACE/NAME. Its own always may. Taking a namespace
                  out cuts its pods' connections.
                nullable: true
                properties:
                  from:
                    default: Same
                    description: "Same: only the gateway's own namespace. Selector: also those that the selector matches. All: every namespace."
                    enum:
                    - Same
                    - Selector
                    - All
                    type: string
                  selector:
                    description: "Selects namespaces by their labels. It counts only under from: Selector."
                    properties:
                      matchExpressions:
                        description: Requirements that the namespace's labels must all meet.
                        items:
                          properties:
                            key:
                              description: The label.
                              maxLength: 317
                              type: string
                            operator:
                              description: How the label relates to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values, for In and NotIn.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 4096
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and the other operators take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          type: string
                        description: Labels that the namespace must have.
                        maxProperties: 64
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                type: object
                x-kubernetes-validations:
                - message: "allowedNamespaces needs a selector under from: Selector"
                  rule: self.from != 'Selector' || has(self.selector)
              bandwidthLimit:
                description: |-
                  The most bits a second that each gateway node carries for this gateway in each direction, as a quantity from 1M
                  to 1T. All pods on all workers share it.
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: >-
                    bandwidthLimit must be bits a second as a quantity from 1M to 1T, such as 100M
                    or 1.5G (m means milli)
                  rule: "type(self) == int ? self >= 1000000 && self <= 1000000000000 : self.trim() == '' || isQuantity(self.trim()) && !quantity(self.trim()).isLessThan(quantity('1M')) && !quantity(self.trim()).isGreaterThan(quantity('1T'))"
              defaultRoute:
                default: staticEgressGateway
                description: |-
                  Where a pod's external traffic goes unless excludeCidrs lists its destination: through the gateway
                  (staticEgressGateway) or the ordinary way (azureNetworking).
                enum:
                - staticEgressGateway
                - azureNetworking
                type: string
              destinationCidrs:
                description: |-
                  If given, only these ranges use the gateway, less those in excludeCidrs. Of a pod's several gateways, the one
                  with the longest matching range wins.
                items:
                  maxLength: 50
                  type: string
                  x-kubernetes-validations:
                  - message: each entry of destinationCidrs must be one address range, such as 203.0.113.0/24
                    rule: >-
                      self.matches(r'^\s*(((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)(/(3[0-2]|[12]?\d))?|[\da-fA-F]*:[\da-fA-F:.]+(/(12[0-8]|(1[01]|[1-9])?\d))?)?\s*$')
                maxItems: 4096
                type: array
              enforceNetworkPolicy:
                default: true
                description: |-
                  Whether the pods' egress NetworkPolicies apply to traffic through the gateway. Turn it off where the allow
                  rules live in another policy engine's resources.
                type: boolean
              excludeCidrs:
                description: |-
                  The exceptions to defaultRoute: the ranges that bypass the gateway under staticEgressGateway, and the only
                  ranges that use it under azureNetworking. The cluster's own ranges never use the gateway.
                items:
                  maxLength: 50
                  type: string
                  x-kubernetes-validations:
                  - message: each entry of excludeCidrs must be one address range, such as 203.0.113.0/24
                    rule: >-
                      self.matches(r'^\s*(((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)(/(3[0-2]|[12]?\d))?|[\da-fA-F]*:[\da-fA-F:.]+(/(12[0-8]|(1[01]|[1-9])?\d))?)?\s*$')
                maxItems: 4096
                type: array
              gatewayNodepoolName:
                description: |-
                  The name of the node pool that carries the traffic, in any letter case. Give this or gatewayVmssProfile.
                  Naming another pool later moves the addresses there.
                maxLength: 63
                type: string
              gatewayVmssProfile:
                description: The scale set that carries the traffic. Give this or gatewayNodepoolName.
                nullable: true
                properties:
                  publicIpPrefixSize:
                    description: The same as spec.publicIpPrefixSize.
                    format: uint8
                    maximum: 31.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  vmssName:
                    description: The scale set's name.
                    maxLength: 80
                    type: string
                    x-kubernetes-validations:
                    - message: "vmssName must be an Azure name: letters, digits and - _ . ( )"
                      rule: self.matches(r'^\s*([-\pL\pN_.()]*[-\pL\pN_()])?\s*$')
                  vmssResourceGroup:
                    description: >-
                      The scale set's resource group. It is needed only where two of the cluster's
                      scale sets share a name.
                    maxLength: 90
                    type: string
                    x-kubernetes-validations:
                    - message: "vmssResourceGroup must be an Azure name: letters, digits and - _ . ( )"
                      rule: self.matches(r'^\s*([-\pL\pN_.()]*[-\pL\pN_()])?\s*$')
                type: object
              privateIpAddresses:
                description: |-
                  The private addresses to use, one for each node, from the pool's subnet. Only pools of virtual machines can
                  have them: a scale set takes what Azure gives it.
                items:
                  maxLength: 20
                  type: string
                  x-kubernetes-validations:
                  - message: each entry of privateIpAddresses must be one IPv4 address, such as 10.0.1.20
                    rule: >-
                      self.matches(r'^\s*(((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d))?\s*$')
                maxItems: 256
                type: array
                x-kubernetes-list-type: set
              provisionPublicIps:
                default: true
                description: >-
                  Whether traffic leaves from public addresses. If false, it leaves from private
                  addresses in the pool's subnet.
                type: boolean
              publicIpPrefixId:
                description: |-
                  The Azure id of an existing public IP prefix to use, in the pool's subscription and region. Without it,
                  Mooring makes one.
                maxLength: 400
                type: string
                x-kubernetes-validations:
                - message: >-
                    publicIpPrefixId must look like
                    /subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.Network/publicIPPrefixes/NAME
                  rule: >-
                    self.matches(r'^\s*((?i)/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft\.Network/publicIPPrefixes/[^/]+/?)?\s*$')
              publicIpPrefixResourceGroup:
                description: |-
                  The resource group for the prefix that Mooring makes. Unset: the one that the administrator chose, by default
                  the cloud config's.
                maxLength: 90
                type: string
                x-kubernetes-validations:
                - message: "publicIpPrefixResourceGroup must be an Azure name: letters, digits and - _ . ( )"
                  rule: self.matches(r'^\s*([-\pL\pN_.()]*[-\pL\pN_()])?\s*$')
              publicIpPrefixSize:
                description: |-
                  The length of the prefix that Mooring makes, 28 to 31. Unset or 0: the pool's tag
                  aks-managed-gatewayIPPrefixSize, or else the smallest prefix that holds the pool and one more node.
                format: uint8
                maximum: 31.0
                minimum: 0.0
                nullable: true
                type: integer
              reclaimPolicy:
                default: Retain
                description: |-
                  What becomes of a prefix that Mooring made when this gateway is deleted. Retain keeps it for a later gateway of
                  the same namespace and name. Delete gives its addresses back to Azure for good.
                enum:
                - Retain
                - Delete
                type: string
              tags:
                additionalProperties:
                  maxLength: 256
                  type: string
                description: >-
                  Azure tags for the prefix and the public addresses that Mooring makes. Other
                  tags on them are kept.
                maxProperties: 40
                type: object
                x-kubernetes-validations:
                - message: a name in tags cannot be empty or hold any of < > % & \ ? /
                  rule: self.all(name, name.matches(r'^[^<>%&\\?/]{1,512}$'))
                - message: names in tags that start with mooring- are Mooring's own
                  rule: self.all(name, !name.matches(r'(?i)^\s*mooring-'))
            type: object
            x-kubernetes-validations:
            - message: give exactly one of gatewayNodepoolName and gatewayVmssProfile.vmssName
              rule: >-
                (has(self.gatewayNodepoolName) && self.gatewayNodepoolName.trim() != '') !=
                (has(self.gatewayVmssProfile) && (has(self.gatewayVmssProfile.vmssName) &&
                self.gatewayVmssProfile.vmssName.trim() != ''))
            - message: "publicIpPrefixId cannot go with provisionPublicIps: false"
              rule: >-
                self.provisionPublicIps || !(has(self.publicIpPrefixId) &&
                self.publicIpPrefixId.trim() != '')
            - message: "publicIpPrefixSize and gatewayVmssProfile.publicIpPrefixSize differ: give one of them"
              rule: >-
                self.?publicIpPrefixSize.orValue(0) == 0 ||
                self.?gatewayVmssProfile.?publicIpPrefixSize.orValue(0) == 0 || self.?publicIpPrefixSize.orValue(0) ==
                self.?gatewayVmssProfile.?publicIpPrefixSize.orValue(0)
            - message: "publicIpPrefixSize must be 28 to 31: Azure makes no other prefix"
              rule: >-
                self.?publicIpPrefixSize.orValue(0) == 0 || self.?publicIpPrefixSize.orValue(0)
                >= 28 || (has(self.publicIpPrefixId) && self.publicIpPrefixId.trim() != '') ||
                !self.provisionPublicIps
            - message: "gatewayVmssProfile.publicIpPrefixSize must be 28 to 31: Azure makes no other prefix"
              rule: >-
                self.?gatewayVmssProfile.?publicIpPrefixSize.orValue(0) == 0 ||
                self.?gatewayVmssProfile.?publicIpPrefixSize.orValue(0) >= 28 || (has(self.publicIpPrefixId) &&
                self.publicIpPrefixId.trim() != '') || !self.provisionPublicIps
            - message: >-
                privateIpAddresses needs a pool of virtual machines, and gatewayVmssProfile
                names a scale set
              rule: "!(has(self.gatewayVmssProfile) && (has(self.gatewayVmssProfile.vmssName) && self.gatewayVmssProfile.vmssName.trim() != '')) || !has(self.privateIpAddresses) || size(self.privateIpAddresses) == 0"
            - message: "under defaultRoute: azureNetworking, excludeCidrs would also list destinations. Give only destinationCidrs, or leave defaultRoute out to make excludeCidrs their exceptions"
              rule: >-
                self.defaultRoute != 'azureNetworking' || !has(self.destinationCidrs) ||
                size(self.destinationCidrs) == 0 || !has(self.excludeCidrs) || size(self.excludeCidrs)
                == 0
          status:
            description: What became of the gateway.
            nullable: true
            properties:
              addresses:
                description: The addresses on each machine.
                items:
                  description: The gateway's addresses on one machine.
                  properties:
                    node:
                      description: >-
                        The node. A machine that has not joined the cluster, or a spare network
                        interface, has none.
                      nullable: true
                      type: string
                    privateIp:
                      description: The secondary private address.
                      format: ipv4
                      type: string
                    publicIp:
                      description: The public address that Azure maps it to.
                      format: ipv4
                      nullable: true
                      type: string
                  required:
                  - privateIp
                  type: object
                type: array
              clusterCidrs:
                description: |-
                  The cluster's own ranges, which never use the gateway: services, pods, node subnets and the chart's
                  exceptionCidrs. It is empty while they are unknown.
                items:
                  type: string
                type: array
              conditions:
                description: Ready, Reconciling, Stalled and Degraded.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              egressIpPrefix:
                description: |-
                  The addresses to put on an allow-list: a public prefix such as 198.18.0.4/30, or the private addresses joined by
                  commas. It is set once Azure has given the pool the addresses, which can be before Ready.
                type: string
              gatewayServerProfile:
                description: Left by kube-egress-gateway. Mooring keeps it and does not use it.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              pool:
                description: The pool that carries the traffic.
                nullable: true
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
              prefix:
                description: The public IP prefix that the gateway has claimed.
                nullable: true
                properties:
                  deletedWithCluster:
                    description: >-
                      Whether it is in the cluster's node resource group, which Azure deletes with
                      the cluster.
                    type: boolean
                  id:
                    description: >-
                      Its Azure id. A gateway in another cluster takes the addresses over by giving
                      this as publicIpPrefixId.
                    maxLength: 400
                    type: string
                  length:
                    description: Its prefix length, once it exists.
                    format: uint8
                    maximum: 255.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  managed:
                    description: Whether Mooring made it for this gateway.
                    type: boolean
                required:
                - deletedWithCluster
                - id
                - managed
                type: object
              previousPools:
                description: The pools that the addresses are still moving away from.
                items:
                  description: A pool as Azure knows it.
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
                type: array
              privateAddressesStable:
                description: "For a private gateway: whether its addresses outlast the replacement of a node. A scale set's do not."
                nullable: true
                type: boolean
              takeover:
                description: "For a gateway that was kube-egress-gateway's: what `kubectl mooring migrate` has handed to Mooring."
                nullable: true
                properties:
                  leftover:
                    description: Why kube-egress-gateway's load balancer was not deleted, if it was not.
                    nullable: true
                    type: string
                  name:
                    description: >-
                      The name that kube-egress-gateway gave the gateway's ipConfigurations, and its
                      prefix if it made one.
                    pattern: ^egressgateway-[0-9a-f-]{1,64}$
                    type: string
                  stage:
                    description: >-
                      Reversible until `kubectl mooring migrate --finish`, then Finishing, then
                      Finished.
                    enum:
                    - Reversible
                    - Finishing
                    - Finished
                    type: string
                required:
                - name
                - stage
                type: object
            type: object
        required:
        - spec
        title: StaticGatewayConfiguration
        type: object
        x-kubernetes-validations:
        - message: "a gateway cannot be named none: in a pod's annotation that means no gateway"
          rule: self.metadata.name != 'none'
        - message: "this change to spec.publicIpPrefixSize would change the gateway's addresses. To get new ones on purpose, make a gateway under another name and move the pods to it, or set reclaimPolicy: Delete, delete this gateway and make it again"
          rule: >-
            oldSelf.?status.?egressIpPrefix.orValue('') == '' ||
            self.spec.?publicIpPrefixSize.orValue(0) == oldSelf.spec.?publicIpPrefixSize.orValue(0) ||
            self.spec.?publicIpPrefixSize.orValue(0) in [0,
            oldSelf.?status.?prefix.?length.orValue(self.spec.?publicIpPrefixSize.orValue(0))]
        - message: "this change to spec.gatewayVmssProfile.publicIpPrefixSize would change the gateway's addresses. To get new ones on purpose, make a gateway under another name and move the pods to it, or set reclaimPolicy: Delete, delete this gateway and make it again"
          rule: >-
            oldSelf.?status.?egressIpPrefix.orValue('') == '' ||
            self.spec.?gatewayVmssProfile.?publicIpPrefixSize.orValue(0) ==
            oldSelf.spec.?gatewayVmssProfile.?publicIpPrefixSize.orValue(0) ||
            self.spec.?gatewayVmssProfile.?publicIpPrefixSize.orValue(0) in [0,
            oldSelf.?status.?prefix.?length.orValue(self.spec.?gatewayVmssProfile.?publicIpPrefixSize.orValue(0))]
        - message: "this change to spec.publicIpPrefixId would change the gateway's addresses. To get new ones on purpose, make a gateway under another name and move the pods to it, or set reclaimPolicy: Delete, delete this gateway and make it again"
          rule: "oldSelf.?status.?egressIpPrefix.orValue('') == '' || (has(self.spec.publicIpPrefixId) ? self.spec.publicIpPrefixId : '') == (has(oldSelf.spec.publicIpPrefixId) ? oldSelf.spec.publicIpPrefixId : '') || ((has(self.spec.publicIpPrefixId) ? self.spec.publicIpPrefixId : '') == '' ? oldSelf.?status.?prefix.?managed.orValue(false) : has(oldSelf.status.prefix) && self.spec.publicIpPrefixId.trim().lowerAscii() == oldSelf.status.prefix.id.lowerAscii())"
        - message: >-
            naming another pool would change this gateway's private addresses. To take them
            to a pool of virtual machines, list them in spec.privateIpAddresses. To get new
            ones on purpose, make a gateway under another name and move the pods to it, or
            delete this gateway and make it again
          rule: "oldSelf.?status.?egressIpPrefix.orValue('') == '' || self.spec.provisionPublicIps || size(self.spec.?privateIpAddresses.orValue([])) > 0 || (has(self.spec) && has(self.spec.gatewayNodepoolName) ? self.spec.gatewayNodepoolName.trim().lowerAscii() : '') == (has(oldSelf.spec) && has(oldSelf.spec.gatewayNodepoolName) ? oldSelf.spec.gatewayNodepoolName.trim().lowerAscii() : '') && (has(self.spec.gatewayVmssProfile) && has(self.spec.gatewayVmssProfile.vmssName) ? self.spec.gatewayVmssProfile.vmssName.trim().lowerAscii() : '') == (has(oldSelf.spec.gatewayVmssProfile) && has(oldSelf.spec.gatewayVmssProfile.vmssName) ? oldSelf.spec.gatewayVmssProfile.vmssName.trim().lowerAscii() : '')"
        - message: "this change to spec.provisionPublicIps would change the gateway's addresses. To get new ones on purpose, make a gateway under another name and move the pods to it, or set reclaimPolicy: Delete, delete this gateway and make it again"
          rule: >-
            oldSelf.?status.?egressIpPrefix.orValue('') == '' ||
            self.spec.?provisionPublicIps.orValue(true) == oldSelf.spec.?provisionPublicIps.orValue(true) || false
        - message: "this change to spec.publicIpPrefixResourceGroup would change the gateway's addresses. To get new ones on purpose, make a gateway under another name and move the pods to it, or set reclaimPolicy: Delete, delete this gateway and make it again"
          rule: "oldSelf.?status.?egressIpPrefix.orValue('') == '' || (has(self.spec.publicIpPrefixResourceGroup) ? self.spec.publicIpPrefixResourceGroup : '') == (has(oldSelf.spec.publicIpPrefixResourceGroup) ? oldSelf.spec.publicIpPrefixResourceGroup : '') || false"
    served: true
    storage: true
    subresources:
      status: {}
