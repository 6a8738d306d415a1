package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab/web"
	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/core/model"
)

// Service is a LoadBalancer Service and its stand-in pods.
type Service struct {
	Name, Namespace string
	Pods            []*Pod
	cluster         *Cluster
}

// NewService describes a LoadBalancer Service in the namespace default, on TCP port 80, for pods with app=NAME.
func NewService(name string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Namespace:   corev1.NamespaceDefault,
			Labels:      map[string]string{},
			Annotations: map[string]string{},
		},
		Spec: corev1.ServiceSpec{
			Type:     corev1.ServiceTypeLoadBalancer,
			Selector: map[string]string{"app": name},
			Ports:    []corev1.ServicePort{TCP(80)},
		},
	}
}

// TCP returns a TCP Service port whose target is the pods' web server.
func TCP(port int32) corev1.ServicePort {
	return corev1.ServicePort{
		Name:       fmt.Sprintf("tcp-%d", port),
		Protocol:   corev1.ProtocolTCP,
		Port:       port,
		TargetPort: intstr.FromInt32(web.Port),
	}
}

// UDP returns a UDP Service port whose target is the pods' web server.
func UDP(port int32) corev1.ServicePort {
	return corev1.ServicePort{
		Name:       fmt.Sprintf("udp-%d", port),
		Protocol:   corev1.ProtocolUDP,
		Port:       port,
		TargetPort: intstr.FromInt32(web.Port),
	}
}

// SCTP returns an SCTP Service port whose target is the web server of the guest's pods.
func SCTP(port int32) corev1.ServicePort {
	return corev1.ServicePort{
		Name:       fmt.Sprintf("sctp-%d", port),
		Protocol:   corev1.ProtocolSCTP,
		Port:       port,
		TargetPort: intstr.FromInt32(web.Port),
	}
}

// DualStack is an edit for Deploy that requires both IP families.
func DualStack(s *corev1.Service) { s.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack) }

// Local is an edit for Deploy that sets externalTrafficPolicy: Local.
func Local(s *corev1.Service) {
	s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

// Deploy creates a pod on each of the nodes, and the Service NewService(name), until t ends. edit may be nil, or
// change the Service before it is created. If t fails, Deploy prints the Service's status and berth's logs.
func (c *Cluster) Deploy(t T, name string, edit func(*corev1.Service), nodes ...*Node) *Service {
	t.Helper()
	object := NewService(name)
	if edit != nil {
		edit(object)
	}
	s := c.Service(object.Namespace, object.Name)
	for _, n := range nodes {
		s.Pods = append(s.Pods, n.AddPod(t, s.Namespace, name))
	}

	t.Cleanup(s.waitReleased)
	c.Create(t, object)

	c.LogOnFailure(t)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		if t.Failed() && c.Kube.Get(ctx, client.ObjectKeyFromObject(object), object) == nil {
			t.Logf("status of Service %s: %s", s.Name, &object.Status)
		}
	})
	return s
}

// waitReleased gives a running controller a few seconds to release the deleted Service's allocations. Otherwise the
// next Service of the same name would inherit them.
func (s *Service) waitReleased() {
	controller := s.cluster.Controller
	if controller == nil || !controller.Running() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout/12)
	defer cancel()
	for ctx.Err() == nil && s.hasAllocation(ctx) {
		wait.Sleep(ctx, 10*time.Millisecond)
	}
}

// hasAllocation reports whether an Address or a NodeService names the Service. It returns false if they cannot be
// listed.
func (s *Service) hasAllocation(ctx context.Context) bool {
	var addresses v1alpha1.AddressList
	var nodeServices v1alpha1.NodeServiceList
	err := errors.Join(s.cluster.Kube.List(ctx, &addresses), s.cluster.Kube.List(ctx, &nodeServices))
	if err != nil {
		return false
	}

	isThisService := func(use v1alpha1.ServiceUse) bool { return use.Namespace == s.Namespace && use.Name == s.Name }
	for _, address := range addresses.Items {
		if slices.ContainsFunc(address.Spec.Services, isThisService) {
			return true
		}
	}
	for _, nodeService := range nodeServices.Items {
		if isThisService(nodeService.Spec.Service) {
			return true
		}
	}
	return false
}

// Service returns a handle on a Service that something other than Deploy has created.
func (c *Cluster) Service(inNamespace, name string) *Service {
	return &Service{Name: name, Namespace: inNamespace, cluster: c}
}

func (s *Service) object() *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: s.Name, Namespace: s.Namespace}}
}

// Get reads the Service.
func (s *Service) Get(t T) *corev1.Service {
	t.Helper()
	return s.WaitFor(t, func(*corev1.Service) error { return nil })
}

// WaitFor waits until check accepts the Service, and returns it.
func (s *Service) WaitFor(t T, check func(*corev1.Service) error) *corev1.Service {
	t.Helper()
	object := s.object()
	s.cluster.WaitFor(t, object, func() error { return check(object) })
	return object
}

// Edit changes the Service's metadata or spec.
func (s *Service) Edit(t T, edit func(*corev1.Service)) {
	t.Helper()
	object := s.object()
	s.cluster.Update(t, object, func() {
		if object.Annotations == nil {
			object.Annotations = map[string]string{}
		}
		edit(object)
	})
}

// Delete deletes the Service, and leaves its pods.
func (s *Service) Delete(t T) {
	t.Helper()
	s.cluster.Delete(t, s.object())
}

// Publish writes addresses into the Service's status, as another load balancer would.
func (s *Service) Publish(t T, addresses ...netip.Addr) {
	t.Helper()
	object := s.object()
	s.cluster.UpdateStatus(t, object, func() {
		object.Status.LoadBalancer.Ingress = nil
		for _, addr := range addresses {
			object.Status.LoadBalancer.Ingress = append(object.Status.LoadBalancer.Ingress,
				corev1.LoadBalancerIngress{IP: addr.String()})
		}
	})
}

// Addresses lists the addresses in a Service's status.
func Addresses(service *corev1.Service) []netip.Addr {
	var addresses []netip.Addr
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if addr, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

// WaitAddresses waits until the Service's status has exactly count addresses.
func (s *Service) WaitAddresses(t T, count int) []netip.Addr {
	t.Helper()
	service := s.WaitFor(t, func(service *corev1.Service) error {
		got := Addresses(service)
		return errorUnless(len(got) == count, fmt.Sprintf("it has the addresses %v, want %d", got, count))
	})
	return Addresses(service)
}

// WaitCondition waits until the Service's berth.dev/Ready condition has that status and reason, and returns it. An
// empty reason matches any.
func (s *Service) WaitCondition(t T, status metav1.ConditionStatus, reason string) metav1.Condition {
	t.Helper()
	var got *metav1.Condition
	s.WaitFor(t, func(service *corev1.Service) error {
		got = meta.FindStatusCondition(service.Status.Conditions, model.ConditionReady)
		ok := got != nil && got.Status == status && (reason == "" || got.Reason == reason)
		return errorUnless(ok, fmt.Sprintf("its condition is %v, want %s %s", got, status, reason))
	})
	return *got
}
