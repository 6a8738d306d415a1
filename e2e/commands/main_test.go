//go:build e2e

// Package commands runs the operator's commands on the light tier, beside daemons that are host processes.
package commands

import (
	"testing"

	"berth.dev/berth/e2e/lab"
)

var cluster *lab.Cluster

func TestMain(m *testing.M) {
	lab.Main(m, lab.Light, func(t lab.T) {
		cluster = lab.Start(t, lab.Options{Nodes: 2})
		cluster.StartBerth(t)
	})
}

func berth(t *testing.T, code int, args ...string) lab.Output {
	t.Helper()
	return cluster.Client.Berth(t, code, args...)
}
