package slotmap

import (
	"cmp"
	"slices"
)

// Node is one Redis server of a cluster.
type Node struct {
	// ID is empty for a node that is known only from a redirect.
	ID, Addr, Zone string
	// Failing is set while the cluster flags the node "fail" or "fail?".
	Failing bool
	// Chained is set for a replica that follows another replica of its shard, as a
	// failover can leave it in Redis. It redirects reads, and cannot be elected.
	Chained bool
}

// Range is a run of slots. It includes both ends.
type Range struct{ First, Last int }

// Shard is a primary, its replicas, and the slots that they hold.
type Shard struct {
	Primary  Node
	Replicas []Node
	Ranges   []Range
}

// Nodes returns the primary, and then the replicas.
func (s Shard) Nodes() []Node { return append([]Node{s.Primary}, s.Replicas...) }

// LiveReplicas counts the replicas that follow the primary itself, and are not failing.
func (s Shard) LiveReplicas() (count int) {
	for _, replica := range s.Replicas {
		if !replica.Failing && !replica.Chained {
			count++
		}
	}
	return count
}

// ReplicaAt returns the index of the replica at an address, or -1.
func (s Shard) ReplicaAt(addr string) int {
	return slices.IndexFunc(s.Replicas, func(n Node) bool { return n.Addr == addr })
}

const unowned = -1

// Map says which shard owns each slot. It never changes once made, so any
// goroutine may read it; callers must not modify the slices that it returns.
type Map struct {
	owners [Slots]int16
	// all holds the shards that own slots, then those that own none. The
	// latter let a redirect to a new shard find its ID, zone and replicas.
	all      []Shard
	owning   int
	complete bool
}

// New makes a map of the shards. Where two claim a slot, the later one has it.
func New(shards []Shard) *Map {
	var owners [Slots]int16
	for slot := range owners {
		owners[slot] = unowned
	}
	for i, shard := range shards {
		for _, r := range shard.Ranges {
			for slot := max(r.First, 0); slot <= min(r.Last, Slots-1); slot++ {
				owners[slot] = int16(i)
			}
		}
	}
	return build(shards, &owners)
}

// build takes the nodes from shards and the slots from owners, which indexes shards.
func build(shards []Shard, owners *[Slots]int16) *Map {
	m := &Map{complete: true}
	placed := slices.Repeat([]int16{unowned}, len(shards))
	place := func(i int) {
		replicas := slices.Clone(shards[i].Replicas)
		slices.SortFunc(replicas, compareNodes)
		placed[i] = int16(len(m.all))
		m.all = append(m.all, Shard{Primary: shards[i].Primary, Replicas: replicas})
	}
	for slot, owner := range owners {
		if owner == unowned {
			m.owners[slot], m.complete = unowned, false
			continue
		}
		if placed[owner] == unowned {
			place(int(owner))
		}
		m.owners[slot] = placed[owner]
		shard := &m.all[placed[owner]]
		if slot > 0 && owners[slot-1] == owner {
			shard.Ranges[len(shard.Ranges)-1].Last = slot
		} else {
			shard.Ranges = append(shard.Ranges, Range{slot, slot})
		}
	}
	m.owning = len(m.all)
	for i := range shards {
		if placed[i] == unowned {
			place(i)
		}
	}
	slices.SortFunc(m.all[m.owning:], func(a, b Shard) int { return compareNodes(a.Primary, b.Primary) })
	return m
}

func compareNodes(a, b Node) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Addr, b.Addr)) }

// Shards returns the shards that own slots, in the order of their lowest slot.
// A failover does not change that order.
func (m *Map) Shards() []Shard { return m.all[:m.owning:m.owning] }

// All returns Shards, and then the shards that own no slot. Those may hold keys
// that are migrating to them.
func (m *Map) All() []Shard { return m.all }

// Owner returns the index in Shards of the slot's owner, or -1 if it has none.
func (m *Map) Owner(slot int) int { return int(m.owners[slot]) }

// Primary returns the address of the slot's primary, or "" if it has no owner.
func (m *Map) Primary(slot int) string {
	if owner := m.Owner(slot); owner != unowned {
		return m.all[owner].Primary.Addr
	}
	return ""
}

// Find returns the node at an address, or the zero Node if there is none.
func (m *Map) Find(addr string) (node Node, replica bool) {
	for _, shard := range m.all {
		if shard.Primary.Addr == addr {
			return shard.Primary, false
		}
		if i := shard.ReplicaAt(addr); i >= 0 {
			return shard.Replicas[i], true
		}
	}
	return Node{}, false
}

// Complete reports whether every slot has an owner.
func (m *Map) Complete() bool { return m.complete }

// WithOwner returns the map as a MOVED redirect corrects it, or m itself if it
// agrees already. A replica's address promotes that replica, with all the
// slots of its shard. An unknown address becomes a shard of its own.
func (m *Map) WithOwner(slot int, addr string) *Map {
	if m.Primary(slot) == addr {
		return m
	}
	shards := slices.Clone(m.all)
	owner := slices.IndexFunc(shards, func(s Shard) bool { return s.Primary.Addr == addr })
	if owner < 0 {
		owner = promote(shards, addr)
	}
	if owner < 0 {
		owner = len(shards)
		shards = append(shards, Shard{Primary: Node{Addr: addr}})
	}
	owners := m.owners
	owners[slot] = int16(owner)
	return build(shards, &owners)
}

// promote swaps the replica at addr with its primary, and returns the index of
// their shard, or -1.
func promote(shards []Shard, addr string) int {
	for i := range shards {
		shard := &shards[i]
		if r := shard.ReplicaAt(addr); r >= 0 {
			shard.Replicas = slices.Clone(shard.Replicas)
			shard.Primary, shard.Replicas[r] = shard.Replicas[r], shard.Primary
			shard.Primary.Failing, shard.Primary.Chained = false, false
			return i
		}
	}
	return -1
}

// Equal reports whether both maps give the same All, in every detail.
func (m *Map) Equal(other *Map) bool {
	return slices.EqualFunc(m.all, other.all, func(a, b Shard) bool {
		return a.Primary == b.Primary && slices.Equal(a.Replicas, b.Replicas) && slices.Equal(a.Ranges, b.Ranges)
	})
}
