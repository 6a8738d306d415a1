package netconf

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Listener is a socket on the node that other machines can reach.
type Listener struct {
	Protocol string
	// Addr is not valid for a listener on every address.
	Addr  netip.Addr
	Port  uint16
	Inode uint32
}

// The layout of inet_diag_req_v2 and inet_diag_msg.
const (
	diagRequestSize = 56
	diagReplySize   = 72
	diagPort        = 4
	diagAddress     = 8
	diagInode       = 68

	stateUnconnected = 7
	stateListening   = 10
)

// Listeners lists the node's listening TCP and unconnected UDP sockets, but for those on loopback.
func Listeners() ([]Listener, error) {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return nil, fmt.Errorf("list sockets: %w", err)
	}
	defer conn.Close()
	var listeners []Listener
	for _, query := range []struct {
		name     string
		protocol byte
		state    uint
	}{{"TCP", unix.IPPROTO_TCP, stateListening}, {"UDP", unix.IPPROTO_UDP, stateUnconnected}} {
		for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
			request := make([]byte, diagRequestSize)
			request[0], request[1] = family, query.protocol
			binary.NativeEndian.PutUint32(request[4:], 1<<query.state)
			replies, err := dumpOn(conn, unix.SOCK_DIAG_BY_FAMILY, request)
			if err != nil {
				return nil, fmt.Errorf("list %s sockets: %w", query.name, err)
			}
			for _, reply := range replies {
				if listener, ok := parseListener(reply.Data); ok {
					listener.Protocol = query.name
					listeners = append(listeners, listener)
				}
			}
		}
	}
	return listeners, nil
}

func parseListener(data []byte) (Listener, bool) {
	if len(data) < diagReplySize {
		return Listener{}, false
	}
	addr := diagAddressAt(data, diagAddress)
	if addr.IsUnspecified() {
		addr = netip.Addr{}
	} else if !addr.IsGlobalUnicast() {
		return Listener{}, false
	}
	port := binary.BigEndian.Uint16(data[diagPort:])
	return Listener{Addr: addr, Port: port, Inode: binary.NativeEndian.Uint32(data[diagInode:])}, port != 0
}

// SocketOwners names the process behind each socket, by inode, as far as this process may see others.
func SocketOwners() map[uint32]string {
	owners := map[uint32]string{}
	// The pattern is fixed, and Glob passes over what cannot be read.
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	names := map[string]string{}
	for _, descriptor := range descriptors {
		target, err := os.Readlink(descriptor)
		var inode uint32
		if err != nil || !strings.HasPrefix(target, "socket:") {
			continue
		}
		if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err != nil {
			continue
		}
		process := filepath.Dir(filepath.Dir(descriptor))
		if _, known := names[process]; !known {
			name, _ := os.ReadFile(filepath.Join(process, "comm"))
			names[process] = strings.TrimSpace(string(name))
		}
		owners[inode] = names[process]
	}
	return owners
}

// FirstEphemeralPort is the lowest port that the kernel gives to a socket that asks for none.
func FirstEphemeralPort() uint16 {
	first := uint16(32768)
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		_, _ = fmt.Sscan(string(text), &first) // the default stands
	}
	return first
}
