package lab

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"berth.dev/berth/e2e/lab/web"
)

const requestTimeout = 2 * time.Second

// Answer is a pod's reply: the pod's name, its node, and the client address that it saw.
type Answer = web.Answer

// Dial connects from the host to an IP address and port.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if h.inGuest {
		return h.cluster.guest.dial(ctx, h.Name, network, address)
	}
	dial := func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	}
	// The test process is already in the client's namespace. Not entering it saves a thread for each connect.
	if h.Name == clientName {
		err = dial()
	} else {
		err = h.Do(dial)
	}
	return conn, err
}

// Get fetches a URL from the host, on a new connection. Any status but 200 is an error.
func (h *Host) Get(url string) (string, error) {
	client := http.Client{
		Timeout:   h.cluster.extendForGuest(requestTimeout),
		Transport: &http.Transport{DialContext: h.Dial, DisableKeepAlives: true},
	}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}

// checkHealth returns an error unless the URL answers the host with status 200.
func (h *Host) checkHealth(url string) error {
	_, err := h.Get(url)
	return err
}

// Fetch sends one HTTP request from the host to a pod's server, and returns the answer.
func (h *Host) Fetch(addr netip.Addr, port uint16) (Answer, error) {
	body, err := h.Get("http://" + netip.AddrPortFrom(addr, port).String())
	if err != nil {
		return Answer{}, err
	}
	return web.Parse(body)
}

// FetchUDP sends one UDP datagram from the host to a pod's server, and returns the answer.
func (h *Host) FetchUDP(addr netip.Addr, port uint16) (Answer, error) {
	conn, err := h.Dial(context.Background(), "udp", netip.AddrPortFrom(addr, port).String())
	if err != nil {
		return Answer{}, err
	}
	return fetchDatagram(conn)
}

// FetchUDPWithoutChecksum is like FetchUDP, but leaves the UDP checksum zero, which IPv4 allows.
// https://www.rfc-editor.org/rfc/rfc768
func (h *Host) FetchUDPWithoutChecksum(addr netip.Addr, port uint16) (Answer, error) {
	var conn net.Conn
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		var sockoptErr error
		err := raw.Control(func(fd uintptr) {
			sockoptErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NO_CHECK, 1)
		})
		return errors.Join(err, sockoptErr)
	}}
	err := h.Do(func() (err error) {
		conn, err = dialer.Dial("udp", netip.AddrPortFrom(addr, port).String())
		return err
	})
	if err != nil {
		return Answer{}, err
	}
	return fetchDatagram(conn)
}

// fetchDatagram sends one datagram on conn, parses the reply, and closes conn.
func fetchDatagram(conn net.Conn) (Answer, error) {
	defer conn.Close()
	return askByDatagram(conn)
}

// askByDatagram sends one datagram on conn, and parses the reply.
func askByDatagram(conn net.Conn) (Answer, error) {
	reply, err := exchangeDatagram(conn, []byte("?"), 512)
	if err != nil {
		return Answer{}, err
	}
	return web.Parse(string(reply))
}

// EchoUDP sends one datagram of size bytes from the host to a pod's server, and checks that it comes back unchanged.
// A size above the MTU makes fragments in both directions. The most is 65,507.
func (h *Host) EchoUDP(addr netip.Addr, port uint16, size int) error {
	conn, err := h.Dial(context.Background(), "udp", netip.AddrPortFrom(addr, port).String())
	if err != nil {
		return err
	}
	defer conn.Close()
	sent := make([]byte, max(size, len(web.EchoPath)))
	_, _ = rand.Read(sent) // It never fails.
	copy(sent, web.EchoPath)
	reply, err := exchangeDatagram(conn, sent, len(sent)+1)
	if err != nil {
		return err
	}
	return errorUnless(bytes.Equal(reply, sent), fmt.Sprintf("sent %d bytes, and got %d others", len(sent), len(reply)))
}

// exchangeDatagram sends one datagram on conn, and returns up to limit bytes of the reply.
func exchangeDatagram(conn net.Conn, datagram []byte, limit int) ([]byte, error) {
	if err := conn.SetDeadline(time.Now().Add(requestTimeout / 2)); err != nil {
		return nil, err
	}
	if _, err := conn.Write(datagram); err != nil {
		return nil, err
	}
	reply := make([]byte, limit)
	n, err := conn.Read(reply)
	return reply[:n], err
}

// WaitAnswer waits until the host gets a pod's answer over HTTP.
func (h *Host) WaitAnswer(t T, addr netip.Addr, port uint16) Answer {
	t.Helper()
	return h.waitAnswer(t, h.Fetch, addr, port)
}

// WaitAnswerUDP waits until the host gets a pod's answer over UDP.
func (h *Host) WaitAnswerUDP(t T, addr netip.Addr, port uint16) Answer {
	t.Helper()
	return h.waitAnswer(t, h.FetchUDP, addr, port)
}

func (h *Host) waitAnswer(
	t T, fetch func(netip.Addr, uint16) (Answer, error), addr netip.Addr, port uint16,
) (answer Answer) {
	t.Helper()
	what := fmt.Sprintf("%s to get an answer from %s", h.Name, netip.AddrPortFrom(addr, port))
	Eventually(t, what, func() (err error) {
		answer, err = fetch(addr, port)
		return err
	})
	return answer
}

// WaitNoAnswer waits until an HTTP request from the host fails.
func (h *Host) WaitNoAnswer(t T, addr netip.Addr, port uint16) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s to stop answering %s", netip.AddrPortFrom(addr, port), h.Name), func() error {
		answer, err := h.Fetch(addr, port)
		return errorUnless(err != nil, "got "+answer.String())
	})
}

// FlushNeighbors empties the host's ARP and NDP caches. While an entry is cached, an address that no node answers
// for can seem to work.
//
// It waits for a pause between the connects of a Probe, because the kernel fails a connect whose neighbor entry is
// deleted while it is being resolved.
func (h *Host) FlushNeighbors(t T) {
	t.Helper()
	h.connecting.Lock()
	defer h.connecting.Unlock()
	h.Run(t, "ip", "neigh", "flush", "all")
}
