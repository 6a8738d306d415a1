// Package console runs programs and opens connections for the lab inside its guest.
//
// It takes the place of SSH, which needs about a second for each session on an emulated CPU, and does not forward
// signals. The console has an interface and a network namespace of its own at both ends. So no firewall or fault
// in a test breaks it, berth does not see it, and nothing outside the lab can reach it.
//
// The lab calls [Run] and [Dial], and the guest runs [Serve].
package console

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
)

const (
	// Namespace is the name of the console's network namespace, in the lab and in the guest.
	Namespace = "console"
	// Address is where the guest listens.
	Address = "192.0.2.2:2200"
)

// request is the first value on each connection. Either Argv or Dial is set.
type request struct {
	// Host is a network namespace of the guest.
	Host      string
	Argv, Env []string
	// Dial is an address to connect to, and Network is "tcp" or "sctp".
	Network, Dial string
}

// message is one event of a running program, in either direction.
type message struct {
	Stdin, Stdout, Stderr []byte
	CloseStdin            bool
	Signal                syscall.Signal
	Exited                bool
	Code                  int
}

// connected is the first byte of the answer to a Dial that succeeded. Any other answer is an error's text.
const connected = 0

// sender lets several goroutines write to one connection.
type sender struct {
	mu      sync.Mutex
	encoder *gob.Encoder
}

func (s *sender) send(value any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.encoder.Encode(value)
}

// stream is a writer that sends each write as a message.
type stream struct {
	sender *sender
	wrap   func([]byte) message
}

func (s stream) Write(data []byte) (int, error) { return len(data), s.sender.send(s.wrap(data)) }

// Run runs a program on a host of the guest, with this process's environment and standard streams,
// and returns its exit code. The program is killed if this process ends first.
func Run(host string, argv []string, signals <-chan os.Signal) (int, error) {
	conn, err := net.Dial("tcp", Address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	out := &sender{encoder: gob.NewEncoder(conn)}
	if err := out.send(request{Host: host, Argv: argv, Env: os.Environ()}); err != nil {
		return 0, err
	}
	// These goroutines ignore errors, because the loop below reports a broken connection.
	go func() {
		_, _ = io.Copy(stream{out, func(data []byte) message { return message{Stdin: data} }}, os.Stdin)
		_ = out.send(message{CloseStdin: true})
	}()
	go func() {
		for signal := range signals {
			_ = out.send(message{Signal: signal.(syscall.Signal)})
		}
	}()
	decoder := gob.NewDecoder(conn)
	for {
		var m message
		if err := decoder.Decode(&m); err != nil {
			return 0, err
		}
		if m.Exited {
			return m.Code, nil
		}
		if _, err := os.Stdout.Write(m.Stdout); err != nil {
			return 0, err
		}
		if _, err := os.Stderr.Write(m.Stderr); err != nil {
			return 0, err
		}
	}
}

// Dial opens a TCP connection or an SCTP association from a host of the guest.
// Call it in the console's namespace.
func Dial(ctx context.Context, host, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", Address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	if err := askToDial(conn, request{Host: host, Network: network, Dial: address}); err != nil {
		conn.Close()
		return nil, errors.Join(ctx.Err(), err)
	}
	return conn, nil
}

// askToDial sends a Dial request, and reads whether the guest could connect.
func askToDial(conn net.Conn, r request) error {
	if err := gob.NewEncoder(conn).Encode(r); err != nil {
		return err
	}
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil {
		return err
	}
	if first[0] == connected {
		return nil
	}
	rest, _ := io.ReadAll(conn) // Part of the text is better than none.
	return errors.New(string(first) + string(rest))
}
