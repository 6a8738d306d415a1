package netconf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/reachability"
)

// DeleteAbandonedFlows deletes the conntrack entries that would keep leading to some endpoints, so that the next packet
// of each is translated afresh: those of UDP flows, and of handshakes that have had no reply. Open connections stay.
func DeleteAbandonedFlows(endpoints map[reachability.Destination]bool) error {
	var abandoned [][]byte
	err := forEachFlow(func(flow []byte) {
		if isAbandoned(flow, endpoints) {
			abandoned = append(abandoned, append([]byte(nil), flow...))
		}
	})
	if err != nil {
		return fmt.Errorf("list conntrack entries: %w", err)
	}
	if err := sendRequests(unix.NETLINK_NETFILTER, conntrackDelete, 0, abandoned); err != nil {
		return fmt.Errorf("delete conntrack entries: %w", err)
	}
	return nil
}

func isAbandoned(flow []byte, endpoints map[reachability.Destination]bool) bool {
	if len(flow) < sizeofNfgenmsg {
		return false
	}
	original := findAttribute(flow[sizeofNfgenmsg:], nl.CTA_TUPLE_ORIG)
	reply := findAttribute(flow[sizeofNfgenmsg:], nl.CTA_TUPLE_REPLY)
	status := findAttribute(flow[sizeofNfgenmsg:], nl.CTA_STATUS)
	protocol := findAttribute(findAttribute(original, nl.CTA_TUPLE_PROTO), nl.CTA_PROTO_NUM)
	if len(protocol) != 1 || len(status) != 4 {
		return false
	}
	destination := tupleAddrPort(original, nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST, nl.CTA_PROTO_DST_PORT)
	endpoint := tupleAddrPort(reply, nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC, nl.CTA_PROTO_SRC_PORT)
	if endpoint == destination || !endpoints[reachability.Destination{Protocol: protocol[0], AddrPort: endpoint}] {
		return false
	}
	const statusSeenReply = 1 << 1 // IPS_SEEN_REPLY in linux/netfilter/nf_conntrack_common.h
	return protocol[0] == unix.IPPROTO_UDP || binary.BigEndian.Uint32(status)&statusSeenReply == 0
}

// forEachFlow calls visit with each conntrack entry of either family. Unlike dump, it holds only a few at a time.
func forEachFlow(visit func(flow []byte)) error {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	header := netlink.Header{Type: conntrackGet, Flags: netlink.Request | netlink.Dump}
	if _, err := conn.Send(netlink.Message{Header: header, Data: make([]byte, sizeofNfgenmsg)}); err != nil {
		return err
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}

	buffer := make([]byte, 64<<10)
	for {
		var length int
		var readErr error
		err := raw.Read(func(fd uintptr) (done bool) {
			length, readErr = unix.Read(int(fd), buffer)
			return !errors.Is(readErr, unix.EAGAIN)
		})
		if err := errors.Join(err, readErr); err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:length])
		if err != nil {
			return err
		}
		for _, message := range messages {
			if message.Header.Type == unix.NLMSG_DONE || message.Header.Type == unix.NLMSG_ERROR {
				return resultOfDump(message.Data)
			}
			visit(message.Data)
		}
	}
}

// resultOfDump reads the negated error number that begins the last message of a list.
func resultOfDump(data []byte) error {
	if len(data) < 4 || binary.NativeEndian.Uint32(data) == 0 {
		return nil
	}
	return unix.Errno(-binary.NativeEndian.Uint32(data))
}
