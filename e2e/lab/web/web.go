// Package web is the server in the lab's pods.
//
// On one port it answers HTTP requests and UDP datagrams with "POD NODE CLIENT".
// A request for EchoPath turns its connection into a TCP echo, and one for DownloadPath gets a long response.
// A datagram that starts with EchoPath is sent back whole.
package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"
)

const (
	// Port is where pods listen.
	Port = 8080
	// EchoPath gets no HTTP response: whatever follows the request is sent back.
	EchoPath = "/echo"
)

// Answer is a server's reply: its pod, its node, and the client address that it saw.
type Answer struct {
	Pod, Node string
	Client    netip.Addr
}

func (a Answer) String() string { return fmt.Sprintf("%s %s %s", a.Pod, a.Node, a.Client) }

// Parse reads a server's reply.
func Parse(reply string) (Answer, error) {
	fields := strings.Fields(reply)
	if len(fields) != 3 {
		return Answer{}, fmt.Errorf("%q is not a pod's answer", reply)
	}
	client, err := netip.ParseAddr(fields[2])
	return Answer{Pod: fields[0], Node: fields[1], Client: client}, err
}

// Server is one pod's server, on a TCP and a UDP socket.
type Server struct {
	pod, node string
	listeners []net.Listener
	udp       net.PacketConn
}

// Listen opens port in the calling thread's network namespace.
func Listen(pod, node string, port int) (*Server, error) {
	tcp, err := net.Listen("tcp", fmt.Sprintf(":%d", port))
	if err != nil {
		return nil, err
	}
	udp, err := net.ListenPacket("udp", fmt.Sprintf(":%d", port))
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	return &Server{pod: pod, node: node, listeners: []net.Listener{tcp}, udp: udp}, nil
}

// Run serves until ctx ends, and then closes every socket.
func (s *Server) Run(ctx context.Context) {
	server := &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serveHTTP(ctx, w, r) }),
		ReadHeaderTimeout: time.Minute,
	}
	var serving sync.WaitGroup
	for _, listener := range s.listeners {
		serving.Go(func() { _ = server.Serve(listener) })
	}
	serving.Go(s.serveUDP)
	<-ctx.Done()
	_ = server.Close()
	_ = s.udp.Close()
	serving.Wait()
}

func (s *Server) answer(remote string) string {
	client, _ := netip.ParseAddrPort(remote) // The address comes from the socket, so it parses.
	return Answer{Pod: s.pod, Node: s.node, Client: client.Addr().Unmap()}.String() + "\n"
}

func (s *Server) serveHTTP(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case EchoPath:
		serveEcho(ctx, w)
	case DownloadPath:
		w.Header().Set(AnswerHeader, strings.TrimSpace(s.answer(r.RemoteAddr)))
		serveDownload(w, r)
	default:
		fmt.Fprint(w, s.answer(r.RemoteAddr))
	}
}

func serveEcho(ctx context.Context, w http.ResponseWriter) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	// http.Server.Close does not close a hijacked connection.
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	_, _ = io.Copy(conn, buffered.Reader)
}

func (s *Server) serveUDP() {
	buffer := make([]byte, 1<<16)
	for {
		n, from, err := s.udp.ReadFrom(buffer)
		if err != nil {
			return
		}
		reply := buffer[:n]
		if !bytes.HasPrefix(reply, []byte(EchoPath)) {
			reply = []byte(s.answer(from.String()))
		}
		_, _ = s.udp.WriteTo(reply, from)
	}
}
