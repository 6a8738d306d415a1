---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: nodeservices.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: NodeService
    listKind: NodeServiceList
    plural: nodeservices
    singular: nodeservice
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.service.ports[*].port
      name: Ports
      type: string
    - jsonPath: .spec.forward
      name: Forwarded
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          NodeService records that a Service is served on the nodes' own addresses.
          The controller writes it with the name NAMESPACE.NAME, and the agents derive their rules from it.
          Do not edit it.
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
            description: NodeServiceSpec is all that an agent needs to serve a Service
              on its node's address.
            properties:
              addresses:
                description: Addresses lists the nodes that should serve. The Service's
                  status lists those that do.
                items:
                  description: NodeAddress is the address that clients use to reach
                    a node.
                  properties:
                    address:
                      description: Address is the address that clients use.
                      type: string
                    node:
                      description: Node is the node's name.
                      type: string
                    private:
                      description: Private is the node's own address, when Address
                        is NATed to it.
                      type: string
                  required:
                  - address
                  - node
                  type: object
                type: array
              forward:
                description: |-
                  Forward tells the agents to pass each port on to its node port, so that the
                  addresses can be published with ipMode Proxy.
                type: boolean
              podPorts:
                description: |-
                  PodPorts lists the ports that the Service's own pods have as host ports. An agent
                  leaves any other port to a program of the host that begins to listen on it.
                items:
                  description: ServicePort is a port that a Service declares.
                  properties:
                    name:
                      description: Name is the port's name, by which it is matched
                        to a port of an EndpointSlice.
                      type: string
                    nodePort:
                      description: NodePort is the port's node port, if it has one.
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
              service:
                description: Service describes the Service.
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
            required:
            - service
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
