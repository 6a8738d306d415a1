package reachability

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"
)

// network runs a Monitor against nodes that answer or not.
type network struct {
	*Monitor
	t     *testing.T
	names map[netip.Addr]string
	// silent holds the nodes that do not answer. While isCutOff is true, none does.
	silent   map[string]bool
	isCutOff bool
	apiDown  bool
	// isLost, if set, says whether the next probe is lost.
	isLost func() bool

	last          Step
	answered      []netip.Addr
	probes, steps int
}

func nodeName(i int) string { return fmt.Sprintf("n%03d", i) }

func newNetwork(t *testing.T, size int) *network {
	n := &network{Monitor: &Monitor{}, t: t, names: map[netip.Addr]string{}, silent: map[string]bool{}}
	addrs := map[string]netip.Addr{}
	for i := range size {
		addr := netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})
		n.names[addr] = nodeName(i)
		addrs[nodeName(i)] = addr
	}
	n.SetNodes(addrs)
	return n
}

// roundTime is how long it takes to probe every node once, and to read the last answer.
func (n *network) roundTime() time.Duration {
	return time.Duration(len(n.names)/probesPerStep+2) * idleInterval
}

// run takes steps until the duration has passed.
func (n *network) run(duration time.Duration) {
	n.t.Helper()
	for ; duration > 0; duration -= n.last.Delay {
		before := n.Nodes()
		n.last = n.Step(n.last.Delay, n.answered, !n.apiDown)
		if len(n.last.Probes) > probesPerStep || n.last.Changed == slices.Equal(before, n.Nodes()) {
			n.t.Fatalf("the step %+v led from %v to %v", n.last, before, n.Nodes())
		}
		n.answered = nil
		for _, addr := range n.last.Probes {
			if !n.isCutOff && !n.silent[n.names[addr]] && (n.isLost == nil || !n.isLost()) {
				n.answered = append(n.answered, addr)
			}
		}
		n.probes += len(n.last.Probes)
		n.steps++
	}
}

func (n *network) requireDown(after time.Duration, want ...string) {
	n.t.Helper()
	n.run(after)
	if got := n.Down(); !slices.Equal(got, want) {
		n.t.Fatalf("of %d nodes, %v are down, want %v", len(n.names), got, want)
	}
}

func TestADeadNodeIsFoundInTimeAndReturnsPromptly(t *testing.T) {
	for size := 1; size <= 24; size++ {
		for i := range size {
			n := newNetwork(t, size)
			n.requireDown(n.roundTime())
			// The node has just answered, or is about to be probed, so one of these is the worst case.
			n.silent[nodeName(i)] = true
			n.requireDown(1500*time.Millisecond-idleInterval+time.Millisecond, nodeName(i))
			n.silent[nodeName(i)] = false
			n.requireDown(n.roundTime() + answersUntilUp*urgentInterval)
		}
	}
}

func TestABriefSilenceChangesNothing(t *testing.T) {
	n := newNetwork(t, 2)
	for range 10 {
		n.requireDown(time.Second)
		n.silent["n000"] = true
		n.requireDown(600 * time.Millisecond)
		n.silent["n000"] = false
		n.requireDown(urgentInterval)
	}
}

func TestANodeThatNeverAnsweredIsNotJudged(t *testing.T) {
	n := newNetwork(t, 3)
	n.silent["n001"] = true
	n.requireDown(time.Minute)
}

func TestNodesThatDieOneAfterAnotherAreAllDown(t *testing.T) {
	n := newNetwork(t, 2)
	n.requireDown(time.Second)
	n.silent["n000"] = true
	n.requireDown(2*time.Second, "n000")
	n.silent["n001"] = true
	n.requireDown(2*time.Second, "n000", "n001")
}

func TestANodeStaysDownUntilKubernetesHasHadTimeToNotice(t *testing.T) {
	n := newNetwork(t, 2)
	n.requireDown(time.Second)
	n.silent["n000"] = true
	n.apiDown = true
	n.requireDown(2*maxDownTime, "n000")
	n.apiDown = false
	n.requireDown(maxDownTime-time.Second, "n000")
	n.requireDown(2 * time.Second)
	n.requireDown(time.Minute)
}

func TestANodeThatLimitsPingsIsNotAvoidedAgain(t *testing.T) {
	n := newNetwork(t, 2)
	answerOnceASecond := func() {
		n.silent["n000"] = false
		n.run(time.Millisecond)
		n.silent["n000"] = true
		n.run(time.Second)
	}
	for range int(maxDownTime.Seconds()) + 30 {
		answerOnceASecond()
	}
	for range 60 {
		answerOnceASecond()
		n.requireDown(0)
	}
}

func TestSetNodesKeepsStatesUnlessTheAddressChanges(t *testing.T) {
	first := netip.MustParseAddr("192.0.2.1")
	second := netip.MustParseAddr("2001:db8::1")
	m := NewMonitor([]Node{{"gone", first, Down}, {"kept", first, Down}, {"moved", first, Down}})
	m.SetNodes(map[string]netip.Addr{"kept": first, "moved": second, "new": second})
	want := []Node{{"kept", first, Down}, {"moved", second, Unknown}, {"new", second, Unknown}}
	if got := m.Nodes(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// Each schedule loses 2% of the probes, cuts this node off for a while, and then kills some of the others.
func TestSeededSchedules(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			size := 2 + random.IntN(1+random.IntN(MaxNodes-1))
			n := newNetwork(t, size)
			requireNoneDownFor := func(duration time.Duration) {
				for ; duration > 0; duration -= n.last.Delay {
					n.requireDown(time.Nanosecond)
				}
			}
			requireNoneDownFor(n.roundTime())
			n.isLost = func() bool { return random.IntN(50) == 0 }
			requireNoneDownFor(10 * time.Second)
			n.isLost = nil
			requireNoneDownFor(n.roundTime())

			n.isCutOff = true
			requireNoneDownFor(time.Duration(random.IntN(40_000)) * time.Millisecond)
			n.isCutOff = false
			requireNoneDownFor(n.roundTime())

			// The dead are neighbors in the order of probing, as the nodes of one rack are.
			var dead []string
			count := 1 + random.IntN(size/2)
			for i := range count {
				dead = append(dead, nodeName(size/2+i))
				n.silent[nodeName(size/2+i)] = true
			}
			n.requireDown(2*n.roundTime()+time.Duration(count)*time.Second, dead...)

			n.probes, n.steps = 0, 0
			n.requireDown(10*time.Second, dead...)
			if n.probes > 320 || n.steps > 40 {
				t.Errorf("%d nodes took %d probes and %d steps in 10 s", size, n.probes, n.steps)
			}
		})
	}
}
