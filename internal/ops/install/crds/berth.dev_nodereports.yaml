---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: nodereports.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: NodeReport
    listKind: NodeReportList
    plural: nodereports
    singular: nodereport
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .report.version
      name: Version
      type: string
    - jsonPath: .report.proxy.forwarding
      name: Forwarding
      type: boolean
    - jsonPath: .report.held
      name: Holds
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          NodeReport is the state of one node as its agent sees it. It has the node's name and is owned by the Node.
          Only that node's agent writes it, and only when something changes.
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
          report:
            description: Report is the body of a NodeReport.
            properties:
              advertised:
                description: |-
                  Advertised lists the addresses that this node advertises to any router.
                  It has the same form as held.
                items:
                  type: string
                maxItems: 16384
                type: array
              apiAddresses:
                description: APIAddresses lists the addresses that berth vip serves
                  on this node's network segments.
                items:
                  type: string
                maxItems: 16
                type: array
              deliveryFaults:
                description: DeliveryFaults lists the traffic that this node cannot
                  deliver to a pod, by cause.
                items:
                  description: DeliveryFault is one cause for which a node cannot
                    deliver some Services' traffic.
                  properties:
                    addresses:
                      description: Addresses lists the affected pool addresses, singly
                        or as first-last ranges.
                      items:
                        type: string
                      maxItems: 16384
                      type: array
                    confirmed:
                      description: |-
                        Confirmed is true once the fault has lasted long enough for the other nodes to have
                        tested the same Services. The node then gives them up to any node that lists no fault for them.
                      type: boolean
                    family:
                      description: Family is the IP family that is affected.
                      enum:
                      - IPv4
                      - IPv6
                      type: string
                    message:
                      description: Message gives the cause and the fix.
                      maxLength: 1024
                      type: string
                    reason:
                      description: Reason is a stable name for the cause.
                      maxLength: 64
                      type: string
                    services:
                      description: Services lists the affected Services on node addresses,
                        as NAMESPACE/NAME.
                      items:
                        type: string
                      maxItems: 4096
                      type: array
                  required:
                  - family
                  - message
                  - reason
                  type: object
                maxItems: 64
                type: array
              foreign:
                description: |-
                  Foreign lists allocated addresses for which another host answers ARP or NDP. A node whose agent
                  this node cannot hear counts as another host.
                items:
                  description: ConflictingHost is another host that answers ARP or
                    NDP for an allocated address.
                  properties:
                    address:
                      description: Address is the allocated address.
                      type: string
                    mac:
                      description: MAC is the other host's hardware address.
                      type: string
                  required:
                  - address
                  - mac
                  type: object
                maxItems: 256
                type: array
              forwardedPorts:
                description: |-
                  ForwardedPorts lists the Service ports that the agent passes on to node ports: those
                  of this node's addresses, and those of the API server's address.
                items:
                  description: ForwardedPort is a port that the agent passes on to
                    a node port.
                  properties:
                    address:
                      description: Address is the address in the Service's status.
                      type: string
                    port:
                      description: Port is the Service's port.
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
                  - address
                  - port
                  - protocol
                  type: object
                maxItems: 12288
                type: array
              held:
                description: Held lists the addresses that this node answers for,
                  singly or as first-last ranges.
                items:
                  type: string
                maxItems: 16384
                type: array
              heldAPIAddresses:
                description: HeldAPIAddresses lists the addresses that berth vip holds
                  on this node.
                items:
                  type: string
                maxItems: 16
                type: array
              hostPorts:
                description: HostPorts lists the listeners that other machines can
                  reach.
                items:
                  description: HostPort is a listener on the node.
                  properties:
                    address:
                      description: Address is the address that is listened on. It
                        is empty for a listener on every address.
                      type: string
                    port:
                      description: Port is the port that is listened on.
                      format: int32
                      type: integer
                    process:
                      description: Process names the listening process, if the agent
                        can see it.
                      type: string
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
                maxItems: 4096
                type: array
              links:
                description: Interfaces lists the network interfaces that could carry
                  an address.
                items:
                  description: Interface is a network interface.
                  properties:
                    addresses:
                      description: Addresses lists the node's own addresses, with
                        their prefix lengths.
                      items:
                        type: string
                      type: array
                    defaultRoute:
                      description: DefaultRoute is true if a default route leaves
                        by this interface.
                      type: boolean
                    gateways:
                      description: Gateways lists the routers that the node uses on
                        this interface.
                      items:
                        type: string
                      type: array
                    mac:
                      description: MAC is the hardware address. It is empty on an
                        interface with no ARP, such as a tunnel.
                      type: string
                    name:
                      description: Name is the interface's name.
                      type: string
                    strictReversePath:
                      description: StrictReversePath is true if rp_filter is 1 on
                        this interface.
                      type: boolean
                    subnets:
                      description: Subnets lists the prefixes that the node reaches
                        on this interface with no router.
                      items:
                        type: string
                      type: array
                    temporaryAddresses:
                      description: 'TemporaryAddresses lists the addresses that will
                        not last: IPv6 privacy addresses and deprecated ones.'
                      items:
                        type: string
                      type: array
                    up:
                      description: Up is true while the interface is up and has a
                        carrier.
                      type: boolean
                    wireless:
                      description: Wireless is true for Wi-Fi.
                      type: boolean
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
              listsForwardedPorts:
                description: ListsForwardedPorts is false for an agent built from
                  d1ad2a4, which forwards ports without listing them.
                type: boolean
              problems:
                description: Problems lists what is wrong on the node.
                items:
                  description: Problem is something wrong on a node.
                  properties:
                    link:
                      description: Interface names an interface, if only the addresses
                        on that interface are affected.
                      type: string
                    message:
                      description: Message gives the cause and the fix.
                      maxLength: 1024
                      type: string
                    reason:
                      description: Reason is a stable name for the cause.
                      maxLength: 64
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                maxItems: 64
                type: array
              product:
                description: Product is the machine's DMI product name.
                maxLength: 64
                type: string
              proxy:
                description: Proxy describes kube-proxy or its replacement on this
                  node.
                properties:
                  forwarding:
                    description: Forwarding is true while the node can pass traffic
                      to Services.
                    type: boolean
                  mode:
                    description: |-
                      Mode is kube-proxy's mode (iptables, nftables or ipvs), or what replaces kube-proxy
                      (kube-router, cilium or calico-ebpf). It is empty if unknown.
                    type: string
                type: object
              retired:
                description: Retired is true once the agent has cleaned the node,
                  as the annotation berth.dev/retire asks.
                type: boolean
              sessions:
                description: Sessions lists the node's BGP sessions.
                items:
                  description: RouterSession is the node's session with one BGPRouter.
                  properties:
                    bfd:
                      description: BFD is Up or Down, or empty if the BGPRouter does
                        not use BFD.
                      maxLength: 16
                      type: string
                    families:
                      description: Families lists the families whose routes the session
                        carries.
                      items:
                        type: string
                      maxItems: 2
                      type: array
                    gracefulRestart:
                      description: GracefulRestart is true if the router has agreed
                        to keep the routes while the agent restarts.
                      type: boolean
                    localAddress:
                      description: LocalAddress is the address that the node connects
                        from.
                      maxLength: 64
                      type: string
                    message:
                      description: Message gives the cause and the fix.
                      maxLength: 1024
                      type: string
                    router:
                      description: Router is the BGPRouter's name.
                      type: string
                    state:
                      description: State is Established, or a stable name for the
                        reason why the session is down.
                      maxLength: 64
                      type: string
                  required:
                  - router
                  - state
                  type: object
                maxItems: 64
                type: array
              steering:
                description: Steering has an entry for each interface and IP family
                  on which the node has layer-2 addresses to steer.
                items:
                  description: SteeringReport is the state of steering on one interface
                    of a node, for one IP family.
                  properties:
                    declined:
                      description: Declined lists the addresses for which this node
                        takes no new connections, singly or as first-last ranges.
                      items:
                        type: string
                      maxItems: 16384
                      type: array
                    down:
                      description: Down lists the peers that do not answer now.
                      items:
                        type: string
                      maxItems: 256
                      type: array
                    failed:
                      description: Failed lists the nodes whose agents this node hears,
                        and that its test packets do not reach.
                      items:
                        type: string
                      maxItems: 256
                      type: array
                    family:
                      description: Family is the IP family.
                      enum:
                      - IPv4
                      - IPv6
                      type: string
                    interface:
                      description: Interface is the interface's name.
                      type: string
                    message:
                      description: Message gives that cause and the fix.
                      maxLength: 1024
                      type: string
                    peers:
                      description: Peers lists the other nodes that this node's test
                        packets have reached. It steers only to those.
                      items:
                        type: string
                      maxItems: 256
                      type: array
                    reason:
                      description: Reason is a stable name for the cause, if this
                        node cannot steer here at all.
                      maxLength: 64
                      type: string
                  required:
                  - family
                  - interface
                  type: object
                maxItems: 64
                type: array
              unanswered:
                description: |-
                  Unanswered lists allocated addresses for which no host answers, and which this node cannot take.
                  It has the same form as held.
                items:
                  type: string
                maxItems: 16384
                type: array
              unreachableNodes:
                description: UnreachableNodes lists the nodes whose pods this node
                  avoids, because they have stopped answering.
                items:
                  type: string
                maxItems: 256
                type: array
              vendor:
                description: Vendor is the machine's DMI system vendor, by which berth
                  recognizes a cloud.
                maxLength: 64
                type: string
              version:
                description: Version is the agent's release.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
