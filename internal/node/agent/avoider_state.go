package agent

import (
	"errors"
	"io/fs"
	"slices"

	"berth.dev/berth/internal/node/reachability"
)

// avoiderFileName names the avoider's state file. It is apart from the agent's, because it changes with every endpoint.
const avoiderFileName = "reachability.json"

// avoiderState lets a restarted agent avoid a dead node's pods while the API server is down.
type avoiderState struct {
	Ports []reachability.Port `json:"ports"`
	Nodes []reachability.Node `json:"nodes"`
}

// loadAvoiderState returns the saved state. It is empty if there is none that can be trusted.
func loadAvoiderState(f *stateFile) avoiderState {
	var saved avoiderState
	f.checksum = 0
	lines, err := f.readLines()
	if errors.Is(err, fs.ErrNotExist) {
		return avoiderState{}
	}
	if err == nil {
		err = lines[0].decodeBody(&saved)
	}
	if err == nil && slices.ContainsFunc(saved.Nodes, func(n reachability.Node) bool { return !n.Addr.IsValid() }) {
		err = errors.New("it has a node without an address")
	}
	if err != nil {
		f.setAside(err)
		return avoiderState{}
	}
	if lines[0].BootID != f.bootID || lines[0].NodeName != f.nodeName {
		return avoiderState{}
	}
	return saved
}
