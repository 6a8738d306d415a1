//go:build !windows

package ui

func enableEscapes(int) bool { return true }
