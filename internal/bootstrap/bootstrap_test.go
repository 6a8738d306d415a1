package bootstrap

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd/api"

	"berth.dev/berth/internal/clusterspec"
	"berth.dev/berth/internal/remote"
)

// surveyOf makes a K3s server for each text, whose facts come before those of a sound blank host.
func surveyOf(t *testing.T, cloud string, hosts ...string) *Survey {
	t.Helper()
	spec := &clusterspec.Spec{Distribution: clusterspec.K3s, Cloud: cloud, Network: clusterspec.Network{Pods: "198.19.0.0/17", Services: "198.19.128.0/17"}}
	for i := range hosts {
		spec.Hosts = append(spec.Hosts, clusterspec.Host{Name: fmt.Sprint("h", i), Role: clusterspec.Server, K3s: map[string]any{}})
	}
	s := newSurvey(spec, Options{Build: &Build{binaries: map[string]string{"amd64": "berth"}}})
	for i, m := range s.machines {
		sound := fmt.Sprintf("\nhostname n%d\narch x86_64\ncgroups memory\nroute eth0\naddress eth0 192.0.2.1%[1]d/24\ntime 0\n", i) +
			"has systemctl\nhas ip\nhas bash\nhas timeout\nhas flock\nhas sha256sum\n"
		var err error
		if m.facts, err = parseFacts(hosts[i]+sound, time.Unix(0, 0), func(netip.Addr) bool { return false }); err != nil {
			t.Fatal(err)
		}
		m.conn = &remote.Conn{}
		s.identify(m)
	}
	s.chooseLead()
	return s
}

func TestPreflightNamesEachProblem(t *testing.T) {
	for facts, want := range map[string]string{
		"hostname n0":                  "h0 and h1 are both called n0",
		"time 600":                     "its clock differs from this machine's by 10m0s",
		"cgroups cpu pids":             "the memory cgroup is off",
		"arch aarch64":                 "needs a berth for linux/arm64",
		"sys_vendor Amazon EC2":        "ignores ARP",
		"listens 094B":                 "already listens on port 2379",
		"has working-cluster":          "berth migrate",
		"selinux Enforcing":            "k3s-selinux",
		"address eth0 198.19.0.250/24": "is within the pod range",
	} {
		s := surveyOf(t, "", "", facts)
		s.Pools = []clusterspec.Pool{{Name: "default", Addresses: []string{"192.0.2.200/29"}}}
		if s.preflight(); len(s.Problems) != 1 || !strings.Contains(s.Problems[0], want) {
			t.Errorf("%s: got %q, want %q", facts, s.Problems, want)
		}
	}
}

func TestARebuiltFirstServerJoinsAndFoundsNothing(t *testing.T) {
	s := surveyOf(t, "", "", "joined v1.34.3+k3s1")
	if s.lead.Name != "h1" || s.founds(s.machines[0]) || s.founds(s.machines[1]) {
		t.Errorf("%s leads, or a server founds a second cluster", s.lead.Name)
	}
	s.machines[1].Role = clusterspec.Agent
	if s.checkOneCluster(); len(s.Problems) != 1 {
		t.Errorf("with only an agent left of the cluster: %q", s.Problems)
	}
}

func TestACloudSetsK3ssFlagsAndTheProviderID(t *testing.T) {
	s := surveyOf(t, "linode", "sys_vendor Akamai\nproduct_serial 4711")
	config := k3s{s}.config(s.lead)
	got := fmt.Sprint(config["kubelet-arg"], config["disable"], config["disable-cloud-controller"])
	if want := "[cloud-provider=external provider-id=linode://4711] [servicelb] true"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestMergeHarmsNoOtherContext(t *testing.T) {
	config := api.NewConfig()
	merge(config, "berth", "https://old", rest.TLSClientConfig{CAData: []byte("old")})
	for range 2 {
		if name := merge(config, "berth", "https://new", rest.TLSClientConfig{CAData: []byte("new")}); name != "berth-2" {
			t.Errorf("the context is called %s", name)
		}
	}
	if config.CurrentContext != "berth" || config.Clusters["berth"].Server != "https://old" || len(config.Contexts) != 2 {
		t.Errorf("got %+v", config)
	}
}

func TestDownloadsAreCheckedAndCached(t *testing.T) {
	served := "tampered"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/sums" {
			fmt.Fprintf(w, "%s  k3s-airgap\n%s  k3s\n", digest("tampered"), digest("genuine"))
		} else {
			fmt.Fprint(w, served)
		}
	}))
	s, a := &store{cache: t.TempDir()}, artifact{url: server.URL + "/k3s", sums: server.URL + "/sums"}
	if err := s.fetch(t.Context(), a); err == nil || !strings.Contains(err.Error(), "does not have the checksum") {
		t.Errorf("a tampered download: %v", err)
	}
	served = "genuine"
	first := s.fetch(t.Context(), a)
	server.Close()
	if again := s.fetch(t.Context(), a); first != nil || again != nil {
		t.Errorf("a genuine download: %v; from the cache: %v", first, again)
	}
}
