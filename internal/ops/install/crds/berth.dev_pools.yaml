---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: pools.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Pool
    listKind: PoolList
    plural: pools
    singular: pool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.addresses
      name: Addresses
      type: string
    - jsonPath: .spec.announce
      name: Announce
      type: string
    - jsonPath: .status.used
      name: Used
      type: integer
    - jsonPath: .status.free
      name: Free
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Pool is a set of addresses that berth may give to Services.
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
            description: PoolSpec says which addresses a Pool has, who may use them
              and how they are announced.
            properties:
              addresses:
                description: |-
                  Addresses lists CIDRs, first-last ranges and single addresses, of either IP family.
                  A large range costs no more than a small one.
                items:
                  maxLength: 100
                  type: string
                maxItems: 1024
                minItems: 1
                type: array
              announce:
                default:
                - l2
                description: |-
                  Announce says how the network learns of the addresses: l2 (ARP and NDP), bgp, or both.
                  Use [none] if something else routes the addresses to the nodes.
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
              bgpAdvertisements:
                description: |-
                  BGPAdvertisements chooses the routers, communities and prefix lengths for announce: [bgp].
                  By default each address is advertised as a host route to every BGPRouter.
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
                      description: LocalPreference is the LOCAL_PREF attribute for
                        iBGP sessions. The default is 100.
                      format: int64
                      maximum: 4294967295
                      minimum: 0
                      type: integer
                    nodeSelectors:
                      description: NodeSelectors limits this advertisement to nodes
                        that match any of these selectors.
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
                      description: |-
                        PrefixLengthIPv4 advertises the prefix of this length around each IPv4 address in use. The whole
                        prefix must be in the Pool. The default is 32.
                      format: int32
                      maximum: 32
                      minimum: 1
                      type: integer
                    prefixLengthIPv6:
                      description: |-
                        PrefixLengthIPv6 advertises the prefix of this length around each IPv6 address in use. The whole
                        prefix must be in the Pool. The default is 128.
                      format: int32
                      maximum: 128
                      minimum: 1
                      type: integer
                    routers:
                      description: Routers names the BGPRouters to advertise to. The
                        default is all of them.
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
                  FailoverTimeout raises the minimum time that a node may be silent before its addresses move,
                  from 50ms to 1m. By default berth adapts that time to the network.
                maxLength: 16
                type: string
                x-kubernetes-validations:
                - message: write a duration from 50ms to 1m, such as 500ms or 2s
                  rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m))+$') && duration(self)
                    >= duration('50ms') && duration(self) <= duration('1m')
              interfaces:
                description: |-
                  Interfaces names the interfaces to announce on. Each node uses one of those that it has.
                  By default a node uses the interface whose subnet contains the address.
                items:
                  maxLength: 15
                  type: string
                maxItems: 32
                type: array
              manual:
                description: Manual reserves the addresses for Services that ask for
                  this Pool or for one of its addresses.
                type: boolean
              namespaceSelectors:
                description: NamespaceSelectors also lets the namespaces that match
                  any of these selectors use the Pool.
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
              namespaces:
                description: |-
                  Namespaces lists the namespaces that may use the Pool. If neither this nor
                  namespaceSelectors is set, all namespaces may.
                items:
                  maxLength: 63
                  type: string
                maxItems: 1024
                type: array
              nodeSelectors:
                description: NodeSelectors limits announcing to nodes that match any
                  of these selectors. By default all nodes announce.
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
              priority:
                description: Priority orders the Pools that match a Service. The highest
                  comes first, and the default is 0.
                format: int32
                type: integer
              serviceSelectors:
                description: ServiceSelectors limits the Pool to Services whose labels
                  match any of these selectors.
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
              shareAcrossNamespaces:
                description: ShareAcrossNamespaces lets Services of different namespaces
                  share an address.
                type: boolean
              skipEdgeAddresses:
                description: SkipEdgeAddresses leaves out IPv4 addresses that end
                  in .0 or .255, which some devices mishandle.
                type: boolean
              steering:
                description: |-
                  Steering is Auto or Off. With Auto, the default, the node that holds a layer-2 address passes each
                  connection to a node that has a pod, wherever test packets show that this works. Connections then
                  survive a move of the address. With Off, all traffic passes through kube-proxy on the holder.
                  YAML reads an unquoted Off as false, so false means Off too.
                enum:
                - Auto
                - "Off"
                - false
                x-kubernetes-preserve-unknown-fields: true
            required:
            - addresses
            type: object
          status:
            description: PoolStatus is a Pool's use and health.
            properties:
              conditions:
                description: Conditions holds the condition Ready.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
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
              free:
                description: Free counts the free addresses. It is a decimal string,
                  because an IPv6 pool overflows an integer.
                type: string
              skipped:
                description: Skipped lists addresses of the Pool that berth does not
                  allocate, because something else has them.
                items:
                  description: SkippedAddress is an address that berth will not hand
                    out.
                  properties:
                    address:
                      description: Address is the address that is skipped.
                      type: string
                    owner:
                      description: Owner names the node, gateway or machine that has
                        the address.
                      type: string
                  required:
                  - address
                  - owner
                  type: object
                maxItems: 256
                type: array
              used:
                description: Used counts the addresses that Services have.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
