package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/provider"
)

func addCloudFlag(cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().StringVar(name, "cloud", "", usage)
	completeWith(cmd, "cloud", clouds().Names()...)
}

// cloudNamed returns nil for no name.
func cloudNamed(name string) (*provider.Cloud, error) {
	if strings.TrimSpace(name) == "" {
		return nil, nil
	}
	cloud, err := clouds().Named(name)
	if err != nil {
		return nil, usagef("--cloud: %w", err)
	}
	return &cloud, nil
}
