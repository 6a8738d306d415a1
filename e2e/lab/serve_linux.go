package lab

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
)

// Serve answers HTTP on the host's IPv4 address until t ends, and returns the URL.
func (h *Host) Serve(t T, handler http.Handler) string {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.Listener.Close()
	must(t, h.Do(func() (err error) {
		server.Listener, err = net.Listen("tcp", netip.AddrPortFrom(h.IPv4, 0).String())
		return err
	}), "serve HTTP")
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}
