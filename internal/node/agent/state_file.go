package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
)

const (
	stateFileName = "agent.json"
	// stateFileVersion is the version of the format. A later release may add fields without raising it.
	stateFileVersion = 1
	maxStateFileSize = 64 << 20
	// corruptSuffix is added to the name of a file that cannot be read, which is kept for diagnosis.
	corruptSuffix = ".corrupt"
	// temporarySuffix is added to the name of a file while it is being written.
	temporarySuffix = ".new"
)

// savedState is what lets a restarted agent keep working while the API server is down.
type savedState struct {
	Cluster *clusterState `json:"cluster"`
	Proxy   proxyState    `json:"proxy"`
	BGP     bgpState      `json:"routing,omitzero"`
}

// stateLine is one line of the state file. The body of the first is a savedState, and that of each other is a delta.
type stateLine struct {
	Version  int    `json:"version"`
	NodeName string `json:"node"`
	// BootID ties the file to one boot. After a reboot, the node no longer has the rules that the state assumes.
	BootID string `json:"boot"`
	// Checksum is the CRC-32 of Body.
	Checksum uint32          `json:"checksum"`
	Body     json.RawMessage `json:"state"`
}

// stateFile reads and writes one of the agent's state files.
type stateFile struct {
	dir, nodeName, bootID string
	// name is the name of the file, unless that is stateFileName.
	name string
	log  *slog.Logger
	// checksum is that of the savedState on disk. It is zero if there is none, or if deltas follow it.
	checksum uint32
	// deltaBudget is how many more bytes of deltas may be appended before the file must be rewritten.
	// It keeps the file within about twice the size of the state.
	deltaBudget int
}

func (f *stateFile) path() string { return filepath.Join(f.dir, cmp.Or(f.name, stateFileName)) }

// load returns the saved state, or nil if there is none that can be trusted.
func (f *stateFile) load() *savedState {
	lines, err := f.readLines()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		f.setAside(err)
		return nil
	}
	saved, err := replay(lines)
	if err != nil {
		f.setAside(err)
		return nil
	}

	first := lines[0]
	if first.BootID != f.bootID || first.NodeName != f.nodeName {
		return nil
	}
	if len(lines) == 1 {
		f.checksum = first.Checksum
		f.deltaBudget = len(first.Body)
	}
	return saved
}

// loadWhole reads a file that has no deltas, and reports false if there is none that can be trusted.
func (f *stateFile) loadWhole(into any) bool {
	f.checksum = 0
	lines, err := f.readLines()
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	if err == nil {
		err = lines[0].decodeBody(into)
	}
	if err != nil {
		f.setAside(err)
		return false
	}
	return lines[0].BootID == f.bootID && lines[0].NodeName == f.nodeName
}

// setAside renames a file that cannot be used.
func (f *stateFile) setAside(cause error) {
	newPath := f.path() + corruptSuffix
	f.log.Warn("setting the state file aside; waiting for the API instead", "file", newPath, "cause", cause)
	if err := os.Rename(f.path(), newPath); err != nil {
		f.log.Warn("cannot set the state file aside", "error", err)
	}
}

// readLines returns at least one line, or an error.
func (f *stateFile) readLines() ([]stateLine, error) {
	file, err := os.Open(f.path())
	if err != nil {
		return nil, err
	}
	defer file.Close()

	decoder := json.NewDecoder(io.LimitReader(file, maxStateFileSize))
	var lines []stateLine
	for {
		var line stateLine
		err := decoder.Decode(&line)
		if errors.Is(err, io.EOF) && len(lines) > 0 {
			return lines, nil
		}
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
}

// replay returns the state in the first line, with the deltas in the other lines applied.
func replay(lines []stateLine) (*savedState, error) {
	var saved savedState
	if err := lines[0].decodeBody(&saved); err != nil {
		return nil, err
	}
	cluster := saved.Cluster
	if cluster == nil || slices.Contains(cluster.Allocations, nil) || slices.Contains(cluster.NodeServices, nil) {
		return nil, errors.New("it has no cluster, or an empty Address or NodeService")
	}
	for _, line := range lines[1:] {
		var change delta
		if err := line.decodeBody(&change); err != nil {
			return nil, err
		}
		if slices.Contains(change.Updated, nil) {
			return nil, errors.New("it has an empty Address")
		}
		cluster.applyDelta(change)
	}
	cluster.Allocations = slices.DeleteFunc(cluster.Allocations, func(a *allocation) bool { return !a.addr.IsValid() })
	return &saved, nil
}

func (l stateLine) decodeBody(into any) error {
	if l.Version != stateFileVersion {
		return fmt.Errorf("it has version %d, and this release reads version %d", l.Version, stateFileVersion)
	}
	if crc32.ChecksumIEEE(l.Body) != l.Checksum {
		return errors.New("its checksum is wrong")
	}
	return json.Unmarshal(l.Body, into)
}

// encodeLine returns the line of the file that has this body.
func (f *stateFile) encodeLine(body []byte) ([]byte, error) {
	line, err := json.Marshal(stateLine{
		Version:  stateFileVersion,
		NodeName: f.nodeName,
		BootID:   f.bootID,
		Checksum: crc32.ChecksumIEEE(body),
		Body:     body,
	})
	return append(line, '\n'), err
}

// sibling returns the state file of another name in the same directory.
func (f *stateFile) sibling(name string) *stateFile {
	return &stateFile{dir: f.dir, nodeName: f.nodeName, bootID: f.bootID, name: name, log: f.log}
}

// appendDelta adds a delta to the file. If it reports false, the caller must call save.
func (f *stateFile) appendDelta(change delta) bool {
	f.checksum = 0
	body, err := json.Marshal(change)
	if err != nil {
		return false
	}
	line, err := f.encodeLine(body)
	f.deltaBudget -= len(line)
	if err != nil || f.deltaBudget < 0 {
		return false
	}

	file, err := os.OpenFile(f.path(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return false
	}
	_, writeErr := file.Write(line)
	closeErr := file.Close()
	return writeErr == nil && closeErr == nil
}

// save atomically replaces the file, unless it would not change.
func (f *stateFile) save(state any) error {
	body, err := json.Marshal(state)
	if err != nil {
		return err
	}
	checksum := crc32.ChecksumIEEE(body)
	if checksum == f.checksum {
		return nil
	}
	if err := f.replace(body); err != nil {
		// With an outdated file, a restarted agent would drop the addresses that were allocated since.
		_ = f.remove()
		return err
	}
	f.checksum = checksum
	f.deltaBudget = len(body)
	return nil
}

// replace does not sync the file to disk, because the file is void after a reboot anyway.
func (f *stateFile) replace(body []byte) error {
	line, err := f.encodeLine(body)
	if err != nil {
		return err
	}
	temporaryPath := f.path() + temporarySuffix
	if err := os.WriteFile(temporaryPath, line, 0o600); err != nil {
		return err
	}
	return os.Rename(temporaryPath, f.path())
}

// remove deletes the file, and any corrupt or temporary copy.
func (f *stateFile) remove() error {
	f.checksum = 0
	f.deltaBudget = 0
	var errs []error
	for _, suffix := range []string{"", corruptSuffix, temporarySuffix} {
		err := os.Remove(f.path() + suffix)
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
