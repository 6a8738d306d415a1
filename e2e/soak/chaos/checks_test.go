//go:build e2e

package chaos

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

// watchStatuses checks every version of every Service until the test ends. None may lose an address, or get one that
// another Service or another host has.
func watchStatuses(t *testing.T, c *lab.Cluster) {
	services := c.Clientset.CoreV1().Services(metav1.NamespaceDefault)
	list, err := services.List(t.Context(), metav1.ListOptions{})
	requireNoError(t, err)
	watcher, err := watchtools.NewRetryWatcherWithContext(t.Context(), list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: services.Watch,
	})
	requireNoError(t, err)
	owners := map[netip.Addr]string{otherHostAddr: "another host"}
	check := func(service *corev1.Service, deleted bool) {
		shown := lab.Addresses(service)
		for addr, owner := range owners {
			if owner == service.Name && deleted {
				delete(owners, addr)
			} else if owner == service.Name && !slices.Contains(shown, addr) {
				t.Errorf("%s had %s, and has %v", service.Name, addr, shown)
			}
		}
		for _, addr := range shown {
			if owner, taken := owners[addr]; taken && owner != service.Name {
				t.Errorf("%s got %s, which %s has", service.Name, addr, owner)
			} else if !deleted {
				owners[addr] = service.Name
			}
		}
	}
	for _, service := range list.Items {
		check(&service, false)
	}
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for event := range watcher.ResultChan() {
			if service, ok := event.Object.(*corev1.Service); ok {
				check(service, event.Type == watch.Deleted || service.DeletionTimestamp != nil)
			}
		}
		if t.Context().Err() == nil {
			t.Error("the watch ended, so statuses went unchecked")
		}
	}()
}

// checkSteadyState waits until each Service either answers from one holder, or gives a true reason why not.
func (c *testCluster) checkSteadyState(t *testing.T) {
	for _, n := range c.announcers {
		n.WaitAgent(t)
		for _, addr := range c.permanentAddrs {
			n.WaitAnswer(t, addr, 80)
		}
	}
	lab.Eventually(t, "every Service to serve or say why not", func() error {
		var services corev1.ServiceList
		failures := []error{c.Kube.List(t.Context(), &services)}
		failures = append(failures, c.checkCloud(services.Items))
		var used int
		for _, service := range services.Items {
			if !isOnCloud(&service) {
				used += len(slices.DeleteFunc(lab.Addresses(&service), netip.Addr.Is6))
			}
		}
		for _, service := range services.Items {
			if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
				failures = append(failures, c.checkService(t, &service, used))
			}
		}
		return errors.Join(failures...)
	})
	c.waitEveryReplicaServes(t)
	c.counts["checks: steady states"]++
}

// checkService returns an error unless a Service is served, or is pending for a good reason.
// used is the number of the Pool's IPv4 addresses that Services have.
func (c *testCluster) checkService(t *testing.T, service *corev1.Service, used int) error {
	const usable = 11 // the Pool's IPv4 addresses, less the one that another host has
	condition := meta.FindStatusCondition(service.Status.Conditions, model.ConditionReady)
	addrs := lab.Addresses(service)
	switch {
	case service.DeletionTimestamp != nil:
		return fmt.Errorf("%s is still being deleted", service.Name)
	case condition == nil || condition.Message == "":
		return fmt.Errorf("%s says nothing", service.Name)
	case len(addrs) == 0:
		impossible := service.Spec.LoadBalancerIP != "" || service.Annotations[model.AnnotationMethod] == "node"
		poolIsFull := used == usable && !isOnCloud(service)
		if condition.Status == metav1.ConditionFalse && (impossible || poolIsFull) {
			return nil
		}
		return fmt.Errorf("%s is pending with %d addresses used: %s", service.Name, used, condition.Message)
	case condition.Status != metav1.ConditionTrue:
		return fmt.Errorf("%s is not ready: %s", service.Name, condition.Message)
	}
	for _, addr := range addrs {
		c.counts["checks: ARP and NDP requests"]++
		if names := c.Client.WhoAnswers(t, addr); len(names) != 1 {
			return fmt.Errorf("%v answer for %s", names, addr)
		}
		_, err := c.Client.Fetch(addr, 80)
		if err == nil && len(service.Spec.Ports) > 1 {
			_, err = c.Client.FetchUDP(addr, 80)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", service.Name, err)
		}
	}
	c.checkFiltering(t, service, addrs[0])
	return nil
}

// checkFiltering fails the test if a Service's address lets in a client, or opens a port, that it should not.
func (c *testCluster) checkFiltering(t *testing.T, service *corev1.Service, addr netip.Addr) {
	hasSourceRanges := service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey] != ""
	if hasSourceRanges && !c.sourceRangesChecked[service.Name] {
		if _, err := c.otherHost.Fetch(addr, 80); err == nil {
			t.Errorf("%s answers a client outside its source ranges", service.Name)
		}
		c.sourceRangesChecked[service.Name] = true
		c.counts["checks: clients kept out"]++
	}
	if service.Name == "permanent0" {
		if _, err := c.Client.Fetch(addr, hostPort); err == nil {
			t.Errorf("%s reaches the host's port", addr)
		}
	}
}

// checkNothingIsLeft deletes the transient Services. Only the permanent ones' addresses may remain.
func (c *testCluster) checkNothingIsLeft(t *testing.T) {
	for len(c.transientServices) > 0 {
		c.deleteService(t, 0)
	}
	lab.Eventually(t, "their addresses to be released", func() error {
		var allocations v1alpha1.AddressList
		held := 0
		for _, n := range c.Nodes {
			held += len(n.HeldAddresses(t))
		}
		err := c.Kube.List(t.Context(), &allocations)
		want := len(c.permanentAddrs)
		if err == nil && (len(allocations.Items) != want || held != want) {
			err = fmt.Errorf("%d addresses are allocated and %d are held, want %d", len(allocations.Items), held, want)
		}
		return errors.Join(err, c.checkCloud(nil))
	})
}
