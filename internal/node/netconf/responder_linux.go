package netconf

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net/netip"
	"strings"

	"github.com/google/nftables"
)

// Responder makes the kernel answer ARP, NDP and ping on one interface, for addresses that are assigned to no
// interface. Because the kernel answers, the addresses keep working while the daemon restarts.
//
// The addresses are the elements of nftables sets, and expire after [AddressLifetime]. The Responder adds, renews and
// removes them by sending command packets to lo, where rules update the sets. It avoids nftables transactions for
// that, because one would wait for kube-proxy's, and would make a running iptables-restore start over.
//
// A Responder is not safe for concurrent use.
type Responder struct {
	owner         Owner
	interfaceName string
	// ingress is the table that answers the network, and localPing the one that answers the node and its pods.
	ingress, localPing tableWriter
	injector           loopbackInjector
}

// NewResponder returns the Responder of the named interface. It changes nothing on the node until Install is called.
func NewResponder(owner Owner, interfaceName string) *Responder {
	tableName := owner.responderTablePrefix() + interfaceName
	return &Responder{
		owner:         owner,
		interfaceName: interfaceName,
		ingress:       newTableWriter(tableName, nftables.TableFamilyNetdev),
		localPing:     newTableWriter(tableName, nftables.TableFamilyINet),
	}
}

// commandTag distinguishes this Responder's command packets from those of others, which also go to lo.
func (r *Responder) commandTag() []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(r.ingress.handle.Name)))
}

// Install atomically writes the rules, with these addresses. It fails on a kernel without the ingress hook.
func (r *Responder) Install(interfaceIndex int, mac [6]byte, addrs []netip.Addr) error {
	r.ingress.invalidate()
	err := r.ingress.apply(ingressTable(r.interfaceName, interfaceIndex, mac, r.commandTag(), addrs))
	if err != nil {
		return err
	}
	// berth vip needs no second table, because its local route answers the node's own pings.
	if r.owner == Agent {
		r.localPing.invalidate()
		// This fails on a kernel without NAT in the family inet. Only local pings go unanswered then.
		_ = r.localPing.apply(localPingTable(r.commandTag(), addrs))
	}
	return nil
}

// Intact reports false if another program has deleted or flushed the rules.
func (r *Responder) Intact() bool { return r.ingress.verify() && r.localPing.verify() }

// Add starts answering for addresses, or renews their lifetime.
func (r *Responder) Add(addrs []netip.Addr) error { return r.sendCommand(commandAdd, addrs) }

// Remove stops answering for addresses.
func (r *Responder) Remove(addrs []netip.Addr) error { return r.sendCommand(commandRemove, addrs) }

func (r *Responder) sendCommand(command byte, addrs []netip.Addr) error {
	for _, addr := range addrs {
		body := append(r.commandTag(), command, familyOf(addr).number, 0, 0)
		body = append(body, addr.AsSlice()...)
		if err := r.injector.sendCommand(body); err != nil {
			return err
		}
	}
	return nil
}

// Uninstall removes the rules.
func (r *Responder) Uninstall() error {
	return errors.Join(r.ingress.deleteTable(), r.localPing.deleteTable())
}

// Close releases the Responder's socket, and leaves the rules and addresses in place.
func (r *Responder) Close() { r.injector.close() }

// ResponderAddresses lists, by interface name, the addresses that the owner's rules in the kernel answer for.
// An interface that has rules but no addresses is listed too.
func ResponderAddresses(owner Owner) map[string][]netip.Addr {
	byInterface := map[string][]netip.Addr{}
	conn, err := dialNftables()
	if err != nil {
		return byInterface // A kernel without nftables has no rules.
	}
	tables, _ := conn.ListTables()
	for _, handle := range tables {
		name, isResponderTable := strings.CutPrefix(handle.Name, owner.responderTablePrefix())
		if !isResponderTable {
			continue
		}
		if handle.Family == nftables.TableFamilyNetdev {
			byInterface[name] = readHeldAddresses(conn, handle)
		} else if _, listed := byInterface[name]; !listed {
			byInterface[name] = nil
		}
	}
	return byInterface
}

func readHeldAddresses(conn *nftables.Conn, handle *nftables.Table) (addrs []netip.Addr) {
	for _, f := range families {
		// This fails for a set that has been deleted, which holds nothing.
		elements, _ := conn.GetSetElements(&nftables.Set{Table: handle, Name: heldSet + f.suffix})
		for _, element := range elements {
			if addr, ok := netip.AddrFromSlice(element.Key); ok {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}
