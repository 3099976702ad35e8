package hold

import (
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// sweepEvery is how often waiters' deadlines are looked at.
const sweepEvery = 20 * time.Millisecond

// Gate admits the commands of one event loop.
type Gate struct {
	// Sender is the loop's.
	Sender *nodes.Sender
	m      *Manager
	loop   *reactor.Loop
	// inFlight counts, by slot, the commands between Enter and Leave.
	inFlight [slotmap.Slots]atomic.Int32

	// These belong to the loop.
	waiting  []*Hold
	sweeping bool
	spare    []*Hold

	// ready has the holds whose callers are yet to hear of their grant. It needs the manager's lock.
	ready []*Hold
}

// Gate makes the gate of a loop.
func (m *Manager) Gate(loop *reactor.Loop) *Gate {
	g := &Gate{m: m, loop: loop}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gates = append(m.gates, g)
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

func (g *Gate) lock() *Manager {
	g.m.mu.Lock()
	g.m.caller = g
	return g.m
}

// wake has the gate's loop call Work. It needs the manager's lock.
func (g *Gate) wake() {
	if caller := g.m.caller; caller != nil && caller.loop == g.loop {
		g.loop.Schedule(g)
	} else {
		g.loop.Post(g.Work)
	}
}

// Work tells callers of their grants. Only the loop calls it.
func (g *Gate) Work() {
	m := g.lock()
	ready := g.ready
	g.ready, g.spare = g.spare, nil
	m.unlock()
	for _, h := range ready {
		if done := h.done; done != nil {
			g.forget(h)
			done(nil)
		}
	}
	clear(ready)
	g.spare = ready[:0]
}

func (g *Gate) await(h *Hold, deadline time.Time, done func(error)) {
	g.waiting = append(g.waiting, h)
	h.waiting, h.deadline, h.done = len(g.waiting), deadline, done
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
	h.waiting, h.done = 0, nil
}

func (g *Gate) sweep() {
	var late []*Hold
	for _, h := range g.waiting {
		if !g.loop.Now.Before(h.deadline) {
			late = append(late, h)
		}
	}
	for _, h := range late {
		if done := h.done; done != nil {
			h.Release()
			done(ErrTimeout)
		}
	}
	if g.sweeping = len(g.waiting) > 0; g.sweeping {
		g.loop.After(sweepEvery, g.sweep)
	}
}

// Loop is the gate's loop.
func (g *Gate) Loop() *reactor.Loop { return g.loop }
