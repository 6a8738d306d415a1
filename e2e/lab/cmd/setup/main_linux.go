// Command setup provides what a tier of the lab needs. It is quick to build, so it speaks before the long build.
package main

import (
	"fmt"
	"os"

	"berth.dev/berth/e2e/lab/setup"
)

func main() {
	tiers := map[string]setup.Tier{
		"light":   setup.Light,
		"full":    setup.Full,
		"kubeadm": setup.Kubeadm,
		"guest":   setup.Guest,
	}
	tier, known := tiers[os.Args[len(os.Args)-1]]
	if !known {
		fmt.Fprintln(os.Stderr, "usage: setup light|full|kubeadm|guest")
		os.Exit(2)
	}
	if _, err := setup.Prepare(tier); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}
