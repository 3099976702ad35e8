package protocol

import (
	"cmp"
	"slices"
	"time"

	"github.com/bitspan/bitspan/proxy/hold/table"
)

const (
	// A peer that owes an answer is probed after minProbeGap, and then ever less often.
	minProbeGap = 2 * TickEvery
	maxProbeGap = 200 * time.Millisecond
	// probeRoutes is how many nodes carry a probe or its answer.
	probeRoutes = 3
	// listAfter is the silence at which the nodes are asked whether a peer still has links.
	listAfter = 100 * time.Millisecond
	// CutOffAfter is the silence at which its links are killed.
	CutOffAfter = 3 * time.Second
)

// peer is another proxy.
type peer struct {
	id uint64
	// seq is its latest message, and heardAt the step at which that came.
	seq, heardAt uint64
	// asks are its open asks up to the serial known, in order.
	asks  []*ask
	known uint64
	// ack is what it has of ours. heard may be newer than ack.heard, and says only which claims to send again.
	ack   ack
	heard uint64

	// waited is how long it has owed an answer, and silence the part of that in which our own messages were delivered.
	waited, silence time.Duration
	listIn          time.Duration
	cut             bool
}

type messaging struct {
	peers []*peer
	// peerAddedAt is a step.
	peerAddedAt uint64
	// open has the announced asks, in order. Closed ones leave with the next message.
	open   []*ask
	closed int
	freed  []freedKey

	seq uint64
	// sent is the serial up to which claims have been sent.
	sent uint64
	// What the next message is for.
	news, probing, answering bool
	probeGap, probedAt       time.Duration

	// routes are the nodes that carry messages, and route the one that last delivered one first.
	routes                   []string
	route                    string
	turn                     int
	delivered                uint64
	deliveredAt, publishedAt time.Duration

	received message
}

func (a *ack) agrees(serial uint64) bool {
	_, deferred := slices.BinarySearch(a.deferred, serial)
	return serial <= a.heard && !deferred
}

// tell has the next Flush send a message.
func (m *Machine) tell() {
	if len(m.peers) > 0 {
		m.news = true
		m.wake()
	}
}

func (m *Machine) announce(a *ask) {
	a.announced = true
	m.open = append(m.open, a)
	if m.waitsForPeers(a) {
		for range m.peers {
			m.Table.Block(&a.Entry)
		}
	}
	m.tell()
}

func (m *Machine) waitsForPeers(a *ask) bool {
	return a.hold != nil && a.Listed() && !a.Granted() && m.obeys(ruleAgree) && (!a.hold.recovers || m.obeys(ruleRecoverAlone))
}

func (m *Machine) close(a *ask) {
	if !a.announced || a.closed {
		return
	}
	a.closed = true
	m.closed++
	if m.closed > len(m.open)/2 {
		m.compact()
	}
	m.tell()
}

func (m *Machine) compact() {
	m.open, m.closed = slices.DeleteFunc(m.open, func(a *ask) bool { return a.closed }), 0
}

func (m *Machine) peer(id uint64) *peer {
	for _, p := range m.peers {
		if p.id == id {
			return p
		}
	}
	p := &peer{id: id, heardAt: m.next(), ack: ack{heard: m.serial}}
	m.peers, m.peerAddedAt = append(m.peers, p), p.heardAt
	m.setAck(p, ack{})
	m.probing = true
	m.tell()
	return p
}

// setAck blocks each waiting ask once for as long as the peer does not agree. A peer that has cut this proxy off has
// forgotten its asks, so agreement can also be taken back.
func (m *Machine) setAck(p *peer, now ack) {
	was := p.ack
	p.ack = now
	for _, a := range m.open {
		if !m.waitsForPeers(a) {
			continue
		}
		switch did, does := was.agrees(a.Stamp.Serial), now.agrees(a.Stamp.Serial); {
		case did && !does:
			m.Table.Block(&a.Entry)
		case does && !did:
			m.Table.Unblock(&a.Entry)
		}
	}
}

// drop forgets a peer that has no link left. What it may have been running becomes this proxy's to recover.
func (m *Machine) drop(p *peer) {
	for _, a := range p.asks {
		if (a.Granted() || a.abandoned || a.Stamp.Rank == table.Running) && m.obeys(ruleInherit) {
			m.inherit(a)
		}
	}
	for _, a := range p.asks {
		m.remove(a)
	}
	m.setAck(p, ack{heard: m.serial})
	m.peers = slices.DeleteFunc(m.peers, func(other *peer) bool { return other == p })
}

// Receive takes a message that a node has delivered.
func (m *Machine) Receive(via string, data []byte) {
	d, msg := decoder{b: data}, &m.received
	if !decodeHead(&d, msg) {
		return
	}
	if msg.sender == m.id {
		if msg.seq > m.delivered && msg.seq <= m.seq {
			m.delivered, m.deliveredAt, m.route = msg.seq, m.now, via
			if m.news {
				m.wake()
			}
		}
		return
	}
	stale := slices.ContainsFunc(m.peers, func(p *peer) bool { return p.id == msg.sender && p.seq >= msg.seq })
	if stale || !m.decodeRest(&d, msg) {
		return
	}
	p := m.peer(msg.sender)
	p.seq, p.heardAt, p.heard = msg.seq, m.next(), msg.ack.heard
	m.Table.Witness(msg.clock)
	if msg.probe {
		m.answering = true
		m.tell()
	}
	if slices.ContainsFunc(msg.asks, func(open openAsk) bool { return open.serial > p.known && open.full == nil }) {
		m.probing = true
		m.tell()
		return
	}
	m.learn(p, msg)
	if msg.ack.echo > p.ack.echo {
		p.waited, p.silence, p.listIn, p.cut = 0, 0, 0, false
		m.changed = m.changed || m.greeting
	}
	m.setAck(p, msg.ack)
	clear(msg.asks)
	if m.changed {
		m.wake()
	}
}

// learn brings a peer's asks up to date. New ones come in before old ones go, since they may take over their keys.
func (m *Machine) learn(p *peer, msg *message) {
	old := p.asks
	p.asks = make([]*ask, 0, len(msg.asks))
	var gone, closed []*ask
	for _, open := range msg.asks {
		for len(old) > 0 && old[0].Stamp.Serial < open.serial {
			closed, old = append(closed, old[0]), old[1:]
		}
		a := open.full
		if len(old) > 0 && old[0].Stamp.Serial == open.serial {
			a, old = old[0], old[1:]
		} else if open.serial <= p.known {
			continue
		}
		switch {
		case a.abandoned:
		case open.state == askAbandoned:
			a.abandoned, a.orphan = true, m.inherit(a)
			gone = append(gone, a)
		case open.state == askRunning && !a.Granted() && a.Stamp.Rank != table.Running && m.obeys(ruleLearnRunning):
			waiting := a
			a = copyOf(waiting)
			a.Stamp = waiting.Stamp
			m.enforce(a, true)
			gone = append(gone, waiting)
			m.tell()
		case !a.Listed():
			a.Owner, a.Foreign, a.since = a, true, m.now
			m.Table.Insert(&a.Entry)
			m.world.Drain(&a.Entry)
			m.Table.Unblock(&a.Entry)
			m.tell()
		}
		p.asks = append(p.asks, a)
	}
	p.known = msg.top
	for _, a := range gone {
		m.remove(a)
	}
	for _, a := range append(closed, old...) {
		m.remove(a)
		if a.orphan != nil {
			m.dropOrphan(a.orphan)
		}
	}
	for _, f := range msg.freed {
		i, found := slices.BinarySearchFunc(p.asks, f.serial, func(a *ask, serial uint64) int { return cmp.Compare(a.Stamp.Serial, serial) })
		if found && p.asks[i].Listed() {
			m.Table.ReleaseKey(&p.asks[i].Entry, f.hash)
		}
	}
}

// owes reports whether this proxy waits for anything from a peer, be it only the end of a hold.
func (m *Machine) owes(p *peer) bool {
	return len(p.asks) > 0 || p.ack.echo < m.greetSeq ||
		slices.ContainsFunc(m.open, func(a *ask) bool {
			return !a.closed && (a.Stamp.Serial > p.ack.heard || m.waitsForPeers(a) && !p.ack.agrees(a.Stamp.Serial))
		})
}

func (m *Machine) needsPeers() bool { return slices.ContainsFunc(m.peers, m.owes) }

func (m *Machine) tickPeers(elapsed time.Duration) {
	overdue := false
	for _, p := range m.peers {
		if !m.owes(p) {
			p.waited, p.silence, p.listIn = 0, 0, 0
			continue
		}
		p.waited += elapsed
		overdue = overdue || p.waited >= minProbeGap
		// Slow is not dead: while no node delivers this proxy's own messages, the peer cannot be blamed.
		if m.delivered > 0 && m.now-m.deliveredAt <= 2*maxProbeGap {
			p.silence += elapsed
		}
		if p.silence >= CutOffAfter && !p.cut {
			p.cut, p.listIn = true, 0
			m.Counts.CutOffs++
		}
		if p.waited >= listAfter {
			p.listIn -= elapsed
			if p.listIn <= 0 {
				p.listIn = stallAfter
				m.Recheck()
			}
		}
	}
	if m.now-m.probedAt > 2*maxProbeGap {
		m.probeGap = 0
	}
	if overdue && m.now-m.probedAt >= m.probeGap {
		m.probing, m.probedAt, m.probeGap = true, m.now, min(m.probeGap+minProbeGap, maxProbeGap)
	}
}

// SetRoutes names the nodes that can carry messages. The machine keeps the slice.
func (m *Machine) SetRoutes(addrs []string) { m.routes = addrs }

func (m *Machine) publish() {
	urgent := m.probing || m.answering
	m.news = m.news && len(m.peers) > 0
	if !m.news && !urgent || len(m.peers) == 0 {
		return
	}
	// While the last message is on its way, news gathers for the next.
	if !urgent && m.delivered < m.seq && m.publishedAt == m.now {
		return
	}
	m.publishedAt = m.now
	base := m.sent
	if urgent {
		for _, p := range m.peers {
			base = min(base, p.heard)
		}
	}
	m.compact()
	m.seq++
	data := m.encode(m.probing, base)
	m.sent, m.freed, m.news, m.probing, m.answering = m.serial, m.freed[:0], false, false, false

	others := probeRoutes
	if slices.Contains(m.routes, m.route) {
		m.world.Publish(m.route, data)
		others--
		if !urgent {
			return
		}
	}
	for range m.routes {
		m.turn++
		if addr := m.routes[m.turn%len(m.routes)]; addr != m.route {
			m.world.Publish(addr, data)
			others--
			if others == 0 {
				return
			}
		}
	}
}
