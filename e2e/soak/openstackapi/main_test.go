//go:build e2e

// Package openstackapi tests berth's OpenStack provider against the real APIs, with no cluster.
package openstackapi

import (
	"testing"

	"berth.dev/berth/e2e/lab"
	stack "berth.dev/berth/e2e/lab/openstack"
	"berth.dev/berth/internal/cloud/cloudtest"
	"berth.dev/berth/internal/cloud/openstack"
)

var (
	deployment *stack.Stack
	servers    []stack.Server
)

func TestMain(m *testing.M) {
	stack.Main(m, func(t lab.T, s *stack.Stack) {
		deployment, servers = s, []stack.Server{s.Boot(t, "first", "a", nil), s.Boot(t, "second", "b", nil)}
	})
}

func TestConformanceWithoutOctavia(t *testing.T) {
	cloudtest.Run(t, deployment.Harness(t, openstack.Cloud(), servers, false))
}

func TestConformanceWithOctavia(t *testing.T) {
	cloudtest.Run(t, deployment.Harness(t, openstack.Cloud(), servers, true))
}
