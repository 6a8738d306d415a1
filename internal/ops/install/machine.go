package install

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/ops/image"
)

// Machine is where berth install runs.
type Machine struct {
	Binary    string // this binary's path
	Tag       string // of the image that holds it
	Platform  string // as OS/ARCH
	BootID    string
	Addresses []netip.Addr
	// LoadImage puts this binary's image into this machine's containerd.
	LoadImage func(context.Context) error
}

// is reports whether the machine is a node. A container shares its host's boot
// ID, and two private networks may share an address, so it takes both.
func (m Machine) is(node corev1.Node) bool {
	return m.BootID != "" && m.BootID == node.Status.NodeInfo.BootID &&
		slices.ContainsFunc(node.Status.Addresses, func(address corev1.NodeAddress) bool {
			addr, err := netip.ParseAddr(address.Address)
			return err == nil && slices.Contains(m.Addresses, addr)
		})
}

func (m Machine) image() string { return image.LocalRepository + ":" + m.Tag }

func (i *Installation) loadImageHere(ctx context.Context) error {
	machine := i.request.Machine
	if i.reference != machine.image() || !slices.ContainsFunc(i.found.Nodes, machine.is) {
		return nil
	}
	// The node may have the image already. If not, its pods will show it.
	if err := machine.LoadImage(ctx); err != nil {
		i.progress.Warn("This machine is a node, but the image could not be loaded into it: %v", err)
	}
	return ctx.Err()
}
