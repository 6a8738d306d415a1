package status

import (
	"cmp"
	"slices"

	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/core/plan"
)

// Build returns the report for a snapshot of a cluster. leader names the holder of the controller's Lease, and is
// empty if no controller is running.
func Build(snapshot model.Snapshot, options plan.Options, leader string) Report {
	cluster := plan.NewCluster(snapshot, options)
	return Report{
		SchemaVersion: schemaVersion,
		Controller:    Controller{Running: leader != "", Leader: leader},
		Services:      buildServices(cluster, snapshot),
		Pools:         buildPools(snapshot.Pools),
		Routers:       buildRouters(cluster),
		NodeProblems:  buildNodeProblems(snapshot.Reports),
	}
}

// serviceBuilder holds the indexes that the entry of each Service is built from.
type serviceBuilder struct {
	cluster *plan.Cluster
	// nodeAddresses has the addresses of each Service that is served on the nodes' own addresses.
	nodeAddresses map[model.Key][]model.NodeAddress
	isUnreachable map[string]bool
}

func buildServices(cluster *plan.Cluster, snapshot model.Snapshot) []Service {
	builder := serviceBuilder{
		cluster:       cluster,
		nodeAddresses: map[model.Key][]model.NodeAddress{},
		isUnreachable: map[string]bool{},
	}
	for _, nodeService := range snapshot.NodeServices {
		builder.nodeAddresses[nodeService.Key] = nodeService.Addresses
	}
	for _, node := range snapshot.Nodes {
		builder.isUnreachable[node.Name] = node.Unreachable
	}

	services := []Service{}
	for _, key := range cluster.ManagedServices() {
		services = append(services, builder.service(key))
	}
	return services
}

func (b serviceBuilder) service(key model.Key) Service {
	service := b.cluster.Service(key)
	serving := b.cluster.Serving(key)
	entry := Service{
		Namespace:    key.Namespace,
		Name:         key.Name,
		Method:       b.cluster.CurrentMethod(key),
		Addresses:    []Address{},
		Ports:        []Port{},
		Condition:    conditionOf(service.Condition),
		BetterMethod: b.cluster.BetterMethod(key),
		ServingNodes: append([]string{}, serving.Nodes...),
		DownNodes:    append([]string{}, serving.Down...),
	}
	if limit := serving.Limit; limit != nil && entry.Ready {
		entry.SteeringLimit = &SteeringLimit{
			Message:  limit.Remark(),
			Nodes:    append([]string{}, limit.Nodes...),
			Expected: limit.Expected,
		}
	}
	for _, port := range service.Ports {
		entry.Ports = append(entry.Ports, Port{Port: port.Number, Protocol: port.Protocol})
	}
	for _, ingress := range service.Ingress {
		entry.Addresses = append(entry.Addresses, b.address(key, ingress))
	}
	return entry
}

func (b serviceBuilder) address(key model.Key, ingress model.Ingress) Address {
	address := Address{Address: ingress.String(), Holders: []string{}}
	for _, allocation := range b.cluster.Allocations(key) {
		if allocation.Addr == ingress.Addr {
			address.Pool = allocation.Pool
			address.Holders = append(address.Holders, b.cluster.Holders(allocation.Addr)...)
		}
	}
	for _, nodeAddress := range b.nodeAddresses[key] {
		if nodeAddress.Addr == ingress.Addr {
			address.Holders = append(address.Holders, nodeAddress.Node)
		}
	}
	// The last NodeReport of a dead node still claims the addresses that it held.
	address.Holders = slices.DeleteFunc(address.Holders, func(node string) bool { return b.isUnreachable[node] })
	return address
}

func buildPools(pools []model.Pool) []Pool {
	entries := []Pool{}
	for _, pool := range pools {
		entries = append(entries, Pool{
			Name:      pool.Name,
			Addresses: pool.Addresses,
			Announce:  announceModes(pool.Placement),
			Used:      pool.Status.Used,
			Free:      pool.Status.Free,
			Condition: conditionOf(pool.Status.Condition),
		})
	}
	slices.SortFunc(entries, func(a, b Pool) int { return cmp.Compare(a.Name, b.Name) })
	return entries
}

// announceModes spells a placement as a Pool's spec.announce does.
func announceModes(placement model.Placement) []string {
	switch {
	case placement.L2 && placement.BGP:
		return []string{"l2", "bgp"}
	case placement.L2:
		return []string{"l2"}
	case placement.BGP:
		return []string{"bgp"}
	}
	return []string{"none"}
}

func buildNodeProblems(reports []model.NodeReport) []NodeProblem {
	problems := []NodeProblem{}
	for _, report := range reports {
		for _, problem := range report.Problems {
			problems = append(problems, NodeProblem{
				Node:    report.Node,
				Reason:  problem.Reason,
				Message: problem.Message,
			})
		}
	}
	slices.SortStableFunc(problems, func(a, b NodeProblem) int { return cmp.Compare(a.Node, b.Node) })
	return problems
}

func conditionOf(condition model.Condition) Condition {
	return Condition{Ready: condition.Ready, Reason: condition.Reason, Message: condition.Message}
}
