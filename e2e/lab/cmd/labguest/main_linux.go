// Command labguest is both ends of the guest's console.
//
//	labguest serve                       in the guest
//	labguest run HOST PROGRAM [ARG]...   in the lab, in the console's namespace
package main

import (
	"log"
	"os"
	"os/signal"
	"syscall"

	"berth.dev/berth/e2e/lab/console"
)

func main() {
	log.SetFlags(0)
	args := os.Args[1:]
	switch {
	case len(args) == 1 && args[0] == "serve":
		log.Fatal(console.Serve())
	case len(args) >= 3 && args[0] == "run":
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		code, err := console.Run(args[1], args[2:], signals)
		if err != nil {
			log.Fatal("the guest's console: ", err)
		}
		os.Exit(code)
	default:
		log.Fatal("usage: labguest serve | labguest run HOST PROGRAM [ARG]...")
	}
}
