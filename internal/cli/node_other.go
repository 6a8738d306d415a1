//go:build !linux

package cli

import (
	"context"
	"errors"
	"log/slog"

	"berth.dev/berth/internal/node/vip"
)

var errNotLinux = errors.New("this command runs on a cluster's nodes, and needs Linux")

func runAgent(context.Context, agentFlags, *slog.Logger) error { return errNotLinux }
func runVIP(context.Context, vip.Settings, *slog.Logger) error { return errNotLinux }
func cleanVIP(context.Context, string) error                   { return errNotLinux }
