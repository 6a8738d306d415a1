package delivery

import "time"

// streak is a run of probes of which none was delivered.
type streak struct {
	misses int
	since  Time
	reason string
	// passedAt is when the last probe that was delivered had been sent.
	passedAt Time
}

func (s *streak) pass(sentAt Time) { *s = streak{passedAt: max(s.passedAt, sentAt)} }

func (s *streak) miss(sentAt Time, reason string) {
	if sentAt <= s.passedAt {
		return
	}
	if s.misses == 0 {
		s.since = sentAt
	}
	s.misses++
	s.reason = reason
}

func (s *streak) failing() bool { return s.misses >= minMisses }

func (s *streak) lasted(now Time, period time.Duration) bool {
	return s.failing() && now-s.since >= period
}

// class has the Targets that take one way through the node, and the streak of all their probes.
type class struct {
	streak
	// order is random, so that the Targets of one tenant do not fill a round. next is a place in it.
	order []*target
	next  int
	// extraRounds counts those since a probe was last delivered.
	extraRounds int
}

func (c *class) pass(sentAt Time) {
	c.streak.pass(sentAt)
	c.extraRounds = 0
}

// routineRound is how many Targets a round probes while the class is not in doubt.
func (c *class) routineRound() int {
	if len(c.order) > manyTargets {
		return roundSize / 2
	}
	return roundSize
}

// inDoubt is true while it is not known whether a fault strikes some of the Targets or all.
func (c *class) inDoubt(now Time) bool { return c.misses > 1 && !c.confirmed(now) }

func (c *class) suspected() bool { return c.failing() && c.extraRounds >= minExtraRounds }

func (c *class) confirmed(now Time) bool { return c.suspected() && c.lasted(now, confirmAfter) }
