package console

import (
	"encoding/gob"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/vishvananda/netns"

	"berth.dev/berth/e2e/lab/web"
)

// RootHost is the host that is the guest itself, under systemd. The others are only network namespaces.
const RootHost = "n1"

const dialTimeout = 30 * time.Second

// Serve accepts the lab's requests, in the guest. It returns only with an error.
func Serve() error {
	var listener net.Listener
	err := inNamespace(Namespace, func() (err error) {
		listener, err = net.Listen("tcp", Address)
		return err
	})
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go serve(conn)
	}
}

// inNamespace runs fn in a network namespace, on a thread that ends when fn returns.
func inNamespace(name string, fn func() error) error {
	target, err := netns.GetFromName(name)
	if err != nil {
		return fmt.Errorf("find the namespace %s: %w", name, err)
	}
	defer target.Close()
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if err := netns.Set(target); err != nil {
			result <- err
			return
		}
		result <- fn()
	}()
	return <-result
}

func serve(conn net.Conn) {
	defer conn.Close()
	decoder := gob.NewDecoder(conn)
	var r request
	if decoder.Decode(&r) != nil {
		return
	}
	if r.Dial != "" {
		relay(conn, r)
		return
	}
	out := &sender{encoder: gob.NewEncoder(conn)}
	code, err := execute(r, decoder, out)
	// If the lab has hung up, nobody is left to report an error to.
	if err != nil {
		_ = out.send(message{Stderr: fmt.Appendln(nil, err)})
	}
	_ = out.send(message{Exited: true, Code: code})
}

// relay connects to the request's address, and copies data both ways.
func relay(conn net.Conn, r request) {
	var target net.Conn
	err := inNamespace(r.Host, func() (err error) {
		if r.Network == "sctp" {
			target, err = web.DialSCTP(r.Dial, dialTimeout)
		} else {
			target, err = net.DialTimeout(r.Network, r.Dial, dialTimeout)
		}
		return err
	})
	if err != nil {
		fmt.Fprint(conn, err)
		return
	}
	defer target.Close()
	if _, err := conn.Write([]byte{connected}); err != nil {
		return
	}
	go func() {
		defer target.Close()
		_, _ = io.Copy(target, conn) // When either side closes, so does the other.
	}()
	_, _ = io.Copy(conn, target)
}

// execute runs the request's program, and returns its exit code.
func execute(r request, decoder *gob.Decoder, out *sender) (int, error) {
	const cannotRun = 127
	argv := r.Argv
	if r.Host != RootHost {
		argv = append([]string{"ip", "netns", "exec", r.Host}, argv...)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(r.Env, "PATH="+os.Getenv("PATH"), "HOME=/root", "TMPDIR=/tmp", "LC_ALL=C")
	cmd.Stdout = stream{out, func(data []byte) message { return message{Stdout: data} }}
	cmd.Stderr = stream{out, func(data []byte) message { return message{Stderr: data} }}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return cannotRun, err
	}
	if err := cmd.Start(); err != nil {
		return cannotRun, err
	}
	go forwardInput(decoder, cmd.Process, stdin)
	_ = cmd.Wait() // The exit code reports a failure.
	return cmd.ProcessState.ExitCode(), nil
}

// forwardInput forwards input and signals to a process, and kills its process group when the lab disconnects. It
// ignores errors, which only mean that the process has ended.
func forwardInput(decoder *gob.Decoder, process *os.Process, stdin io.WriteCloser) {
	for {
		var m message
		err := decoder.Decode(&m)
		switch {
		case err != nil:
			// Once the process has been waited for, its ID may belong to another process.
			if process.Signal(syscall.Signal(0)) == nil {
				_ = syscall.Kill(-process.Pid, syscall.SIGKILL)
			}
			return
		case m.Signal != 0:
			_ = process.Signal(m.Signal)
		case m.CloseStdin:
			_ = stdin.Close()
		default:
			_, _ = stdin.Write(m.Stdin)
		}
	}
}
