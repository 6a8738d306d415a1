//go:build e2e

// Package cluster tests berth cluster on blank machines, over real sshd.
package cluster

import (
	"testing"

	"berth.dev/berth/e2e/cluster/site"
	"berth.dev/berth/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Kubeadm, nil) }

// stage is a subtest that the later ones depend on.
func stage(t *testing.T, name string, body func(*testing.T)) {
	t.Helper()
	if !t.Run(name, body) {
		t.FailNow()
	}
}

func requireNodes(t *testing.T, s *site.Site, query, want string) {
	t.Helper()
	if got := s.Client.Run(t, "kubectl", "--kubeconfig", s.Home+"/.kube/config", "get", "nodes", "-o", "jsonpath={.items[*]"+query+"}"); got != want {
		t.Errorf("the nodes have %s %q, want %q", query, got, want)
	}
}

func TestKubeadmFromAKubesprayInventory(t *testing.T) {
	s := site.Start(t, 2)
	n1, n2 := s.Nodes[0], s.Nodes[1]
	s.Kubespray(t, s.Nodes[:1], s.Nodes[1:])

	stage(t, "every problem is reported at once, and nothing changes", func(t *testing.T) {
		s.AddHost(t, "printer", lab.LAN, site.APIAddress, site.PoolStart.Next())
		s.Drop(t, lab.To(n1.Host)+" tcp dport 6443")
		n2.Listen(t, 10250)
		s.Run(t, 1, "up", "-e", "kube_vip_interface=eth7").Has(
			"The API address is in use", "The pool "+site.Pool+" is in use", "n2 cannot reach TCP port 6443 of n1",
			"n2: something already listens on port 10250", "n1: it has no interface eth7", "nothing was changed")
		n1.Run(t, "test", "!", "-e", "/var/lib/berth")
	})
	stage(t, "remains are cleaned up only with consent", func(t *testing.T) {
		n1.WriteFile(t, "/var/lib/etcd/member/snap/db", "precious")
		s.Run(t, 1, "up").Has("n1 has the remains of a cluster", "/var/lib/etcd/member", "--yes")
		n1.Run(t, "test", "!", "-e", "/var/lib/berth")
	})
	stage(t, "up", func(t *testing.T) {
		s.Run(t, 0, "up", "--yes").Has("n1: Found the cluster", "n2: Join the cluster as an agent", "The cluster is up").Lacks("not reached from this machine")
		n1.Run(t, "sh", "-c", "grep -q precious /var/lib/berth/backups/remains-*/etcd/member/snap/db")
		n1.Run(t, "grep", "-q", "event-ttl=2h", "/etc/kubernetes/manifests/kube-apiserver.yaml")
		requireNodes(t, s, `.metadata.labels.node-role\.kubernetes\.io/lab`, "n1 n2")
		requireNodes(t, s, ".spec.taints[*].key", "node-role.kubernetes.io/control-plane")
	})
	stage(t, "a second up changes nothing", func(t *testing.T) {
		s.Run(t, 0, "up").Has("nothing changes")
		s.Run(t, 1, "up", "-e", "kube_pods_subnet=198.19.0.0/18").Has("was built with the pod range")
	})
	stage(t, "a cluster that berth did not build is left alone", func(t *testing.T) {
		n1.Run(t, "mv", "/var/lib/berth/cluster", "/var/lib/berth/aside")
		defer n1.Run(t, "mv", "/var/lib/berth/aside", "/var/lib/berth/cluster")
		s.Run(t, 1, "up", "--yes").Has("berth did not build runs on n1", "berth install", "berth migrate")
	})
	stage(t, "install loads the image through a jump host", func(t *testing.T) {
		n2.Run(t, "sh", "-c", "ctr -n k8s.io images rm $(ctr -n k8s.io images ls -q | grep ^localhost/berth:)")
		s.Write(t, "inventory/host_vars/n2.yml", "ansible_ssh_common_args: -o ProxyCommand='ssh -W %h:%p root@"+n1.IPv4.String()+"'\n")
		s.Berth(t, 0, "install", "-i", "inventory/hosts.ini").Has("n2: Load berth's image").Lacks("n1: Load berth's image")
		n2.Run(t, "sh", "-c", "ctr -n k8s.io images ls | grep ^localhost/berth: | grep -q pinned=pinned")
	})
	stage(t, "remove", func(t *testing.T) {
		s.Run(t, 1, "remove", "n1", "--yes").Has("n1 is the last server")
		s.Run(t, 0, "remove", "n2", "--yes")
		requireNodes(t, s, ".metadata.name", "n1")
		requireBlank(t, n2)
	})
	stage(t, "down", func(t *testing.T) {
		s.Run(t, 1, "down").Has("--yes")
		s.Run(t, 0, "down", "--yes").Has("Take the context berth out of the kubeconfig")
		requireBlank(t, n1)
		if holders := s.Client.WhoAnswers(t, site.APIAddress); len(holders) > 0 {
			t.Errorf("%v still holds the API address", holders)
		}
	})
}

func requireBlank(t *testing.T, n *lab.Node) {
	t.Helper()
	left := n.Run(t, "sh", "-c", `ctr -n k8s.io tasks ls -q; nft list tables | grep berth; iptables-save | grep KUBE-
		ls -d /var/lib/berth/cluster /var/lib/kubelet/* /var/lib/etcd/* /etc/kubernetes/*.conf /etc/rancher/k3s /usr/local/bin/k3s /opt/berth 2>/dev/null; true`)
	if left != "" {
		t.Errorf("%s still has:\n%s", n.Name, left)
	}
}
