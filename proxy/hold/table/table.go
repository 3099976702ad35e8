// Package table decides which claims on keys may run together in one proxy. It does no I/O, and takes no lock.
//
// An entry waits for each conflicting entry that has been granted, or that has an earlier stamp.
package table

import "math/bits"

// Entry is a set of claims that are granted together.
type Entry struct {
	Stamp Stamp
	// Foreign marks another proxy's entry. To grant it is to agree to it.
	Foreign bool
	// Group, unless it is zero, is shared by entries that never wait for each other.
	Group uint64
	// Owner is for the table's user.
	Owner any

	nodes []node
	// blockers counts the pairs of conflicting claims that the entry waits for, and the calls of Block.
	blockers int
	granted  bool
	// index is one more than the entry's place in Table.entries, and zero outside the table.
	index int
}

// node is a claim in its queue.
type node struct {
	Claim
	class      class
	entry      *Entry
	queue      *queue // nil once released
	prev, next *node
}

// queue has the claims on one key, one slot or the keyspace by class, so that a claim never visits those that it can run with.
type queue struct {
	heads [classes]*node
	size  int
	// open is, for each mode, a waiting entry whose place in line later entries of that mode may share.
	open [Recover + 1]*Entry
	// prev and next link the queues of the keys of one slot.
	prev, next *queue
	slot       uint16
}

// slotQueues has the claims on a whole slot, and the first of its keys' queues.
type slotQueues struct{ whole, keys *queue }

// Reserve makes room for n claims.
func (e *Entry) Reserve(n int) { e.nodes = make([]node, 0, n) }

// Add gives the entry a claim, before it is inserted.
func (e *Entry) Add(c Claim) { e.nodes = append(e.nodes, node{Claim: c}) }

// Claims yields the claims that have not been released.
func (e *Entry) Claims(yield func(Claim) bool) {
	for i := range e.nodes {
		if n := &e.nodes[i]; (n.queue != nil || e.index == 0) && !yield(n.Claim) {
			return
		}
	}
}

// Len is the number of claims that the entry was given.
func (e *Entry) Len() int { return len(e.nodes) }

// Granted reports whether the entry has been granted.
func (e *Entry) Granted() bool { return e.granted }

// Listed reports whether the entry is in a table.
func (e *Entry) Listed() bool { return e.index != 0 }

// Table is the claims that a proxy knows of.
type Table struct {
	// Granted is called for each entry as it is granted. It must not change the table.
	Granted func(*Entry)
	// Touched is called with 1 for each strong claim that comes, and with -1 as it goes.
	Touched func(c Claim, delta int32)

	clock    uint64
	entries  []*Entry
	keys     map[uint64]*queue
	slots    []slotQueues
	keyspace queue
	spare    []*queue
	// openCommit is the latest entry with a Commit claim that has taken a time of its own, while it waits.
	openCommit *Entry
}

// Entries lists the entries in no order. The list is valid until the table changes.
func (t *Table) Entries() []*Entry { return t.entries }

// Clock is the latest time that the table has given or seen.
func (t *Table) Clock() uint64 { return t.clock }

// Witness moves the clock up to another proxy's.
func (t *Table) Witness(time uint64) { t.clock = max(t.clock, time) }

// Enqueue gives an entry of this proxy its time, and inserts it. If an entry of its mode already waits on one of its
// keys, it shares that one's time. Otherwise modes that alternate on a hot key would run one entry at a time. Commits
// share a time whatever their keys, or those of two proxies would wait for each other in long chains. Since no place is
// ever made ahead of a waiter, and a place closes when its first entry is granted, nobody waits for ever.
func (t *Table) Enqueue(e *Entry) {
	t.link(e)
	shared := t.share(e)
	if !shared {
		t.clock++
		e.Stamp.Time = t.clock
	}
	t.count(e)
	for i := 0; i < len(e.nodes) && !shared && e.Stamp.Rank == Ordinary; i++ {
		n := &e.nodes[i]
		if n.queue.open[n.Mode] == nil {
			n.queue.open[n.Mode] = e
		}
		if n.Mode == Commit {
			t.openCommit = e
		}
	}
}

// Insert inserts an entry that has its stamp. Like Enqueue, it leaves the entry blocked once, for Unblock.
func (t *Table) Insert(e *Entry) {
	t.Witness(e.Stamp.Time)
	t.link(e)
	t.count(e)
}

func (t *Table) share(e *Entry) bool {
	var first *Entry
	if len(e.nodes) > 0 && e.nodes[0].Mode == Commit {
		first = t.openCommit
	}
	for i := 0; i < len(e.nodes) && first == nil; i++ {
		first = e.nodes[i].queue.open[e.nodes[i].Mode]
	}
	if first == nil || e.Stamp.Rank != Ordinary {
		return false
	}
	e.Stamp.Time = first.Stamp.Time
	// A foreign entry that has been agreed to may still wait, at its owner, for whatever has an earlier stamp.
	ok := true
	for i := range e.nodes {
		t.rivals(&e.nodes[i], func(rival *node) {
			ok = ok && (!rival.entry.granted || rival.entry.Stamp.before(&e.Stamp))
		})
	}
	return ok
}

func (t *Table) link(e *Entry) {
	if t.keys == nil {
		t.keys = map[uint64]*queue{}
	}
	t.entries = append(t.entries, e)
	e.index, e.blockers, e.granted = len(t.entries), 1, false
	for i := range e.nodes {
		n := &e.nodes[i]
		n.entry, n.class, n.queue = e, classOf(n.Mode, e.Foreign), t.queueOf(n.Claim)
		n.prev, n.next = nil, n.queue.heads[n.class]
		if n.next != nil {
			n.next.prev = n
		}
		n.queue.heads[n.class] = n
		n.queue.size++
		if n.Mode.Strong() {
			t.Touched(n.Claim, 1)
		}
	}
}

func (t *Table) queueOf(c Claim) *queue {
	if c.Scope == Keyspace {
		return &t.keyspace
	}
	if missing := int(c.Slot) + 1 - len(t.slots); missing > 0 {
		t.slots = append(t.slots, make([]slotQueues, missing)...)
	}
	slot := &t.slots[c.Slot]
	if c.Scope == WholeSlot {
		if slot.whole == nil {
			slot.whole = t.newQueue(c.Slot)
		}
		return slot.whole
	}
	q := t.keys[c.Hash]
	if q == nil {
		q = t.newQueue(c.Slot)
		q.next = slot.keys
		if q.next != nil {
			q.next.prev = q
		}
		t.keys[c.Hash], slot.keys = q, q
	}
	return q
}

// maxSpare bounds the queues that are kept for reuse after a burst.
const maxSpare = 4096

func (t *Table) newQueue(slot uint16) *queue {
	last := len(t.spare) - 1
	if last < 0 {
		return &queue{slot: slot}
	}
	q := t.spare[last]
	t.spare, q.slot = t.spare[:last], slot
	return q
}

func (t *Table) dropQueue(q *queue, c Claim) {
	switch slot := &t.slots[q.slot]; {
	case c.Scope == WholeSlot:
		slot.whole = nil
	case q.prev == nil:
		slot.keys = q.next
	default:
		q.prev.next = q.next
	}
	if q.next != nil {
		q.next.prev = q.prev
	}
	q.prev, q.next = nil, nil
	if c.Scope == OneKey {
		delete(t.keys, c.Hash)
	}
	if len(t.spare) < maxSpare {
		t.spare = append(t.spare, q)
	}
}

func (t *Table) count(e *Entry) {
	for i := range e.nodes {
		n := &e.nodes[i]
		t.rivals(n, func(rival *node) {
			if waits(n, rival) {
				e.blockers++
			} else if waits(rival, n) {
				rival.entry.blockers++
			}
		})
	}
}

// waits says whether a claim waits for its rival. The answer stays the same for as long as both are in the table.
func waits(n, rival *node) bool {
	e, other := n.entry, rival.entry
	// A foreign hold that has been agreed to may not be running yet. Its owner knows, and agrees only if it is not.
	overtakes := !e.Foreign && e.Stamp.Rank == Growing && other.Foreign
	return !e.granted && (other.granted && !overtakes || other.Stamp.before(&e.Stamp))
}

// rivals visits the claims of other entries that conflict with a claim.
func (t *Table) rivals(n *node, visit func(*node)) {
	if n.Scope == Keyspace {
		// There are usually far fewer claims than slots.
		for _, e := range t.entries {
			for i := range e.nodes {
				if rival := &e.nodes[i]; rival.queue != nil && conflicts[n.class]>>rival.class&1 != 0 && n.entry.opposes(e) {
					visit(rival)
				}
			}
		}
		return
	}
	t.keyspace.rivals(n, visit)
	slot := t.slots[n.queue.slot]
	if slot.whole != nil {
		slot.whole.rivals(n, visit)
	}
	if n.Scope == OneKey {
		n.queue.rivals(n, visit)
		return
	}
	for q := slot.keys; q != nil; q = q.next {
		q.rivals(n, visit)
	}
}

// opposes reports whether two entries wait for each other where their claims conflict.
func (e *Entry) opposes(other *Entry) bool {
	return other != e && (e.Group == 0 || other.Group != e.Group)
}

func (q *queue) rivals(n *node, visit func(*node)) {
	if q.size == 0 || q.size == 1 && q == n.queue {
		return
	}
	for rest := conflicts[n.class]; rest != 0; rest &= rest - 1 {
		for rival := q.heads[bits.TrailingZeros16(rest)]; rival != nil; rival = rival.next {
			if n.entry.opposes(rival.entry) {
				visit(rival)
			}
		}
	}
}

// Rival finds an entry that conflicts with e and that match accepts, or nil.
func (t *Table) Rival(e *Entry, match func(*Entry) bool) (found *Entry) {
	for i := 0; i < len(e.nodes) && found == nil; i++ {
		if n := &e.nodes[i]; n.queue != nil {
			t.rivals(n, func(rival *node) {
				if found == nil && match(rival.entry) {
					found = rival.entry
				}
			})
		}
	}
	return found
}

// Shares reports whether another entry that match accepts has a Commit claim on a key on which e has one.
func (t *Table) Shares(e *Entry, match func(*Entry) bool) bool {
	for i := range e.nodes {
		if n := &e.nodes[i]; n.queue != nil && n.class == class(Commit) {
			for other := n.queue.heads[Commit]; other != nil; other = other.next {
				if other.entry != e && match(other.entry) {
					return true
				}
			}
		}
	}
	return false
}

// Block keeps an entry that has not been granted waiting, until Unblock.
func (t *Table) Block(e *Entry) { e.blockers++ }

// Unblock undoes Block, and grants the entry if it waits for nothing else.
func (t *Table) Unblock(e *Entry) {
	e.blockers--
	if e.blockers > 0 || e.granted || e.index == 0 {
		return
	}
	e.granted = true
	if t.openCommit == e {
		t.openCommit = nil
	}
	for i := range e.nodes {
		e.nodes[i].close()
	}
	t.Granted(e)
}

func (n *node) close() {
	if n.queue != nil && n.queue.open[n.Mode] == n.entry {
		n.queue.open[n.Mode] = nil
	}
}

// ReleaseKey drops an entry's claims on one key, and reports whether one of them was strong.
func (t *Table) ReleaseKey(e *Entry, hash uint64) (strong bool) {
	q := t.keys[hash]
	if q == nil {
		return false
	}
	t.Block(e)
	defer t.Unblock(e)
	for _, n := range q.heads {
		for n != nil {
			next := n.next
			if n.entry == e {
				strong = strong || n.Mode.Strong()
				t.unlink(n)
			}
			n = next
		}
	}
	return strong
}

// Remove drops an entry, granted or not. It does nothing to one that is not in the table.
func (t *Table) Remove(e *Entry) {
	if e.index == 0 {
		return
	}
	t.Block(e)
	for i := range e.nodes {
		if e.nodes[i].queue != nil {
			t.unlink(&e.nodes[i])
		}
	}
	if t.openCommit == e {
		t.openCommit = nil
	}
	last := len(t.entries) - 1
	moved := t.entries[last]
	t.entries[e.index-1], moved.index = moved, e.index
	t.entries[last], t.entries, e.index = nil, t.entries[:last], 0
}

func (t *Table) unlink(n *node) {
	t.rivals(n, func(rival *node) {
		if waits(rival, n) {
			t.Unblock(rival.entry)
		} else if waits(n, rival) {
			n.entry.blockers--
		}
	})
	n.close()
	q := n.queue
	if n.prev != nil {
		n.prev.next = n.next
	} else {
		q.heads[n.class] = n.next
	}
	if n.next != nil {
		n.next.prev = n.prev
	}
	n.queue, n.prev, n.next = nil, nil, nil
	q.size--
	if q.size == 0 && n.Scope != Keyspace {
		t.dropQueue(q, n.Claim)
	}
	if n.Mode.Strong() {
		t.Touched(n.Claim, -1)
	}
}
