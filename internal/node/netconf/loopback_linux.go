package netconf

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// injector hands IP packets to lo, which receives them as another interface would from a network.
// Unlike a packet from an ordinary socket, such a packet has no route yet, and so can be forwarded.
type injector struct {
	fd   int
	open bool
}

func (i *injector) send(packet []byte) error {
	if !i.open {
		// With protocol zero the socket receives nothing.
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open a packet socket: %w", err)
		}
		i.fd, i.open = fd, true
	}
	etherType := uint16(unix.ETH_P_IP)
	if version := packet[0] >> 4; version == 6 {
		etherType = unix.ETH_P_IPV6
	}
	to := &unix.SockaddrLinklayer{Ifindex: loopback, Halen: 6, Protocol: binary.NativeEndian.Uint16(be16(etherType))}
	return os.NewSyscallError("send to lo", unix.Sendto(i.fd, packet, 0, to))
}

// close does not wait: the kernel takes some milliseconds to release a packet socket.
func (i *injector) close() {
	if i.open {
		i.open = false
		go unix.Close(i.fd)
	}
}
