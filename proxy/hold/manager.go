package hold

import (
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/hold/protocol"
	"github.com/bitspan/bitspan/proxy/hold/table"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
	"github.com/bitspan/bitspan/slotmap"
)

// Config is what a Manager needs of the rest of the proxy.
type Config struct {
	Cluster *nodes.Cluster
	// Table gives the nodes' commands, or nil until they are known.
	Table func() *planner.Table
	// Wrote is [replicas.Router.Wrote].
	Wrote  func(hashes []uint64)
	Logger *slog.Logger
	// Resume runs the remaining commands of a transaction under h, ending with a Commit whose Rest is nil. It is called
	// on the loop of h's gate, and again after an error.
	Resume func(h *Hold, rest []byte, db int, done func(error))
}

// Manager is the holds of one proxy. Any goroutine may use it.
type Manager struct {
	config Config
	id     uint64
	// touched counts, by slot, the claims that keep plain commands back. The last count is for the whole keyspace.
	touched [slotmap.Slots + 1]atomic.Int32
	// anyTouched is their sum, which spares most commands the look-up.
	anyTouched atomic.Int32

	mu sync.Mutex
	// caller is the gate whose loop has the lock, if a loop has it.
	caller  *Gate
	gates   []*Gate
	machine *protocol.Machine
	driver  driver
	stamp   [1]uint64
	// draining has, by slot, the entries that wait for its commands in flight.
	draining map[int][]*table.Entry
}

// leastID is the least ID of a proxy.
const leastID = 1 << 61

// New makes a Manager, and has it name and admit the cluster's links. It grants nothing until Run has joined the nodes.
func New(config Config) *Manager {
	m := &Manager{config: config, id: leastID + rand.Uint64N(leastID), draining: map[int][]*table.Entry{}}
	m.driver = driver{Manager: m, sessions: map[string]*session{}, lostAt: map[string]uint64{}, opened: make(chan struct{})}
	m.machine = protocol.New(m.id, slotmap.Slots, &m.driver)
	config.Cluster.SetMembership(&m.driver)
	return m
}

// schedule has a loop call a worker. It needs the lock.
func (m *Manager) schedule(loop *reactor.Loop, w reactor.Worker) {
	if m.caller != nil && m.caller.loop == loop {
		loop.Schedule(w)
	} else {
		loop.Post(func() { loop.Schedule(w) })
	}
}

// unlock undoes Gate.lock.
func (m *Manager) unlock() {
	m.caller = nil
	m.mu.Unlock()
}

func (m *Manager) touches(slot int) bool {
	return m.anyTouched.Load() != 0 && m.touched[slot].Load()|m.touched[slotmap.Slots].Load() != 0
}

// Touched marks the slots on which Enter fails.
func (d *driver) Touched(c table.Claim, delta int32) {
	m := d.Manager
	slot := int(c.Slot)
	if c.Scope == Keyspace {
		slot = slotmap.Slots
	}
	m.anyTouched.Add(delta)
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

// Done ends a hold's wait.
func (d *driver) Done(inner *protocol.Hold, err error) {
	if h, ok := inner.Owner.(*Hold); ok && !h.answered {
		h.answered, h.err = true, err
		if !h.asking {
			h.gate.tell(h)
		}
	}
}

// Wrote keeps reads of a claim's keys off the replicas that may lack its writes.
func (d *driver) Wrote(c table.Claim) {
	m := d.Manager
	hashes := m.stamp[:]
	switch c.Scope {
	case OneKey:
		hashes[0] = replicas.HashOf(int(c.Slot), c.Hash)
	case WholeSlot:
		hashes[0] = replicas.HashSlot(int(c.Slot))
	default:
		hashes = nil
	}
	m.config.Wrote(hashes)
}

// Drain blocks a new entry until the commands that Enter has admitted to its slots have left.
func (d *driver) Drain(e *table.Entry) {
	m := d.Manager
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
				m.machine.Table.Block(e)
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
			m.machine.Table.Unblock(e)
		}
	}
}
