package discovery

import (
	"cmp"
	"maps"
	"slices"

	"github.com/bitspan/bitspan/slotmap"
)

// A moment orders asks and changes. Only its order has meaning.
type moment uint64

// topology decides what to believe from views and redirects. It does no I/O.
//
// If a slot flipped back to its former owner, a later write could overtake an
// earlier one. So a slot changes hands only on a redirect, or on the word of
// the new owner itself, asked for after the slot's last change.
type topology struct {
	now     moment
	slots   *slotmap.Map
	claims  [slotmap.Slots]claim
	members map[string]*member // by ID
	// gossipAsked is the moment of the view that last gave the members' roles.
	gossipAsked  moment
	highestEpoch int64
}

// A claim is the ground on which a slot's owner is believed.
type claim struct {
	since moment
	epoch int64 // what another node's epoch must exceed to take the slot
}

type member struct {
	slotmap.Node
	primaryID       string
	addrSince       moment
	asked, answered moment // the last ask, and the last that got an answer
	limits          Limits // zero until it has answered
}

func newTopology() *topology {
	return &topology{slots: slotmap.New(nil), members: map[string]*member{}}
}

// forget makes way for another cluster.
func (t *topology) forget() {
	now := t.now
	*t = *newTopology()
	t.now = now
}

func (t *topology) tick() moment {
	t.now++
	return t.now
}

// asking notes that the node at addr is about to be asked.
func (t *topology) asking(addr string) moment {
	now := t.tick()
	for _, m := range t.members {
		if m.Addr == addr {
			m.asked = now
		}
	}
	return now
}

// askingOrder lists the members' addresses: those that answer come first, and
// among them the one that has waited longest.
func (t *topology) askingOrder() []string {
	rank := func(m *member) int {
		if m.Failing || m.answered < m.asked {
			return 1
		}
		return 0
	}
	var addrs []string
	for _, m := range slices.SortedFunc(maps.Values(t.members), func(a, b *member) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.asked, b.asked))
	}) {
		addrs = append(addrs, m.Addr)
	}
	return addrs
}

func (t *topology) limits() Limits {
	var least Limits
	for _, m := range t.members {
		if m.limits != (Limits{}) {
			least.Bulk = min(cmp.Or(least.Bulk, m.limits.Bulk), m.limits.Bulk)
			least.Request = min(cmp.Or(least.Request, m.limits.Request), m.limits.Request)
			least.Clients = min(cmp.Or(least.Clients, m.limits.Clients), m.limits.Clients)
			least.Databases = min(cmp.Or(least.Databases, m.limits.Databases), m.limits.Databases)
			least.EvictsAny = least.EvictsAny || m.limits.EvictsAny
		}
	}
	return cmp.Or(least, defaultLimits)
}

func (t *topology) moved(slot int, addr string) {
	before, now := t.slots, t.tick()
	t.claims[slot].since = now
	t.slots = before.WithOwner(slot, addr)
	if t.slots == before {
		return
	}
	// A promotion moves more slots than the one named.
	for _, r := range t.slots.Shards()[t.slots.Owner(slot)].Ranges {
		for s := r.First; s <= r.Last; s++ {
			if before.Primary(s) != addr {
				t.claims[s] = claim{now, t.highestEpoch}
			}
		}
	}
}

// recognises reports whether the view is of the cluster being followed.
func (t *topology) recognises(v *view) bool {
	for id := range v.peers {
		if t.members[id] != nil {
			return true
		}
	}
	return len(t.members) == 0
}

// merge takes what can be believed from a view. It returns the addresses of
// the nodes whose own word is needed for the rest.
func (t *topology) merge(v *view) []string {
	doubts := map[string]bool{}
	t.mergeMembers(v, doubts)
	owners := t.mergeSlots(v, doubts)
	t.rebuild(v, owners)
	delete(doubts, "")
	if !v.viaSeed {
		delete(doubts, v.addr)
	}
	return slices.Sorted(maps.Keys(doubts))
}

func (t *topology) mergeMembers(v *view, doubts map[string]bool) {
	newest := v.asked > t.gossipAsked
	t.gossipAsked = max(t.gossipAsked, v.asked)
	for id, p := range v.peers {
		t.highestEpoch = max(t.highestEpoch, p.epoch)
		m := t.members[id]
		if m == nil {
			if p.Addr == "" && p != v.self {
				continue
			}
			m = &member{Node: p.Node, primaryID: p.primaryID}
			m.Addr = cmp.Or(p.Addr, v.addr)
			t.members[id] = m
		}
		if newest || p == v.self && v.asked > m.answered {
			m.primaryID, m.Failing, m.Zone = p.primaryID, p.Failing, cmp.Or(p.Zone, m.Zone)
		}
		if p == v.self {
			m.answered, m.asked, m.limits = max(m.answered, v.asked), max(m.asked, v.asked), v.limits
			// Gossip can hold an old address, and so can a node's own entry. An
			// address is believed once the node has answered there.
			if m.Addr != v.addr && (!v.viaSeed || p.Addr == v.addr) && v.asked > m.addrSince {
				m.Addr, m.addrSince = v.addr, t.tick()
			}
		}
		if m.asked == 0 || p.Addr != m.Addr && !p.failed {
			doubts[p.Addr] = true
		}
	}
}

// mergeSlots returns each slot's owner, or nil.
func (t *topology) mergeSlots(v *view, doubts map[string]bool) *[slotmap.Slots]*member {
	var primaries []*member
	for _, shard := range t.slots.Shards() {
		primaries = append(primaries, t.identify(shard.Primary, v))
	}
	now, self := t.tick(), t.members[v.self.ID]
	var owners [slotmap.Slots]*member
	var namedPeer *peer
	var named *member
	for slot, p := range &v.owners {
		if p != namedPeer {
			namedPeer, named = p, nil
			if p != nil {
				named = t.members[p.ID]
			}
		}
		if i := t.slots.Owner(slot); i >= 0 {
			owners[slot] = primaries[i]
		}
		owner, claim := owners[slot], &t.claims[slot]
		switch {
		case v.asked < claim.since:
		case owner == named:
			if owner == self {
				claim.epoch = p.epoch
			}
		case owner == nil, named == self && (p.epoch > claim.epoch || v.writesOff(owner)):
			owners[slot], claim.since, claim.epoch = named, now, p.epoch
		case owner == self && p == nil:
			owners[slot], claim.since = nil, now
		case p != nil:
			if owner == self {
				claim.epoch = p.epoch - 1 // it gives way to the node that it names
			}
			doubts[p.Addr], doubts[owner.Addr] = true, true
		}
	}
	return &owners
}

// writesOff reports whether the cluster has given up on a node, whose slots can
// then be handed out without a new epoch.
func (v *view) writesOff(m *member) bool {
	p := v.peers[m.ID]
	return m.ID != "" && (p == nil || p.failed) || m.ID == "" && m.answered < m.asked
}

// identify finds the member behind a primary of the map. One that only a
// redirect has named stays a member under its address until a view gives its ID.
func (t *topology) identify(primary slotmap.Node, v *view) *member {
	if primary.ID != "" {
		return t.members[primary.ID]
	}
	if primary.Addr == v.addr {
		return t.members[v.self.ID]
	}
	for id, p := range v.peers {
		if p.Addr == primary.Addr && !p.failed {
			return t.members[id]
		}
	}
	if t.members[primary.Addr] == nil {
		t.members[primary.Addr] = &member{Node: primary}
	}
	return t.members[primary.Addr]
}

// rebuild drops the members that have left, and makes the map.
func (t *topology) rebuild(v *view, owners *[slotmap.Slots]*member) {
	ranges, assigned := map[*member][]slotmap.Range{}, 0
	for first, last := 0, 0; first < slotmap.Slots; first = last + 1 {
		for last = first; last+1 < slotmap.Slots && owners[last+1] == owners[first]; {
			last++
		}
		if owner := owners[first]; owner != nil {
			ranges[owner] = append(ranges[owner], slotmap.Range{First: first, Last: last})
			assigned += last - first + 1
		}
	}
	// A node that is still joining has not heard of everyone.
	thorough := v.asked == t.gossipAsked && v.assigned >= assigned
	maps.DeleteFunc(t.members, func(id string, m *member) bool {
		return ranges[m] == nil && v.peers[id] == nil && (thorough || m.ID == "")
	})

	replicas := map[string][]slotmap.Node{}
	isReplica := func(m *member) bool { return m != nil && ranges[m] == nil && m.primaryID != "" }
	var shards []slotmap.Shard
	for _, m := range t.members {
		if !isReplica(m) {
			shards = append(shards, slotmap.Shard{Primary: m.Node, Ranges: ranges[m]})
			continue
		}
		node, last := m.Node, m
		// Stale gossip can make a circle.
		for hops := 0; hops < len(t.members) && isReplica(t.members[last.primaryID]); hops++ {
			node.Chained, last = true, t.members[last.primaryID]
		}
		replicas[last.primaryID] = append(replicas[last.primaryID], node)
	}
	for i := range shards {
		shards[i].Replicas = replicas[shards[i].Primary.ID]
	}
	t.slots = slotmap.New(shards)
}
