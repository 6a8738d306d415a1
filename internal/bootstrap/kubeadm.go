package bootstrap

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/install"
	"berth.dev/berth/internal/remote"
)

const (
	pkiDir         = "/etc/kubernetes/pki/"
	criSocket      = "unix:///run/containerd/containerd.sock"
	kubeadmConfig  = stateDir + "/kubeadm.yaml"
	discoveryFile  = stateDir + "/discovery.yaml"
	patchesDir     = stateDir + "/patches"
	kubeadmLog     = "/var/log/berth-kubeadm.log"
	vipManifest    = "/etc/kubernetes/manifests/berth-vip.yaml"
	kubeadmLockCmd = "flock --close /run/berth-cluster.lock sh -ec "
)

type kubeadm struct{ *Survey }

func (kubeadm) kubeconfigPath() string { return "/etc/kubernetes/admin.conf" }
func (kubeadm) unit(*machine) string   { return "kubelet" }

func (k kubeadm) settle(m *machine) []Step {
	if m.isNew() {
		return []Step{k.logged(m, k.joinSummary(m), func(ctx context.Context) error { return k.join(ctx, m) })}
	}
	if !k.record(m).inEffect(m) {
		k.Warn("%s joined with other arguments or certificate names. kubeadm reads them only then, so up leaves them as they are.", m.Name)
	}
	b := k.vipBundle(m)
	if !k.holdsAPIAddress(m) || b.inEffect(m) {
		return nil
	}
	return []Step{step(m, "Run berth vip for "+k.API.Address.String(), func(ctx context.Context) error { return k.placeVIP(ctx, m) })}
}

func (k kubeadm) vipBundle(m *machine) bundle {
	return k.vipFile(m, vipManifest, k.options.Build.image(), "")
}

func (k kubeadm) placeVIP(ctx context.Context, m *machine) error {
	if !k.holdsAPIAddress(m) {
		return nil
	}
	return k.vipBundle(m).apply(ctx, m, func() error { return nil }) // the kubelet watches the directory
}

// record holds the settings that kubeadm reads only when a host joins.
func (k kubeadm) record(m *machine) bundle {
	settings := []any{k.kubeletArgs(m)}
	if m.isServer() {
		settings = append(settings, k.ComponentArgs, k.API.Names, k.Network.ProxyMode, k.Network.Domain)
	}
	return bundle{"kubeadm", map[string]string{stateDir + "/settings.yaml": toYAML(settings)}}
}

// runKubeadm writes to a log and holds a lock, so that it outlives a broken connection and the next run waits for it.
func (m *machine) runKubeadm(ctx context.Context, arguments, then string) error {
	script := fmt.Sprintf("(umask 077; touch %s); kubeadm %s </dev/null >%[1]s 2>&1 || { tail -n 60 %[1]s >&2; exit 1; }\n%[3]s", kubeadmLog, arguments, then)
	err := m.do(ctx, "%s", kubeadmLockCmd+remote.Quote(script))
	if exit := new(remote.ExitError); errors.As(err, &exit) {
		lines := strings.Split(strings.TrimSpace(exit.Stderr), "\n")
		if said := containing(lines, "[ERROR", "error: ", "error execution phase"); len(said) > 0 {
			lines = said
		}
		return fmt.Errorf("kubeadm failed, and its log is %s:\n%s", kubeadmLog, strings.Join(lines[max(0, len(lines)-8):], "\n"))
	}
	return err
}

// undoAttempt undoes a join that failed or was cut short. It prints joined if the last attempt succeeded after all.
const undoAttempt = `cd ` + stateDir + `
if [ -e joined ]; then echo joined; exit; fi
if [ -e attempted ]; then
	rm -f /etc/kubernetes/admin.conf
	kubeadm reset --force --skip-phases remove-etcd-member --cri-socket ` + criSocket + ` >/dev/null
	rm -rf /var/lib/etcd/member
	echo undone
fi
touch attempted`

func (k kubeadm) join(ctx context.Context, m *machine) error {
	earlier, err := m.run(ctx, "%s", kubeadmLockCmd+remote.Quote(undoAttempt))
	switch earlier = strings.TrimSpace(earlier); {
	case err != nil || earlier == "joined":
		return err
	case earlier == "undone" && !k.founds(m):
		if err := k.forget(ctx, m.NodeName, m.ip); err != nil {
			return err
		}
	}
	files, arguments := map[string]string{kubeadmConfig: k.initConfig(m)}, "init --skip-token-print"
	if !k.founds(m) {
		token, err := k.createToken(ctx)
		if err != nil {
			return err
		}
		// If this fails, the token still expires.
		defer func() { _ = k.deleteObjects(ctx, token.secret()) }()
		if files, err = k.joinFiles(ctx, m, token); err != nil {
			return err
		}
		arguments = "join"
	}
	files[patchesDir+"/kubeletconfiguration+merge.yaml"] = toYAML(k.kubeletPatch(m))
	if err := m.writeAll(ctx, files); err != nil {
		return err
	}
	if err := errors.Join(k.placeVIP(ctx, m), k.record(m).apply(ctx, m, func() error { return nil })); err != nil {
		return err
	}
	arguments += " --config " + kubeadmConfig + " --ignore-preflight-errors DirAvailable--etc-kubernetes-manifests"
	if err := m.runKubeadm(ctx, arguments, fmt.Sprintf("printf %%s %s >%s/joined", remote.Quote(k.Version), stateDir)); err != nil || !m.isServer() {
		return err
	}
	return k.awaitServer(ctx, m)
}

// joinFiles carries the authorities from server to server, so that their keys never enter the cluster.
func (k kubeadm) joinFiles(ctx context.Context, m *machine, token bootstrapToken) (map[string]string, error) {
	shared := []string{"ca.crt"}
	if m.isServer() {
		shared = append(shared, "ca.key", "sa.pub", "sa.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key")
	}
	files := map[string]string{kubeadmConfig: k.joinConfig(m, token)}
	for _, name := range shared {
		content, err := k.lead.run(ctx, "cat %s", pkiDir+name)
		if err != nil {
			return nil, fmt.Errorf("read the cluster's authorities on %s: %w", k.lead.Name, err)
		}
		files[pkiDir+name] = content
	}
	files[discoveryFile] = toYAML(object{"apiVersion": "v1", "kind": "Config", "clusters": []object{{
		"name": "", "cluster": object{"server": "https://" + k.endpoint(), "certificate-authority-data": []byte(files[pkiDir+"ca.crt"])},
	}}})
	if !m.isServer() {
		delete(files, pkiDir+"ca.crt") // kubeadm writes it, and refuses one that is there
	}
	return files, nil
}

// bootstrapToken lets one kubelet ask for its certificate.
type bootstrapToken struct{ id, key string }

func (t bootstrapToken) secret() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: named(metav1.NamespaceSystem, "bootstrap-token-"+t.id), Type: corev1.SecretTypeBootstrapToken}
}

func (k kubeadm) createToken(ctx context.Context) (bootstrapToken, error) {
	random := strings.ToLower(rand.Text())
	token := bootstrapToken{random[:6], random[6:22]}
	secret := token.secret()
	secret.StringData = map[string]string{
		"token-id": token.id, "token-secret": token.key, "usage-bootstrap-authentication": "true",
		"auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
		"expiration":        time.Now().Add(k.options.Timeout + time.Hour).UTC().Format(time.RFC3339),
	}
	return token, k.withAPI(ctx, func(cluster install.Cluster) error { return client.IgnoreAlreadyExists(cluster.Create(ctx, secret)) })
}

func (k kubeadm) forget(ctx context.Context, node string, ip netip.Addr) error {
	if err := await(ctx, func() error { return k.lead.removeEtcdMember(ctx, node, ip) }); err != nil {
		return err
	}
	return k.deleteObjects(ctx, &corev1.Node{ObjectMeta: named("", node)})
}
