package protocol

import (
	"cmp"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/hold/table"
)

// orphan is claims that nobody is working under, but whose slots may have records. Every proxy keeps its own orphans, and
// drops one only when it has seen for itself that no record is left, so nobody needs to be chosen to recover.
type orphan struct {
	claims *ask
	// slots are where to look, in order.
	slots []int
	// announced are this proxy's own asks that stay open for as long as the orphan does.
	announced []*ask
	// hold is this proxy's hold that was abandoned. Recovery waits for its end.
	hold *Hold
}

// job is one round of recovery: under a hold that keeps other proxies' recovery off some slots, it reads their pending
// keys, and takes each abandoned transaction in them one step further.
type job struct {
	hold      *Hold
	orphans   []*orphan
	slots     []int
	since     time.Duration
	startedAt uint64
	// owners is taken before the first read, since a hold that ends later may have changed its records between two reads.
	owners owners
	// reads counts those outstanding. It is -1 until the hold is granted.
	reads   int
	records map[int][]*record
	// failed says that the next round should wait a little.
	failed, acted bool
}

type recovery struct {
	orphans []*orphan
	job     *job
	// recoverAt is when the next job may start.
	recoverAt time.Duration
	// resumed is a job's hold that World.Resume has yet to get.
	resumed *Hold
	resumes int
}

func (j *job) covers(slot int) bool {
	_, found := slices.BinarySearch(j.slots, slot)
	return found
}

func inOrder(slots []int) []int {
	slices.Sort(slots)
	return slices.Compact(slots)
}

func (m *Machine) addOrphan(claims *ask, unknown bool) *orphan {
	o := &orphan{claims: claims}
	for c := range claims.Claims {
		if c.Scope != table.Keyspace {
			o.slots = append(o.slots, int(c.Slot))
		} else if c.Mode != table.Read {
			for slot := range m.lanes {
				o.slots = append(o.slots, slot)
			}
		}
	}
	o.slots = inOrder(o.slots)
	m.enforce(claims, unknown)
	m.orphans = append(m.orphans, o)
	m.wake()
	return o
}

// inherit keeps in force the claims that a peer has left.
func (m *Machine) inherit(a *ask) *orphan {
	claims := &ask{}
	for c := range a.Claims {
		if c.Mode != table.Recover {
			claims.Add(c)
		}
	}
	if claims.Len() == 0 {
		return nil
	}
	return m.addOrphan(claims, !a.Granted())
}

// abandon leaves a hold of this proxy to recovery. The peers keep it until that is over.
func (m *Machine) abandon(h *Hold) {
	var granted []*ask
	for _, a := range h.asks {
		if a.Granted() && a.announced && (!h.recovers || a != &h.first) {
			granted = append(granted, a)
		}
	}
	if h.orphan != nil || len(granted) == 0 {
		return
	}
	h.orphan = m.addOrphan(copyOf(granted...), false)
	h.orphan.announced, h.orphan.hold = granted, h
}

// leaveRecords has recovery remove records that can do no harm, but that a node has not been seen to remove. The claims
// are on no client's key.
func (m *Machine) leaveRecords(t *Txn) {
	var claims *ask
	for i := range t.Parts {
		if p := &t.Parts[i]; p.stored {
			if claims == nil {
				claims = &ask{abandoned: true}
			}
			claims.Add(table.Claim{Hash: uint64(p.Slot), Slot: uint16(p.Slot), Mode: table.Commit})
		}
	}
	if claims != nil {
		m.serial++
		claims.Stamp.Proxy, claims.Stamp.Serial = m.id, m.serial
		m.addOrphan(claims, false).announced = []*ask{claims}
		m.announce(claims)
	}
}

// adopt holds the slots of records that a scan has found.
func (m *Machine) adopt(slot int, fields []Field) {
	var slots []int
	// Records can be left to their owner only if this proxy knows of its hold, and that hold is on their keys.
	owners := m.owners(func(a *ask) bool { return a.firstClaim().Mode != table.Recover })
	clear(owners.known)
	grows := false
	for _, r := range owners.abandoned(fields, len(m.lanes)) {
		slots, grows = slices.AppendSeq(append(slots, slot), r.names), grows || r.grows
	}
	claims := &ask{}
	slots = inOrder(slots)
	if grows {
		claims.Add(table.Claim{Scope: table.Keyspace, Mode: table.Exclusive})
	}
	for _, slot := range slots {
		claims.Add(table.Claim{Slot: uint16(slot), Scope: table.WholeSlot, Mode: table.Exclusive})
	}
	if claims.Len() > 0 {
		m.addOrphan(claims, true).slots = slots
	}
}

// owners tells which holds may still be working on their records.
type owners struct {
	// known has, for each proxy, the serial up to which open is complete.
	known map[uint64]uint64
	open  map[[2]uint64]bool
}

func (m *Machine) owners(counts func(*ask) bool) owners {
	o := owners{map[uint64]uint64{}, map[[2]uint64]bool{}}
	add := func(proxy, known uint64, asks []*ask) {
		o.known[proxy] = known
		for _, a := range asks {
			o.open[[2]uint64{proxy, a.Stamp.Serial}] = !a.closed && !a.abandoned && counts(a) && m.obeys(ruleSpareLive)
		}
	}
	add(m.id, m.serial, m.open)
	for _, p := range m.peers {
		add(p.id, p.known, p.asks)
	}
	return o
}

// abandoned gives the records that have no owner. What is no record is left alone.
func (o owners) abandoned(fields []Field, slots int) (records []*record) {
	for _, f := range fields {
		r := decodeRecord(f, slots)
		if r == nil {
			continue
		}
		if known, alive := o.known[r.proxy]; (!alive || r.hold <= known) && !o.open[[2]uint64{r.proxy, r.hold}] {
			records = append(records, r)
		}
	}
	return records
}

func (m *Machine) recoverable() bool {
	if j := m.job; j != nil {
		return j.reads < 0 && !j.hold.Waiting() || m.resumed != nil
	}
	return len(m.orphans) > 0 && m.now >= m.recoverAt
}

func (m *Machine) recover() {
	if h := m.resumed; h != nil {
		m.resumed = nil
		m.world.Resume(h, h.stage.rest, h.stage.db)
	}
	switch j := m.job; {
	case j == nil || j.hold.released:
	case !j.acted && m.now-j.since >= 2*stallAfter:
		j.failed = true
		m.Release(j.hold)
	// What it waits for may itself wait for the next job.
	case j.acted && j.hold.waiting && m.now-j.hold.asks[len(j.hold.asks)-1].since >= stallAfter:
		m.world.Done(j.hold, ErrStalled)
		m.Release(j.hold)
	}
	switch j := m.job; {
	case !m.recoverable():
	case j == nil:
		m.startJob()
	default:
		j.reads, j.since, j.owners = len(j.slots), m.now, m.owners(func(*ask) bool { return true })
		for _, slot := range j.slots {
			m.retry(&Request{Op: Read, Slot: slot, job: j}, 0)
		}
		if j.reads == 0 {
			m.act(j)
		}
	}
}

func (m *Machine) startJob() {
	j := &job{hold: &Hold{recovers: true}, since: m.now, startedAt: m.next(), reads: -1, records: map[int][]*record{}}
	unreachable := func(slot int) bool {
		n := m.owner(slot)
		return m.stalled(n) || n.metAt == 0
	}
	for _, o := range m.orphans {
		if (o.hold == nil || o.hold.ended) && !slices.ContainsFunc(o.slots, unreachable) {
			j.orphans, j.slots = append(j.orphans, o), append(j.slots, o.slots...)
		}
	}
	if len(j.orphans) == 0 {
		m.recoverAt = m.now + TickEvery
		return
	}
	j.slots = inOrder(j.slots)
	for _, slot := range j.slots {
		j.hold.first.Add(table.Claim{Slot: uint16(slot), Scope: table.WholeSlot, Mode: table.Recover})
	}
	m.job = j
	m.Acquire(j.hold)
}

func (m *Machine) endJob() {
	if m.job.failed {
		m.recoverAt = m.now + retryAfter
	}
	m.job = nil
	m.wake()
}

func (m *Machine) jobRead(j *job, slot int, a Answer) {
	switch {
	case j.hold.released:
	// The records of a new peer would pass for those of a dead one.
	case a.Result != OK || m.peerAddedAt > j.startedAt:
		j.failed = true
		m.Release(j.hold)
	default:
		j.records[slot], j.since = j.owners.abandoned(a.Records, len(m.lanes)), m.now
		j.reads--
		if j.reads == 0 {
			m.act(j)
		}
	}
}

// found is the records of one transaction.
type found struct {
	// record has what they say together.
	record
	parts             []Part
	decided, replaced bool
}

func (m *Machine) act(j *job) {
	j.acted = true
	complete := true
	for _, o := range j.orphans {
		var named []int
		for _, slot := range o.slots {
			for _, r := range j.records[slot] {
				named = slices.AppendSeq(named, r.names)
			}
		}
		o.slots = inOrder(append(o.slots, named...))
		if len(named) == 0 {
			m.dropOrphan(o)
		}
		complete = complete && !slices.ContainsFunc(named, func(slot int) bool { return !j.covers(slot) })
	}
	var resumable []*found
	// The next round reads the slots that this one has only heard of.
	all := j.transactions(complete)
	if !m.obeys(ruleRecoverInOrder) {
		slices.Reverse(all)
	}
	for _, f := range all {
		unfinished := slices.ContainsFunc(f.parts, func(p Part) bool { return p.recorded && !p.applied })
		switch {
		case f.replaced:
		case f.decided && !unfinished && f.rest != nil && m.obeys(ruleResume):
			resumable = append(resumable, f)
		default:
			m.recoverOne(j, f, unfinished)
		}
	}
	if len(resumable) == 0 || j.hold.busy > 0 {
		m.Release(j.hold)
		return
	}
	// They take turns: one that grows may need the keys of another.
	m.resumes++
	j.hold.stage, j.failed, m.resumed = &resumable[m.resumes%len(resumable)].record, true, j.hold
	m.wake()
	if len(resumable) == 1 {
		m.lendOrphans(j)
	}
}

// lendOrphans lets the job's hold grow past the orphans that are left only for the transaction that it resumes.
func (m *Machine) lendOrphans(j *job) {
	for _, o := range j.orphans {
		o.claims.Group = j.hold.first.Group
	}
}

// transactions groups the records, in the order in which they were decided. It gives none unless they are complete.
func (j *job) transactions(complete bool) (all []*found) {
	if !complete {
		return nil
	}
	byName := map[string]*found{}
	for _, slot := range j.slots {
		for _, r := range j.records[slot] {
			f := byName[r.name]
			if f == nil {
				f = &found{record: *r}
				byName[r.name], all = f, append(all, f)
			}
			if slot == r.slots[0] {
				f.slots, f.rest = r.slots, r.rest
			}
			f.order, f.decided = max(f.order, r.order), f.decided || r.kind == done
			home := Part{Slot: slot, Temporary: r.temporary, recorded: true, stored: true, applied: r.kind == done}
			for _, p := range r.parts {
				if p.Slot == slot {
					home.Wire, home.Commands = p.Wire, p.Commands
				} else if r.kind == repeatable {
					f.parts = append(f.parts, p)
				}
			}
			f.parts = append(f.parts, home)
		}
	}
	for _, f := range all {
		if before := byName[f.replaces]; before != nil && f.decided {
			before.replaced = true
		}
		if f.kind == repeatable {
			f.decided = !slices.ContainsFunc(f.slots, func(slot int) bool {
				return !slices.ContainsFunc(j.records[slot], func(r *record) bool { return r.name == f.name })
			})
		}
	}
	// Repeatable records have no order, and come last.
	slices.SortStableFunc(all, func(a, b *found) int { return cmp.Compare(a.order-1, b.order-1) })
	return all
}

func (m *Machine) recoverOne(j *job, f *found, unfinished bool) {
	t := &Txn{Parts: f.parts, Proto: resp.RESP2, DB: f.db, record: f.record, repeats: f.kind == repeatable, recovered: true, reported: true}
	for i := range t.Parts {
		t.Parts[i].txn = t
	}
	m.activate(j.hold, t)
	switch decided := f.decided || !m.obeys(ruleApplyOnlyDecided) && !t.repeats || !m.obeys(ruleRepeatOnlyWhole) && t.repeats; {
	case decided && unfinished:
		m.Counts.Finished++
		m.decide(t)
	default:
		m.Counts.Dropped += number(!decided)
		m.removeRecords(t)
	}
}

func (m *Machine) dropOrphan(o *orphan) {
	m.orphans = slices.DeleteFunc(m.orphans, func(other *orphan) bool { return other == o })
	m.remove(o.claims)
	for _, a := range o.announced {
		m.close(a)
	}
}
