package hold

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/proxy/hold/protocol"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// sweepEvery is how often waiters' deadlines are looked at.
const sweepEvery = 20 * time.Millisecond

var errCutShort = errors.New("a shard has failed during the transaction, which will take effect whole or not at all")

// Gate admits the commands of one event loop.
type Gate struct {
	m    *Manager
	loop *reactor.Loop
	// inFlight counts, by slot, the commands between Enter and Leave.
	inFlight [slotmap.Slots]atomic.Int32

	// These belong to the loop.
	waiting  []*Hold
	sweeping bool
	spare    []*Hold

	// ready has the holds whose callers are yet to hear that their waits have ended. It needs the manager's lock.
	ready []*Hold
}

// Gate makes the gate of a loop. The first one's loop also talks to the nodes, and resumes transactions.
func (m *Manager) Gate(loop *reactor.Loop) *Gate {
	g := &Gate{m: m, loop: loop}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gates = append(m.gates, g)
	if len(m.gates) == 1 {
		m.driver.gate = g
	}
	return g
}

// Enter admits a forwarded command, with no lock and no allocation, until Leave. It reports false if a hold touches the
// slot: the caller then uses Acquire, with Get or Put.
func (g *Gate) Enter(slot int) bool {
	if g.m.touches(slot) {
		return false
	}
	// A new hold marks the slot and then reads the count, so one of the two sees the other.
	g.inFlight[slot].Add(1)
	if g.m.touches(slot) {
		g.Leave(slot)
		return false
	}
	return true
}

// Leave says that a command which Enter admitted has its reply, or will never be sent again.
func (g *Gate) Leave(slot int) {
	if g.inFlight[slot].Add(-1) == 0 && g.m.touches(slot) {
		m := g.lock()
		m.drained(slot)
		m.unlock()
	}
}

// Mark stands for the present, in CutOffSince.
func (g *Gate) Mark() uint64 { return g.m.driver.losses.Load() }

// CutOffSince reports whether the proxy may have been cut off on a node since a Mark. Reads from before and after that may
// each have seen a half of one transaction, though they were admitted together.
func (g *Gate) CutOffSince(mark uint64, addr string) bool {
	return g.Mark() != mark && g.m.driver.Losses(addr) > mark
}

// Obstructed reports whether admitted commands keep the proxy from joining its nodes. Those that are to be sent again must
// then give up their admission, and ask anew.
func (g *Gate) Obstructed() bool { return g.m.driver.obstructed.Load() }

func (g *Gate) lock() *Manager {
	g.m.mu.Lock()
	g.m.caller = g
	return g.m
}

// tell has the gate's loop tell a hold's caller that its wait has ended. It needs the manager's lock.
func (g *Gate) tell(h *Hold) {
	g.ready = append(g.ready, h)
	if len(g.ready) == 1 {
		g.m.schedule(g.loop, g)
	}
}

// Work tells callers that their waits have ended. Only the loop calls it.
func (g *Gate) Work() {
	m := g.lock()
	ready := g.ready
	g.ready, g.spare = g.spare, nil
	m.unlock()
	for _, h := range ready {
		// The next sweep tells of a stall, so that the caller does not try again at once.
		if h.done != nil && !errors.Is(h.err, ErrStalled) {
			g.answer(h, h.err)
		}
	}
	clear(ready)
	g.spare = ready[:0]
}

func (g *Gate) answer(h *Hold, err error) {
	done := h.done
	if !h.committing {
		waits.Observe((g.loop.Now.Sub(h.since)).Seconds())
	}
	g.forget(h)
	if err != nil {
		h.Release()
	}
	if errors.Is(err, protocol.ErrUnknown) {
		err = nodes.UnknownOutcome(errCutShort)
	}
	done(err)
}

func (g *Gate) await(h *Hold, deadline time.Time, done func(error)) {
	g.waiting = append(g.waiting, h)
	h.waiting, h.since, h.deadline, h.done = len(g.waiting), g.loop.Now, deadline, done
	if !g.sweeping {
		g.sweeping = true
		g.loop.After(sweepEvery, g.sweep)
	}
}

func (g *Gate) forget(h *Hold) {
	if h.waiting == 0 {
		return
	}
	last := len(g.waiting) - 1
	moved := g.waiting[last]
	g.waiting[h.waiting-1], moved.waiting = moved, h.waiting
	g.waiting[last], g.waiting = nil, g.waiting[:last]
	h.waiting, h.done, h.committing = 0, nil, false
}

func (g *Gate) sweep() {
	var over []*Hold
	m := g.lock()
	for _, h := range g.waiting {
		if late := !h.answered && !g.loop.Now.Before(h.deadline); late && h.committing {
			m.machine.Expire(h.inner)
		} else if late {
			m.machine.Release(h.inner)
			m.driver.Done(h.inner, ErrTimeout)
		}
		if h.answered && errors.Is(h.err, ErrStalled) {
			over = append(over, h)
		}
	}
	m.unlock()
	for _, h := range over {
		if h.done != nil {
			g.answer(h, ErrStalled)
		}
	}
	g.sweeping = len(g.waiting) > 0
	if g.sweeping {
		g.loop.After(sweepEvery, g.sweep)
	}
}

// Loop is the gate's loop.
func (g *Gate) Loop() *reactor.Loop { return g.loop }
