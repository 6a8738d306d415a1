package web

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Package net has no SCTP, but it can use a one-to-one socket as if it were TCP's.
// https://www.rfc-editor.org/rfc/rfc6458#section-4

// ListenSCTP makes the server answer HTTP over SCTP too. Call it before Run.
func (s *Server) ListenSCTP(port uint16) error {
	for _, addr := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		listener, err := listenSCTP(netip.AddrPortFrom(addr, port))
		if err != nil {
			return fmt.Errorf("listen for SCTP on %s: %w", addr, err)
		}
		s.listeners = append(s.listeners, listener)
	}
	return nil
}

func listenSCTP(local netip.AddrPort) (net.Listener, error) {
	fd, address, err := openSCTP(local)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "sctp")
	defer file.Close()
	if err := errors.Join(unix.Bind(fd, address), unix.Listen(fd, unix.SOMAXCONN)); err != nil {
		return nil, err
	}
	return net.FileListener(file)
}

// DialSCTP opens an association from the calling thread's network namespace.
func DialSCTP(address string, timeout time.Duration) (net.Conn, error) {
	remote, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	fd, socketAddress, err := openSCTP(remote)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "sctp")
	defer file.Close()
	if err := unix.Connect(fd, socketAddress); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return nil, err
	}
	for start := time.Now(); time.Since(start) < timeout; time.Sleep(10 * time.Millisecond) {
		if code, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR); code != 0 {
			return nil, unix.Errno(code)
		}
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0); ready > 0 {
			return net.FileConn(file)
		}
	}
	return nil, os.ErrDeadlineExceeded
}

// openSCTP returns a socket that has only the family of target. With both families it would offer its peer a second
// address, which NAT does not translate.
func openSCTP(target netip.AddrPort) (fd int, address unix.Sockaddr, err error) {
	family := unix.AF_INET6
	address = &unix.SockaddrInet6{Addr: target.Addr().As16(), Port: int(target.Port())}
	if target.Addr().Is4() {
		family = unix.AF_INET
		address = &unix.SockaddrInet4{Addr: target.Addr().As4(), Port: int(target.Port())}
	}
	fd, err = unix.Socket(family, unix.SOCK_STREAM, unix.IPPROTO_SCTP)
	if err != nil {
		return 0, nil, err
	}
	unix.CloseOnExec(fd)
	err = unix.SetNonblock(fd, true)
	if family == unix.AF_INET6 {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 1))
	}
	if err != nil {
		return 0, nil, errors.Join(err, unix.Close(fd))
	}
	return fd, address, nil
}
