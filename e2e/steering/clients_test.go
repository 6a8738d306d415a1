//go:build e2e

package steering

import (
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/e2e/lab/web"
)

// client is a further pair of addresses on the client's host.
type client struct{ ipv4, ipv6 netip.Addr }

func addClients(t *testing.T, count int) (clients []client) {
	for i := range count {
		c := client{
			ipv4: netip.MustParseAddr(fmt.Sprintf("198.18.250.%d", i+1)),
			ipv6: netip.MustParseAddr(fmt.Sprintf("2001:db8::fa00:%d", i+1)),
		}
		// A deprecated address is used only by a socket that is bound to it.
		cluster.Client.Run(t, "ip", "address", "add", c.ipv4.String()+"/32", "dev", "eth0")
		cluster.Client.Run(t, "ip", "address", "add", c.ipv6.String(), "dev", "eth0", "nodad", "preferred_lft", "0")
		t.Cleanup(func() {
			cluster.Client.Run(t, "ip", "address", "delete", c.ipv4.String()+"/32", "dev", "eth0")
			cluster.Client.Run(t, "ip", "address", "delete", c.ipv6.String(), "dev", "eth0")
		})
		clients = append(clients, c)
	}
	return clients
}

func (c client) fetch(addr netip.Addr, port uint16) (lab.Answer, error) {
	source := c.ipv6
	if addr.Is4() {
		source = c.ipv4
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: source.AsSlice()}}
	transport := &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}
	response, err := (&http.Client{Transport: transport, Timeout: 10 * time.Second}).Get(
		"http://" + netip.AddrPortFrom(addr, port).String())
	if err != nil {
		return lab.Answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return lab.Answer{}, err
	}
	return web.Parse(string(body))
}

func distinctValues(m map[string]string) []string {
	return slices.Compact(slices.Sorted(maps.Values(m)))
}

// flushPathMTUs makes a pod forget the path MTUs that it has learned.
func flushPathMTUs(t *testing.T, pod *lab.Pod) {
	for _, family := range []string{"ipv4", "ipv6"} {
		err := pod.Do(func() error { return os.WriteFile("/proc/sys/net/"+family+"/route/flush", []byte("1"), 0) })
		if err != nil {
			t.Fatal(err)
		}
	}
}
