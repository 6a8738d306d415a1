package agent

import (
	"testing"
	"time"
)

func TestAnAgentIsAliveUntilItsLoopSticks(t *testing.T) {
	for silence, alive := range map[time.Duration]bool{0: true, 2 * stuckAfter: false} {
		a := &agent{}
		a.lastRound.Store(new(time.Now().Add(-silence)))
		if err := a.health().Live(); (err == nil) != alive {
			t.Errorf("%s after its last round: %v", silence, err)
		}
	}
}
