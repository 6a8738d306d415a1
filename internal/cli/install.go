package cli

import (
	"github.com/spf13/cobra"

	"berth.dev/berth/internal/install"
)

func newInstallCommand(streams Streams) *cobra.Command {
	var spec install.Spec
	var pool []string
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Print berth's manifests",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) (err error) {
			if spec.Pool, err = install.ParsePool(pool); err != nil {
				return usageError{err}
			}
			if spec.Tag, err = ownTag(); err != nil {
				return err
			}
			return spec.WriteYAML(streams.Out)
		},
	}
	cmd.Flags().StringArrayVar(&pool, "pool", nil, "give Services the addresses in `RANGE`")
	cmd.Flags().StringVar(&spec.Settings.Image, "image", "", "run the image `REF`")
	cmd.Flags().StringSliceVar(&spec.Settings.APIServers, "api-servers", nil, "reach the API at these `URLS`")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the YAML")
	_ = cmd.MarkFlagRequired("dry-run")
	return cmd
}
