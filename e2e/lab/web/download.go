package web

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
)

const (
	// DownloadPath, with the query bytes=N, gets N bytes that Verify can check.
	DownloadPath = "/download"
	// AnswerHeader carries the server's Answer in the response to a download.
	AnswerHeader = "Lab-Answer"
)

// block is what a download repeats. Its length is a prime, so that a lost or repeated segment changes what follows.
var block = sync.OnceValue(func() []byte {
	data := make([]byte, 262139)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return data
})

func serveDownload(w http.ResponseWriter, r *http.Request) {
	left, err := strconv.ParseInt(r.FormValue("bytes"), 10, 64)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Length", strconv.FormatInt(left, 10))
	for left > 0 {
		n, err := w.Write(block()[:min(left, int64(len(block())))])
		if err != nil {
			return
		}
		left -= int64(n)
	}
}

// Verify returns an error unless data is what a download has at that offset.
func Verify(data []byte, offset int64) error {
	for len(data) > 0 {
		want := block()[offset%int64(len(block())):]
		n := min(len(want), len(data))
		if !bytes.Equal(data[:n], want[:n]) {
			return fmt.Errorf("the download is corrupt in the %d bytes from offset %d", n, offset)
		}
		data = data[n:]
		offset += int64(n)
	}
	return nil
}
