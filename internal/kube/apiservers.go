package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/rest"
)

const (
	// apiServerName is in every API server's certificate, whichever address reaches it.
	apiServerName = "kubernetes.default.svc"
	// dialStagger is how long one server has before the next is tried beside it.
	dialStagger = 250 * time.Millisecond
	dialTimeout = 5 * time.Second
)

// APIServers lets a daemon reach the API before kube-proxy and cluster DNS
// work, and while some of the servers are down.
type APIServers struct {
	dial func(ctx context.Context, network, address string) (net.Conn, error)

	mu      sync.Mutex
	seeds   []string
	current []string
}

// NewAPIServers starts from seeds, each host:port, as --api-servers gives them.
func NewAPIServers(seeds []string) (*APIServers, error) {
	// Keep-alives end a watch on a server that lost power within ten seconds.
	dialer := &net.Dialer{Timeout: dialTimeout, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: time.Second, Count: 5}}
	servers := &APIServers{dial: dialer.DialContext}
	for _, seed := range seeds {
		if seed = strings.TrimSpace(seed); seed == "" {
			continue
		}
		host, port, err := net.SplitHostPort(seed)
		if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || host == "" {
			return nil, fmt.Errorf("--api-servers: %q is not host:port; write it as 192.0.2.11:6443 or [2001:db8::11]:6443", seed)
		}
		servers.seeds = append(servers.seeds, seed)
	}
	return servers, nil
}

// Apply returns a config that dials these servers, and its own host last.
// With no seeds it returns config itself, whose host may be a proxy with a certificate of its own.
func (s *APIServers) Apply(config *rest.Config) *rest.Config {
	if len(s.seeds) == 0 {
		return config
	}
	config = rest.CopyConfig(config)
	config.ServerName = apiServerName
	config.Proxy = noProxy
	config.Dial = s.Dial
	return config
}

// Set replaces the servers learnt from the cluster. The seeds stay as a later
// resort, and an empty list changes nothing.
func (s *APIServers) Set(servers []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(servers) > 0 {
		s.current = slices.Clone(servers)
	}
}

// Update calls Set if slice belongs to the Service default/kubernetes.
func (s *APIServers) Update(slice *discoveryv1.EndpointSlice) { s.Set(APIEndpoints(slice)) }

// APIEndpoints lists the API servers in slice as host:port. It is empty unless
// slice belongs to the Service default/kubernetes.
func APIEndpoints(slice *discoveryv1.EndpointSlice) []string {
	if slice.Namespace != "default" || slice.Name != "kubernetes" || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
		return nil
	}
	var servers []string
	for _, endpoint := range slice.Endpoints {
		for _, address := range endpoint.Addresses {
			servers = append(servers, net.JoinHostPort(address, strconv.Itoa(int(*slice.Ports[0].Port))))
		}
	}
	return servers
}

func (s *APIServers) candidates(last string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []string
	for _, server := range slices.Concat(s.current, s.seeds, []string{last}) {
		if !slices.Contains(all, server) {
			all = append(all, server)
		}
	}
	return all
}

// Dial connects to the first server that answers, trying fallback last.
func (s *APIServers) Dial(ctx context.Context, network, fallback string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		conn net.Conn
		err  error
	}
	candidates := s.candidates(fallback)
	attempts := make(chan attempt)
	var failures []error
	for started := 0; len(failures) < len(candidates); {
		var stagger <-chan time.Time
		if started < len(candidates) {
			go func(server string) {
				conn, err := s.dial(ctx, network, server)
				select {
				case attempts <- attempt{conn, err}:
				case <-ctx.Done():
					if err == nil {
						_ = conn.Close()
					}
				}
			}(candidates[started])
			started++
			stagger = time.After(dialStagger)
		}
		select {
		case <-stagger:
		case <-ctx.Done():
			return nil, ctx.Err()
		case result := <-attempts:
			if result.err == nil {
				return result.conn, nil
			}
			failures = append(failures, result.err)
		}
	}
	return nil, fmt.Errorf("no API server answers: %w", errors.Join(failures...))
}

// noProxy keeps HTTPS_PROXY from redirecting connections that Dial aims itself.
func noProxy(*http.Request) (*url.URL, error) { return nil, nil }
