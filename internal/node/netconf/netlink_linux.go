package netconf

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const dumpTries = 10

// dump asks the kernel for a list, again if it changed while it was read.
func dump(family int, kind netlink.HeaderType, request []byte) ([]netlink.Message, error) {
	conn, err := netlink.Dial(family, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return dumpOn(conn, kind, request)
}

func dumpOn(conn *netlink.Conn, kind netlink.HeaderType, request []byte) ([]netlink.Message, error) {
	interrupted := func(m netlink.Message) bool { return m.Header.Flags&netlink.DumpInterrupted != 0 }
	for range dumpTries {
		replies, err := conn.Execute(netlink.Message{
			Header: netlink.Header{Type: kind, Flags: netlink.Request | netlink.Dump}, Data: request,
		})
		if err != nil || !slices.ContainsFunc(replies, interrupted) {
			return replies, err
		}
	}
	return nil, errors.New("the list kept changing")
}

// request sends requests of one kind, and returns the first error. It is no error to delete what is gone.
func request(family int, kind netlink.HeaderType, flags netlink.HeaderFlags, requests [][]byte) (first error) {
	if len(requests) == 0 {
		return nil
	}
	conn, err := netlink.Dial(family, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	header := netlink.Header{Type: kind, Flags: netlink.Request | netlink.Acknowledge | flags}
	for _, data := range requests {
		_, err := conn.Execute(netlink.Message{Header: header, Data: data})
		if first == nil && !isGone(err) {
			first = err
		}
	}
	return first
}

func isGone(err error) bool {
	gone := []error{unix.ENOENT, unix.ESRCH, unix.ENODEV, unix.ENXIO, unix.EADDRNOTAVAIL}
	return slices.ContainsFunc(gone, func(target error) bool { return errors.Is(err, target) })
}

// withAttributes appends attributes to a request's fixed header.
func withAttributes(header []byte, attributes ...netlink.Attribute) []byte {
	encoded, _ := netlink.MarshalAttributes(attributes) // it fails only for one of over 64 KiB
	return append(header, encoded...)
}

// readEvents hands over each datagram, cut to a size, until the connection is closed.
// It hands over nil where the kernel has dropped some.
func readEvents(conn *netlink.Conn, size int, handle func([]byte)) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	buffer := make([]byte, size)
	var failure error
	err = raw.Read(func(fd uintptr) bool {
		for {
			n, err := unix.Read(int(fd), buffer)
			switch {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.ENOBUFS):
				handle(nil)
			case err != nil:
				failure = err
				return true
			default:
				handle(buffer[:n])
			}
		}
	})
	return errors.Join(err, failure)
}

func aligned(length int) int { return (length + 3) &^ 3 }

// attribute finds the data of one attribute, or returns nil. It copies nothing, as thousands of messages may come.
func attribute(attributes []byte, kind uint16) []byte {
	for len(attributes) >= unix.SizeofNlAttr {
		length := int(binary.NativeEndian.Uint16(attributes))
		if length < unix.SizeofNlAttr || length > len(attributes) {
			break
		}
		if binary.NativeEndian.Uint16(attributes[2:])&^netlink.Nested == kind {
			return attributes[unix.SizeofNlAttr:length]
		}
		attributes = attributes[min(len(attributes), aligned(length)):]
	}
	return nil
}
