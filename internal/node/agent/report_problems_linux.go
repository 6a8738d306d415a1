package agent

import (
	"log/slog"
	"maps"
	"slices"
	"strings"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/node/failover"
)

// reasonProxyDown is the reason of the problem that kube-proxy has stopped.
const reasonProxyDown = "ProxyDown"

// problemList collects the problems of a NodeReport.
type problemList []v1alpha1.Problem

// add adds a problem of one interface, or of the whole node if interfaceName is empty.
// If the message would be too long, the cause is shortened and the fix is kept.
func (l *problemList) add(reason, interfaceName, cause, fix string) {
	const separator = ". "
	room := maxMessageLength - len(separator) - len(fix)
	cause = strings.ToValidUTF8(cause[:min(len(cause), room)], "")
	*l = append(*l, v1alpha1.Problem{Reason: reason, Interface: interfaceName, Message: cause + separator + fix})
}

// problems lists what keeps the node from serving in full, each with its fix.
func (s *nodeStatus) problems() []v1alpha1.Problem {
	var list problemList
	s.addProxyProblems(&list)
	s.addApplyProblems(&list)
	if s.hostPorts.failure != "" {
		list.add("HostPortsUnknown", "",
			"The agent cannot see which ports the host uses: "+s.hostPorts.failure,
			"Run: modprobe -a tcp_diag udp_diag")
	}
	s.addInterfaceProblems(&list)
	return list
}

func (s *nodeStatus) addProxyProblems(list *problemList) {
	if !s.proxy.Forwarding {
		list.add("NotForwarding", "",
			"kube-proxy, or its replacement, has not written its rules on this node yet",
			"Start it, and read its log.")
	} else if s.proxy.Down && !s.proxyMode.UsesEBPF() {
		list.add(reasonProxyDown, "",
			"kube-proxy is not running or not healthy on this node, so its rules no longer change",
			"Start it, and read its log. If you have just replaced kube-proxy, restart the agent.")
	}
	if s.probeFailure != "" {
		list.add("CannotProbe", "",
			"The agent cannot test that the node delivers to pods: "+s.probeFailure,
			"Use Linux 5.4 or later with nf_tables and nft_ct, and give the agent NET_ADMIN and NET_RAW.")
	}
	if s.avoider.failure != "" {
		list.add("CannotAvoidNodes", "",
			"The agent cannot keep new connections away from a dead node's pods: "+s.avoider.failure,
			"Use Linux 5.4 or later with nft_numgen, nft_hash and nft_masq, and give the agent NET_ADMIN and NET_RAW.")
	}
}

func (s *nodeStatus) addApplyProblems(list *problemList) {
	if err := s.applyErrors.filter; err != nil {
		list.add(model.ProblemFilterFailed, "",
			"The agent cannot write its packet filter, so it serves no node address, BGP route or source range: "+
				firstLine(err),
			"Use a kernel with nf_tables and nft_fib_inet, and give the agent NET_ADMIN.")
	}
	// The ARP filter is only essential where the service proxy makes the kernel consider pool addresses local.
	if err := s.applyErrors.arpFilter; err != nil && s.proxyMode.BindsAddresses() {
		list.add("ARPFilterFailed", "",
			"This node may answer ARP for pool addresses that it does not hold: "+firstLine(err),
			"Run: sysctl -w net.ipv4.conf.all.arp_ignore=1")
	}
	if err := s.applyErrors.engine; err != nil {
		list.add("CannotHold", "",
			"The agent cannot change what the node answers for: "+firstLine(err),
			"Give it NET_ADMIN.")
	}
	if err := s.applyErrors.stateFile; err != nil {
		list.add("StateNotSaved", "",
			"The agent cannot save its state, so it could not fail over if it restarted while the API is down: "+
				firstLine(err),
			"Make its state directory writable, and free some space there.")
	}
}

func (s *nodeStatus) addInterfaceProblems(list *problemList) {
	for _, name := range slices.Sorted(maps.Keys(s.engine.Failures)) {
		list.add("CannotHold", name,
			"The agent cannot hold addresses on "+name+": "+firstLine(s.engine.Failures[name]),
			"Give it NET_ADMIN and NET_RAW.")
	}
	for _, name := range slices.Sorted(maps.Keys(s.engine.UserspaceResponders)) {
		why := firstLine(s.engine.UserspaceResponders[name])
		list.add("AgentAnswers", name,
			"The agent answers ARP, NDP and ping on "+name+" itself, so its restart moves the addresses: "+why,
			"For the kernel to answer, "+failover.KernelRequirements+".")
	}
	for _, name := range slices.Sorted(maps.Keys(s.interfaceErrors)) {
		list.add("CannotAnswer", name,
			s.interfaceErrors[name].Error(),
			"Until then the node takes no such address.")
	}
}

// firstLine returns the first line of an error, which is the first of several joined errors.
func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// logNewProblems logs each problem when it appears, and logs when the last one is gone.
func logNewProblems(log *slog.Logger, previous, current []v1alpha1.Problem) {
	for _, problem := range current {
		if !slices.Contains(previous, problem) {
			log.Warn(problem.Message, "reason", problem.Reason)
		}
	}
	if len(current) == 0 && len(previous) > 0 {
		log.Info("the node's problems are gone")
	}
}
