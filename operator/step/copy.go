package step

import (
	"cmp"
	"slices"
	"time"
)

const (
	// clockSkew is how far apart two hosts' clocks may be. Times decide only between different histories.
	clockSkew = 15 * time.Second
	// pingBytes allows for what the stream of writes has and a log lacks, such as the primary's pings.
	pingBytes = 1024
)

// Copy says how recent a node's data is. The zero value says nothing.
type Copy struct {
	// History is a replication ID: it names one primary's stream of writes. Offset counts that stream's bytes.
	History string `json:",omitempty"`
	Offset  int64  `json:",omitempty"`
	// At is when the copy was last known to be current.
	At time.Time `json:",omitzero"`
}

// isAhead reports whether the copy is known to have writes that the other lacks, by more bytes than the margin.
func (c Copy) isAhead(other Copy, margin int64) bool {
	switch {
	case c.History == "" || other.History == "":
		return false
	case c.History == other.History:
		return c.Offset > other.Offset+margin
	}
	return c.At.Sub(other.At) > clockSkew
}

// freshest returns the replica with the newest data. The operator and the agents must pick the same one.
func freshest(replicas []*Pod) *Pod {
	latest := slices.MaxFunc(replicas, func(a, b *Pod) int {
		return cmp.Or(a.Copy.At.Compare(b.Copy.At), cmp.Compare(a.Copy.History, b.Copy.History))
	}).Copy.History
	// A server that has loaded a log does not know its offset, and its agent does.
	rank := func(p *Pod) []int64 {
		switch {
		case p.Node.Linked:
			return []int64{2, p.Node.Offset, p.Node.Keys}
		case latest != "" && p.Copy.History == latest:
			return []int64{1, p.Copy.Offset, p.Node.Keys}
		}
		return []int64{0, p.Node.Offset, p.Node.Keys}
	}
	return slices.MaxFunc(replicas, func(a, b *Pod) int { return cmp.Or(slices.Compare(rank(a), rank(b)), cmp.Compare(b.ID, a.ID)) })
}
