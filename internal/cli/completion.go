package cli

import (
	"github.com/spf13/cobra"
)

// newCompletionCommand replaces cobra's own, which exits with 0 for an unknown shell.
func newCompletionCommand(streams Streams) *cobra.Command {
	return &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print the completion script for bash, zsh, fish or powershell",
		Example: "  source <(berth completion bash)\n" +
			"  berth completion zsh > \"${fpath[1]}/_berth\"\n" +
			"  berth completion fish > ~/.config/fish/completions/berth.fish",
		Args:      cobra.ExactArgs(1),
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch args[0] {
			case "bash":
				return cmd.Root().GenBashCompletionV2(streams.Out, true)
			case "zsh":
				return cmd.Root().GenZshCompletion(streams.Out)
			case "fish":
				return cmd.Root().GenFishCompletion(streams.Out, true)
			case "powershell":
				return cmd.Root().GenPowerShellCompletionWithDesc(streams.Out)
			}
			return usagef("%q is not a shell that berth completes in: write bash, zsh, fish or powershell", args[0])
		},
	}
}
