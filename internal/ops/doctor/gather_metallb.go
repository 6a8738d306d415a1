package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// MetalLB is MetalLB's configuration, from every namespace.
type MetalLB struct {
	Pools, L2, BGP []MetalLBObject
	// Legacy has the pools of each ConfigMap in the format that ended with 0.12. Its peers' passwords are not kept.
	Legacy []MetalLBConfigMap
}

// MetalLBObject is an IPAddressPool or an advertisement.
type MetalLBObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Addresses     []string               `json:"addresses,omitempty"`
		Pools         []string               `json:"ipAddressPools,omitempty"`
		PoolSelectors []metav1.LabelSelector `json:"ipAddressPoolSelectors,omitempty"`
	} `json:"spec"`
}

// MetalLBConfigMap is the old form of MetalLB's configuration.
type MetalLBConfigMap struct {
	Namespace, Name string `json:"-"`
	Pools           []struct {
		Name      string   `json:"name"`
		Protocol  string   `json:"protocol"`
		Addresses []string `json:"addresses"`
	} `json:"address-pools"`
}

func readMetalLB(ctx context.Context, r *Reader, f *Facts) error {
	var failures [4]error
	var reading sync.WaitGroup
	reading.Go(func() { f.MetalLB.Pools, failures[0] = listMetalLB(ctx, r, "IPAddressPool") })
	reading.Go(func() { f.MetalLB.L2, failures[1] = listMetalLB(ctx, r, "L2Advertisement") })
	reading.Go(func() { f.MetalLB.BGP, failures[2] = listMetalLB(ctx, r, "BGPAdvertisement") })
	f.MetalLB.Legacy, failures[3] = listMetalLBConfigMaps(ctx, r)
	reading.Wait()
	return errors.Join(failures[:]...)
}

func listMetalLB(ctx context.Context, r *Reader, kind string) ([]MetalLBObject, error) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(schema.GroupVersionKind{Group: "metallb.io", Version: "v1beta1", Kind: kind + "List"})
	if err := r.List(ctx, &list); err != nil {
		return nil, err
	}
	objects := make([]MetalLBObject, len(list.Items))
	for i, item := range list.Items {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &objects[i]); err != nil {
			return nil, fmt.Errorf("read %s %s: %w", kind, item.GetName(), err)
		}
	}
	return objects, nil
}

func listMetalLBConfigMaps(ctx context.Context, r *Reader) (found []MetalLBConfigMap, _ error) {
	// The manifests' name, and the Helm chart's.
	for _, name := range []string{"config", "metallb"} {
		var list corev1.ConfigMapList
		if err := r.List(ctx, &list, client.MatchingFields{"metadata.name": name}); err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			if text := item.Data["config"]; strings.Contains(text, "address-pools") {
				config := MetalLBConfigMap{Namespace: item.Namespace, Name: item.Name}
				_ = yaml.Unmarshal([]byte(text), &config) // It is ignored by MetalLB whether or not it parses.
				found = append(found, config)
			}
		}
	}
	return found, nil
}
