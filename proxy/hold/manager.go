package hold

import (
	"sync"
	"sync/atomic"

	"github.com/bitspan/bitspan/proxy/hold/table"
	"github.com/bitspan/bitspan/slotmap"
)

// Config is what a Manager needs of the rest of the proxy.
type Config struct {
	// Resume runs the remaining commands of a transaction under h, ending with a Commit whose Rest is nil. It is called
	// on the loop of h's gate, and again after an error.
	Resume func(h *Hold, rest []byte, db int, done func(error))
}

// Manager is the holds of one proxy. Any goroutine may use it.
type Manager struct {
	config Config
	// touched counts, by slot, the claims that keep plain commands back. The last count is for the whole keyspace.
	touched [slotmap.Slots + 1]atomic.Int32

	mu sync.Mutex
	// caller is the gate whose loop has the lock, if a loop has it.
	caller *Gate
	gates  []*Gate
	table  table.Table
	serial uint64
	// draining has, by slot, the entries that wait for its commands in flight.
	draining map[int][]*table.Entry
}

// New makes a Manager.
func New(config Config) *Manager {
	m := &Manager{config: config, draining: map[int][]*table.Entry{}}
	m.table.Granted, m.table.Touched = m.granted, m.touch
	return m
}

// Loop-side callers lock through their gate.
func (m *Manager) unlock() {
	m.caller = nil
	m.mu.Unlock()
}

func (m *Manager) touches(slot int) bool {
	return m.touched[slot].Load()|m.touched[slotmap.Slots].Load() != 0
}

func (m *Manager) touch(c table.Claim, delta int32) {
	slot := int(c.Slot)
	if c.Scope == Keyspace {
		slot = slotmap.Slots
	}
	if m.touched[slot].Add(delta) != 0 || len(m.draining) == 0 {
		return
	}
	// Leave no longer reports on these slots, and the entries that waited for them have gone.
	for slot := range m.draining {
		if !m.touches(slot) {
			delete(m.draining, slot)
		}
	}
}

func (m *Manager) granted(e *table.Entry) {
	if h := e.Owner.(*Hold); !h.acquiring {
		if h.gate.ready = append(h.gate.ready, h); len(h.gate.ready) == 1 {
			h.gate.wake()
		}
	}
}

// drain blocks a new entry until the commands that Enter has admitted to its slots have left.
func (m *Manager) drain(e *table.Entry) {
	for c := range e.Claims {
		if !c.Mode.Strong() {
			continue
		}
		first, last := int(c.Slot), int(c.Slot)
		if c.Scope == Keyspace {
			first, last = 0, slotmap.Slots-1
		}
		for slot := first; slot <= last; slot++ {
			if m.busy(slot) {
				m.table.Block(e)
				m.draining[slot] = append(m.draining[slot], e)
			}
		}
	}
}

func (m *Manager) busy(slot int) bool {
	for _, g := range m.gates {
		if g.inFlight[slot].Load() != 0 {
			return true
		}
	}
	return false
}

func (m *Manager) drained(slot int) {
	if entries := m.draining[slot]; entries != nil && !m.busy(slot) {
		delete(m.draining, slot)
		for _, e := range entries {
			m.table.Unblock(e)
		}
	}
}
