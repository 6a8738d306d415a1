package agent

import (
	"net/netip"
	"slices"
	"sync"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/base/version"
	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/node/failover"
	"berth.dev/berth/internal/node/netconf"
)

// These are the limits in the NodeReport's schema. The API server would reject a report that exceeded one.
const (
	maxInterfaces   = 256
	maxRanges       = 16384
	maxConflicts    = 256
	maxHostPorts    = 4096
	maxAPIAddresses = 16
	maxProblems     = 64
	// maxForwardedPorts covers the whole default range of node ports, in both families and with two protocols.
	maxForwardedPorts = 12288
	maxMessageLength  = 1024
)

// nodeStatus is what the loop knows about the node. The NodeReport is built from it.
type nodeStatus struct {
	network   netconf.Network
	engine    failover.View
	hostPorts hostPorts
	avoider   avoiderResult

	// The remaining fields are as the last reconcile left them.
	apiAddresses        []netip.Addr
	proxy               proxyState
	proxyMode           model.ProxyMode
	ownAddressConflicts []v1alpha1.ConflictingHost
	interfaceErrors     map[string]error
	forwardedPorts      []v1alpha1.ForwardedPort
	deliveryFaults      []v1alpha1.DeliveryFault
	probeFailure        string
	applyErrors         applyErrors
}

func (s *nodeStatus) recordReconcile(in inputs, d decision, errs applyErrors, probeFailure string) {
	s.apiAddresses = in.apiAddresses
	s.proxy = in.proxy
	s.proxyMode = in.proxyMode()
	s.ownAddressConflicts = d.ownAddressConflicts
	s.interfaceErrors = d.interfaceErrors
	s.forwardedPorts = d.forwardedPorts
	s.deliveryFaults = in.deliveryFaults()
	s.probeFailure = probeFailure
	s.applyErrors = errs
}

// currentAPIAddresses lists, in order, the addresses that berth vip holds on this node or announces on its networks.
func (s *nodeStatus) currentAPIAddresses() []netip.Addr {
	addrs := slices.Concat(s.network.APIAddresses, s.engine.APIAddresses)
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// updateReport gives the reportWriter a new report. If the engine has meanwhile learned something that the last
// decision depends on, it writes none and asks for a reconcile.
func (a *agent) updateReport() (needsReconcile bool) {
	listeners := a.listenerMonitor.latest.Load()
	if !a.hasReconciled.Load() || listeners == nil {
		return false
	}
	if a.retired {
		a.reportWriter.set(v1alpha1.Report{Version: version.String(), Retired: true})
		return false
	}

	a.status.engine = a.engine.View()
	a.status.hostPorts = *listeners
	a.status.avoider = a.avoider.latestResult()
	if !a.cluster.Retire && !slices.Equal(a.status.currentAPIAddresses(), a.status.apiAddresses) {
		return true
	}

	report := a.status.toReport()
	report.Steering = a.steerer.reports()
	var previous v1alpha1.Report
	if last := a.reportWriter.desired.Load(); last != nil {
		previous = *last
	}
	logNewProblems(a.Log, previous.Problems, report.Problems)
	logConfirmedFaults(a.Log, previous.DeliveryFaults, report.DeliveryFaults)
	if a.advertiser.addToReport(&report) {
		a.reportWriter.set(report)
	}
	return false
}

// readDMI reads the machine's vendor and product once, since they never change.
var readDMI = sync.OnceValues(netconf.DMI)

// toReport returns the node's report, without its BGP part.
func (s *nodeStatus) toReport() v1alpha1.Report {
	report := v1alpha1.Report{
		Version:             version.String(),
		HostPorts:           s.hostPorts.ports,
		Proxy:               v1alpha1.Proxy{Mode: string(s.proxyMode), Forwarding: s.proxy.Forwarding},
		ForwardedPorts:      collections.FirstN(s.forwardedPorts, maxForwardedPorts),
		ListsForwardedPorts: true,
		DeliveryFaults:      collections.FirstN(s.deliveryFaults, maxProblems),
		Held:                collections.FirstN(ipam.Compact(s.engine.Held), maxRanges),
		Unanswered:          collections.FirstN(ipam.Compact(s.engine.Unanswered), maxRanges),
		Foreign:             collections.FirstN(s.conflicts(), maxConflicts),
		HeldAPIAddresses:    collections.FirstN(ipam.Compact(s.network.APIAddresses), maxAPIAddresses),
		UnreachableNodes:    s.avoider.unreachable,
		Problems:            collections.FirstN(s.problems(), maxProblems),
	}
	report.Vendor, report.Product = readDMI()
	for _, iface := range collections.FirstN(s.network.Interfaces, maxInterfaces) {
		report.Interfaces = append(report.Interfaces, kube.InterfaceToAPI(iface.Interface))
	}
	for _, addr := range collections.FirstN(s.apiAddresses, maxAPIAddresses) {
		report.APIAddresses = append(report.APIAddresses, addr.String())
	}
	return report
}

// conflicts lists the allocated addresses that are this node's own, or that another host answers for.
func (s *nodeStatus) conflicts() []v1alpha1.ConflictingHost {
	conflicts := slices.Clone(s.ownAddressConflicts)
	for _, host := range s.engine.Conflicts {
		conflicts = append(conflicts, v1alpha1.ConflictingHost{Address: host.Addr.String(), MAC: host.MAC.String()})
	}
	return conflicts
}
