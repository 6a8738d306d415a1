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
          Address is the allocation of one pool address to one or more Services. The controller writes it, and the
          agents announce the address from it. Its name is the IP address, so the API server refuses a second
          allocation of the same address. Do not edit it.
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
                description: Address is the IPv4 or IPv6 address. It cannot change.
                maxLength: 45
                type: string
                x-kubernetes-validations:
                - message: an Address is named for its address, which cannot change
                  rule: self == oldSelf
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
              apiServer:
                description: APIServer is true for the API server's address. berth
                  vip announces that address, and the agents do not.
                type: boolean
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
              neverOnExcludedNodes:
                description: |-
                  NeverOnExcludedNodes keeps the address off nodes with the label
                  node.kubernetes.io/exclude-from-external-load-balancers, even if no other node can serve it.
                type: boolean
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
              pool:
                description: Pool names the Pool that the address came from. That
                  Pool may no longer exist.
                type: string
              published:
                description: |-
                  Published is set before the address first reaches a Service's status. Until
                  then berth may still choose another address, if another host answers for this one.
                type: boolean
              services:
                description: Services lists the Services that use the address.
                items:
                  description: ServiceUse is one Service's use of an address.
                  properties:
                    healthCheckNodePort:
                      description: HealthCheckNodePort is the port on which kube-proxy
                        reports whether the node has an endpoint.
                      format: int32
                      type: integer
                    local:
                      description: 'Local is true if the Service has externalTrafficPolicy:
                        Local.'
                      type: boolean
                    name:
                      description: Name is the Service's name.
                      type: string
                    namespace:
                      description: Namespace is the Service's namespace.
                      type: string
                    ports:
                      description: Ports lists the Service's ports.
                      items:
                        description: ServicePort is a port that a Service declares.
                        properties:
                          name:
                            description: Name is the port's name, by which it is matched
                              to a port of an EndpointSlice.
                            type: string
                          nodePort:
                            description: NodePort is the port's node port, if it has
                              one.
                            format: int32
                            type: integer
                          port:
                            description: Port is the port that clients connect to.
                            format: int32
                            type: integer
                          protocol:
                            description: Protocol is the transport protocol.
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
                    sessionAffinity:
                      description: |-
                        SessionAffinity is the Service's sessionAffinity. If it is empty, an older controller wrote the
                        object without the ports' names, and the agents do not steer the Service.
                      enum:
                      - None
                      - ClientIP
                      type: string
                    sessionAffinityTimeoutSeconds:
                      description: 'SessionAffinityTimeoutSeconds is the Service''s
                        timeout for sessionAffinity: ClientIP.'
                      format: int32
                      type: integer
                    sourceRanges:
                      description: |-
                        SourceRanges lists the CIDRs of the clients that may connect. If it is empty, all may. Otherwise no
                        client may connect by an IP family that has no range in the list.
                      items:
                        type: string
                      type: array
                    uid:
                      description: UID is the Service's UID.
                      type: string
                  required:
                  - name
                  - namespace
                  type: object
                maxItems: 1024
                type: array
              shareKey:
                description: ShareKey is the value of berth.dev/share with which other
                  Services may use this address too.
                type: string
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
            - address
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
