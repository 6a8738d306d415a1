package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"berth.dev/berth/e2e/lab/web"
)

const (
	probeInterval = 5 * time.Millisecond
	// connectTimeout is shorter than TCP's first retransmission timeout, so one lost SYN is one failed connect.
	connectTimeout = 900 * time.Millisecond
	// echoTimeout gives the held connection time to recover from an outage before it counts as broken.
	echoTimeout = 20 * time.Second
)

// Probe measures what a client sees of a failover. It opens a new connection to a pod's server every 5 ms, and also
// keeps one connection, the held connection, open and in use.
type Probe struct {
	host   *Host
	target string
	stop   func()
	held   net.Conn

	mu       sync.Mutex
	attempts []attempt
	// broken is the error that ended the held connection, if any.
	broken error
}

// Probe starts probing from the host, until Stop or the end of t. The address must already answer.
func (h *Host) Probe(t T, addr netip.Addr, port uint16) *Probe {
	t.Helper()
	p := &Probe{host: h, target: netip.AddrPortFrom(addr, port).String()}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	held, err := h.Dial(ctx, "tcp", p.target)
	noError(t, err, "open the held connection")
	_, err = fmt.Fprintf(held, "GET %s HTTP/1.1\r\nHost: lab\r\n\r\n", web.EchoPath)
	noError(t, err, "ask for an echo")
	noError(t, echo(held), "use the held connection")

	p.held = held
	p.start(t)
	return p
}

// ProbeConnects is like Probe, without the held connection. Use it beside OpenConnections.
func (h *Host) ProbeConnects(t T, addr netip.Addr, port uint16) *Probe {
	t.Helper()
	p := &Probe{host: h, target: netip.AddrPortFrom(addr, port).String()}
	p.start(t)
	return p
}

func (p *Probe) start(t T) {
	t.Helper()
	p.stop = undoAtEnd(t, runInBackground(func(ctx context.Context) {
		var running sync.WaitGroup
		if p.held != nil {
			running.Go(func() { p.keepEchoing(ctx, p.held) })
		}
		tick := time.Tick(probeInterval)
		for serial := 0; ctx.Err() == nil; serial++ {
			running.Go(func() { p.connect(serial) })
			<-tick
		}
		running.Wait()
	}))
	p.WaitConnect(t)
}

// connect makes one connection attempt, and stores the result.
func (p *Probe) connect(serial int) {
	p.host.connecting.RLock()
	defer p.host.connecting.RUnlock()
	a := attempt{serial: serial, start: time.Now()}
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	conn, err := p.host.Dial(ctx, "tcp", p.target)
	a.end = time.Now()
	a.err = err
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // Close with a reset, so that TIME_WAIT does not use up the ports.
		_ = tcp.Close()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.attempts = append(p.attempts, a)
}

// keepEchoing exchanges bytes on conn until one exchange fails. When ctx ends it makes one last exchange, which shows
// whether the connection survived to the end.
func (p *Probe) keepEchoing(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	for last := false; !last; time.Sleep(probeInterval) {
		last = ctx.Err() != nil
		if err := echo(conn); err != nil {
			p.mu.Lock()
			p.broken = err
			p.mu.Unlock()
			return
		}
	}
}

// echo sends one byte, and waits for the server to send it back.
func echo(conn net.Conn) error {
	if err := conn.SetDeadline(time.Now().Add(echoTimeout)); err != nil {
		return err
	}
	if _, err := conn.Write([]byte{'.'}); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 1))
	return err
}

// WaitConnect waits until a connect that starts from now on succeeds.
func (p *Probe) WaitConnect(t T) {
	t.Helper()
	now := time.Now()
	Eventually(t, "a connection to "+p.target, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		for i := len(p.attempts) - 1; i >= 0 && p.attempts[i].end.After(now); i-- {
			if a := p.attempts[i]; a.err == nil && a.start.After(now) {
				return nil
			}
		}
		return fmt.Errorf("so far: %s", summarize(p.attempts))
	})
}

// Recovers reports whether, within limit, count connects in a row succeed that start from now on. One success says
// little where only some pods are dead.
func (p *Probe) Recovers(count int, limit time.Duration) bool {
	for now := time.Now(); time.Since(now) < limit; time.Sleep(pollInterval) {
		p.mu.Lock()
		run := longestRun(p.attempts, now)
		p.mu.Unlock()
		if run >= count {
			return true
		}
	}
	return false
}

// WaitRecovered waits until 100 connects in a row succeed that start from now on.
func (p *Probe) WaitRecovered(t T) {
	t.Helper()
	if !p.Recovers(100, Timeout) {
		t.Fatalf("connects to %s still fail after %s: %s", p.target, Timeout, p.StopNow())
	}
}

// Stop waits until the address answers, stops probing, and returns the results. If connects were lost, it takes
// about a second for them to time out.
func (p *Probe) Stop(t T) ProbeReport {
	t.Helper()
	p.WaitConnect(t)
	return p.StopNow()
}

// StopNow is like Stop, but does not wait for the address to answer.
func (p *Probe) StopNow() ProbeReport {
	p.stop()
	report := summarize(p.attempts)
	report.Broken = p.broken
	return report
}

// StopAfterMove is like Stop, for a test in which the address has moved to another node. A move breaks the held
// connection, so this closes it and does not wait for it to fail.
func (p *Probe) StopAfterMove(t T) ProbeReport {
	t.Helper()
	_ = p.held.Close()
	return p.Stop(t)
}
