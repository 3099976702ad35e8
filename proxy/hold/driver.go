package hold

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/proxy/hold/protocol"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// maxTick is the most that one tick counts for, so that a proxy which wakes from a freeze blames nobody for it.
	maxTick = 5 * protocol.TickEvery
	// checkEvery is how often links are checked for silence, and subscriptions renewed.
	checkEvery = 100 * time.Millisecond
)

// driver runs the protocol's machine on the first gate's loop. It is the machine's [protocol.World], whose methods are
// called under the manager's lock, and the links' [link.Membership].
type driver struct {
	*Manager
	gate *Gate
	// losses counts the sessions that have ended.
	losses atomic.Uint64
	// obstructed is the machine's Obstructed, as of its last Flush.
	obstructed atomic.Bool

	// These need the lock. Only the loop changes sessions.
	sessions map[string]*session
	// lostAt has, by address, what losses was after the node's last session had ended.
	lostAt map[string]uint64
	// opened is closed and replaced whenever a node opens.
	opened chan struct{}
	// addrs has each proxy's address, as a node sees it.
	addrs map[uint64]string

	// These belong to the loop.
	pool *link.Pool
	// requests and effects are what a Flush has asked for. They are done after it, outside the lock.
	requests []*protocol.Request
	effects  []func()
	ticking  bool
	tickedAt time.Time
	logged   protocol.Counts
	encoder
}

// Run joins the nodes, and follows them until ctx ends. The gates must have been made.
func (m *Manager) Run(ctx context.Context) {
	d, cluster := &m.driver, m.config.Cluster
	loop := d.gate.loop
	loop.Post(func() {
		d.pool = link.NewPool(ctx, loop, 1, cluster.Dialer, link.Events{Ended: d.linkEnded})
		d.Work()
	})
	checks := time.NewTicker(checkEvery)
	defer checks.Stop()
	for {
		changed := cluster.Changed()
		loop.Post(d.followMap)
		for same := true; same; {
			select {
			case <-ctx.Done():
				return
			case <-changed:
				same = false
			case <-checks.C:
				loop.Post(d.check)
			}
		}
	}
}

func (d *driver) followMap() {
	var addrs []string
	for _, shard := range d.config.Cluster.Map().All() {
		for _, node := range shard.Nodes() {
			addrs = append(addrs, node.Addr)
		}
	}
	if len(addrs) > 0 {
		d.event(func(m *protocol.Machine) { m.SetNodes(addrs) })
		d.subscribe()
	}
}

func (d *driver) check() {
	d.pool.Check()
	d.subscribe()
	for _, s := range d.sessions {
		s.keepAlive()
	}
}

// event gives the machine an event, on the loop.
func (d *driver) event(f func(*protocol.Machine)) {
	m := d.gate.lock()
	f(m.machine)
	m.unlock()
}

// Owner is the address of a slot's primary.
func (d *driver) Owner(slot int) string { return d.config.Cluster.Map().Primary(slot) }

// Wake has the loop call Work, once it has read all that it can.
func (d *driver) Wake() {
	if d.gate != nil {
		d.schedule(d.gate.loop, d)
	}
}

// Work flushes the machine.
func (d *driver) Work() {
	if d.pool == nil {
		return
	}
	m := d.gate.lock()
	m.machine.Flush()
	idle, counts := m.machine.Idle(), m.machine.Counts
	if obstructed := m.machine.Obstructed(); obstructed != d.obstructed.Load() { // every loop reads it
		d.obstructed.Store(obstructed)
	}
	m.unlock()

	for _, r := range d.requests {
		d.send(d.sessions[r.Addr()], r)
	}
	clear(d.requests)
	d.requests = d.requests[:0]
	effects := d.effects
	d.effects = nil
	for _, effect := range effects {
		effect()
	}
	if !idle && !d.ticking {
		d.ticking, d.tickedAt = true, d.gate.loop.Now
		d.gate.loop.After(protocol.TickEvery, d.tick)
	}
	if counts != d.logged {
		d.log(counts)
	}
}

func (d *driver) tick() {
	d.ticking = false
	d.event(func(m *protocol.Machine) {
		m.Tick(min(d.gate.loop.Now.Sub(d.tickedAt), maxTick))
		for addr, s := range d.sessions {
			if s.connected && s.commit.Busy() && s.commit.Silence() < protocol.TickEvery {
				m.Heard(addr)
			}
		}
	})
}

// Send queues a request.
func (d *driver) Send(r *protocol.Request) { d.requests = append(d.requests, r) }

// Resume hands a recovered transaction to Config.Resume.
func (d *driver) Resume(inner *protocol.Hold, rest []byte, db int) {
	h := &Hold{gate: d.gate, inner: inner, fenced: true}
	inner.Owner = h
	d.effects = append(d.effects, func() {
		d.config.Resume(h, rest, db, func(err error) {
			h.Release()
			if err != nil {
				d.config.Logger.Warn("the rest of an interrupted transaction has failed, and will be tried again", "error", err)
			}
		})
	})
}
