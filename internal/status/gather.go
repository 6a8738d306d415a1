package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go4.org/netipx"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/api/v1alpha1"
	"berth.dev/berth/internal/ipam"
	"berth.dev/berth/internal/model"
)

// staleLease allows for a clock that is ahead of the controller's.
const staleLease = 2 * time.Minute

// ErrNotInstalled means that the cluster does not have berth's kinds.
var ErrNotInstalled = errors.New("berth is not installed in this cluster: run `berth install`")

type objects struct {
	lease        coordinationv1.Lease
	services     corev1.ServiceList
	nodes        corev1.NodeList
	pools        v1alpha1.PoolList
	addresses    v1alpha1.AddressList
	nodeServices v1alpha1.NodeServiceList
	reports      v1alpha1.NodeReportList
}

// Gather reads a cluster.
func Gather(ctx context.Context, reader client.Reader) (Report, error) {
	var o objects
	for _, list := range []client.ObjectList{&o.pools, &o.addresses, &o.nodeServices, &o.reports, &o.services, &o.nodes} {
		if err := reader.List(ctx, list); meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
			return Report{}, ErrNotInstalled
		} else if err != nil {
			return Report{}, fmt.Errorf("read the cluster: %w", err)
		}
	}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: model.Namespace, Name: "berth-controller"}, &o.lease); client.IgnoreNotFound(err) != nil {
		return Report{}, fmt.Errorf("read the controller's Lease: %w", err)
	}
	return o.report(time.Now()), nil
}

func (o objects) report(now time.Time) Report {
	r := Report{SchemaVersion: schemaVersion, Services: []Service{}, Pools: []Pool{}, NodeProblems: []NodeProblem{}}
	if lease := o.lease.Spec; lease.HolderIdentity != nil && *lease.HolderIdentity != "" && lease.RenewTime != nil && now.Sub(lease.RenewTime.Time) < staleLease {
		r.Controller = Controller{Running: true, Leader: *lease.HolderIdentity}
	}
	index := o.index()
	for _, service := range o.services.Items {
		class := service.Spec.LoadBalancerClass
		reported := meta.FindStatusCondition(service.Status.Conditions, model.ConditionReady) != nil
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer && (reported || class == nil || *class == model.Class) {
			r.Services = append(r.Services, index.service(service))
		}
	}
	for _, pool := range o.pools.Items {
		entry := Pool{Name: pool.Name, Addresses: pool.Spec.Addresses, Announce: []string{}, Used: pool.Status.Used, Free: pool.Status.Free,
			Condition: conditionOf(pool.Status.Conditions, "Ready")}
		for _, way := range pool.Spec.Announce {
			entry.Announce = append(entry.Announce, string(way))
		}
		r.Pools = append(r.Pools, entry)
	}
	for _, report := range o.reports.Items {
		for _, problem := range report.Report.Problems {
			r.NodeProblems = append(r.NodeProblems, NodeProblem{Node: report.Name, Reason: problem.Reason, Message: problem.Message})
		}
	}
	slices.SortFunc(r.Services, func(a, b Service) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	slices.SortFunc(r.Pools, func(a, b Pool) int { return strings.Compare(a.Name, b.Name) })
	slices.SortStableFunc(r.NodeProblems, func(a, b NodeProblem) int { return strings.Compare(a.Node, b.Node) })
	return r
}

func conditionOf(conditions []metav1.Condition, kind string) Condition {
	found := meta.FindStatusCondition(conditions, kind)
	if found == nil {
		return Condition{}
	}
	return Condition{Ready: found.Status == metav1.ConditionTrue, Reason: model.Reason(found.Reason), Message: found.Message}
}

// use is one address of one Service.
type use struct{ namespace, name, address string }

type index struct {
	pools map[use]string
	nodes map[use][]string
	held  map[string]*netipx.IPSet // by node
}

func (o objects) index() index {
	x := index{pools: map[use]string{}, nodes: map[use][]string{}, held: map[string]*netipx.IPSet{}}
	for _, record := range o.addresses.Items {
		for _, service := range record.Spec.Services {
			x.pools[use{service.Namespace, service.Name, record.Spec.Address}] = record.Spec.Pool
		}
	}
	for _, record := range o.nodeServices.Items {
		for _, address := range record.Spec.Addresses {
			key := use{record.Spec.Service.Namespace, record.Spec.Service.Name, address.Address}
			x.nodes[key] = append(x.nodes[key], address.Node)
		}
	}
	for _, report := range o.reports.Items {
		x.held[report.Name] = ipam.Expand(report.Report.Held)
	}
	return x
}

func (x index) service(service corev1.Service) Service {
	entry := Service{Namespace: service.Namespace, Name: service.Name, Addresses: []Address{}, Ports: []Port{},
		Condition: conditionOf(service.Status.Conditions, model.ConditionReady)}
	for _, port := range service.Spec.Ports {
		entry.Ports = append(entry.Ports, Port{Port: port.Port, Protocol: string(port.Protocol)})
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		address := Address{Address: cmp.Or(ingress.IP, ingress.Hostname), Holders: []string{}}
		key := use{service.Namespace, service.Name, address.Address}
		if pool, recorded := x.pools[key]; recorded {
			entry.Method, address.Pool, address.Holders = model.MethodPool, pool, x.holders(address.Address)
		} else if nodes := x.nodes[key]; nodes != nil {
			entry.Method, address.Holders = model.MethodNode, nodes
		}
		entry.Addresses = append(entry.Addresses, address)
	}
	return entry
}

func (x index) holders(address string) []string {
	holders := []string{}
	addr, _ := netip.ParseAddr(address)
	for node, held := range x.held {
		if held.Contains(addr) {
			holders = append(holders, node)
		}
	}
	slices.Sort(holders)
	return holders
}
