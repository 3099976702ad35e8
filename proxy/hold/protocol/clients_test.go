package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/hold/table"
)

// The simulated clients, and the plans that a proxy runs for them.

type kind int

const (
	get kind = iota
	put
	mget
	exec     // writes its keys, and reads one more
	mset     // writes its keys, repeatably
	transfer // reads its keys, and then writes them
	bitop    // reads all but the last, and then writes that
	staged   // writes the first, then reads it, and then writes the rest
	script   // as staged, with a hold that grows
	kinds
)

var errSimTimeout = errors.New("timed out")

// op is one command of a client.
type op struct {
	index      int
	kind       kind
	keys       []int
	start, end time.Duration // end is zero if there was no reply
	err        error
	proxy      *simProxy
	done       func()
}

// attempt is an op's work under one hold, or in one stage.
type attempt struct {
	*op
	s        *sim
	p        *simProxy
	index    int
	hold     *Hold
	next     func(error)
	over     bool
	deadline time.Duration
	// earlier is the attempt whose hold this one goes on under, or nil.
	earlier *attempt
	// doubtedAt is when a plain write was reported as unknown.
	doubtedAt time.Duration
	succeeded bool
}

func (a *attempt) String() string {
	return fmt.Sprintf("op%d.%d(kind %d, keys %v, at %v)", a.op.index, a.index, a.kind, a.keys, a.p)
}

func (p *simProxy) runClient(left int) {
	s := p.s
	if left == 0 {
		p.clients--
		return
	}
	o := &op{index: len(s.ops), kind: s.kinds[s.IntN(len(s.kinds))], keys: s.Perm(s.keys)[:2+s.IntN(2)], start: s.now, proxy: p}
	if o.kind <= put {
		o.keys = o.keys[:1]
	}
	o.done = func() { p.after(s.upTo(3*s.latency), func() { p.runClient(left - 1) }) }
	s.ops = append(s.ops, o)
	p.try(o)
}

func (p *simProxy) addClients(n, ops int) {
	for range n {
		p.clients++
		p.after(p.s.upTo(3*p.s.latency), func() { p.runClient(ops) })
	}
}

func (p *simProxy) newAttempt(o *op, h *Hold) *attempt {
	a := &attempt{op: o, s: p.s, p: p, index: len(p.s.attempts), hold: h}
	h.Owner, p.s.attempts = a, append(p.s.attempts, a)
	return a
}

func claim(key int, mode table.Mode) table.Claim {
	return table.Claim{Hash: uint64(100 + key), Slot: uint16(key % simSlots), Mode: mode}
}

// scriptToken lets one script run at a time.
var scriptToken = table.Claim{Hash: 99, Mode: table.Exclusive}

func (p *simProxy) try(o *op) {
	a := p.newAttempt(o, &Hold{})
	for i, key := range o.keys {
		mode := [kinds]table.Mode{table.Get, table.Put, table.Get, table.Commit, table.Commit, table.Exclusive, table.Read, table.Exclusive, table.Exclusive}[o.kind]
		if o.kind == bitop && i == len(o.keys)-1 {
			mode = []table.Mode{table.Put, table.Exclusive}[p.s.IntN(2)]
		}
		c := claim(key, mode)
		if o.kind == script && i > 0 {
			a.hold.Entry().Add(scriptToken)
			break
		} else if o.kind != script && p.s.chance(30) && mode != table.Commit {
			c.Scope = table.WholeSlot
		}
		a.hold.Entry().Add(c)
	}
	p.s.logf("%v acquires", a)
	a.await(a.run)
	a.expireAt(o.start + simTimeout)
	p.m.Acquire(a.hold)
}

func (a *attempt) expireAt(deadline time.Duration) {
	a.deadline, a.s.deadlines = deadline, append(a.s.deadlines, a)
}

func (a *attempt) expire() {
	if a.hold.Owner != a || a.over {
		return
	}
	if t := a.hold.txn; t != nil && !t.reported {
		a.p.m.Expire(a.hold)
	} else if a.hold.Waiting() {
		a.finish(errSimTimeout)
	}
}

func (a *attempt) await(next func()) {
	a.next = func(err error) {
		if err != nil {
			a.finish(err)
		} else {
			next()
		}
	}
}

func (a *attempt) wake(err error) {
	if next := a.next; next != nil && !a.over {
		a.next = nil
		next(err)
	}
}

func (a *attempt) finish(err error) {
	s := a.s
	s.logf("%v ends: %v", a, err)
	a.over, a.succeeded = true, err == nil
	a.p.m.Release(a.hold)
	switch {
	case a.hold.recovers:
	case a.earlier != nil && err != nil:
		a.err, a.end = ErrUnknown, s.now
		a.done()
	case errors.Is(err, ErrStalled) && s.now < a.start+simTimeout:
		a.p.after(s.upTo(100*ms), func() { a.p.try(a.op) })
	default:
		a.err, a.end = err, s.now
		a.done()
	}
}

func (a *attempt) run() {
	a.s.logf("%v is granted", a)
	last := len(a.keys) - 1
	finish := func() { a.finish(nil) }
	switch a.kind {
	case get, mget:
		a.read(a.keys, finish)
	case put:
		a.plain(true, a.keys[0], finish)
	case bitop:
		a.read(a.keys[:last], func() { a.plain(true, a.keys[last], finish) })
	case exec:
		a.commit(&Txn{AtMaxmemory: a.s.chance(3)}, a.writes(), a.keys[len(a.writes()):], finish)
	case mset:
		a.commit(&Txn{Repeatable: true}, a.keys, nil, finish)
	case transfer:
		a.read(a.keys, func() { a.commit(&Txn{}, a.keys, nil, finish) })
	default:
		a.commit(&Txn{Rest: fmt.Append(nil, a.index)}, a.keys[:1], nil, func() { a.p.goOn(a, a.hold) })
	}
}

// writes lists the keys that the op writes.
func (o *op) writes() []int {
	switch o.kind {
	case get, mget:
		return nil
	case bitop:
		return o.keys[len(o.keys)-1:]
	case exec:
		return o.keys[:2]
	default:
		return o.keys
	}
}

func (p *simProxy) Resume(h *Hold, rest []byte, _ int) {
	index, _ := strconv.Atoi(string(rest))
	p.after(0, func() { p.goOn(p.s.attempts[index], h) })
}

// goOn runs the stage after the given one: it reads the key that that wrote, and writes the next.
func (p *simProxy) goOn(earlier *attempt, h *Hold) {
	a := p.newAttempt(earlier.op, h)
	a.earlier = earlier
	a.expireAt(p.s.now + simTimeout)
	stage := 0
	for before := earlier; before != nil; before = before.earlier {
		stage++
	}
	t, then := &Txn{}, func() { a.finish(nil) }
	if stage+1 < len(a.keys) {
		t.Rest, then = fmt.Append(nil, a.index), func() { p.goOn(a, h) }
	}
	run := func() {
		a.read(a.keys[stage-1:stage], func() { a.commit(t, a.keys[stage:stage+1], nil, then) })
	}
	if a.kind != script {
		run()
		return
	}
	a.await(run)
	p.m.Grow(h, []table.Claim{claim(a.keys[stage], table.Exclusive)})
}

func (a *attempt) commit(t *Txn, writes, reads []int, then func()) {
	for _, key := range slices.Concat(writes, reads) {
		i := slices.IndexFunc(t.Parts, func(p Part) bool { return p.Slot == key%simSlots })
		if i < 0 {
			i, t.Parts = len(t.Parts), append(t.Parts, Part{Slot: key % simSlots})
		}
		p, write := &t.Parts[i], slices.Contains(writes, key)
		p.Wire, p.Commands, p.Write = append(p.Wire, command(write, key, a)...), p.Commands+1, p.Write || write
	}
	a.await(func() {
		for _, p := range t.Parts {
			for i := range p.Commands {
				a.take(p.Wire[i*commandSize:][:commandSize], p.Replies[i])
			}
		}
		then()
	})
	a.p.m.Commit(a.hold, t)
}

// take notes that a reply has reached the plan.
func (a *attempt) take(command []byte, reply resp.Value) {
	if !bytes.HasPrefix(reply, command) {
		a.s.failf("%v got the reply of another command", a)
		return
	}
	at, _ := strconv.Atoi(string(reply[commandSize:]))
	a.s.log[command[1]][at].taken = true
}

func (a *attempt) read(keys []int, then func()) {
	left := len(keys)
	for _, key := range keys {
		a.plain(false, key, func() {
			if a.kind == bitop {
				a.p.m.ReleaseKey(a.hold, claim(key, table.Read).Hash)
			}
			if left--; left == 0 {
				then()
			}
		})
	}
}

// plain sends one command as the sender does: again and again until its deadline, unless it is a write that may have run.
func (a *attempt) plain(write bool, key int, then func()) {
	s, p, node := a.s, a.p, a.p.owner[key%simSlots]
	switch {
	case a.over:
		return
	case s.now > a.deadline:
		a.finish(errSimTimeout)
		return
	// A forwarded command has no fence.
	case len(a.keys) > 1 && !p.m.Usable(a.hold, node.addr):
		a.finish(ErrStalled)
		return
	}
	again := func() { p.after(20*ms, func() { a.plain(write, key, then) }) }
	waiting := true
	s.timeouts = append(s.timeouts, func() bool {
		if waiting && s.now > a.deadline && !p.frozen {
			waiting = false
			again()
		}
		return !waiting || !p.alive
	})
	p.withLink(node, func(l *simLink) {
		if !waiting {
			return
		}
		if waiting = false; l == nil || a.over {
			again()
			return
		}
		sent := command(write, key, a)
		l.call(write, func() func() {
			answer, served := s.redirect(node, key%simSlots, false)
			if !served {
				return func() { p.follow(key%simSlots, answer); a.plain(write, key, then) }
			}
			reply := s.execute(sent)
			s.strike(p, l)
			return func() {
				if a.take(sent, reply); !a.over {
					then()
				}
			}
		}, func() {
			if !write {
				again()
			} else if !a.over {
				a.doubtedAt = s.now
				a.finish(ErrUnknown)
			}
		})
	})
}
