---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: addresses.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Address
    listKind: AddressList
    plural: addresses
    singular: address
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.address
      name: Address
      type: string
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .spec.services[0].namespace
      name: Namespace
      type: string
    - jsonPath: .spec.services[0].name
      name: Service
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Address records who has a pool address. The controller writes it and agents
          announce from it. It is named for the address, so creating it is the lock.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: AddressSpec is all that an agent needs to hold an address.
            properties:
              address:
                maxLength: 45
                type: string
                x-kubernetes-validations:
                - message: an Address is named for its address, which cannot change
                  rule: self == oldSelf
              announce:
                default:
                - l2
                description: Announce lists l2 (ARP and NDP) and bgp, or is [none]
                  when something else routes the addresses.
                items:
                  description: Announcement is a way of telling the network where
                    an address is.
                  enum:
                  - l2
                  - bgp
                  - none
                  maxLength: 8
                  type: string
                maxItems: 3
                minItems: 1
                type: array
                x-kubernetes-list-type: set
                x-kubernetes-validations:
                - message: 'none stands alone: write [none], or leave it out'
                  rule: '!self.exists(a, a == ''none'') || size(self) == 1'
              apiServer:
                description: APIServer marks the address that berth vip holds. Agents
                  leave it alone.
                type: boolean
              bgpAdvertisements:
                description: BGPAdvertisements says how bgp announces. Without it,
                  each address goes alone to every BGPRouter.
                items:
                  description: BGPAdvertisement says to which routers a Pool's addresses
                    go, and how.
                  properties:
                    communities:
                      description: |-
                        Communities lists standard (64496:1) and large (64496:1:2) communities,
                        or no-export, no-advertise, no-export-subconfed, no-peer, blackhole and graceful-shutdown.
                      items:
                        maxLength: 48
                        type: string
                      maxItems: 32
                      type: array
                    localPreference:
                      description: LocalPreference is sent to routers of the nodes'
                        own AS, 100 unless set.
                      format: int64
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    nodeSelectors:
                      description: NodeSelectors limits this advertisement to nodes
                        that match any selector.
                      items:
                        description: |-
                          A label selector is a label query over a set of resources. The result of matchLabels and
                          matchExpressions are ANDed. An empty label selector matches all objects. A null
                          label selector matches no objects.
                        properties:
                          matchExpressions:
                            description: matchExpressions is a list of label selector
                              requirements. The requirements are ANDed.
                            items:
                              description: |-
                                A label selector requirement is a selector that contains values, a key, and an operator that
                                relates the key and values.
                              properties:
                                key:
                                  description: key is the label key that the selector
                                    applies to.
                                  type: string
                                operator:
                                  description: |-
                                    operator represents a key's relationship to a set of values.
                                    Valid operators are In, NotIn, Exists and DoesNotExist.
                                  type: string
                                values:
                                  description: |-
                                    values is an array of string values. If the operator is In or NotIn,
                                    the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                    the values array must be empty. This array is replaced during a strategic
                                    merge patch.
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: |-
                              matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                              map is equivalent to an element of matchExpressions, whose key field is "key", the
                              operator is "In", and the values array contains only "value". The requirements are ANDed.
                            type: object
                        type: object
                        x-kubernetes-map-type: atomic
                      maxItems: 32
                      type: array
                    prefixLengthIPv4:
                      description: PrefixLengthIPv4 advertises the prefix of this
                        length around each IPv4 address, 32 unless set.
                      format: int32
                      maximum: 32
                      minimum: 1
                      type: integer
                    prefixLengthIPv6:
                      description: PrefixLengthIPv6 advertises the prefix of this
                        length around each IPv6 address, 128 unless set.
                      format: int32
                      maximum: 128
                      minimum: 1
                      type: integer
                    routers:
                      description: Routers names the BGPRouters to advertise to. Without
                        it, all are.
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 64
                      type: array
                  type: object
                maxItems: 8
                type: array
              failoverTimeout:
                description: |-
                  FailoverTimeout is the least time a holder must be silent before its addresses move.
                  Without it, berth adapts to the link.
                maxLength: 16
                type: string
                x-kubernetes-validations:
                - message: write a duration from 50ms to 1m, such as 500ms or 2s
                  rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m))+$') && duration(self)
                    >= duration('50ms') && duration(self) <= duration('1m')
              interfaces:
                description: |-
                  Interfaces names the links to announce on; a node uses one of those it has.
                  Without it, a node uses the link whose subnet holds the address.
                items:
                  maxLength: 15
                  type: string
                maxItems: 32
                type: array
              neverOnExcludedNodes:
                description: NeverOnExcludedNodes keeps the address off nodes with
                  the exclusion label even if no other is left.
                type: boolean
              nodeSelectors:
                description: NodeSelectors limits announcing to nodes that match any
                  selector.
                items:
                  description: |-
                    A label selector is a label query over a set of resources. The result of matchLabels and
                    matchExpressions are ANDed. An empty label selector matches all objects. A null
                    label selector matches no objects.
                  properties:
                    matchExpressions:
                      description: matchExpressions is a list of label selector requirements.
                        The requirements are ANDed.
                      items:
                        description: |-
                          A label selector requirement is a selector that contains values, a key, and an operator that
                          relates the key and values.
                        properties:
                          key:
                            description: key is the label key that the selector applies
                              to.
                            type: string
                          operator:
                            description: |-
                              operator represents a key's relationship to a set of values.
                              Valid operators are In, NotIn, Exists and DoesNotExist.
                            type: string
                          values:
                            description: |-
                              values is an array of string values. If the operator is In or NotIn,
                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                              the values array must be empty. This array is replaced during a strategic
                              merge patch.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: |-
                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 32
                type: array
              pool:
                description: Pool is where the address came from. It may no longer
                  exist.
                type: string
              published:
                description: |-
                  Published is set before the address first reaches a Service's status. Until
                  then berth may still swap it for another, if some machine answers for it.
                type: boolean
              services:
                description: Services lists the users of the address.
                items:
                  description: ServiceUse is one Service's use of an address.
                  properties:
                    healthCheckNodePort:
                      description: HealthCheckNodePort is where kube-proxy says whether
                        it has a local endpoint.
                      format: int32
                      type: integer
                    local:
                      description: Local is true under externalTrafficPolicy Local.
                      type: boolean
                    name:
                      type: string
                    namespace:
                      type: string
                    ports:
                      items:
                        description: ServicePort is a port that a Service declares.
                        properties:
                          nodePort:
                            format: int32
                            type: integer
                          port:
                            format: int32
                            type: integer
                          protocol:
                            enum:
                            - TCP
                            - UDP
                            - SCTP
                            type: string
                        required:
                        - port
                        - protocol
                        type: object
                      type: array
                    sourceRanges:
                      description: |-
                        SourceRanges lists the only clients that agents admit. A family with no
                        range in a list that is not empty admits nobody.
                      items:
                        type: string
                      type: array
                    uid:
                      type: string
                  required:
                  - name
                  - namespace
                  type: object
                maxItems: 1024
                type: array
              shareKey:
                description: ShareKey is the key under which further Services may
                  join.
                type: string
            required:
            - address
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
