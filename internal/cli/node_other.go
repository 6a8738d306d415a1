//go:build !linux

package cli

import (
	"context"
	"errors"
	"log/slog"
)

var errNotLinux = errors.New("this command runs on a cluster's nodes, and needs Linux")

func runAgent(context.Context, agentFlags, *slog.Logger) error { return errNotLinux }
