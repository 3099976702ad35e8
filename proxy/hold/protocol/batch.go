package protocol

import (
	"slices"
	"time"

	"github.com/bitspan/bitspan/proxy/hold/table"
)

// Repeatable transactions, such as MSET and DEL, need no mark in each slot. Those that begin together and have the same
// nodes become one batch, with a few records that hold all its writes. Recovery may run a batch again for as long as all
// of them are there, so no other transaction may touch its keys meanwhile.

const (
	maxBatch = 256
	// batchPatience is how long a transaction waits to be part of a batch.
	batchPatience = 5 * TickEvery
	// soloFor is how long no batch is made after one has met a migration, which would stop all of it for one slot.
	soloFor = 5 * time.Second
)

// setOf stands for the set of a transaction's nodes. It is zero unless there are several: a primary's crash can bring
// back a record that was removed, and that alone must not decide anything.
func setOf(nodes []*node) (set uint64) {
	for _, n := range nodes {
		scrambled := n.session * 0x9e3779b97f4a7c15
		set += scrambled ^ scrambled>>29
	}
	return set * number(len(nodes) > 1)
}

// appendOwners appends each of a transaction's nodes once, and nil for each slot that has none.
func (m *Machine) appendOwners(owners []*node, t *Txn) []*node {
	visit := m.next()
	for i := range t.Parts {
		switch n := m.owner(t.Parts[i].Slot); {
		case n == nil:
			owners = append(owners, nil)
		case n.visitedAt != visit:
			n.visitedAt, owners = visit, append(owners, n)
		}
	}
	return owners
}

// enrol makes a transaction a member of a batch, or has it wait for the next. It reports false if it has to run by itself.
func (m *Machine) enrol(t *Txn, owners []*node) bool {
	if !t.Repeatable || t.Rest != nil || t.hold.stage != nil || m.now < m.soloUntil || m.now-t.since > batchPatience ||
		slices.ContainsFunc(t.Parts, func(p Part) bool { return !p.Write || p.Temporary != nil }) {
		return false
	}
	nodes, size := setOf(owners), 0
	if nodes == 0 {
		return false
	}
	for i := range t.Parts {
		size += len(t.Parts[i].Wire)
	}
	var b *Txn
	for _, open := range m.batches {
		if open.nodes == nodes && open.Proto == t.Proto && open.DB == t.DB && open.AtMaxmemory == t.AtMaxmemory &&
			open.size+size <= maxGroupBytes && len(open.members) < maxBatch {
			b = open
		}
	}
	waits := false
	alone := m.obeys(ruleRepeatAlone) && m.Table.Shares(&t.hold.asks[0].Entry, func(e *table.Entry) bool {
		other := askOf(e).hold.txn
		if other == nil || other.phase == beginning || other.phase == ended || other.batch == b && b != nil {
			return false
		}
		waits = true
		return !other.Repeatable
	})
	switch {
	case alone:
		return false
	case waits:
		m.deferred = append(m.deferred, t)
		return true
	case b == nil:
		b = &Txn{Proto: t.Proto, DB: t.DB, AtMaxmemory: t.AtMaxmemory, Repeatable: true, repeats: true, nodes: nodes}
		m.batches = append(m.batches, b)
	}
	t.phase, t.batch = batched, b
	b.members, b.size = append(b.members, t), b.size+size
	m.repeating++
	return true
}

// startBatch gives a batch one part for each slot, and prepares it.
func (m *Machine) startBatch(b *Txn) {
	// A node that the oldest hold may use, all may.
	oldest, parts := b.members[0], 0
	for _, t := range b.members {
		parts += len(t.Parts)
		if t.hold.grantedAt < oldest.hold.grantedAt {
			oldest = t
		}
	}
	m.activate(oldest.hold, b)
	b.record, b.Parts = oldest.record, make([]Part, 0, parts)
	b.record.kind = repeatable
	for _, t := range b.members {
		m.merge(b, t)
	}

	type home struct {
		addr string
		part *Part
		size int
	}
	homes := make([]home, 0, 8)
	for _, recorded := range []bool{true, false} {
		for i := range b.Parts {
			p := &b.Parts[i]
			m.partAt[p.Slot] = 0
			if p.recorded != recorded {
				continue
			}
			addr := m.world.Owner(p.Slot)
			switch at := slices.IndexFunc(homes, func(h home) bool { return h.addr == addr }); {
			case at < 0:
				p.recorded, homes = true, append(homes, home{addr, p, len(p.Wire)})
			case recorded || homes[at].size+len(p.Wire) > maxGroupBytes:
				p.recorded, homes[at] = true, home{addr, p, len(p.Wire)}
			default:
				p.next, homes[at].part.next = homes[at].part.next, p
				homes[at].size += len(p.Wire)
			}
		}
	}
	m.prepare(b)
}

// merge adds a member's commands to the batch's. One of its slots gets a record, since recovery looks only in a hold's own.
func (m *Machine) merge(b, t *Txn) {
	recorded := false
	for i := range t.Parts {
		own := &t.Parts[i]
		if m.partAt[own.Slot] == 0 {
			b.Parts = append(b.Parts, Part{Slot: own.Slot, Wire: slices.Clip(own.Wire), Write: true, txn: b})
			m.partAt[own.Slot] = int32(len(b.Parts))
		}
		p := &b.Parts[m.partAt[own.Slot]-1]
		if p.Commands > 0 {
			p.Wire = append(p.Wire, own.Wire...)
		}
		own.next, own.firstReply = p, p.Commands
		p.Commands, recorded = p.Commands+own.Commands, recorded || p.recorded
	}
	t.Parts[0].next.recorded = t.Parts[0].next.recorded || !recorded
	for c := range t.hold.asks[0].Claims {
		if at := m.partAt[c.Slot]; at > 0 {
			p := &b.Parts[at-1]
			p.manyKeys = p.manyKeys || c.Scope != table.OneKey || p.key != 0 && p.key != c.Hash
			p.key = c.Hash
		}
	}
}

// reportMembers passes a batch's outcome on.
func (m *Machine) reportMembers(b *Txn) {
	for _, t := range b.members {
		if t.reported {
			continue
		}
		for i := 0; i < len(t.Parts) && b.err == nil; i++ {
			p := &t.Parts[i]
			p.Replies = p.next.Replies[p.firstReply:][:p.Commands:p.Commands]
		}
		t.err = b.err
		m.report(t)
	}
}

// holds yields the holds that a transaction or a batch runs under.
func (t *Txn) holds(yield func(*Hold) bool) {
	if t.members == nil {
		yield(t.hold)
	}
	for _, member := range t.members {
		if !yield(member.hold) {
			return
		}
	}
}

func (m *Machine) behindBatch(t *Txn) bool {
	return m.repeating > 0 && !t.repeats && m.obeys(ruleRepeatAlone) && m.Table.Shares(&t.hold.asks[0].Entry, func(e *table.Entry) bool {
		other := askOf(e).hold.txn
		return other != nil && other.phase == batched
	})
}
