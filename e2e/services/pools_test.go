//go:build e2e

package services

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

func TestAPoolAnnouncesByDefaultAtTheCostOfThreeWrites(t *testing.T) {
	pool := cluster.AddPool(t, "lan", "198.18.1.0/28")
	waitPoolStatus(t, pool, model.ReasonAvailable, 0, "16")
	start := time.Now()
	web := cluster.Deploy(t, "web", withPorts(lab.TCP(80), lab.UDP(53)), n2)
	addr := ip("198.18.1.0")
	waitAddresses(t, web, addr)
	waitReady(t, web, model.ReasonServing)
	waitReachable(t, web, addr, 80)
	cluster.Client.WaitAnswerUDP(t, addr, 53)
	waitPoolStatus(t, pool, model.ReasonAvailable, 1, "15")

	want := []string{"create addresses", "update addresses", "patch services"}
	if got := controllerRequests(t, start, "pools"); !slices.Equal(got, want) {
		t.Errorf("the controller asked for %q, want %q", got, want)
	}
	if got := listEvents(t, web); len(got) > 0 {
		t.Errorf("the ordinary path has Events: %+v", got)
	}
	web.Delete(t)
	waitDeleted(t, addressObject(addr))
}

func TestAPoolThatAnnouncesNothingSaysSo(t *testing.T) {
	addPool(t, "routed", v1alpha1.PoolSpec{
		Addresses: []string{"192.0.2.200"},
		Placement: announcedBy(v1alpha1.AnnounceNone),
	})
	web := cluster.Deploy(t, "web", nil, n1)
	addr := ip("192.0.2.200")
	waitAddresses(t, web, addr)
	waitReady(t, web, model.ReasonAllocated, "must route 192.0.2.200")
	cluster.Router.Run(t, "ip", "route", "add", addr.String(), "via", n1.IPv4.String())
	t.Cleanup(func() { cluster.Router.Run(t, "ip", "route", "del", addr.String()) })
	cluster.AddHost(t, "remote", lab.Outside).WaitAnswer(t, addr, 80)
}

func TestBadPoolsAffectNothingElse(t *testing.T) {
	good := cluster.AddPool(t, "good", " 198.18.2.1 - 198.18.2.4 ")
	waitPoolStatus(t, good, model.ReasonAvailable, 0, "4")
	reversed := cluster.AddPool(t, "a-reversed", "198.18.2.20-198.18.2.10")
	overlapping := cluster.AddPool(t, "a-overlapping", "198.18.2.0/30")
	bgp := addPool(t, "a-bgp", v1alpha1.PoolSpec{
		Addresses: []string{"192.0.2.0/28"},
		Manual:    true,
		Placement: announcedBy(v1alpha1.AnnounceBGP),
	})
	web := cluster.Deploy(t, "web", nil, n1)
	asker := cluster.Deploy(t, "asker", annotate(model.AnnotationPool, "a-reversed"))
	waitAddresses(t, web, ip("198.18.2.1"))
	waitReachable(t, web, ip("198.18.2.1"), 80)
	waitPending(t, asker, model.ReasonInvalidPool, "write 198.18.2.10-198.18.2.20")
	waitPoolStatus(t, reversed, model.ReasonInvalidPool, 0, "0")
	waitPoolStatus(t, overlapping, model.ReasonPoolsOverlap, 0, "0")
	waitPoolStatus(t, bgp, model.ReasonNoRouter, 0, "16")

	cluster.Update(t, reversed, func() { reversed.Spec.Addresses = []string{"198.18.2.10-198.18.2.20"} })
	waitAddresses(t, asker, ip("198.18.2.10"))
}

func TestBadRequestsNameTheFix(t *testing.T) {
	cluster.AddPool(t, "lan", "198.18.3.1-198.18.3.2")
	cluster.AddPool(t, "far", "203.0.113.200")
	tests := []struct {
		key, value string
		reason     model.Reason
		text       string
	}{
		{"berth.dev/adresses", "198.18.3.1", model.ReasonInvalidRequest, "Write berth.dev/addresses"},
		{model.AnnotationAddresses, "198.18.3", model.ReasonInvalidRequest, "not an IP address"},
		{model.AnnotationAddresses, "2001:db8::1:1", model.ReasonInvalidRequest, "has no IPv6"},
		{model.AnnotationAddresses, "198.18.99.1", model.ReasonAddressNotInPool, "198.18.99.1 is in no Pool"},
		{model.AnnotationPool, "lna", model.ReasonNoPool, "does not exist"},
		{model.AnnotationPool, "far", model.ReasonNoNodeOnSubnet, "the nodes are on 198.18.0.0/16"},
		{model.AnnotationMethod, "cloud", model.ReasonNoCloud, "pool or node"},
	}
	for i, test := range tests {
		service := cluster.Deploy(t, fmt.Sprint("bad", i), annotate(test.key, test.value))
		waitPending(t, service, test.reason, test.text)
	}

	fixed := cluster.Service("default", "bad0")
	fixed.Edit(t, combine(unannotate("berth.dev/adresses"), annotate("metallb.io/loadBalancerIPs", " 198.18.3.2\r\n")))
	waitAddresses(t, fixed, ip("198.18.3.2"))
}

func TestPoolsAreChosenByNamespaceLabelsAndPriority(t *testing.T) {
	cluster.AddNamespace(t, "shop", map[string]string{"tier": "front"})

	addPool(t, "manual", v1alpha1.PoolSpec{Addresses: []string{"198.18.4.1"}, Manual: true, Priority: 9})
	addPool(t, "labeled", v1alpha1.PoolSpec{
		Addresses:        []string{"198.18.4.2"},
		Priority:         5,
		ServiceSelectors: selectLabel("zone", "dmz"),
	})
	addPool(t, "front", v1alpha1.PoolSpec{
		Addresses:          []string{"198.18.4.3"},
		NamespaceSelectors: selectLabel("tier", "front"),
	})
	waitPoolStatus(t, cluster.AddPool(t, "any", "198.18.4.4"), model.ReasonAvailable, 0, "1")

	plain := cluster.Deploy(t, "plain", nil)
	waitAddresses(t, plain, ip("198.18.4.4"))
	notAllowed := cluster.Deploy(t, "not-allowed", annotate(model.AnnotationAddresses, "198.18.4.3"))
	waitPending(t, notAllowed, model.ReasonPoolNotAllowed, "namespace default")
	waitAddresses(t, cluster.Deploy(t, "shop", inNamespace("shop")), ip("198.18.4.3"))
	dmz := cluster.Deploy(t, "dmz", func(s *corev1.Service) { s.Labels["zone"] = "dmz" })
	waitAddresses(t, dmz, ip("198.18.4.2"))

	late := cluster.Deploy(t, "late", nil)
	waitPending(t, late, model.ReasonPoolExhausted, "Pool any")
	asker := cluster.Deploy(t, "asker", annotate("metallb.universe.tf/address-pool", "Manual"))
	waitAddresses(t, asker, ip("198.18.4.1"))
	plain.Delete(t)
	waitAddresses(t, late, ip("198.18.4.4"))
}

func TestDualStack(t *testing.T) {
	cluster.AddPool(t, "four", "198.18.5.1-198.18.5.9")
	prefers := cluster.Deploy(t, "prefers", preferDualStack, n1)
	waitAddresses(t, prefers, ip("198.18.5.1"))
	waitReady(t, prefers, model.ReasonFamilyMissing, "no IPv6 address")
	fixedIPv6 := annotate(model.AnnotationAddresses, "2001:DB8::5:9")
	requires := cluster.Deploy(t, "requires", combine(lab.DualStack, fixedIPv6), n2)
	waitPending(t, requires, model.ReasonAddressNotInPool)

	six := cluster.AddPool(t, "six", "2001:db8::5:0/112")
	waitAddresses(t, prefers, ip("198.18.5.1"), ip("2001:db8::5:0"))
	waitAddresses(t, requires, ip("198.18.5.2"), ip("2001:db8::5:9"))
	waitReachable(t, prefers, ip("2001:db8::5:0"), 80)
	waitReachable(t, requires, ip("198.18.5.2"), 80)
	waitPoolStatus(t, six, model.ReasonAvailable, 2, "65534")

	prefers.Edit(t, func(s *corev1.Service) { s.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack) })
	waitAddresses(t, prefers, ip("198.18.5.1"))
	waitDeleted(t, addressObject(ip("2001:db8::5:0")))

	cluster.AddPool(t, "both", "198.18.5.100", "2001:db8::6:100")
	pair := cluster.Deploy(t, "pair", combine(lab.DualStack, annotate(model.AnnotationPool, "both")))
	waitAddresses(t, pair, ip("198.18.5.100"), ip("2001:db8::6:100"))
}

func TestSharing(t *testing.T) {
	cluster.AddNamespace(t, "other", nil)
	pool := addPool(t, "lan", v1alpha1.PoolSpec{
		Addresses: []string{"198.18.6.1-198.18.6.9"},
		Placement: v1alpha1.Placement{Steering: v1alpha1.SteeringOff},
	})
	share := annotate(model.AnnotationShare, "edge")
	addr := ip("198.18.6.1")
	web := cluster.Deploy(t, "web", share, n1)
	mail := cluster.Deploy(t, "mail", combine(share, withPorts(lab.TCP(25), lab.UDP(80))), n2)
	waitAddresses(t, web, addr)
	waitAddresses(t, mail, addr)
	waitReachable(t, web, addr, 80)
	waitReachable(t, mail, addr, 25)
	cluster.WaitHolder(t, addr)

	waitPending(t, cluster.Deploy(t, "clash", share), model.ReasonCannotShare, "default/web has port 80/TCP")
	local := cluster.Deploy(t, "local", combine(share, lab.Local, withPorts(lab.TCP(81))))
	waitPending(t, local, model.ReasonCannotShare, "externalTrafficPolicy", "steering: Auto")

	fixed := annotate(model.AnnotationAddresses, addr.String())
	keyless := cluster.Deploy(t, "keyless", combine(fixed, withPorts(lab.TCP(82))))
	waitPending(t, keyless, model.ReasonAddressInUse, "default/")
	tenant := cluster.Deploy(t, "tenant", combine(inNamespace("other"), share, fixed, withPorts(lab.TCP(83))))
	waitPending(t, tenant, model.ReasonCannotShare, "shareAcrossNamespaces")
	cluster.Update(t, pool, func() { pool.Spec.ShareAcrossNamespaces = true })
	waitAddresses(t, tenant, addr)

	mail.Edit(t, unannotate(model.AnnotationShare))
	waitAddresses(t, mail, ip("198.18.6.2"))
	waitReachable(t, web, addr, 80)
}

func TestSourceRangesAndLocalTrafficPolicyOnAPoolAddress(t *testing.T) {
	cluster.AddPool(t, "lan", "198.18.7.1")
	addr := ip("198.18.7.1")
	outsider := cluster.AddHost(t, "outsider", lab.LAN)
	web := cluster.Deploy(t, "web", lab.Local, n2)
	waitAddresses(t, web, addr)
	if seen := waitReachable(t, web, addr, 80).Client; seen != cluster.Client.IPv4 {
		t.Errorf("the pod saw %s, want the client's own %s", seen, cluster.Client.IPv4)
	}
	outsider.WaitAnswer(t, addr, 80)
	web.Edit(t, annotate("service.beta.kubernetes.io/load-balancer-source-ranges", cluster.Client.IPv4.String()+"/32"))
	outsider.WaitNoAnswer(t, addr, 80)
	waitReachable(t, web, addr, 80)

	web.Pods[0].SetReady(t, false)
	waitNotReady(t, web, model.ReasonNoEndpoints, "Local")
	waitAddresses(t, web, addr)
	web.Pods = append(web.Pods, n1.AddPod(t, "default", "web"))
	waitReady(t, web, model.ReasonServing)
	waitReachable(t, web, addr, 80)
}

// kube-proxy does not read the annotation, so it is the agent that admits and drops.
func TestSourceRangesOfSeveralLengthsInBothFamilies(t *testing.T) {
	cluster.AddPool(t, "lan", "198.18.7.2", "2001:db8::7:2")
	web := cluster.Deploy(t, "web", lab.DualStack, n2)
	addrs := web.WaitAddresses(t, 2)
	visitor := cluster.AddHost(t, "visitor", lab.Outside)
	admit := func(ranges ...string) {
		web.Edit(t, annotate(corev1.AnnotationLoadBalancerSourceRangesKey, strings.Join(ranges, ",")))
	}
	admit(lab.LAN.IPv4.String(), lab.LAN.IPv6.String(), "203.0.113.128/25")
	for _, addr := range addrs {
		visitor.WaitNoAnswer(t, addr, 80)
		cluster.Client.WaitAnswer(t, addr, 80)
	}
	n1.Run(t, "nft", "list", "table", "inet", "berth")
	admit("203.0.113.128/25", lab.Outside.IPv4.String(), visitor.IPv6.String()+"/128")
	for _, addr := range addrs {
		visitor.WaitAnswer(t, addr, 80)
		cluster.Client.WaitNoAnswer(t, addr, 80)
	}
}

func TestAddressesOfOtherHostsAreSkipped(t *testing.T) {
	infrastructure := cluster.AddPool(t, "low", "198.18.0.0-198.18.0.2", "198.18.0.11-198.18.0.12", "198.18.255.255")
	waitPoolStatus(t, infrastructure, model.ReasonPoolExhausted, 0, "0")
	wantsNodeAddress := cluster.Deploy(t, "wants-node", annotate(model.AnnotationAddresses, n1.IPv4.String()))
	waitPending(t, wantsNodeAddress, model.ReasonAddressInUse, "node n1")

	printer := cluster.AddHost(t, "printer", lab.LAN, ip("198.18.8.1"), ip("198.18.8.5"))
	mac := printer.NICs[0].MAC.String()
	pool := cluster.AddPool(t, "lan", "198.18.8.1-198.18.8.5")
	web := cluster.Deploy(t, "web", nil, n1)
	if got := web.WaitAddresses(t, 1)[0]; got != ip("198.18.8.2") {
		t.Fatalf("the first address in the status is %s, want 198.18.8.2", got)
	}
	waitOneEvent(t, web, model.ReasonAddressConflict, mac, "198.18.8.1")
	waitPoolStatus(t, pool, model.ReasonAvailable, 1, "3")
	want := []v1alpha1.SkippedAddress{{Address: "198.18.8.1", Owner: "the machine at " + mac}}
	if !slices.Equal(pool.Status.Skipped, want) {
		t.Errorf("skipped %v, want %v", pool.Status.Skipped, want)
	}

	fixed := cluster.Deploy(t, "fixed", annotate(model.AnnotationAddresses, "198.18.8.5"))
	waitPending(t, fixed, model.ReasonAddressConflict, mac)
	if got := cluster.Client.WhoAnswers(t, ip("198.18.8.5")); !slices.Equal(got, []string{"printer"}) {
		t.Errorf("%v answer for the printer's address", got)
	}
	printer.Run(t, "ip", "address", "flush", "to", "198.18.8.5/32")
	waitAddresses(t, fixed, ip("198.18.8.5"))

	// This imitates a machine that was asleep while berth probed the address.
	printer.Run(t, "ip", "address", "add", "198.18.8.2/16", "dev", "eth0")
	waitNotReady(t, web, model.ReasonAddressConflict, mac)
	holder := n1
	if !slices.Contains(n1.HeldAddresses(t), ip("198.18.8.2")) {
		holder = n2
	}
	holder.WaitMetric(t, lab.AgentPort, fmt.Sprintf(`berth_address_conflict{address="198.18.8.2",mac=%q} 1`, mac))
	waitAddresses(t, web, ip("198.18.8.2"))
}

func TestAnInternalServiceGetsNoPublicAddress(t *testing.T) {
	addPool(t, "public", v1alpha1.PoolSpec{
		Addresses: []string{"192.0.2.200"},
		Priority:  9,
		Placement: announcedBy(v1alpha1.AnnounceNone),
	})
	db := cluster.Deploy(t, "db", annotate("service.beta.kubernetes.io/aws-load-balancer-scheme", "Internal"))
	waitPending(t, db, model.ReasonNoPrivateAddress)
	cluster.AddPool(t, "private", "198.18.9.1")
	waitAddresses(t, db, ip("198.18.9.1"))
}
