package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"berth.dev/berth/e2e/lab/web"
)

// Connections are TCP connections or UDP flows to the pods of a Service, which are kept in use. Each exchanges a
// message every 100 ms. More than 100 slow down, to 1,000 exchanges a second in all.
type Connections struct {
	target string
	open   []*openConnection
	stop   func()
}

// openConnection is one of Connections.
type openConnection struct {
	conn net.Conn
	// exchange sends a message and waits for the reply. An error means that the connection is broken.
	exchange func() error
	// wake asks for an exchange now.
	wake chan struct{}

	mu    sync.Mutex
	state Connection
	// confirmed is when the last successful exchange began.
	confirmed time.Time
}

// OpenConnections opens count TCP connections from the host, until Close or the end of t. The address must already
// answer. A connection is broken by a reset, or by 20 s without a reply.
func (h *Host) OpenConnections(t T, addr netip.Addr, port uint16, count int) *Connections {
	t.Helper()
	return h.openConnections(t, "tcp", netip.AddrPortFrom(addr, port), count, (*openConnection).beginTCP)
}

// OpenFlows is like OpenConnections, for UDP. A flow may lose datagrams. It is broken by a reply from another pod
// than its first, or by 20 s without a reply.
func (h *Host) OpenFlows(t T, addr netip.Addr, port uint16, count int) *Connections {
	t.Helper()
	return h.openConnections(t, "udp", netip.AddrPortFrom(addr, port), count, (*openConnection).beginUDP)
}

// OpenAssociations is like OpenConnections, for SCTP. The host and the pods must be in the guest.
func (h *Host) OpenAssociations(t T, addr netip.Addr, port uint16, count int) *Connections {
	t.Helper()
	return h.openConnections(t, "sctp", netip.AddrPortFrom(addr, port), count, (*openConnection).beginTCP)
}

func (h *Host) openConnections(
	t T, network string, target netip.AddrPort, count int, begin func(*openConnection) error,
) *Connections {
	t.Helper()
	c := &Connections{target: network + " " + target.String()}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	c.stop = undoAtEnd(t, func() {
		cancel()
		for _, o := range c.open {
			o.close()
		}
		running.Wait()
	})

	interval := time.Duration(max(100, count)) * time.Millisecond
	if h.cluster.guest != nil {
		interval *= 20 // More would keep the emulated CPU busy.
	}
	for i := range count {
		dialing, cancelDial := context.WithTimeout(ctx, echoTimeout)
		conn, err := h.Dial(dialing, network, target.String())
		cancelDial()
		action := fmt.Sprintf("open connection %d of %d to %s", i+1, count, c.target)
		noError(t, err, action)

		o := &openConnection{conn: conn, wake: make(chan struct{}, 1)}
		c.open = append(c.open, o)
		if local, err := netip.ParseAddrPort(conn.LocalAddr().String()); err == nil {
			o.state.Port = local.Port()
		}
		noError(t, begin(o), action)
		running.Go(func() { o.keepInUse(ctx, interval) })
	}
	return c
}

// beginTCP asks which pod has the connection, and then turns it into an echo.
func (o *openConnection) beginTCP() error {
	const request = "GET %s HTTP/1.1\r\nHost: lab\r\n\r\n"
	if err := o.conn.SetDeadline(time.Now().Add(echoTimeout)); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(o.conn, request, "/"); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(o.conn), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	o.state.Answer, err = web.Parse(string(body))
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(o.conn, request, web.EchoPath); err != nil {
		return err
	}
	o.exchange = func() error { return echo(o.conn) }
	return o.exchange()
}

// beginUDP asks which pod has the flow.
func (o *openConnection) beginUDP() error {
	first, err := o.askUntilAnswered()
	o.state.Answer = first
	o.exchange = func() error {
		answer, err := o.askUntilAnswered()
		if err != nil {
			return err
		}
		return errorUnless(answer.Pod == first.Pod, fmt.Sprintf("it moved to %s on %s", answer.Pod, answer.Node))
	}
	return err
}

// askUntilAnswered sends datagrams until one is answered, for up to echoTimeout.
func (o *openConnection) askUntilAnswered() (Answer, error) {
	for start := time.Now(); ; time.Sleep(pollInterval) {
		answer, err := askByDatagram(o.conn)
		if err == nil || errors.Is(err, net.ErrClosed) || time.Since(start) > echoTimeout {
			return answer, err
		}
	}
}

// keepInUse makes exchanges until one fails or ctx ends.
func (o *openConnection) keepInUse(ctx context.Context, interval time.Duration) {
	// The first wait is random, so that the connections do not all send at once.
	for pause := rand.N(interval); ; pause = interval {
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		case <-time.After(pause):
		}
		start := time.Now()
		err := o.exchange()
		o.record(start, err)
		if err != nil {
			return
		}
	}
}

func (o *openConnection) record(start time.Time, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil {
		o.state.Err = fmt.Errorf("at %s: %w", time.Now().Format(time.StampMilli), err)
		return
	}
	o.confirmed = start
	o.state.LongestStall = max(o.state.LongestStall, time.Since(start))
}

func (o *openConnection) snapshot() (state Connection, confirmed time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.state, o.confirmed
}

func (o *openConnection) close() {
	if tcp, ok := o.conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // Close with a reset, so that nothing is retransmitted during a later test.
	}
	_ = o.conn.Close()
}

// Close closes the connections.
func (c *Connections) Close() { c.stop() }

// All returns the present state of every connection, and waits for nothing.
func (c *Connections) All() []Connection {
	all := make([]Connection, len(c.open))
	for i, o := range c.open {
		all[i], _ = o.snapshot()
	}
	return all
}

// Match selects connections.
type Match func(Connection) bool

// OnNodes matches the connections to pods on the nodes.
func OnNodes(nodes ...*Node) Match {
	return func(c Connection) bool {
		return slices.ContainsFunc(nodes, func(n *Node) bool { return n.Name == c.Node })
	}
}

// ToPods matches the connections to the pods.
func ToPods(pods ...*Pod) Match {
	return func(c Connection) bool {
		return slices.ContainsFunc(pods, func(p *Pod) bool { return p.Name == c.Pod })
	}
}

// Check finds out which connections work now. It waits until each has answered a new message or is broken, for up
// to limit. It does not wait for those that fit one of exempt.
func (c *Connections) Check(limit time.Duration, exempt ...Match) ConnectionReport {
	start := time.Now()
	for _, o := range c.open {
		select {
		case o.wake <- struct{}{}:
		default:
		}
	}
	for ; ; time.Sleep(pollInterval / 5) {
		var report ConnectionReport
		waiting := false
		for _, o := range c.open {
			state, confirmed := o.snapshot()
			switch {
			case slices.ContainsFunc(exempt, func(match Match) bool { return match(state) }):
				report.Exempt = append(report.Exempt, state)
			case state.Err != nil:
				report.Lost = append(report.Lost, state)
			case confirmed.After(start):
				report.Kept = append(report.Kept, state)
			default:
				waiting = true
				state.Err = fmt.Errorf("no reply in %s", limit)
				report.Lost = append(report.Lost, state)
			}
		}
		if !waiting || time.Since(start) > limit {
			return report
		}
	}
}

// RequireKept fails the test unless every connection still works, except those that fit one of exempt. It also
// fails if all are exempt.
func (c *Connections) RequireKept(t T, exempt ...Match) ConnectionReport {
	t.Helper()
	report := c.Check(Timeout, exempt...)
	if len(report.Lost) > 0 || len(report.Kept) == 0 {
		t.Fatalf("%s: %s", c.target, report)
	}
	return report
}

// WaitBroken waits until every connection that fits match is broken, and returns them. Their Err wraps the cause,
// such as syscall.ECONNRESET.
func (c *Connections) WaitBroken(t T, match Match) (broken []Connection) {
	t.Helper()
	Eventually(t, "connections to "+c.target+" to break", func() error {
		broken = slices.DeleteFunc(c.All(), func(c Connection) bool { return !match(c) })
		open := slices.DeleteFunc(slices.Clone(broken), func(c Connection) bool { return c.Err != nil })
		return errorUnless(len(open) == 0, fmt.Sprint("these are not: ", CountByPod(open)))
	})
	return broken
}
