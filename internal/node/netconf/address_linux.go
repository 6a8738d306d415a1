package netconf

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// address is an address as the kernel has it.
type address struct {
	link   int
	prefix netip.Prefix
	// owner is zero unless an earlier release of berth bound it.
	owner  Owner
	usable bool
	// duplicate is true if the kernel found that another machine has it.
	duplicate bool
	// temporary is true for a privacy address (RFC 8981) or a deprecated one.
	temporary bool
}

func listAddresses() ([]address, error) {
	replies, err := dump(unix.NETLINK_ROUTE, unix.RTM_GETADDR, make([]byte, unix.SizeofIfAddrmsg))
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	var all []address
	for _, reply := range replies {
		if a, ok := parseAddress(reply.Data); ok {
			all = append(all, a)
		}
	}
	return all, nil
}

func parseAddress(data []byte) (address, bool) {
	if len(data) < unix.SizeofIfAddrmsg {
		return address{}, false
	}
	attributes, err := netlink.NewAttributeDecoder(data[unix.SizeofIfAddrmsg:])
	if err != nil {
		return address{}, false
	}
	var local, peer netip.Addr
	var metric uint32
	for attributes.Next() {
		switch attributes.Type() {
		case unix.IFA_LOCAL:
			local, _ = netip.AddrFromSlice(attributes.Bytes())
		case unix.IFA_ADDRESS:
			peer, _ = netip.AddrFromSlice(attributes.Bytes())
		case unix.IFA_RT_PRIORITY:
			metric = attributes.Uint32()
		}
	}
	if !local.IsValid() {
		local = peer
	}
	flags := data[2]
	a := address{
		link:      int(binary.NativeEndian.Uint32(data[4:])),
		prefix:    netip.PrefixFrom(local, int(data[1])),
		owner:     boundBy(peer, metric),
		usable:    flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) == 0,
		duplicate: flags&unix.IFA_F_DADFAILED != 0,
		// In IPv4 the first of these bits means "secondary".
		temporary: local.Is6() && flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DEPRECATED) != 0,
	}
	return a, a.prefix.IsValid()
}
