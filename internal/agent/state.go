package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
)

const (
	stateVersion = 1
	stateFile    = "agent.json"
	setAside     = ".corrupt"
	unfinished   = ".new"
	maxStateSize = 64 << 20
)

// state is what lets a restarted agent go on while the API is down.
type state struct {
	Cluster *cluster   `json:"cluster"`
	Proxy   proxyState `json:"proxy"`
}

// envelope is the state file. A later release may add fields without raising the version.
type envelope struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	// Boot ties the file to one boot: after another, the node has no forwarding rules yet.
	Boot     string          `json:"boot"`
	Checksum uint32          `json:"checksum"`
	State    json.RawMessage `json:"state"`
}

// stateStore keeps the state file.
type stateStore struct {
	dir, node, boot string
	log             *slog.Logger
	// checksum is that of the state on disk, or zero.
	checksum uint32
}

func (s *stateStore) path() string { return filepath.Join(s.dir, stateFile) }

// load returns the saved state, or nil if there is none that can be trusted.
func (s *stateStore) load() *state {
	file, err := s.read()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var saved state
	if err == nil {
		err = file.open(&saved)
	}
	if err != nil {
		s.log.Warn("setting the state file aside; waiting for the API instead", "file", s.path()+setAside, "cause", err)
		if err := os.Rename(s.path(), s.path()+setAside); err != nil {
			s.log.Warn("cannot set the state file aside", "error", err)
		}
		return nil
	}
	if file.Boot != s.boot || file.Node != s.node {
		return nil
	}
	s.checksum = file.Checksum
	return &saved
}

func (s *stateStore) read() (envelope, error) {
	var file envelope
	f, err := os.Open(s.path())
	if err != nil {
		return file, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxStateSize))
	if err != nil {
		return file, err
	}
	return file, json.Unmarshal(data, &file)
}

func (e envelope) open(into *state) error {
	if e.Version != stateVersion {
		return fmt.Errorf("it has version %d, and this release reads version %d", e.Version, stateVersion)
	}
	if crc32.ChecksumIEEE(e.State) != e.Checksum {
		return errors.New("its checksum is wrong")
	}
	if err := json.Unmarshal(e.State, into); err != nil {
		return err
	}
	if into.Cluster == nil {
		return errors.New("it has no cluster")
	}
	return nil
}

// save replaces the file in one step, unless it would not change. It need not
// reach the disk, since it is void after a reboot.
func (s *stateStore) save(current state) error {
	body, err := json.Marshal(current)
	checksum := crc32.ChecksumIEEE(body)
	if err != nil || checksum == s.checksum {
		return err
	}
	data, err := json.Marshal(envelope{Version: stateVersion, Node: s.node, Boot: s.boot, Checksum: checksum, State: body})
	if err == nil {
		err = os.WriteFile(s.path()+unfinished, data, 0o600)
	}
	if err == nil {
		err = os.Rename(s.path()+unfinished, s.path())
	}
	if err != nil {
		// An outdated file would have a restarted agent drop the newer addresses.
		_ = s.remove()
		return err
	}
	s.checksum = checksum
	return nil
}

func (s *stateStore) remove() error {
	s.checksum = 0
	var failures []error
	for _, suffix := range []string{"", setAside, unfinished} {
		if err := os.Remove(s.path() + suffix); !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}
