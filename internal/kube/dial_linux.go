package kube

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// limitRetransmission covers a connection with unacknowledged data, which sends no keep-alives.
func limitRetransmission(_, _ string, conn syscall.RawConn) error {
	const milliseconds = 4000
	return conn.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, milliseconds) // HTTP/2 pings remain
	})
}
