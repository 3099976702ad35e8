package protocol

import (
	"slices"
	"time"

	"github.com/bitspan/bitspan/proxy/hold/table"
)

// maxParks bounds how often a waiter gives up its place, so that a run of long holds cannot starve it.
const maxParks = 3

// ask is an entry of the table: claims of this proxy, of a peer, or of nobody.
type ask struct {
	table.Entry
	// hold is nil unless the claims are this proxy's.
	hold *Hold
	// since is when the ask was made, and then when it was granted.
	since time.Duration
	// announced says that the peers hear of it, until it is closed.
	announced, closed bool
	// abandoned says that its owner has left its records to recovery, and that nothing it sent can still run.
	abandoned bool
	// orphan stands for a peer's abandoned ask in the table.
	orphan *orphan
	// unsettled says that it is in force, although commands that this proxy has admitted may conflict with it.
	unsettled bool
}

func askOf(e *table.Entry) *ask { return e.Owner.(*ask) }

// copyOf has the claims that other proxies know of.
func copyOf(asks ...*ask) *ask {
	c := &ask{}
	for _, a := range asks {
		for claim := range a.Claims {
			if !claim.Mode.Local() {
				c.Add(claim)
			}
		}
	}
	return c
}

// Hold is the claims of one command of this proxy.
type Hold struct {
	// Owner is for the machine's user.
	Owner any

	first ask
	asks  []*ask
	room  [1]*ask
	// waiting says that the last ask has not been granted.
	waiting bool
	// grantedAt is the step of the first grant.
	grantedAt uint64
	// parkedOn is a hold that stays, for which this one waits outside the table.
	parkedOn *table.Entry
	parks    int

	// txn is the latest transaction, and busy counts those that have not ended.
	txn  *Txn
	busy int
	// stage is a decided stage whose rest must follow.
	stage *record
	// orphan keeps the keys held after the hold has been abandoned.
	orphan *orphan
	// recovers marks the hold under which recovery runs.
	recovers bool
	// puts says that it has a Put claim.
	puts            bool
	released, ended bool
}

// Entry takes the hold's claims, before Acquire.
func (h *Hold) Entry() *table.Entry { return &h.first.Entry }

// Waiting reports whether an Acquire or a Grow has yet to be granted.
func (h *Hold) Waiting() bool { return h.waiting }

// StageSlots are those in which a decided stage keeps its records until the next one.
func (h *Hold) StageSlots() []int {
	if h.stage == nil {
		return nil
	}
	return h.stage.slots
}

// Acquire asks for a hold's claims. Done follows, perhaps before it returns.
func (m *Machine) Acquire(h *Hold) {
	h.asks = h.room[:0]
	m.enqueue(h, &h.first)
}

// Grow adds claims to a granted hold, ahead of all that is not running. Done follows, perhaps before it returns. Only one
// hold of all the proxies may grow at a time, or two could wait for each other.
func (m *Machine) Grow(h *Hold, claims []table.Claim) {
	a := &ask{}
	a.Stamp.Rank = table.Growing
	for _, c := range claims {
		a.Add(c)
	}
	m.enqueue(h, a)
}

func (m *Machine) enqueue(h *Hold, a *ask) {
	m.serial++
	a.Owner, a.hold, a.since = a, h, m.now
	a.Stamp.Proxy, a.Stamp.Serial = m.id, m.serial
	h.asks, h.waiting = append(h.asks, a), true
	a.Group = h.asks[0].Stamp.Serial
	m.Table.Enqueue(&a.Entry)
	local := true
	for c := range a.Claims {
		local, h.puts = local && c.Mode.Local(), h.puts || c.Mode == table.Put
	}
	if !local {
		m.world.Drain(&a.Entry)
		m.announce(a)
	}
	m.Table.Unblock(&a.Entry)
	if !a.Granted() {
		m.wake()
	}
}

// enforce inserts claims that are in force already. If this proxy did not know of them, they are unsettled until the
// commands that it has admitted to their keys have left.
func (m *Machine) enforce(a *ask, unknown bool) {
	a.Owner, a.Foreign, a.since, a.Stamp.Rank = a, true, m.now, table.Running
	m.Table.Insert(&a.Entry)
	a.unsettled = unknown
	if unknown {
		if m.unsettled == 0 {
			m.unsettledAt = m.now
		}
		m.unsettled++
		m.world.Drain(&a.Entry)
	}
	m.Table.Unblock(&a.Entry)
}

func (m *Machine) settle(a *ask) {
	if a.unsettled {
		a.unsettled = false
		m.unsettled--
		m.change()
	}
}

func (m *Machine) granted(e *table.Entry) {
	a := askOf(e)
	a.since = m.now
	h := a.hold
	if h == nil {
		m.settle(a)
		m.tell()
		return
	}
	h.waiting = false
	first := h.grantedAt == 0
	if first {
		h.grantedAt = m.next()
	}
	if first && h.recovers {
		m.wake()
	} else {
		m.world.Done(h, nil)
	}
}

// remove takes claims out of the table for good.
func (m *Machine) remove(a *ask) {
	m.settle(a)
	if a.Listed() && (a.Granted() || a.Stamp.Rank == table.Running) {
		for c := range a.Claims {
			if c.Mode == table.Commit || c.Mode == table.Exclusive {
				m.world.Wrote(c)
			}
		}
	}
	m.Table.Remove(&a.Entry)
}

// ReleaseKey drops a granted hold's claims on a key. The peers may hear of that only with the hold's end.
//
// A hold with a Put claim keeps all its keys. A client could otherwise change a source that has been read, and then still
// see the destination as it was.
func (m *Machine) ReleaseKey(h *Hold, hash uint64) {
	if h.puts && m.obeys(ruleKeepSources) {
		return
	}
	for _, a := range h.asks {
		if m.Table.ReleaseKey(&a.Entry, hash) && len(m.peers) > 0 {
			m.freed = append(m.freed, freedKey{a.Stamp.Serial, hash})
			m.tell()
		}
	}
}

// Release ends a hold, or its wait. A transaction under it is given up unless it has been decided, and then the keys stay
// held until it is finished.
func (m *Machine) Release(h *Hold) {
	h.released = true
	if h.txn != nil {
		m.Expire(h)
	}
	m.end(h)
}

func (m *Machine) end(h *Hold) {
	if !h.released || h.busy > 0 || h.ended {
		return
	}
	if h.stage != nil {
		m.abandon(h)
	}
	h.ended = true
	if h.parkedOn != nil {
		m.parked = slices.DeleteFunc(m.parked, func(other *Hold) bool { return other == h })
	}
	// What still waits goes first, or the rest's removal could grant it.
	for _, a := range slices.Backward(h.asks) {
		a.abandoned = h.orphan != nil && slices.Contains(h.orphan.announced, a)
		m.remove(a)
		if a.abandoned {
			m.tell()
		} else {
			m.close(a)
		}
	}
	if h.recovers {
		m.endJob()
	}
}

// owner is the serial by which records name the hold.
func (h *Hold) owner() uint64 {
	return h.asks[max(slices.IndexFunc(h.asks, func(a *ask) bool { return a.announced }), 0)].Stamp.Serial
}

// Usable reports whether a request under the hold may be sent to a node. If the proxy has joined the node since the grant,
// it may have been cut off meanwhile, and the hold is worth nothing there.
func (m *Machine) Usable(h *Hold, addr string) bool { return !h.ended && m.usable(h, m.byAddr[addr]) }

func (m *Machine) usable(h *Hold, n *node) bool {
	if n == nil {
		return false
	}
	joined := n.openAt
	if h.recovers {
		joined = n.metAt
	}
	return joined != 0 && (joined < h.grantedAt || !m.obeys(ruleFence))
}

// tickHolds sees to it that a waiter for one key does not keep commands on its other keys back for long.
func (m *Machine) tickHolds() {
	parked := m.parked
	m.parked = nil
	for _, h := range parked {
		if h.parkedOn.Listed() {
			m.parked = append(m.parked, h)
			continue
		}
		again := &ask{}
		for c := range h.asks[0].Claims {
			again.Add(c)
		}
		h.asks, h.parkedOn = h.asks[:0], nil
		m.enqueue(h, again)
	}

	var waiters []*ask
	for _, e := range slices.Clone(m.Table.Entries()) {
		switch a := askOf(e); {
		case a.hold == nil || a.hold.recovers || e.Stamp.Rank != table.Ordinary:
		case !e.Granted() && a.spans():
			waiters = append(waiters, a)
		// DBSIZE must not keep every transaction back while it waits for one shard.
		case e.Granted() && m.now-a.since >= stallAfter && a.Len() == 1 && a.firstClaim().Scope == table.Keyspace && a.firstClaim().Mode == table.Get:
			m.remove(a)
		}
	}
	stays := func(e *table.Entry) bool { return e.Granted() && m.now-askOf(e).since >= stallAfter }
	if !slices.ContainsFunc(m.Table.Entries(), stays) {
		stays = nil
	}
	for _, a := range slices.Backward(waiters) {
		switch h := a.hold; {
		case a.Granted():
		case stays != nil && h.parks < maxParks && m.park(a, m.Table.Rival(&a.Entry, stays)):
		case a.announced && m.now-a.since >= stallAfter/4 && m.probe(a):
			m.Release(h)
			m.world.Done(h, ErrStalled)
		}
	}
}

func (a *ask) firstClaim() (first table.Claim) {
	for first = range a.Claims {
		break
	}
	return first
}

// spans reports whether an ask is for more than one key.
func (a *ask) spans() bool { return a.Len() > 1 || a.firstClaim().Scope != table.OneKey }

func (m *Machine) park(a *ask, on *table.Entry) bool {
	if on == nil {
		return false
	}
	a.hold.parkedOn = on
	a.hold.parks++
	m.parked = append(m.parked, a.hold)
	m.remove(a)
	m.close(a)
	return true
}

// probe reports whether a shard of a waiting ask takes no writes, and finds that out for the next time.
func (m *Machine) probe(a *ask) (stalled bool) {
	for c := range a.Claims {
		if c.Scope == table.Keyspace {
			continue
		}
		n := m.owner(int(c.Slot))
		if m.stalled(n) {
			return m.starting == nil
		}
		if n.requests == 0 && !n.probing && m.now-n.answeredAt >= stallAfter/4 {
			n.probing = true
			m.retries = append(m.retries, &Request{Op: Probe, Slot: int(c.Slot), node: n})
		}
	}
	return false
}
