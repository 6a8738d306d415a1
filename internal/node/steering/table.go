package steering

import (
	"cmp"
	"slices"
)

// BucketCounts lists the numbers of buckets that a Table may have, besides zero. The rules have a hash for each.
var BucketCounts = [...]int{1, 32, 64, 128, 256, 512, 1024}

// bucketsPerWeight keeps each node within a twelfth of its share, up to the highest of BucketCounts.
const bucketsPerWeight = 12

// Share is one node's part in a Table.
type Share struct {
	// ID is the same on every node, unlike Node. It is zero for KubeProxy.
	ID   uint64
	Node Node
	// Weight is the number of endpoints that get new connections. It is zero if the node may only have old ones.
	Weight int
	// IsStandIn is true if the node should get the new connections that all nodes with a weight refuse.
	IsStandIn bool
}

// Table says where the packets of a Service's port go. Many Services may share one, so it is never changed.
type Table struct {
	// Buckets has the node that gets the new flows of each bucket. If it is empty, kube-proxy gets them all.
	Buckets []Node
	// Search lists the peers to ask for a flow that its bucket's node does not have. Those with buckets come first.
	Search []Node
	// StandIn gets the new flows that all other nodes refuse. It is KubeProxy if no node is fit for that.
	StandIn Node
}

// UsesKubeProxy reports whether kube-proxy gets any new flows.
func (t *Table) UsesKubeProxy() bool {
	return len(t.Buckets) == 0 || slices.Contains(t.Buckets, KubeProxy)
}

// NewTable shares out buckets in proportion to the weights. Every node that has the same shares computes the same
// buckets, so an address can move without any flow changing its bucket's node.
func NewTable(shares []Share) *Table {
	table := &Table{}
	var weighted []Share
	for _, share := range shares {
		if share.Weight > 0 {
			weighted = append(weighted, share)
		}
		if share.IsStandIn && table.StandIn == KubeProxy {
			table.StandIn = share.Node
		}
	}
	slices.SortFunc(weighted, func(a, b Share) int { return cmp.Compare(a.ID, b.ID) })
	if len(weighted) > 0 {
		table.Buckets = assignBuckets(weighted, bucketCount(weighted))
	}

	for _, share := range slices.Concat(weighted, shares) {
		if share.Node >= FirstPeer && len(table.Search) < MaxAsks && !slices.Contains(table.Search, share.Node) {
			table.Search = append(table.Search, share.Node)
		}
	}
	return table
}

// bucketCount returns the fewest buckets that can be shared out evenly enough.
func bucketCount(shares []Share) int {
	if len(shares) == 1 {
		return 1
	}
	divisor := 0
	for _, share := range shares {
		divisor = greatestCommonDivisor(divisor, share.Weight)
	}
	needed := bucketsPerWeight * totalWeight(shares) / divisor
	i, _ := slices.BinarySearch(BucketCounts[:], needed)
	return BucketCounts[min(i, len(BucketCounts)-1)]
}

// assignBuckets is rendezvous hashing with a quota for each node. Each bucket goes to the node that scores highest for
// it and still has room. So the shares are exact, and a change of the nodes moves few more buckets than it must.
func assignBuckets(shares []Share, count int) []Node {
	type pair struct {
		score         uint64
		bucket, share int
	}
	pairs := make([]pair, 0, count*len(shares))
	for bucket := range count {
		for i, share := range shares {
			pairs = append(pairs, pair{score: Mix(share.ID ^ Mix(uint64(bucket)+1)), bucket: bucket, share: i})
		}
	}
	slices.SortFunc(pairs, func(a, b pair) int { return cmp.Compare(b.score, a.score) })

	room := quotas(shares, count)
	buckets := make([]Node, count)
	assigned := make([]bool, count)
	for _, p := range pairs {
		if !assigned[p.bucket] && room[p.share] > 0 {
			assigned[p.bucket] = true
			room[p.share]--
			buckets[p.bucket] = shares[p.share].Node
		}
	}
	return buckets
}

// quotas divides count among the shares. Rounding the running sum keeps each within one of its exact value.
func quotas(shares []Share, count int) []int {
	total := totalWeight(shares)
	result := make([]int, len(shares))
	weightSoFar, given := 0, 0
	for i, share := range shares {
		weightSoFar += share.Weight
		result[i] = (weightSoFar*count+total/2)/total - given
		given += result[i]
	}
	return result
}

func totalWeight(shares []Share) (total int) {
	for _, share := range shares {
		total += share.Weight
	}
	return total
}

func greatestCommonDivisor(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// Mix is the finalizer of SplitMix64: a bijection in which every input bit affects every output bit.
// It is part of the wire protocol, since all nodes must compute the same hashes.
func Mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
