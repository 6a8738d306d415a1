package netconf

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// BootID names this boot of the node's network: it changes whenever the node's rules and addresses start afresh.
func BootID() (string, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("read the boot ID: %w", err)
	}
	// A node that is a container gets a new network namespace under the same kernel.
	var namespace uint64
	if fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		namespace, _ = unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE) // zero before Linux 5.14
		_ = unix.Close(fd)
	}
	return fmt.Sprintf("%s/%d", strings.TrimSpace(string(boot)), namespace), nil
}
