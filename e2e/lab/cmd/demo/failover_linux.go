package main

import (
	"fmt"
	"net/netip"
	"time"

	"berth.dev/berth/e2e/lab"
)

const (
	megabyte = 1_000_000
	// downloadSize is far more than the sockets can buffer, so most of it is sent after the power cut.
	downloadSize = 200 * megabyte
	downloadTime = 4 * time.Second
)

// showFailover cuts the holder's power in the middle of a download, and returns that node.
func (d *demo) showFailover(addr netip.Addr) (failed *lab.Node) {
	client := d.cluster.Client
	client.WaitSteered(d.t, addr, 80, d.cluster.Nodes...)
	failed = d.cluster.WaitHolder(d.t, addr)
	const format = "5. Power off %s, the node that answers for %s, in the middle of a download"
	d.heading(fmt.Sprintf(format, failed.Name, addr))

	download := d.startDownload(addr, failed)
	fmt.Printf("The pod on %s sends %d MB. Another client connects every 5 ms.\n", download.Node, downloadSize/megabyte)
	probe := client.ProbeConnects(d.t, addr, 80)
	d.showProgress(download, 20, 40)
	failed.PowerOff(d.t)
	fmt.Printf("  %s loses power\n", failed.Name)
	d.showProgress(download, 60, 80, 100)
	if err := download.Wait(); err != nil {
		d.t.Fatalf("%v", err)
	}
	fmt.Println("The download completed on its one connection, and every byte is right.")

	probe.WaitRecovered(d.t)
	failing := probe.Stop(d.t).FailingFor.Round(time.Millisecond)
	holder := d.cluster.WaitHolder(d.t, addr)
	fmt.Printf("%s took over the address. New connections failed for %s, and now avoid the pod on %s.\n",
		holder.Name, failing, failed.Name)
	d.curl(addr)
	return failed
}

// startDownload starts a download from a pod that will survive the loss of a node.
func (d *demo) startDownload(addr netip.Addr, failing *lab.Node) (download *lab.Download) {
	lab.Eventually(d.t, "a download from a node other than "+failing.Name, func() error {
		download = d.cluster.Client.StartSlowDownload(d.t, addr, 80, downloadSize, downloadTime)
		if download.Node == failing.Name {
			download.Close()
			return fmt.Errorf("%s answered", download.Pod)
		}
		return nil
	})
	return download
}

// showProgress prints a line as the download reaches each of the percentages. It returns early if the download fails.
func (d *demo) showProgress(download *lab.Download, percentages ...int64) {
	for _, percent := range percentages {
		goal := downloadSize * percent / 100
		for download.Received() < goal {
			select {
			case <-download.Done():
				if download.Wait() != nil {
					return
				}
			case <-time.After(10 * time.Millisecond):
			}
		}
		fmt.Printf("  %3d%%  %3d MB\n", percent, goal/megabyte)
	}
}
