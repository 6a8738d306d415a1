package steering

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func randomShares(random *rand.Rand, nodes, maxWeight int) (shares []Share) {
	for i := range nodes {
		shares = append(shares, Share{ID: random.Uint64(), Node: Self + Node(i), Weight: 1 + random.IntN(maxWeight)})
	}
	return shares
}

func countBuckets(table *Table) map[Node]int {
	counts := map[Node]int{}
	for _, node := range table.Buckets {
		counts[node]++
	}
	return counts
}

func TestEachNodeGetsItsShareFromABoundedTable(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		shares := randomShares(random, 1+random.IntN(16), 5)
		table := NewTable(shares)
		if limit := 2 * bucketsPerWeight * totalWeight(shares); len(table.Buckets) > limit {
			t.Fatalf("seed %d: %d buckets, want at most %d", seed, len(table.Buckets), limit)
		}
		counts := countBuckets(table)
		for _, share := range shares {
			exact := float64(len(table.Buckets)*share.Weight) / float64(totalWeight(shares))
			if math.Abs(float64(counts[share.Node])-exact) > exact/bucketsPerWeight {
				t.Fatalf("seed %d: %+v has %d buckets, want %.1f", seed, share, counts[share.Node], exact)
			}
		}
	}
}

// Each node numbers the others in its own way, and learns of them in its own order.
func TestAllNodesComputeTheSameBuckets(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		shares := randomShares(random, 2+random.IntN(10), 4)
		var views [2][]uint64
		for i := range views {
			random.Shuffle(len(shares), func(a, b int) { shares[a], shares[b] = shares[b], shares[a] })
			for position := range shares {
				shares[position].Node = Self + Node(position)
			}
			for _, node := range NewTable(shares).Buckets {
				views[i] = append(views[i], shares[node-Self].ID)
			}
		}
		if !slices.Equal(views[0], views[1]) {
			t.Fatalf("seed %d: the buckets differ", seed)
		}
	}
}

// A change of these values would move most flows during a rolling upgrade.
func TestBucketsAreStableAcrossReleases(t *testing.T) {
	got := NewTable([]Share{{ID: 11, Node: 1, Weight: 1}, {ID: 12, Node: 2, Weight: 1}}).Buckets
	want := []Node{1, 2, 2, 2, 1, 1, 2, 2, 2, 1, 1, 2, 2, 1, 2, 1, 2, 2, 1, 2, 2, 1, 1, 1, 1, 1, 1, 2, 2, 1, 2, 1}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v", got)
	}
}

func TestANewNodeMovesFewBuckets(t *testing.T) {
	const seeds, nodes = 50, 12
	moved, total := 0, 0
	for seed := range uint64(seeds) {
		shares := randomShares(rand.New(rand.NewPCG(seed, 0)), nodes, 1)
		before := NewTable(shares[:nodes-1])
		after := NewTable(shares)
		for i, node := range after.Buckets {
			total++
			if before.Buckets[i] != node {
				moved++
			}
		}
	}
	if least := total / nodes; moved > 2*least {
		t.Fatalf("%d of %d buckets moved, and %d had to", moved, total, least)
	}
}

func TestSearchListsEachPeerOnceAndThoseWithBucketsFirst(t *testing.T) {
	table := NewTable([]Share{
		{Node: KubeProxy, Weight: 1}, {ID: 1, Node: Self, Weight: 1}, {ID: 2, Node: 7}, {ID: 3, Node: 5, Weight: 1},
	})
	if !slices.Equal(table.Search, []Node{5, 7}) {
		t.Fatalf("got %v", table.Search)
	}
	if many := NewTable(randomShares(rand.New(rand.NewPCG(1, 0)), 200, 1)); len(many.Search) != MaxAsks {
		t.Fatalf("200 nodes give a list of %d", len(many.Search))
	}
}

// The holder's rules send a returned request on only as a greater one, or as an Offer after an Ask.
func TestMessagesAreDistinctAndAvoidCommonTTLs(t *testing.T) {
	requests := []Message{Test, Found, Copy, Force, Cached}
	for attempt := range MaxOffers + 1 {
		requests = append(requests, Offer(attempt))
	}
	for attempt := range MaxAsks + 1 {
		requests = append(requests, Ask(attempt))
	}
	for i, request := range requests {
		if request%2 != 1 || (i > 0 && request <= requests[i-1]) {
			t.Errorf("request %d is %d", i, request)
		}
	}
	const longestPath = 29
	if LowestMessage <= 129 || HighestMessage != requests[len(requests)-1] || HighestMessage >= 255-longestPath {
		t.Errorf("the messages run from %d to %d", LowestMessage, HighestMessage)
	}
}
