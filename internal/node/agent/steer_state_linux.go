package agent

import "berth.dev/berth/internal/node/steering"

// steererFileName names the steerer's state file.
const steererFileName = "steering.json"

// savedSegment lets a restarted agent go on steering as before. Without it, the agent would drop from its tables the
// nodes that it has not heard again yet, and would not find the connections that are there.
type savedSegment struct {
	Advertisement *steering.Advertisement `json:"advertisement"`
	Peers         []steering.Peer         `json:"peers,omitempty"`
}

// resume loads what an earlier run saved. It must be called before the failover engine starts.
func (s *steerer) resume() {
	var saved map[string]savedSegment
	if !s.file.loadWhole(&saved) {
		return
	}
	for name, state := range saved {
		if state.Advertisement == nil {
			continue
		}
		seg := s.segment(name)
		seg.peers = state.Peers
		seg.advertisement.Store(state.Advertisement)
		seg.decided.advertisement = *state.Advertisement
	}
}

// save writes the file if it has changed. The loop reports a state directory that cannot be written.
func (s *steerer) save() {
	saved := map[string]savedSegment{}
	for name, seg := range s.allSegments() {
		if own := seg.Advertisement(); own != nil {
			saved[name] = savedSegment{Advertisement: own, Peers: seg.Peers()}
		}
	}
	_ = s.file.save(saved)
}
