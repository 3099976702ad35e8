package protocol

import (
	"cmp"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/hold/table"
)

type phase uint8

const (
	beginning phase = iota
	// batched leaves the work to a batch.
	batched
	preparing
	// prepared waits for a batch on the same keys to be rid of its records.
	prepared
	applying
	removing
	ended
)

// Txn is a transaction, or one stage of it. Package hold describes the fields.
type Txn struct {
	Parts                   []Part
	Proto                   resp.Proto
	DB                      int
	Repeatable, AtMaxmemory bool
	Rest                    []byte
	Grows                   bool

	hold   *Hold
	record record
	phase  phase
	since  time.Duration
	// index is the transaction's place in commits.active.
	index int
	// out counts the parts that are so, or in doubt.
	out int
	// repeats says that it has repeatable records. void says that one of them is certainly not there.
	repeats, void bool
	// A batch has members, nodes and size. A member has batch.
	members []*Txn
	nodes   uint64
	size    int
	batch   *Txn
	// recovered says that it comes from records, and has no client.
	recovered bool
	// failed says that some of it is left to recovery.
	failed   bool
	reported bool
	err      error
}

type commits struct {
	active, begun []*Txn
	// deferred wait for a batch to end, and batches are being made.
	deferred, batches []*Txn
	// repeating counts the batches' members.
	repeating int
	soloUntil time.Duration
	// order numbers the transactions as they are decided.
	order uint64

	// lanes, grouping and partAt are by slot. ready has the slots whose lanes can go on.
	lanes          []lane
	ready          []int
	grouping       []*Request
	partAt         []int32
	gathered       []*Request
	retries, spare []*Request
}

// Commit runs a transaction under a granted hold. Done follows.
func (m *Machine) Commit(h *Hold, t *Txn) {
	h.txn = t
	m.activate(h, t)
	m.begun = append(m.begun, t)
	m.wake()
}

func (m *Machine) activate(h *Hold, t *Txn) {
	h.busy++
	t.hold, t.index, t.since = h, len(m.active), m.now
	m.active = append(m.active, t)
}

// Expire reports a transaction that has not been reported yet: as stalled if it can still be given up, and else as unknown.
func (m *Machine) Expire(h *Hold) {
	t := h.txn
	if t.reported {
		return
	}
	whole := cmp.Or(t.batch, t)
	if whole.phase < applying || whole.phase == applying && len(whole.record.slots) == 0 {
		m.abort(whole, ErrStalled)
	}
	t.err = whole.err
	if whole.phase == applying || whole.repeats && !whole.void || h.stage != nil {
		t.err = ErrUnknown
	}
	m.report(t)
	m.wake()
}

func (m *Machine) report(t *Txn) {
	if t.reported {
		return
	}
	t.reported = true
	if t.members != nil {
		m.reportMembers(t)
	} else {
		m.world.Done(t.hold, t.err)
	}
}

func (m *Machine) commit() {
	begun := m.begun
	m.begun = nil
	for _, t := range begun {
		switch t.phase {
		case beginning:
			m.begin(t)
		case prepared:
			m.advance(t)
		default:
		}
	}
	for _, b := range m.batches {
		m.startBatch(b)
	}
	m.batches = nil
	m.sendAll()
}

func (m *Machine) begin(t *Txn) {
	h := t.hold
	t.record = record{kind: pending, proxy: m.id, hold: h.owner(), db: t.DB, rest: t.Rest, grows: t.Grows}
	if h.stage != nil || t.Rest != nil {
		t.cover()
	}
	for i := range t.Parts {
		p := &t.Parts[i]
		p.txn, p.recorded = t, p.recorded || p.Write
	}
	owners := m.appendOwners(make([]*node, 0, 8), t)
	unusable := func(n *node) bool { return m.stalled(n) || !m.usable(h, n) }
	if h.ended || h.orphan != nil || m.behindOrphan(t) || h.stage == nil && slices.ContainsFunc(owners, unusable) {
		m.abort(t, ErrStalled)
	} else if !m.enrol(t, owners) {
		m.prepare(t)
	}
}

func (m *Machine) prepare(t *Txn) {
	for i := range t.Parts {
		if p := &t.Parts[i]; p.recorded {
			t.record.slots = append(t.record.slots, p.Slot)
		}
	}
	m.serial++
	t.record.name, t.phase = recordName(m.id, m.serial), preparing
	for i := range t.Parts {
		if p := &t.Parts[i]; p.recorded || (!t.repeats || p.manyKeys) && len(t.record.slots) > 0 {
			m.gather(Prepare, p)
		}
	}
	m.advance(t)
}

// cover gives a stage a record in every slot of its hold, where a proxy that starts will look, and in every slot of the
// stage before. For one that grows, any record stands for all slots.
func (t *Txn) cover() {
	at := make(map[int]int, len(t.Parts))
	for i := range t.Parts {
		at[t.Parts[i].Slot] = i
	}
	add := func(slot int) {
		if _, ok := at[slot]; !ok {
			at[slot], t.Parts = len(t.Parts), append(t.Parts, Part{Slot: slot})
		}
		t.Parts[at[slot]].recorded = true
	}
	for _, a := range t.hold.asks {
		for c := range a.Claims {
			if t.Rest != nil && !t.Grows && c.Mode.Strong() {
				add(int(c.Slot))
			}
		}
	}
	if before := t.hold.stage; before != nil {
		t.record.replaces = before.name
		for _, slot := range before.slots {
			add(slot)
		}
	}
}

// behindOrphan reports whether recovery has yet to finish an earlier transaction that shared a key with this one.
func (m *Machine) behindOrphan(t *Txn) bool {
	if len(m.orphans) == 0 || t.hold.stage != nil || t.hold.recovers || !m.obeys(ruleStopAtOrphans) {
		return false
	}
	for h := range t.holds {
		if m.Table.Rival(&h.asks[0].Entry, func(e *table.Entry) bool { return e.Stamp.Rank == table.Running }) != nil {
			return true
		}
	}
	return false
}

// behindApplying reports whether an earlier transaction on the same keys still has writes to send. Recovery must not get
// this one first.
func (m *Machine) behindApplying(t *Txn) bool {
	return m.obeys(ruleAbandonInOrder) && m.Table.Shares(&t.hold.asks[0].Entry, func(e *table.Entry) bool {
		other := askOf(e).hold.txn
		return other != nil && other.phase == applying && other.record.order < t.record.order
	})
}

func (m *Machine) partAnswered(r *Request, p *Part, a Answer) {
	t := p.txn
	if t.phase == ended {
		return
	}
	if r.Op == Apply && a.Result == Broken && (p.recorded || p.Write) {
		p.doubt = &Request{node: r.node, owner: r.owner}
		m.fail(t)
		return
	}
	p.out = false
	t.out--
	switch {
	case r.Op == Remove:
		p.stored = a.Result != OK
		t.void = t.void || a.Result == OK
	case r.Op == Prepare && t.phase == removing:
		t.void = t.void || p.recorded && !p.stored
		if a.Result == OK && p.stored {
			m.gather(Remove, p)
		}
	case a.Result == OK:
		if r.Op == Prepare && !m.obeys(rulePrepareFirst) && t.phase == preparing {
			m.decide(t)
		} else if r.Op == Apply && !m.obeys(ruleRemoveLast) && p.recorded {
			m.gather(Remove, &Part{Slot: p.Slot, recorded: true, txn: &Txn{hold: t.hold, record: t.record, phase: removing, out: 1}})
		}
	case r.Op == Prepare && t.phase == preparing:
		t.void = t.void || p.recorded && !p.stored
		if t.repeats && a.Result == Ask {
			m.soloUntil = m.now + soloFor
		}
		if a.Result == Broken {
			p.doubt = r
		}
		if a.Err == nil || a.Result != Full && a.Result != Refused {
			a.Err = ErrStalled
		}
		m.abort(t, a.Err)
	case len(t.record.slots) == 0:
		m.abort(t, ErrStalled)
	case t.phase == applying:
		m.fail(t)
	}
	m.advance(t)
}

// advance starts the next phase, once the last has been answered.
func (m *Machine) advance(t *Txn) {
	if t.out > 0 {
		return
	}
	switch t.phase {
	case preparing, prepared:
		t.phase = prepared
		if m.behindOrphan(t) {
			m.abort(t, ErrStalled)
		} else if m.behindBatch(t) {
			m.deferred = append(m.deferred, t)
		} else {
			m.decide(t)
		}
	case applying:
		if t.failed && m.behindApplying(t) {
			return
		}
		if !t.failed && !t.recovered {
			t.hold.stage = nil
		}
		if t.failed || t.record.rest != nil {
			m.finish(t)
		} else {
			m.report(t)
			m.removeRecords(t)
		}
	case removing:
		m.finish(t)
	default:
	}
}

func (m *Machine) decide(t *Txn) {
	if !t.recovered {
		m.order++
		t.record.order = m.order
	}
	t.phase, t.since = applying, m.now
	for i := range t.Parts {
		if p := &t.Parts[i]; p.Commands > 0 || p.Marked() != "" && !p.applied {
			m.queueApply(p)
		}
	}
	m.advance(t)
}

func (m *Machine) removeRecords(t *Txn) {
	t.phase, t.since = removing, m.now
	for i := range t.Parts {
		// After a broken Prepare, only a new session can be sure to come later.
		if p := &t.Parts[i]; p.stored && !p.out && p.doubt == nil {
			m.gather(Remove, p)
		}
	}
	m.advance(t)
}

// abort gives up a transaction none of whose writes has been sent.
func (m *Machine) abort(t *Txn, err error) {
	if t.phase >= removing {
		return
	}
	t.err = err
	m.removeRecords(t)
}

// fail leaves a transaction to recovery. Its other parts go on, and the hold lasts until none of them can run any more.
func (m *Machine) fail(t *Txn) {
	t.failed, t.err = true, ErrUnknown
	if t.recovered {
		m.job.failed = true
	} else {
		for h := range t.holds {
			m.abandon(h)
		}
	}
	m.report(t)
}

func (m *Machine) finish(t *Txn) {
	switch {
	case t.failed || t.recovered:
	case t.phase == applying:
		t.hold.stage = &t.record
	case t.repeats && !t.void:
		for h := range t.holds {
			m.abandon(h)
		}
		fallthrough
	case t.hold.stage != nil:
		if t.err != nil {
			t.err = ErrUnknown
		}
	default:
		m.leaveRecords(t)
	}
	m.report(t)
	m.deactivate(t)
	for _, member := range t.members {
		m.deactivate(member)
	}
	m.repeating -= len(t.members)
	if t.Repeatable {
		m.begun, m.deferred = append(m.deferred, m.begun...), nil
	}
}

func (m *Machine) deactivate(t *Txn) {
	t.phase = ended
	last, h := len(m.active)-1, t.hold
	m.active[t.index], m.active[last].index = m.active[last], t.index
	m.active[last], m.active = nil, m.active[:last]
	// An error ends the hold at once, so that the pause before the caller tries again delays nobody.
	h.released = h.released || (t.err != nil || h.orphan != nil) && !h.recovers
	h.busy--
	m.end(h)
}

func (m *Machine) tickCommits() {
	m.begun, m.deferred = append(m.deferred, m.begun...), nil
	for _, t := range slices.Clone(m.active) {
		switch late := m.now-t.since >= stallAfter; {
		case t.phase == batched:
		case t.phase == applying && len(t.record.slots) > 0:
			m.resolveDoubts(t)
		case t.phase == removing:
			if (late || m.waitsOnlyForStalled(t)) && (!t.repeats || t.void) {
				m.finish(t)
			}
		case t.phase == prepared && late, t.phase != ended && t.hold.stage == nil && m.waitsForStalled(t):
			m.abort(t, ErrStalled)
		}
	}
}

func (m *Machine) waitsForStalled(t *Txn) bool {
	return slices.ContainsFunc(t.Parts, func(p Part) bool {
		return p.out && (m.stalled(m.owner(p.Slot)) || t.phase == applying && m.now-t.since >= stallAfter && p.at == nil)
	})
}

func (m *Machine) waitsOnlyForStalled(t *Txn) bool {
	return !slices.ContainsFunc(t.Parts, func(p Part) bool { return p.out && !m.stalled(m.owner(p.Slot)) })
}

// resolveDoubts ends the wait for applies that can no longer run: their link is dead, or their slot has a new owner.
func (m *Machine) resolveDoubts(t *Txn) {
	for i := 0; i < len(t.Parts) && t.failed; i++ {
		p := &t.Parts[i]
		if p.doubt == nil {
			continue
		}
		addr, owner := p.doubt.node.addr, m.world.Owner(p.Slot)
		if n := m.byAddr[addr]; n != nil && m.listed(n) || owner != addr && owner != p.doubt.owner && owner != "" {
			p.doubt, p.out = nil, false
			t.out--
		} else if n == nil {
			m.node(addr)
		}
	}
	m.advance(t)
}
