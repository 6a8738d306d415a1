package cli

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/cli/ui"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/ops/install"
	"berth.dev/berth/internal/ops/status"
)

const (
	// minRefreshInterval batches changes, because each refresh reads the whole cluster.
	minRefreshInterval = time.Second
	// maxRefreshInterval makes --watch notice a controller that has died, which causes no watch event.
	maxRefreshInterval = 30 * time.Second
)

type statusCommand struct {
	streams    Streams
	kubeconfig string
	output     outputFormat
	watch      bool
}

func newStatusCommand(streams Streams) *cobra.Command {
	c := &statusCommand{streams: streams}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the state of Services, Pools and BGP sessions",
		Long: `Show each LoadBalancer Service with its address, how it got that address (METHOD),
the nodes that answer for it (HOLDER), its state (REASON), and the nodes whose
pods get its new connections (SERVED BY). Also show how full each Pool is, and
the state of each BGP session.

The exit code is 1 if a Service, Pool or BGPRouter is not ready, or if no
controller is running.`,
		Example: `  berth status --watch

  # List the Services that are not ready
  berth status -o json | jq '.services[] | select(.ready | not)'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	cmd.Flags().BoolVarP(&c.watch, "watch", "w", false, "keep running, and print the status again whenever it changes")
	c.output.addTo(cmd)
	addKubeconfigFlag(cmd, &c.kubeconfig)
	return cmd
}

func (c *statusCommand) run(ctx context.Context) error {
	cluster, err := kube.Dial(ctx, c.kubeconfig)
	if err != nil {
		return err
	}
	report, err := readStatus(ctx, cluster)
	if err != nil {
		return err
	}
	if c.watch {
		return c.watchStatus(ctx, cluster, report)
	}

	if _, err := fmt.Fprint(c.streams.Out, c.render(report)); err != nil {
		return err
	}
	if !report.Healthy() {
		return errReported
	}
	return nil
}

func readStatus(ctx context.Context, cluster kube.Client) (status.Report, error) {
	observation, err := observeCluster(ctx, cluster)
	if err != nil {
		return status.Report{}, err
	}
	return status.Build(observation.Snapshot, observation.Options, observation.Leader), nil
}

func (c *statusCommand) render(report status.Report) string {
	if !c.output.json {
		return ui.StyleOf(c.streams.Out).Status(report, nil)
	}
	var text bytes.Buffer
	_ = ui.WriteJSON(&text, report) // Encoding plain values cannot fail.
	return text.String()
}

// watchStatus prints the report, and a new one after each change, until ctx ends. It keeps going while the API server
// is down, because that is exactly when someone is watching.
func (c *statusCommand) watchStatus(ctx context.Context, cluster kube.Client, report status.Report) error {
	console := c.streams.newConsole(false)
	defer console.Flush()

	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changes := make(chan struct{}, 1)
	watcher.Go(func() {
		install.WatchChanges(ctx, cluster, func() { wait.Notify(changes) })
	})

	var printed string
	for {
		if text := c.render(report); text != printed {
			if err := c.redraw(text); err != nil {
				return err
			}
			printed = text
		}

		if !wait.Sleep(ctx, minRefreshInterval) {
			return nil
		}
		wait.ForSignal(ctx, changes, maxRefreshInterval)

		latest, err := readStatus(ctx, cluster)
		if err == nil {
			report = latest
			console.Flush()
		} else if ctx.Err() == nil {
			console.Wait("The status above may be out of date: %v", err)
		}
	}
}

// redraw replaces the previous text on a terminal. JSON documents just follow each other.
func (c *statusCommand) redraw(text string) error {
	if !c.output.json {
		text = ui.StyleOf(c.streams.Out).ClearScreen() + text + "\n"
	}
	_, err := fmt.Fprint(c.streams.Out, text)
	return err
}
