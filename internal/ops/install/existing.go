package install

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"berth.dev/berth/internal/kube"
)

// existing holds the objects of an earlier install, by their descriptions.
type existing map[string]*unstructured.Unstructured

// allObjects lists every object that any install has. Only their names are of use.
func allObjects() ([]*unstructured.Unstructured, error) {
	return Spec{Tag: "any", Settings: Settings{Cloud: "any"}}.Objects()
}

func readExisting(ctx context.Context, c kube.Client, objects []*unstructured.Unstructured) (existing, error) {
	found := existing{}
	for _, object := range objects {
		live, err := getLive(ctx, c, object)
		if err != nil {
			return nil, err
		}
		if live != nil {
			found[describe(object)] = live
		}
	}
	return found, nil
}

func (e existing) workloads() []*unstructured.Unstructured {
	both := []*unstructured.Unstructured{e["DaemonSet "+agentName], e["Deployment "+controllerName]}
	return slices.DeleteFunc(both, func(object *unstructured.Unstructured) bool { return object == nil })
}

func (e existing) settings() (Settings, error) {
	stored := e["ConfigMap "+settingsName]
	if stored == nil {
		return Settings{}, nil
	}
	text, _, _ := unstructured.NestedString(stored.Object, "data", settingsKey)
	return parseSettings(text)
}

// image is what the installed pods run, or empty.
func (e existing) image() string {
	for _, workload := range e.workloads() {
		containers, _, _ := unstructured.NestedSlice(workload.Object, "spec", "template", "spec", "containers")
		for _, container := range containers {
			if fields, ok := container.(map[string]any); ok {
				return fmt.Sprint(fields["image"])
			}
		}
	}
	return ""
}

// owner names the tool that manages the install, if one does. A namespace or
// CRDs that a tool made do not make the install its own.
func (e existing) owner() string {
	for _, workload := range e.workloads() {
		if owner := ownerOf(workload); owner != "" {
			return owner
		}
	}
	return ""
}

func ownerOf(object *unstructured.Unstructured) string {
	// Flux, Fleet and K3s work through Helm, so they come before it.
	marks := []struct{ key, owner string }{
		{"helm.toolkit.fluxcd.io/name", "the Flux HelmRelease"},
		{"kustomize.toolkit.fluxcd.io/name", "the Flux Kustomization"},
		{"argocd.argoproj.io/instance", "the Argo CD application"},
		{"argocd.argoproj.io/tracking-id", "Argo CD, as"},
		{"objectset.rio.cattle.io/owner-name", "the K3s or RKE2 add-on"},
		{"meta.helm.sh/release-name", "the Helm release"},
		{"kapp.k14s.io/app", "the kapp application"},
		{"k0s.k0sproject.io/stack", "the k0s stack"},
	}
	for _, mark := range marks {
		for _, metadata := range []map[string]string{object.GetLabels(), object.GetAnnotations()} {
			if name := metadata[mark.key]; name != "" {
				return mark.owner + " " + name
			}
		}
	}
	for _, entry := range object.GetManagedFields() {
		if entry.Manager == "argocd-controller" || entry.Manager == "argocd-application-controller" {
			return "Argo CD"
		}
	}
	if object.GetLabels()["app.kubernetes.io/managed-by"] == "Helm" {
		return "Helm"
	}
	return ""
}
