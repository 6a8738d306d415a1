package netconf

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/failover/packet"
)

// loopbackIndex is the index of the interface lo, in every network namespace.
const loopbackIndex = 1

// loopbackInjector sends IP packets to lo, which receives them as another interface would from a network. Unlike a
// packet from an ordinary socket, such a packet has not been routed yet, so it can be forwarded.
//
// The zero value is ready for use, and opens its socket when it first sends.
type loopbackInjector struct {
	fd     int
	isOpen bool
}

func (i *loopbackInjector) send(ipPacket []byte) error {
	if !i.isOpen {
		// With protocol zero, the socket receives nothing.
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open a packet socket: %w", err)
		}
		i.fd = fd
		i.isOpen = true
	}

	protocol := uint16(unix.ETH_P_IP)
	if version := ipPacket[0] >> 4; version == 6 {
		protocol = unix.ETH_P_IPV6
	}
	destination := unix.RawSockaddrLinklayer{
		Family:   unix.AF_PACKET,
		Ifindex:  loopbackIndex,
		Halen:    6,
		Protocol: binary.NativeEndian.Uint16(bigEndian16(protocol)), // in network byte order
	}
	// An idle agent sends test packets all the time. An ordinary system call would wake another thread for each,
	// in case it blocks.
	//nolint:gosec // The pointers are used only during the call.
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(i.fd),
		uintptr(unsafe.Pointer(&ipPacket[0])), uintptr(len(ipPacket)), 0,
		uintptr(unsafe.Pointer(&destination)), unix.SizeofSockaddrLinklayer)
	if errno != 0 {
		return os.NewSyscallError("send to lo", errno)
	}
	return nil
}

// sendCommand sends a packet that isCommand matches. Its body begins with a tag.
func (i *loopbackInjector) sendCommand(body []byte) error {
	// If no rule drops the packet, routing discards it because of this address.
	localhost := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	const ttl = 1
	return i.send(packet.AppendIPv4(nil, localhost, localhost, ttl, commandProtocol, body))
}

// close closes the socket in the background, because the kernel takes some milliseconds to release a packet socket.
func (i *loopbackInjector) close() {
	if i.isOpen {
		i.isOpen = false
		go unix.Close(i.fd)
	}
}
