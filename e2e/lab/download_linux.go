package lab

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"berth.dev/berth/e2e/lab/web"
)

// Download is one HTTP download from a pod's server. Every byte is verified as it arrives.
type Download struct {
	// Answer names the pod that serves the download.
	Answer

	body     io.ReadCloser
	received atomic.Int64
	// err is set before done is closed.
	err  error
	done chan struct{}
}

// StartDownload starts to download size bytes, and returns once a pod has answered. The download runs until it is
// complete, Close is called or t ends. It fails if nothing arrives for 20 s.
func (h *Host) StartDownload(t T, addr netip.Addr, port uint16, size int64) *Download {
	t.Helper()
	return h.StartSlowDownload(t, addr, port, size, 0)
}

// StartSlowDownload is like StartDownload, but reads so slowly that the download takes at least a period.
func (h *Host) StartSlowDownload(t T, addr netip.Addr, port uint16, size int64, period time.Duration) *Download {
	t.Helper()
	client := http.Client{
		Transport: &http.Transport{DialContext: h.Dial, DisableKeepAlives: true, ResponseHeaderTimeout: echoTimeout},
	}
	url := fmt.Sprintf("http://%s%s?bytes=%d", netip.AddrPortFrom(addr, port), web.DownloadPath, size)
	response, err := client.Get(url) //nolint:bodyclose // Close closes it.
	noError(t, err, "start a download")
	d := &Download{body: response.Body, done: make(chan struct{})}
	go func() {
		defer close(d.done)
		d.err = d.receive(size, period)
	}()
	t.Cleanup(d.Close)
	d.Answer, err = web.Parse(response.Header.Get(web.AnswerHeader))
	noError(t, err, "start a download")
	return d
}

func (d *Download) receive(size int64, period time.Duration) error {
	start := time.Now()
	stalled := time.AfterFunc(echoTimeout, func() { _ = d.body.Close() })
	defer stalled.Stop()
	buffer := make([]byte, 256<<10)
	for d.Received() < size {
		n, err := d.body.Read(buffer)
		if err := web.Verify(buffer[:n], d.Received()); err != nil {
			return err
		}
		if d.received.Add(int64(n)) < size && err != nil {
			return fmt.Errorf("the download from %s ended after %d of %d bytes: %w", d.Pod, d.Received(), size, err)
		}
		due := time.Duration(float64(period) * float64(d.Received()) / float64(size))
		time.Sleep(due - time.Since(start))
		stalled.Reset(echoTimeout)
	}
	return nil
}

// Received is how many bytes have arrived so far.
func (d *Download) Received() int64 { return d.received.Load() }

// Done is closed when the download has ended.
func (d *Download) Done() <-chan struct{} { return d.done }

// Wait waits for the download to end, and returns nil if every byte arrived and was right.
func (d *Download) Wait() error {
	<-d.done
	return d.err
}

// Close abandons the download.
func (d *Download) Close() {
	_ = d.body.Close()
	<-d.done
}
