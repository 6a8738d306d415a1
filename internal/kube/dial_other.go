//go:build !linux

package kube

import "syscall"

func limitRetransmission(_, _ string, _ syscall.RawConn) error { return nil }
