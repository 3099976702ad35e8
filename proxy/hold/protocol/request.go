package protocol

import (
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

const (
	// maxGroupBytes bounds what the parts of one request add up to, unless there is only one.
	maxGroupBytes = 1 << 20
	maxGroupParts = 1000
	// bytesPerTick is how much a node is expected to work through in a tick.
	bytesPerTick = 1 << 20
	// freeHops is how many redirects a request follows without a pause.
	freeHops = 3
)

// Op is what a request does.
type Op uint8

const (
	// Prepare stores the parts' records in the slot's pending key, and their temporary keys, in one atomic step. Parts
	// without a record only show that the slot is served.
	Prepare Op = iota
	// Apply runs the parts' commands, marks their records done, and removes those that they replace, in one atomic step.
	Apply
	// Remove undoes Prepare.
	Remove
	// Read gives the records of the slot's pending key.
	Read
	// Scan gives those of Slots that have a pending key, or that the node cannot speak for.
	Scan
	// Probe is a write that changes nothing.
	Probe
)

// Request is something to do in one slot, for one or more transactions. It does not change while it is in flight.
type Request struct {
	Op    Op
	Slot  int
	Slots []int
	Parts []*Part
	// Asking follows an ASK redirect. Forced is for a node that has refused: it must run it even at maxmemory.
	Asking, Forced bool
	// Owner is for the machine's user. It stays when the request is used again, which it may be once it has been answered.
	Owner any

	// sibling is another request that is being gathered for the slot.
	sibling *Request

	node  *node
	asked string
	hops  int
	due   time.Duration
	size  int
	// owner is what the slot's owner was at the time of sending.
	owner string
	// A Scan, and a Read that follows from it, have these. Any other Read has job.
	scanOf    *node
	scanRound uint64
	job       *job
}

// Addr is the node that the request is for.
func (r *Request) Addr() string { return r.node.addr }

// Recovers reports whether recovery will act on the records that a Read gives.
func (r *Request) Recovers() bool { return r.job != nil }

// Result is what became of a request.
type Result uint8

// The results. Only after OK and Broken can the request have run.
const (
	OK Result = iota
	// Moved and Ask are redirects. World.Owner must know of a move by the time the machine does.
	Moved
	Ask
	// Later is a refusal that passes, such as TRYAGAIN.
	Later
	// Full is a refusal at maxmemory.
	Full
	Refused
	// Broken says that the session was lost.
	Broken
	// fenced says that the request could not be sent.
	fenced
)

// Field is a field of a pending key, or a temporary key with its value.
type Field struct {
	Name  string
	Value []byte
}

// Answer is a node's answer to a request.
type Answer struct {
	Result Result
	// Target is where Ask leads, and Err is the reply for Full and Refused.
	Target string
	Err    error
	// Replies has one for each command of an Apply's parts.
	Replies []resp.Value
	Records []Field
	// Slots are a Scan's, in order.
	Slots []int
}

// lane puts a slot's applies in order: the next request is sent only when the last has run.
type lane struct {
	first, last *Part
	busy        bool
}

func (l *lane) pop() *Part {
	p := l.first
	l.first, p.behind = p.behind, nil
	if l.first == nil {
		l.last = nil
	}
	return p
}

func (m *Machine) sendable() bool {
	return len(m.begun)+len(m.gathered)+len(m.ready) > 0 || slices.ContainsFunc(m.retries, func(r *Request) bool { return r.due <= m.now })
}

// maxSpare bounds the requests that are kept for reuse after a burst.
const maxSpare = 2048

func (m *Machine) newRequest(op Op, slot int) *Request {
	last := len(m.spare) - 1
	if last < 0 {
		return &Request{Op: op, Slot: slot}
	}
	r := m.spare[last]
	m.spare, r.Op, r.Slot = m.spare[:last], op, slot
	return r
}

func (m *Machine) recycle(r *Request) {
	if len(m.spare) < maxSpare {
		clear(r.Parts[:cap(r.Parts)])
		*r = Request{Parts: r.Parts[:0], Owner: r.Owner}
		m.spare = append(m.spare, r)
	}
}

// gather adds a part to the request that its slot gets at the next Flush.
func (m *Machine) gather(op Op, p *Part) {
	p.out = true
	p.txn.out++
	r := m.grouping[p.Slot]
	for r != nil && r.Op != op {
		r = r.sibling
	}
	if r == nil || r.size+p.size() > maxGroupBytes || len(r.Parts) == maxGroupParts {
		r = m.newRequest(op, p.Slot)
		r.sibling = m.grouping[p.Slot]
		m.grouping[p.Slot], m.gathered = r, append(m.gathered, r)
	}
	r.Parts, r.size = append(r.Parts, p), r.size+p.size()
}

func (m *Machine) queueApply(p *Part) {
	p.out = true
	p.txn.out++
	l := &m.lanes[p.Slot]
	if l.first == nil && !l.busy || !m.obeys(ruleApplyInOrder) {
		m.ready = append(m.ready, p.Slot)
	}
	if l.first == nil {
		l.first = p
	} else {
		l.last.behind = p
	}
	l.last = p
}

func (m *Machine) sendAll() {
	if len(m.retries) > 0 {
		retries := m.retries
		m.retries = nil
		for _, r := range retries {
			if r.due <= m.now {
				m.send(r)
			} else {
				m.retries = append(m.retries, r)
			}
		}
	}
	for i := 0; i < len(m.ready); i++ {
		m.sendLane(m.ready[i])
	}
	m.ready = m.ready[:0]
	for i := 0; i < len(m.gathered); i++ {
		r := m.gathered[i]
		m.grouping[r.Slot], r.sibling = nil, nil
		m.send(r)
	}
	clear(m.gathered)
	m.gathered = m.gathered[:0]
}

func (m *Machine) sendLane(slot int) {
	l := &m.lanes[slot]
	if l.first == nil {
		return
	}
	r, first := m.newRequest(Apply, slot), l.first.txn
	for fits := true; fits; {
		r.size += l.first.size()
		r.Parts = append(r.Parts, l.pop())
		p := l.first
		fits = p != nil && r.size+p.size() <= maxGroupBytes && len(r.Parts) < maxGroupParts && p.txn.Proto == first.Proto && p.txn.DB == first.DB
	}
	l.busy = true
	m.send(r)
}

// laneDone lets the next applies of a slot go.
func (m *Machine) laneDone(slot int) {
	l := &m.lanes[slot]
	l.busy = false
	if l.first != nil {
		m.ready = append(m.ready, slot)
	}
}

func (m *Machine) send(r *Request) {
	if r.Op == Probe {
		r.node.probing = false
		if r.node.connected {
			m.transmit(r, r.node)
		}
		return
	}
	n := m.owner(r.Slot)
	r.owner = m.world.Owner(r.Slot)
	if r.asked != "" {
		n = m.node(r.asked)
	}
	r.node, r.Asking, r.asked = nil, r.asked != "", ""
	if r.Op == Read {
		m.sendRead(r, n)
		return
	}
	parts, refused := r.Parts[:0], false
	for _, p := range r.Parts {
		switch {
		case !p.wanted(r.Op):
			m.partAnswered(r, p, Answer{Result: fenced})
		// No apply may overtake one that could not be sent.
		case !m.usable(p.txn.hold, n) || refused && r.Op == Apply:
			refused = true
			m.partAnswered(r, p, Answer{Result: fenced})
		default:
			parts = append(parts, p)
		}
	}
	if refused && r.Op == Apply {
		m.failLane(r)
	}
	r.Parts = parts
	if len(parts) > 0 {
		m.transmit(r, n)
	} else if r.Op == Apply {
		m.laneDone(r.Slot)
	}
}

func (m *Machine) sendRead(r *Request, n *node) {
	switch {
	case r.job != nil && m.usable(r.job.hold, n), r.job == nil && n != nil && n.metAt != 0:
		m.transmit(r, n)
	case r.job == nil && n != nil && m.reachable(n, joinPatience):
		m.retry(r, TickEvery)
	default:
		m.readAnswered(r, Answer{Result: fenced})
	}
}

func (m *Machine) transmit(r *Request, n *node) {
	if n.requests == 0 {
		n.answeredAt = m.now
	}
	n.answeredAt += time.Duration(r.size/bytesPerTick) * TickEvery
	r.node = n
	n.requests++
	for _, p := range r.Parts {
		p.at = n
		p.stored = p.stored || r.Op == Prepare && p.recorded
	}
	m.world.Send(r)
}

func (m *Machine) retry(r *Request, pause time.Duration) {
	r.due = m.now + pause
	m.retries = append(m.retries, r)
}

func (m *Machine) failLane(r *Request) {
	l := &m.lanes[r.Slot]
	waiting := lane{first: l.first}
	for l.first, l.last = nil, nil; waiting.first != nil; {
		m.partAnswered(r, waiting.pop(), Answer{Result: fenced})
	}
}

// Heard says that a node is taking a large request, or sending a large reply.
func (m *Machine) Heard(addr string) {
	n := m.byAddr[addr]
	n.answeredAt = max(n.answeredAt, m.now)
}

// Answered takes the answer to a request. Requests that a lost session ends are answered after Lost.
func (m *Machine) Answered(r *Request, a Answer) {
	n := r.node
	n.requests--
	n.answeredAt = max(n.answeredAt, m.now)
	m.wake()
	for _, p := range r.Parts {
		p.at = nil
		p.stored = p.stored && (r.Op != Prepare || a.Result == OK || a.Result == Broken)
	}
	switch {
	case r.Op == Probe:
	case r.Op == Scan:
		m.scanAnswered(r, a)
	case a.Result == Moved && r.hops < 4*freeHops, a.Result == Ask && r.hops < 4*freeHops && r.Op != Prepare:
		r.hops++
		if a.Result == Ask {
			r.asked = a.Target
		}
		m.retry(r, time.Duration(number(r.hops > freeHops))*TickEvery)
	case r.Op == Read:
		m.readAnswered(r, a)
	default:
		m.partsAnswered(r, a)
		if a.Result == OK {
			m.recycle(r)
		}
	}
}

func (m *Machine) readAnswered(r *Request, a Answer) {
	if r.job != nil {
		m.jobRead(r.job, r.Slot, a)
	} else {
		m.scanAnswered(r, a)
	}
}

func (m *Machine) partsAnswered(r *Request, a Answer) {
	ran := a.Result == OK || a.Result == Broken
	force := !r.Forced && (a.Result == Full || a.Result == Refused && r.Op == Apply)
	again, failed := r.Parts[:0], false
	for _, p := range r.Parts {
		if !ran && !failed && p.insists(r.Op, force, m.now) {
			again = append(again, p)
			continue
		}
		if r.Op == Apply && a.Result == OK {
			p.Replies, a.Replies = a.Replies[:p.Commands:p.Commands], a.Replies[p.Commands:]
		}
		failed = r.Op == Apply && a.Result != OK
		m.partAnswered(r, p, a)
	}
	if failed {
		m.failLane(r)
	}
	r.Parts, r.Forced, r.hops = again, force, 0
	switch {
	case len(again) > 0 && force:
		m.retry(r, 0)
	case len(again) > 0:
		m.retry(r, TickEvery)
	case r.Op == Apply:
		m.laneDone(r.Slot)
	}
}
