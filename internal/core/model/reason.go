package model

// Reason says why a Service, a Pool or a BGPRouter is or is not ready. It appears in conditions and Events,
// and its values never change.
//
// The comments below become docs/reference/reasons.md. Each has the form "NAME: MEANING", with an optional
// "Fix: REMEDY". The first sentence above each group is its heading.
type Reason string

// The Service works. The condition's status is True.
const (
	// ReasonServing: The Service has its address, and a node serves it. The message also says if
	// [connections will not survive a move](../guides/status.md#when-connections-will-not-survive-a-move).
	ReasonServing Reason = "Serving"
	// ReasonAllocated: The Pool has `announce: [none]`, so berth only allocates the address.
	// Fix: Route the address to the nodes yourself.
	ReasonAllocated Reason = "Allocated"
	// ReasonUnknownAnnotation: The Service has an annotation that has no effect.
	// Fix: Correct or remove it.
	ReasonUnknownAnnotation Reason = "UnknownAnnotation"
	// ReasonOutsidePool: The address is no longer in any Pool. The Service keeps it.
	// Fix: Add it to a Pool again, or run `berth move`.
	ReasonOutsidePool Reason = "OutsidePool"
	// ReasonFamilyMissing: A `PreferDualStack` Service has an address of only one IP family.
	// Fix: Add a Pool or a node address of the other family.
	ReasonFamilyMissing Reason = "FamilyMissing"
	// ReasonExcludedNodesUsed: Only nodes with the label `node.kubernetes.io/exclude-from-external-load-balancers`
	// can serve, so berth uses them.
	// Fix: Remove the label from a node, or leave things as they are.
	ReasonExcludedNodesUsed Reason = "ExcludedNodesUsed"
	// ReasonSomeNodesSkipped: A node has no agent, uses the port itself, or cannot forward it.
	// Fix: See the message.
	ReasonSomeNodesSkipped Reason = "SomeNodesSkipped"
	// ReasonAsymmetricRoute: Strict reverse-path filtering drops the packets of clients on other subnets.
	// Fix: Set `rp_filter` to 2 on that interface.
	ReasonAsymmetricRoute Reason = "AsymmetricRoute"
	// ReasonPoolNotApplied: An edit of the Pool would stop the address from working, so berth still announces it
	// as before.
	// Fix: Correct the Pool as the message says.
	ReasonPoolNotApplied Reason = "PoolNotApplied"
	// ReasonWirelessLink: The address is announced on Wi-Fi, which may not carry it.
	// Fix: Use a cable, or node addresses.
	ReasonWirelessLink Reason = "WirelessLink"
	// ReasonNodeProblem: A node cannot deliver the Service's traffic and other nodes serve instead, an agent reports
	// another fault, or a Node's annotation is wrong.
	// Fix: See the message.
	ReasonNodeProblem Reason = "NodeProblem"
)

// The Service does not work. The condition's status is False: the Service is pending, lacks what it asks for,
// or does not answer.
const (
	// ReasonInvalidRequest: An annotation or field is malformed, is misspelled, or contradicts another.
	// Fix: Correct it.
	ReasonInvalidRequest Reason = "InvalidRequest"
	// ReasonNoPool: The Pool does not exist, or no Pool matches the Service.
	// Fix: Create a Pool, or let the Service use one.
	ReasonNoPool Reason = "NoPool"
	// ReasonPoolNotAllowed: The Pool does not allow this namespace or these labels.
	// Fix: Change the Pool's namespaces or selectors, or use another Pool.
	ReasonPoolNotAllowed Reason = "PoolNotAllowed"
	// ReasonPoolExhausted: No address is free.
	// Fix: Add addresses to the Pool, or share an address.
	ReasonPoolExhausted Reason = "PoolExhausted"
	// ReasonAddressNotInPool: No Pool contains the requested address, or the address that another load balancer left
	// in the status.
	// Fix: Add it to a Pool, or ask for another address.
	ReasonAddressNotInPool Reason = "AddressNotInPool"
	// ReasonAddressInUse: A Service, a node, a pod, a gateway or the API server has the address, or it is in the
	// Service CIDR or a pod CIDR.
	// Fix: Ask for another address, or share it.
	ReasonAddressInUse Reason = "AddressInUse"
	// ReasonAddressConflict: Another host answers for the address, and the message has its MAC address. Or a pod or
	// a cluster IP has the same address.
	// Fix: Give that host or the Service another address.
	ReasonAddressConflict Reason = "AddressConflict"
	// ReasonCannotShare: The Services' ports, namespaces or traffic policies do not allow sharing.
	// Fix: See [the conditions](../guides/tcp-and-udp.md#when-services-can-share).
	ReasonCannotShare Reason = "CannotShare"
	// ReasonPortInUse: The host, a pod or another Service uses the port on the nodes. The Service's other ports
	// [usually keep working](../guides/node-addresses.md#ports).
	// Fix: Use another port, or a Pool.
	ReasonPortInUse Reason = "PortInUse"
	// ReasonNoPrivateAddress: The Service is internal, and only public addresses are available.
	// Fix: Create a Pool of private addresses.
	ReasonNoPrivateAddress Reason = "NoPrivateAddress"
	// ReasonNoCloud: The Service asks for the method `cloud`, and no cloud is configured.
	// Fix: Install with `--cloud`, or use another method.
	ReasonNoCloud Reason = "NoCloud"
	// ReasonUnsupported: The method, or the cluster's [data plane](../guides/data-planes.md), cannot do what the
	// Service or Pool asks for.
	// Fix: See the message.
	ReasonUnsupported Reason = "Unsupported"
	// ReasonNoAgent: No agent has reported.
	// Fix: Look at the pods in `berth-system`.
	ReasonNoAgent Reason = "NoAgent"
	// ReasonNoEligibleNode: No node is ready, selected, allowed, and of the right IP family.
	// Fix: See the message.
	ReasonNoEligibleNode Reason = "NoEligibleNode"
	// ReasonNoNodeOnSubnet: No node has an interface on the address's subnet.
	// Fix: Use addresses of the nodes' subnet, or set the Pool's `interfaces`.
	ReasonNoNodeOnSubnet Reason = "NoNodeOnSubnet"
	// ReasonAnnouncing: The address is allocated, and no agent announces it yet.
	// Fix: If this lasts, check that the agents run the controller's version, and read their logs.
	ReasonAnnouncing Reason = "Announcing"
	// ReasonUnanswered: No node answers for the address.
	// Fix: Repair the node, interface, agent or kube-proxy that the message names.
	ReasonUnanswered Reason = "Unanswered"
	// ReasonNotDelivered: The nodes that serve the address have tested the path to the Service's pods, and it does
	// not work. The message names a node and the cause.
	// Fix: Repair that cause. If every node reports it, look at the pods and their NetworkPolicies.
	ReasonNotDelivered Reason = "NotDelivered"
	// ReasonNoRouter: The Pool announces by BGP, and no BGPRouter exists, or none carries the address's IP family.
	// Fix: Create a BGPRouter, or enable the family on the router.
	ReasonNoRouter Reason = "NoRouter"
	// ReasonSessionDown: No node has a BGP session with the router.
	// Fix: See the message, and [the session states](../guides/bgp.md#when-a-session-is-down).
	ReasonSessionDown Reason = "SessionDown"
	// ReasonNoEndpoints: The Service has `externalTrafficPolicy: Local`, and no serving node has one of its pods.
	// Fix: Repair the pods or the selector. On a shared address, see the message.
	ReasonNoEndpoints Reason = "NoEndpoints"
	// ReasonRivalController: Another load balancer controller also writes the Service's status.
	// Fix: Turn it off as the message says.
	ReasonRivalController Reason = "RivalController"
	// ReasonRecordRefused: The API server refuses to store the Service's Address or NodeService.
	// Fix: Remove the admission policy that refuses it, or run `berth install`.
	ReasonRecordRefused Reason = "RecordRefused"
)

// Cloud load balancers. Only a Service with the method `cloud` has these reasons.
const (
	// ReasonProvisioning: The cloud is creating the load balancer.
	// Fix: Wait.
	ReasonProvisioning Reason = "Provisioning"
	// ReasonCloudDenied: The credentials are missing, are refused, or lack a permission.
	// Fix: [Replace the credentials](../guides/clouds.md#credentials).
	ReasonCloudDenied Reason = "CloudDenied"
	// ReasonCloudQuota: The account has reached a limit.
	// Fix: Raise the quota, or delete resources that you do not use.
	ReasonCloudQuota Reason = "CloudQuota"
	// ReasonCloudError: Calls to the cloud have failed for ten seconds. berth keeps trying.
	// Fix: See the message, and the cloud's status page.
	ReasonCloudError Reason = "CloudError"
	// ReasonCloudThrottled: The cloud has rate-limited berth for ten seconds. berth keeps trying.
	// Fix: Wait.
	ReasonCloudThrottled Reason = "CloudThrottled"
	// ReasonNotAllowed: The Service names an existing cloud resource that it may not use.
	// Fix: Ask an administrator to [approve it](../guides/clouds.md#use-an-existing-resource).
	ReasonNotAllowed Reason = "NotAllowed"
	// ReasonNoCertificate: A TLS Secret is missing or invalid, or berth has no permission to read it.
	// Fix: See the message.
	ReasonNoCertificate Reason = "NoCertificate"
	// ReasonNoSubnet: No subnet is suitable for the load balancer.
	// Fix: The message says what is wrong with each.
	ReasonNoSubnet Reason = "NoSubnet"
	// ReasonUnmanaged: berth cannot take over the Service's load balancer, and leaves it as it is.
	// Fix: See the message, and your cloud's guide.
	ReasonUnmanaged Reason = "Unmanaged"
)

// Pools. A Pool has the condition `Ready`, and no Events. Besides the reasons below, it can have `PoolExhausted`
// (with the status True), `NoAgent`, `NoEligibleNode`, `NoNodeOnSubnet`, `NoRouter`, `SessionDown` and
// `InvalidRouter`. A Service that asks for an invalid Pool gets that Pool's reason.
const (
	// ReasonAvailable: The Pool has free addresses.
	ReasonAvailable Reason = "Available"
	// ReasonInvalidPool: A range, selector or BGP advertisement is wrong. berth allocates nothing from the Pool.
	// Fix: Correct it.
	ReasonInvalidPool Reason = "InvalidPool"
	// ReasonPoolsOverlap: A Pool that was created or edited earlier has some of the addresses. berth allocates
	// nothing from this one.
	// Fix: Remove those addresses from one of the two.
	ReasonPoolsOverlap Reason = "PoolsOverlap"
	// ReasonOverlapsCluster: Some addresses belong to the cluster's Services or pods, so berth skips them. The status
	// is True while others are free.
	// Fix: Remove those addresses from the Pool.
	ReasonOverlapsCluster Reason = "OverlapsCluster"
)

// BGPRouters. A BGPRouter has the condition `Ready`, and no Events. Besides the reasons below, it can have
// `SessionDown`, `NoAgent`, `NoEligibleNode` and `NodeProblem` (with the status True).
const (
	// ReasonEstablished: Every selected node has a session.
	ReasonEstablished Reason = "Established"
	// ReasonSomeSessionsDown: Some nodes have no session. The status is True.
	// Fix: See the message.
	ReasonSomeSessionsDown Reason = "SomeSessionsDown"
	// ReasonBFDDown: The router does not answer BFD. The status is True.
	// Fix: Enable BFD on the router.
	ReasonBFDDown Reason = "BFDDown"
	// ReasonInvalidRouter: A field is malformed. Nodes that had a session keep their last valid settings.
	// Fix: Correct it.
	ReasonInvalidRouter Reason = "InvalidRouter"
)
