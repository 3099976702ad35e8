package cache

import (
	"cmp"
	"container/list"
	"slices"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/memory"
)

// Copy is the kind of a Value that is one source's own bytes, which suit any operator.
var Copy = bitmap.Kind{Planes: 1}

// roomForPlans is how many values of its own size a copy must leave room for:
// the accumulators of its plan, and a combination, which saves more than it does.
const roomForPlans = 3

// Value is a copy of a source, or a combination of several. Whoever is given
// one must Release it, and its bytes stay valid until then.
type Value struct {
	// Planes stand for the Members, as those of a bitmap.Accumulator do. The
	// holder of a draft fills them; after Keep nobody changes them.
	Planes  [][]byte
	Members []*Version

	cache *Cache
	kind  bitmap.Kind
	cost  int64

	users         int
	kept, dropped bool
	// place is its place among the idle Values, while it has no user.
	place *list.Element
}

// Find returns kept Values that stand for as many of the versions as they can
// in a fold of the kind, each version at most once. A nil
// version is skipped.
func (c *Cache) Find(kind bitmap.Kind, versions []*Version) []*Value {
	c.mu.Lock()
	defer c.mu.Unlock()
	matched := map[*Value]int{}
	candidates := make([]*Value, 0, len(versions))
	for _, v := range versions {
		if v == nil {
			continue
		}
		for value := range v.values {
			if !value.kept || value.kind != kind && value.kind != Copy {
				continue
			}
			if len(value.Members) > 1 {
				matched[value]++
			}
			if len(value.Members) == 1 || matched[value] == len(value.Members) {
				candidates = append(candidates, value)
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b *Value) int { return cmp.Compare(len(b.Members), len(a.Members)) })

	covered := make(map[*Version]bool, len(versions))
	found := candidates[:0]
	for _, value := range candidates {
		if slices.ContainsFunc(value.Members, func(v *Version) bool { return covered[v] }) {
			continue
		}
		for _, v := range value.Members {
			covered[v] = true
		}
		value.users++
		if value.users == 1 {
			c.leaveIdle(value)
			c.pinnedBytes += value.cost
		}
		found = append(found, value)
	}
	return found
}

// FindCopy returns a copy of a key on a node, or nil. Only Observe can tell whether its one member has ended.
func (c *Cache) FindCopy(node Node, key []byte) *Value {
	c.mu.Lock()
	versions := slices.DeleteFunc(slices.Clone(c.byKey[string(key)]), func(v *Version) bool { return v.node != node })
	c.mu.Unlock()
	if copies := c.Find(Copy, versions); len(copies) > 0 {
		return copies[0]
	}
	return nil
}

// DraftCopy returns room for a copy of the source, or nil if none is wanted. A
// key that has changed before is copied only once it has stood still, lest
// every command pay for a copy that the next write throws away.
func (c *Cache) DraftCopy(v *Version, steady bool) *Value {
	if c.crowded(v) || v.restless && !steady {
		return nil
	}
	return c.DraftCombination(Copy, []*Version{v})
}

// crowded reports whether a copy would leave plans too little room.
func (c *Cache) crowded(v *Version) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pinnedBytes+(1+roomForPlans)*memory.Footprint(v.size) > c.budget.Share()
}

// KeepCopy keeps a copy of what a Version is known to hold, if there is room.
func (c *Cache) KeepCopy(v *Version, value []byte) {
	if len(value) != v.size {
		return
	}
	if draft := c.DraftCopy(v, true); draft != nil {
		copy(draft.Planes[0], value)
		draft.Keep()
		draft.Release()
	}
}

// Adopt is KeepCopy for a buffer from the budget's Alloc. If it reports true, the buffer is now the cache's.
func (c *Cache) Adopt(v *Version, buffer []byte) bool {
	value := &Value{Planes: [][]byte{buffer}, Members: []*Version{v}, cache: c, kind: Copy, users: 1, cost: int64(cap(buffer)) + recordCost}
	if len(buffer) != v.size || c.crowded(v) || !c.admit(value) {
		return false
	}
	value.Keep()
	value.Release()
	return true
}

// DraftCombination returns room for the combination of the members, each plane
// as long as the longest. It is nil if there is no room, if a member has changed
// already, or if another plan is making the same.
func (c *Cache) DraftCombination(kind bitmap.Kind, members []*Version) *Value {
	members = slices.SortedFunc(slices.Values(members), func(a, b *Version) int { return cmp.Compare(a.id, b.id) })
	size := slices.MaxFunc(members, func(a, b *Version) int { return cmp.Compare(a.size, b.size) }).size
	value := &Value{Members: members, cache: c, kind: kind, users: 1}
	value.cost = int64(kind.Planes)*memory.Footprint(size) + recordCost*int64(len(members))
	if !c.admit(value) {
		return nil
	}
	for range kind.Planes {
		plane, err := c.budget.Alloc(size)
		if err != nil {
			value.Release()
			return nil
		}
		value.Planes = append(value.Planes, plane)
	}
	return value
}

func (c *Cache) admit(value *Value) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for other := range value.Members[0].values {
		if other.kind == value.kind && slices.Equal(other.Members, value.Members) {
			return false
		}
	}
	if slices.ContainsFunc(value.Members, func(v *Version) bool { return v.ended }) || !c.borrow(value.cost) {
		return false
	}
	for _, v := range value.Members {
		if v.values == nil {
			v.values = map[*Value]struct{}{}
		}
		v.values[value] = struct{}{}
	}
	c.pinnedBytes += value.cost
	return true
}

// Keep lets others find a draft. Its planes must have been filled from the
// nodes of its members, after those were observed.
func (v *Value) Keep() {
	v.cache.mu.Lock()
	defer v.cache.mu.Unlock()
	v.kept = true
}

// Release ends a use of the Value. A draft that was not kept is thrown away.
func (v *Value) Release() {
	c := v.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	v.users--
	if v.users > 0 {
		return
	}
	c.pinnedBytes -= v.cost
	if !v.kept || v.dropped {
		c.drop(v)
		return
	}
	v.place = c.idle.PushBack(v)
	c.idleBytes += v.cost
}

// drop needs mu. It hides the Value now, and frees it if it has no user.
func (c *Cache) drop(value *Value) {
	value.dropped = true
	for _, v := range value.Members {
		delete(v.values, value)
	}
	if value.users > 0 {
		return
	}
	c.leaveIdle(value)
	for _, plane := range value.Planes {
		c.budget.Free(plane)
	}
	value.Planes = nil
	c.budget.Return(value.cost)
}

func (c *Cache) leaveIdle(value *Value) {
	if value.place != nil {
		c.idle.Remove(value.place)
		c.idleBytes -= value.cost
		value.place = nil
	}
}
