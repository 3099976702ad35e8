package localcluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Range is a run of slots. It includes both ends.
type Range struct{ First, Last int }

// Entry is a line of CLUSTER NODES.
type Entry struct {
	Addr string
	// PrimaryID is empty for a primary.
	PrimaryID string
	Failing   bool
	Epoch     string
	Ranges    []Range
}

// Owns reports whether the slot is among the entry's.
func (e Entry) Owns(slot int) bool {
	return slices.ContainsFunc(e.Ranges, func(r Range) bool { return r.First <= slot && slot <= r.Last })
}

// Entries returns what n knows of each node, by ID.
func (n *Node) Entries(ctx context.Context) (map[string]Entry, error) {
	nodes, err := n.client.ClusterNodes(ctx).Result()
	entries := map[string]Entry{}
	for line := range strings.Lines(nodes) {
		fields := strings.Fields(line)
		entry := Entry{PrimaryID: strings.TrimPrefix(fields[3], "-"), Failing: strings.Contains(fields[2], ",fail"), Epoch: fields[6]}
		entry.Addr, _, _ = strings.Cut(fields[1], "@")
		for _, run := range fields[8:] {
			var r Range
			// A lone slot fills only First, and an open migration neither.
			if filled, _ := fmt.Sscanf(run, "%d-%d", &r.First, &r.Last); filled > 0 {
				r.Last = max(r.First, r.Last)
				entry.Ranges = append(entry.Ranges, r)
			}
		}
		entries[fields[0]] = entry
	}
	return entries, err
}
