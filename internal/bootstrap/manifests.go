package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"berth.dev/berth/internal/api/v1alpha1"
	"berth.dev/berth/internal/clusterspec"
	"berth.dev/berth/internal/inventory"
	"berth.dev/berth/internal/kube"
)

// The releases of the network plugins, unless the user names one.
const (
	flannelVersion = "v0.27.4"
	calicoVersion  = "v3.30.3"
)

// manifest is a file of objects to apply. One from a URL is read once it has been downloaded.
type manifest struct {
	source string
	// adapt fits a release's text to the cluster.
	adapt   func(string) (string, error)
	objects []*unstructured.Unstructured
}

func (m *manifest) isURL() bool { return strings.Contains(m.source, "://") }

// addons is all that goes into the cluster through its API.
type addons struct {
	store     *store
	manifests []*manifest
	// fingerprint changes with any of it.
	fingerprint string
}

func (s *Survey) readAddons() *addons {
	a := &addons{store: s.store, manifests: s.pluginManifests()}
	for _, source := range s.Manifests {
		a.manifests = append(a.manifests, &manifest{source: source})
	}
	if len(s.Routers) > 0 && !kube.Scheme().Recognizes(v1alpha1.GroupVersion.WithKind("BGPRouter")) {
		s.Problem("The BGP settings are not honoured, since this berth does not speak BGP: give the pool addresses on the hosts' subnet, in layer-2 mode")
	}
	parts := []any{s.options.Build.image(), s.Pools, s.Routers, s.Cloud}
	for _, m := range a.manifests {
		if strings.HasPrefix(m.source, "http://") {
			s.Problem("The manifest %s could be changed on its way here: use https, or a file", m.source)
		} else if !m.isURL() {
			if err := m.read(m.source); err != nil {
				s.Problem("%v", err)
			}
		}
		parts = append(parts, m.source[strings.LastIndexAny(m.source, `/\`)+1:], m.objects)
		if m.isURL() {
			parts = append(parts, m.source)
		}
	}
	nodes := object{}
	for _, m := range s.machines {
		nodes[m.NodeName] = []any{m.Labels, m.Taints}
	}
	a.fingerprint = digest(toYAML(parts, nodes))
	return a
}

func (s *Survey) pluginManifests() []*manifest {
	n := s.Network
	release := func(usual string) string { return "v" + strings.TrimPrefix(cmp.Or(n.PluginVersion, usual), "v") }
	replacing := func(old, with string) func(string) (string, error) {
		return func(text string) (string, error) {
			if !strings.Contains(text, old) {
				return "", fmt.Errorf("berth cannot find where this release of %s takes the pod range: set the plugin to none, and give its manifest with --manifest", n.Plugin)
			}
			return strings.ReplaceAll(text, old, with), nil
		}
	}
	switch {
	case n.Plugin == clusterspec.Calico:
		const comment = "# - name: CALICO_IPV4POOL_CIDR\n            #   value: \"192.168.0.0/16\""
		return []*manifest{{
			source: "https://raw.githubusercontent.com/projectcalico/calico/" + release(calicoVersion) + "/manifests/calico.yaml",
			adapt:  replacing(comment, fmt.Sprintf("- {name: CALICO_IPV4POOL_CIDR, value: %q}\n            - {name: IP_AUTODETECTION_METHOD, value: kubernetes-internal-ip}", n.Pods)),
		}}
	case n.Plugin == clusterspec.Flannel && s.Distribution == clusterspec.Kubeadm:
		return []*manifest{{
			source: "https://github.com/flannel-io/flannel/releases/download/" + release(flannelVersion) + "/kube-flannel.yml",
			adapt:  replacing("10.244.0.0/16", n.Pods),
		}}
	}
	return nil
}

func (a *addons) downloads() (artifacts []artifact) {
	for _, m := range a.manifests {
		if m.isURL() {
			artifacts = append(artifacts, artifact{url: m.source})
		}
	}
	return artifacts
}

func (a *addons) parseSteps() []Step {
	if len(a.downloads()) == 0 {
		return nil
	}
	return []Step{step(nil, "Read the downloaded manifests", func(context.Context) (err error) {
		for _, m := range a.manifests {
			if file, _ := a.store.path(artifact{url: m.source}); m.isURL() {
				if bad := m.read(file); bad != nil && a.store.dir == "" {
					err = errors.Join(err, bad, os.Remove(file))
				} else {
					err = errors.Join(err, bad)
				}
			}
		}
		return err
	})}
}

func (m *manifest) read(file string) error {
	text, err := inventory.ReadText(file)
	if err == nil && m.adapt != nil {
		text, err = m.adapt(text)
	}
	if err == nil {
		m.objects, err = parseObjects(text)
	}
	if err != nil {
		return fmt.Errorf("the manifest %s: %w", m.source, err)
	}
	return nil
}

func parseObjects(text string) (objects []*unstructured.Unstructured, err error) {
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096)
	for n := 1; ; n++ {
		var raw runtime.RawExtension
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		} else if len(raw.Raw) == 0 {
			continue
		}
		decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(raw.Raw, nil, nil)
		if list, ok := decoded.(*unstructured.UnstructuredList); ok && err == nil {
			for i := range list.Items {
				objects = append(objects, &list.Items[i])
			}
		} else if one, ok := decoded.(*unstructured.Unstructured); ok && err == nil && one.GetName() != "" && one.GetAPIVersion() != "" {
			objects = append(objects, one)
		} else {
			// The library's error would quote the document, which may be a Secret.
			return nil, fmt.Errorf("document %d needs apiVersion, kind and metadata.name", n)
		}
	}
}
