// Command labweb is the program in the lab's web image. With the argument "pause" it only waits.
// With "sctp" it serves SCTP too.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"berth.dev/berth/e2e/lab/web"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if slices.Contains(os.Args, "pause") {
		// kubeadm upgrade runs pause -v as a Job, which must end.
		if !slices.Contains(os.Args, "-v") {
			<-ctx.Done()
		}
		return nil
	}
	server, err := web.Listen(os.Getenv("HOSTNAME"), os.Getenv("NODE"), web.Port)
	if err != nil {
		return err
	}
	if slices.Contains(os.Args, "sctp") {
		if err := server.ListenSCTP(web.Port); err != nil {
			return err
		}
	}
	server.Run(ctx)
	return nil
}
