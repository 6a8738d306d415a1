package agent

import (
	"context"
	"sync/atomic"
	"time"

	"berth.dev/berth/internal/base/wait"
)

// takeoverTime is how long the nodes may need to take over a thousand addresses.
const takeoverTime = 400 * time.Millisecond

// takeoverPause leaves the CPU to the election after another node has gone down, by delaying work that can wait.
// It is safe for concurrent use.
type takeoverPause struct {
	endsAt atomic.Pointer[time.Time]
}

func (p *takeoverPause) begin() {
	endsAt := time.Now().Add(takeoverTime)
	p.endsAt.Store(&endsAt)
}

// wait returns at the end of the current pause, or at once if there is none. A later begin does not prolong it.
func (p *takeoverPause) wait(ctx context.Context) {
	if endsAt := p.endsAt.Load(); endsAt != nil && time.Now().Before(*endsAt) {
		wait.Sleep(ctx, time.Until(*endsAt))
	}
}
