package netconf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"

	"golang.org/x/sys/unix"
)

// maxRepliesPerRead keeps a flood of forged replies from holding up the caller.
const maxRepliesPerRead = 256

// Pinger sends ICMP echo requests along the node's routes, and collects the replies. It never blocks, and a reply wakes
// nobody. It is not safe for concurrent use.
type Pinger struct {
	identifier, sequence uint16
	// sockets holds a raw socket for each family that has been used.
	sockets map[family]int
}

// NewPinger returns a Pinger. It opens its sockets when it first sends.
func NewPinger() *Pinger {
	return &Pinger{identifier: uint16(rand.Uint32()), sockets: map[family]int{}}
}

// Ping sends an echo request. It fails only if it cannot open a socket. A request that the kernel refuses, as for lack
// of a route, is like any other that gets no reply.
func (p *Pinger) Ping(addr netip.Addr) error {
	fd, err := p.socket(familyOf(addr))
	if err != nil {
		return fmt.Errorf("open an ICMP socket: %w", err)
	}
	p.sequence++
	request := make([]byte, echoHeaderSize)
	binary.BigEndian.PutUint16(request[echoIdentifier:], p.identifier)
	binary.BigEndian.PutUint16(request[echoSequence:], p.sequence)

	if addr.Is6() {
		request[icmpType] = echoRequestIPv6 // The kernel computes the checksum of ICMPv6.
		_ = unix.Sendto(fd, request, 0, &unix.SockaddrInet6{Addr: addr.As16()})
		return nil
	}
	request[icmpType] = echoRequestIPv4
	sum := echoRequestIPv4<<8 + uint32(p.identifier) + uint32(p.sequence)
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	binary.BigEndian.PutUint16(request[icmpChecksum:], ^uint16(sum))
	_ = unix.Sendto(fd, request, 0, &unix.SockaddrInet4{Addr: addr.As4()})
	return nil
}

// Replies returns the sources of the replies that have arrived since the last call.
func (p *Pinger) Replies() (sources []netip.Addr) {
	var discarded [1]byte // The socket's filter has checked the contents.
	for _, fd := range p.sockets {
		for range maxRepliesPerRead {
			_, source, err := unix.Recvfrom(fd, discarded[:], 0)
			if err != nil {
				break
			}
			switch source := source.(type) {
			case *unix.SockaddrInet4:
				sources = append(sources, netip.AddrFrom4(source.Addr))
			case *unix.SockaddrInet6:
				sources = append(sources, netip.AddrFrom16(source.Addr))
			}
		}
	}
	return sources
}

// Close closes the sockets. The Pinger may be used again.
func (p *Pinger) Close() {
	for _, fd := range p.sockets {
		_ = unix.Close(fd)
	}
	clear(p.sockets)
}

func (p *Pinger) socket(f family) (int, error) {
	if fd, isOpen := p.sockets[f]; isOpen {
		return fd, nil
	}
	protocol := unix.IPPROTO_ICMP
	if f == ipv6 {
		protocol = unix.IPPROTO_ICMPV6
	}
	fd, err := unix.Socket(int(f.number), unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return 0, err
	}
	filter := p.replyFilter(f)
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, program); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	p.sockets[f] = fd
	return fd, nil
}

// replyFilter returns a classic BPF program that accepts only the replies to this Pinger. A raw socket would otherwise
// get all of the node's ICMP, which could crowd them out.
func (p *Pinger) replyFilter(f family) []unix.SockFilter {
	// An IPv4 socket gets the IP header too, and an IPv6 socket does not.
	loadHeaderSize := unix.SockFilter{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH}
	replyType := uint32(echoReplyIPv4)
	if f == ipv6 {
		loadHeaderSize = unix.SockFilter{Code: unix.BPF_LDX | unix.BPF_IMM}
		replyType = echoReplyIPv6
	}
	const skipUnlessEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	return []unix.SockFilter{
		loadHeaderSize,
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, K: icmpType},
		{Code: skipUnlessEqual, K: replyType, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_IND, K: echoIdentifier},
		{Code: skipUnlessEqual, K: uint32(p.identifier), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0xffff}, // accept
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},      // drop
	}
}
