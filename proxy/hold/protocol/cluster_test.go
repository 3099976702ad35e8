package protocol

import (
	"container/heap"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

// The simulated cluster: nodes, links and time. Replication is synchronous, so a slot's data is kept once, for its owner.

const (
	simSlots = 5
	simKeys  = 6 // key k is in slot k % simSlots
	simNodes = 4
	ms       = time.Millisecond
)

type event struct {
	at  time.Duration
	seq int
	run func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(any)     {}
func (e *events) Pop() any     { *e = (*e)[:len(*e)-1]; return nil }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].seq < e[j].seq
}

type sim struct {
	*rand.Rand
	without rule
	verbose bool
	now     time.Duration
	events  events
	seq     int
	failure string

	nodes     []*simNode
	owner     [simSlots]*simNode
	importing [simSlots]*simNode
	records   [simSlots][]Field
	proxies   []*simProxy
	linkIDs   int64

	plan
	history
}

func (s *sim) after(d time.Duration, f func()) {
	s.seq++
	s.events = append(s.events, event{s.now + d, s.seq, f})
	heap.Fix(&s.events, len(s.events)-1)
}

func (s *sim) step() {
	e := s.events[0]
	heap.Pop(&s.events)
	s.now = e.at
	e.run()
}

func (s *sim) upTo(d time.Duration) time.Duration { return time.Duration(s.Int64N(int64(d))) }

func (s *sim) chance(in int) bool { return s.IntN(in) == 0 }

func (s *sim) logf(format string, args ...any) {
	if s.verbose {
		fmt.Printf("%10.3f %s\n", s.now.Seconds()*1000, fmt.Sprintf(format, args...))
	}
}

func (s *sim) failf(format string, args ...any) {
	if s.failure == "" {
		s.failure = fmt.Sprintf(format, args...)
	}
}

type simNode struct {
	addr                       string
	down, frozen, paused, full bool
	links                      []*simLink
}

func (s *sim) nodeAt(addr string) *simNode { return s.nodes[addr[0]-'A'] }

// pipe is one direction of a link. It keeps the order, and waits while its far end takes nothing.
type pipe struct {
	queue   []delivery
	pumping bool
}

type delivery struct {
	at     time.Duration
	writes bool
	run    func()
}

type simLink struct {
	Link
	s     *sim
	proxy *simProxy
	node  *simNode
	// dead is the node's view, and closed the proxy's.
	dead, closed, subscribed bool
	up, down                 pipe
	// lost has what to do for each unanswered request if the link ends. ended comes before those.
	lost     []func()
	ended    func()
	heardAt  time.Duration
	lagUntil time.Duration
}

func (l *simLink) put(p *pipe, writes bool, run func()) {
	s := l.s
	delay := 50*time.Microsecond + s.upTo(s.latency)
	if s.chance(20) {
		delay += s.upTo(10 * s.latency)
	}
	p.queue = append(p.queue, delivery{s.now + delay, writes, run})
	l.pump(p)
}

func (l *simLink) pump(p *pipe) {
	s := l.s
	if p.pumping || len(p.queue) == 0 {
		return
	}
	p.pumping = true
	s.after(max(p.queue[0].at, l.lagUntil, s.now)-s.now, func() {
		d := p.queue[0]
		if p == &l.up && (l.node.frozen || l.node.paused && d.writes) && !l.dead || p == &l.down && l.proxy.frozen {
			s.stuck = append(s.stuck, func() { p.pumping = false; l.pump(p) })
			return
		}
		if s.now >= l.lagUntil {
			p.queue = p.queue[1:]
			if p == &l.up && !l.dead {
				d.run()
			} else if p == &l.down && !l.closed {
				l.heardAt = s.now
				l.proxy.do(d.run)
			}
		}
		p.pumping = false
		l.pump(p)
	})
}

// thaw lets go whatever waited for a frozen or paused process.
func (s *sim) thaw() {
	stuck := s.stuck
	s.stuck = nil
	for _, f := range stuck {
		s.after(s.upTo(s.latency), f)
	}
}

// call runs serve on the node, and then what that returns on the proxy.
func (l *simLink) call(writes bool, serve func() func(), lost func()) {
	if len(l.lost) == 0 {
		l.heardAt = l.s.now
	}
	l.lost = append(l.lost, lost)
	l.put(&l.up, writes, func() {
		take := serve()
		l.put(&l.down, false, func() {
			l.lost = l.lost[1:]
			take()
		})
	})
}

// dial names a new link. ended is called if that fails, too.
func (p *simProxy) dial(node *simNode, session uint64, ready, ended func()) *simLink {
	s := p.s
	s.linkIDs++
	l := &simLink{Link: Link{s.linkIDs, p.id, session}, s: s, proxy: p, node: node, ended: ended}
	p.links = append(p.links, l)
	l.call(false, func() func() {
		if node.down || p.barred == node {
			l.dead = true
			return l.close
		}
		node.links = append(node.links, l)
		return ready
	}, func() {})
	return l
}

// kill ends a link at its node. What it has not read is never run.
func (l *simLink) kill() {
	if !l.dead {
		l.dead = true
		l.node.links = slices.DeleteFunc(l.node.links, func(other *simLink) bool { return other == l })
		l.put(&l.down, false, l.close)
		l.s.thaw()
	}
}

// close ends a link at its proxy. What has been sent may still run.
func (l *simLink) close() {
	if l.closed {
		return
	}
	l.closed = true
	l.proxy.links = slices.DeleteFunc(l.proxy.links, func(other *simLink) bool { return other == l })
	l.put(&l.up, false, l.kill)
	if l.proxy.alive {
		l.ended()
		for _, lost := range l.lost {
			lost()
		}
	}
}

// redirect is a node's answer for a slot that it does not serve.
func (s *sim) redirect(node *simNode, slot int, asking bool) (a Answer, served bool) {
	if s.owner[slot] == node || asking && s.importing[slot] == node {
		return Answer{}, true
	}
	return Answer{Result: Moved, Target: s.owner[slot].addr}, false
}

// order is a request as its node gets it.
type order struct {
	Request
	store  []Field
	remove []string
	wire   []byte
	writes bool
}

func encodeRequest(r *Request) *order {
	o := &order{Request: *r, writes: r.Op == Probe}
	for _, p := range r.Parts {
		switch {
		case r.Op == Prepare && p.Name() != "":
			o.store = append(o.store, Field{p.Name(), p.AppendRecord(nil)})
		case r.Op == Remove:
			o.remove = append(o.remove, p.Name())
		case r.Op == Apply:
			o.wire, o.writes = append(o.wire, p.Wire...), o.writes || p.Write
			if p.Marked() != "" {
				o.store = append(o.store, Field{p.Name(), p.AppendMark(nil)})
			}
			if p.Replaces() != "" {
				o.remove = append(o.remove, p.Replaces())
			}
		}
	}
	o.writes = o.writes || len(o.store)+len(o.remove) > 0
	return o
}

func (s *sim) serve(node *simNode, o *order) (a Answer) {
	if o.Op == Scan {
		for _, slot := range o.Slots {
			if s.owner[slot] != node || s.importing[slot] != nil || len(s.records[slot]) > 0 {
				a.Slots = append(a.Slots, slot)
			}
		}
		return a
	}
	if a, served := s.redirect(node, o.Slot, o.Asking); !served {
		return a
	}
	switch target := s.importing[o.Slot]; {
	case target != nil && o.Op == Apply:
		return Answer{Result: Later}
	case target != nil && target != node:
		return Answer{Result: Ask, Target: target.addr}
	case node.full && !o.Forced && (o.Op == Apply || len(o.store) > 0):
		return Answer{Result: Full, Err: resp.Error("OOM")}
	}
	for wire := o.wire; len(wire) > 0; wire = wire[commandSize:] {
		a.Replies = append(a.Replies, s.execute(wire))
	}
	s.records[o.Slot] = slices.DeleteFunc(slices.Clone(s.records[o.Slot]), func(f Field) bool {
		return slices.Contains(o.remove, f.Name) || slices.ContainsFunc(o.store, func(g Field) bool { return g.Name == f.Name })
	})
	s.records[o.Slot] = append(s.records[o.Slot], o.store...)
	if o.Op == Read {
		a.Records = slices.Clone(s.records[o.Slot])
		s.Shuffle(len(a.Records), func(i, j int) { a.Records[i], a.Records[j] = a.Records[j], a.Records[i] })
	}
	return a
}

// A command is whether it writes, its key, and its attempt.
const commandSize = 4

func command(write bool, key int, a *attempt) []byte {
	return binary.BigEndian.AppendUint16([]byte{byte(number(write)), byte(key)}, uint16(a.index))
}

// execute gives the command and its place in the key's log.
func (s *sim) execute(command []byte) resp.Value {
	a, key := s.attempts[binary.BigEndian.Uint16(command[2:])], command[1]
	s.logf("run %v write=%d key=%d", a, command[0], key)
	s.log[key] = append(s.log[key], access{attempt: a, write: command[0] == 1, at: s.now})
	return strconv.AppendInt(slices.Clone(command[:commandSize]), int64(len(s.log[key])-1), 10)
}
