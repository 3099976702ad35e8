package protocol

import (
	"slices"
	"time"

	"github.com/bitspan/bitspan/proxy/hold/table"
)

const (
	// joinPatience is how long a silent node delays the use of the others.
	joinPatience = 250 * time.Millisecond
	// dropPatience is how long it delays the dropping of a peer. That is longer, since this proxy must then join it anew.
	dropPatience = time.Second
	maxRedialGap = 500 * time.Millisecond
)

// Link is a link of a proxy, as a node lists it.
type Link struct {
	ID    int64
	Proxy uint64
	// Session is zero for a link that carries clients' commands.
	Session uint64
}

// node is a node of the cluster. A proxy joins it in three steps:
//
//  1. It opens the links of a session under its name, and lists the node's links. Of two proxies that do so, at least one
//     sees the other.
//  2. It greets its peers. Once each has answered or has been dropped, the node is met: the proxy knows of every open
//     hold, and will be asked about every later one.
//  3. It scans the node's slots for pending keys that nobody owns. Then the node is open.
type node struct {
	addr    string
	session uint64 // zero between dials
	// wanted is false for a node that SetNodes did not name. It is forgotten with its session.
	wanted, connected bool
	// failures counts the dials that have failed in a row. retryAt is when to dial, list or scan again.
	failures int
	retryAt  time.Duration

	// listing is the step at which the outstanding list was asked for, and listedAt that of the latest answered one.
	listing, listedAt uint64
	links             []Link
	// askedAt is when the wait for a dial or a list began.
	askedAt time.Duration
	// joinedAt is the step from which a list counts for joining.
	joinedAt uint64
	// greetSeq is the message that the peers must answer.
	greetSeq uint64
	// metAt and openAt are steps, or zero.
	metAt, openAt uint64
	// visitedAt is the step of the last appendOwners that met it.
	visitedAt uint64
	// scans counts those in flight. owesScan says that a slot of the node must be scanned before it opens.
	scans    int
	owesScan bool

	// requests counts those in flight. answeredAt is the latest sign of progress, or when the wait for one began.
	requests   int
	answeredAt time.Duration
	probing    bool
}

type scanNeed uint8

const (
	scanned scanNeed = iota
	// scanLater is for a slot whose node has refused. It serves no keys either, but must take other commands.
	scanLater
	scanFirst
)

type membership struct {
	nodes  []*node
	byAddr map[string]*node
	// changed says that review has something to look at.
	changed bool
	// listFrom is the step from which each node is to be listed. No node opens before it has been, from joinFrom on.
	listFrom, joinFrom uint64
	// greetSeq is the latest message that the peers must answer, and greeting says that a node waits for that.
	greetSeq uint64
	greeting bool
	// unsettled counts the asks that are so, and unsettledAt is since when there have been any.
	unsettled   int
	unsettledAt time.Duration

	unscanned []scanNeed
	scansDue  bool
	// scanRound rises when slots need a new scan, and voids those in flight.
	scanRound uint64
	// starting keeps all commands back until the proxy has joined its nodes for the first time.
	starting *ask
}

func (m *Machine) change() {
	m.changed = true
	m.wake()
}

// SetNodes names the nodes of the cluster, replicas too. Call it whenever they or the slots' owners change.
func (m *Machine) SetNodes(addrs []string) {
	for _, n := range m.nodes {
		n.wanted = false
	}
	for _, addr := range addrs {
		m.node(addr).wanted = true
	}
	m.scansDue = true
	m.change()
}

// Join has the proxy join a node now, if it has not, and reports whether new links to it may be used.
func (m *Machine) Join(addr string) (open bool) {
	n := m.node(addr)
	if n.session == 0 {
		n.retryAt = 0
		m.change()
	}
	return n.openAt != 0
}

// Obstructed reports whether admitted commands have kept nodes from opening for a while. None opens while such a command is
// on the keys of a hold that runs, and that hold may be waiting to grow onto the command's keys. So a command that waits
// for a node must give up its keys.
func (m *Machine) Obstructed() bool { return m.unsettled > 0 && m.now-m.unsettledAt >= stallAfter }

// Obstructs reports whether a hold keeps a node from opening.
func (m *Machine) Obstructs(h *Hold, addr string) bool {
	if n := m.byAddr[addr]; n != nil && n.openAt != 0 {
		return false
	}
	unsettled := func(e *table.Entry) bool { return askOf(e).unsettled }
	return slices.ContainsFunc(h.asks, func(a *ask) bool { return m.Table.Rival(&a.Entry, unsettled) != nil })
}

func (m *Machine) node(addr string) *node {
	n := m.byAddr[addr]
	if n == nil {
		n = &node{addr: addr, askedAt: m.now}
		m.byAddr[addr], m.nodes = n, append(m.nodes, n)
		m.change()
	}
	return n
}

// owner is nil for a slot that has none.
func (m *Machine) owner(slot int) *node {
	if addr := m.world.Owner(slot); addr != "" {
		return m.node(addr)
	}
	return nil
}

// Started reports whether the proxy has joined the nodes that answer, for the first time.
func (m *Machine) Started() bool { return m.starting == nil }

// Recheck has the nodes asked which proxies still have links.
func (m *Machine) Recheck() {
	m.listFrom = m.next()
	m.change()
}

// Connected says that a session's links are open and named.
func (m *Machine) Connected(addr string) {
	n := m.byAddr[addr]
	n.connected, n.failures, n.retryAt = true, 0, 0
	m.rejoin(n)
}

func (m *Machine) rejoin(n *node) {
	n.metAt, n.openAt, n.greetSeq, n.joinedAt = 0, 0, 0, m.next()
	// A list of the others shows whether they were lost too.
	m.Recheck()
	m.joinFrom = m.listFrom
}

// Lost says that a dial has failed, or a link of the session has ended. All its links must be closed by then. The proxy
// may have been cut off, and cannot tell.
func (m *Machine) Lost(addr string) {
	n := m.byAddr[addr]
	if n.connected {
		m.rescan(n)
		n.askedAt, n.retryAt = m.now, 0
	} else {
		n.failures++
		n.retryAt = m.now + min(time.Duration(n.failures)*retryAfter, maxRedialGap)
	}
	n.session, n.connected, n.listing, n.listedAt, n.links, n.metAt, n.openAt = 0, false, 0, 0, nil, 0, 0
	if !n.wanted {
		delete(m.byAddr, addr)
		m.nodes = slices.DeleteFunc(m.nodes, func(other *node) bool { return other == n })
	}
	m.change()
}

func (m *Machine) rescan(n *node) {
	for slot := range m.unscanned {
		if m.world.Owner(slot) == n.addr {
			m.unscanned[slot], m.scansDue = scanFirst, true
			m.scanRound++
		}
	}
}

// Listed gives the proxies' links on a node. ok is false if the node refused.
func (m *Machine) Listed(addr string, links []Link, ok bool) {
	n := m.byAddr[addr]
	asked := n.listing
	n.listing = 0
	m.change()
	if !ok {
		n.failures, n.retryAt = 1, m.now+retryAfter
		return
	}
	n.listedAt, n.links, n.failures = asked, links, 0
	for _, l := range links {
		if l.Proxy != m.id {
			m.peer(l.Proxy)
		}
	}
}

// reachable reports whether a node is worth waiting for.
func (m *Machine) reachable(n *node, patience time.Duration) bool {
	return n.failures == 0 && (n.connected && n.listing == 0 || m.now-n.askedAt < patience)
}

// stalled reports whether a transaction should not start on a node.
func (m *Machine) stalled(n *node) bool {
	return n == nil || !n.connected || n.requests > 0 && m.now-n.answeredAt >= stallAfter
}

// stale reports whether a link is of a session that this proxy has lost. A write may still be on its way there.
func (m *Machine) stale(l Link) bool {
	return l.Proxy == m.id && l.Session != 0 && m.obeys(ruleKillOwnLinks) &&
		!slices.ContainsFunc(m.nodes, func(n *node) bool { return n.session == l.Session })
}

// listed reports whether the node has been listed since it was joined, with no stale link left.
func (m *Machine) listed(n *node) bool {
	return n.connected && n.listedAt > n.joinedAt && !slices.ContainsFunc(n.links, m.stale)
}

func (m *Machine) nodesIdle() bool {
	return m.starting == nil && !m.scansDue &&
		!slices.ContainsFunc(m.nodes, func(n *node) bool { return n.openAt == 0 || n.listedAt < m.listFrom })
}

// review takes each node and peer as far as it can go.
func (m *Machine) review() {
	if !m.changed {
		return
	}
	m.changed = false
	for _, p := range slices.Clone(m.peers) {
		m.dropIfGone(p)
	}
	m.greeting = false
	for _, n := range m.nodes {
		m.list(n)
		m.meet(n)
	}
	if m.scan() && (m.unsettled == 0 || !m.obeys(ruleWaitForAdmitted)) {
		m.openNodes()
	}
}

func (m *Machine) list(n *node) {
	switch {
	case m.now < n.retryAt || n.listing != 0:
	case n.session == 0:
		n.session = m.next()
		m.world.Dial(n.addr, n.session)
	case n.connected:
		var kill []int64
		for _, l := range n.links {
			if m.stale(l) || slices.ContainsFunc(m.peers, func(p *peer) bool { return p.cut && p.id == l.Proxy }) {
				kill = append(kill, l.ID)
			}
		}
		if len(kill) > 0 || n.listedAt < m.listFrom {
			n.listing, n.askedAt = m.next(), m.now
			m.world.List(n.addr, kill)
		}
	}
}

// dropIfGone drops a peer that has no link on any node that answers. It can use none of them again without a greeting.
func (m *Machine) dropIfGone(p *peer) {
	gone := func(n *node) bool {
		// A list from before its latest message may be from before it joined.
		fresh := n.listedAt > p.heardAt || n.listedAt > 0 && !m.obeys(ruleFreshList)
		return fresh && !slices.ContainsFunc(n.links, func(l Link) bool { return l.Proxy == p.id }) || p.cut && !m.obeys(ruleCutOff)
	}
	if !slices.ContainsFunc(m.nodes, gone) {
		return
	}
	if slices.ContainsFunc(m.nodes, func(n *node) bool { return !gone(n) && m.reachable(n, dropPatience) }) {
		return
	}
	for _, n := range m.nodes {
		if n.connected && !gone(n) {
			m.rejoin(n)
		}
	}
	m.drop(p)
}

func (m *Machine) meet(n *node) {
	if n.metAt != 0 || !m.listed(n) {
		return
	}
	if n.greetSeq == 0 {
		n.greetSeq, m.greetSeq, m.probing = m.seq+1, m.seq+1, true
	}
	if m.obeys(ruleGreet) && slices.ContainsFunc(m.peers, func(p *peer) bool { return p.ack.echo < n.greetSeq }) {
		m.greeting = true
		return
	}
	n.metAt = m.next()
	m.rescan(n)
}

// scan looks for pending keys where that is due, and reports whether nodes may open: a slot may move to one of them from
// any other, so all that answer must have been listed and scanned.
func (m *Machine) scan() (complete bool) {
	complete = !slices.ContainsFunc(m.nodes, func(n *node) bool {
		return (n.metAt == 0 || n.listedAt < m.joinFrom) && m.reachable(n, joinPatience)
	})
	if !m.scansDue || !m.obeys(ruleScan) {
		m.scansDue = false
		return complete
	}
	m.scansDue = false
	due, first := map[*node][]int{}, map[*node]bool{}
	var (
		n    *node
		addr string
	)
	for slot, need := range m.unscanned {
		if need == scanned {
			continue
		}
		if owner := m.world.Owner(slot); owner != addr {
			n, addr = m.owner(slot), owner
		}
		if n != nil {
			m.scansDue = true
			if need == scanFirst {
				n.openAt, first[n] = 0, true
			}
			if n.metAt != 0 && n.scans == 0 && m.now >= n.retryAt {
				due[n] = append(due[n], slot)
			}
		}
	}
	for _, n := range m.nodes {
		if len(due[n]) > 0 {
			n.scans++
			m.transmit(&Request{Op: Scan, Slots: due[n], scanOf: n, scanRound: m.scanRound}, n)
		}
		n.owesScan = first[n]
		if n.owesScan && m.reachable(n, joinPatience) && (n.requests == 0 || m.now-n.answeredAt < stallAfter) {
			complete = false
		}
	}
	return complete
}

// scanAnswered takes the answer to a Scan, or to the Read of a slot that it could not rule out.
func (m *Machine) scanAnswered(r *Request, a Answer) {
	n, slots := r.scanOf, r.Slots
	n.scans--
	m.change()
	if r.scanRound != m.scanRound {
		return
	}
	if r.Op == Read {
		slots = []int{r.Slot}
		m.adopt(r.Slot, a.Records)
	}
	for _, slot := range slots {
		switch _, doubtful := slices.BinarySearch(a.Slots, slot); {
		case a.Result == OK && doubtful:
			n.scans++
			m.retries = append(m.retries, &Request{Op: Read, Slot: slot, scanOf: n, scanRound: r.scanRound})
		case a.Result == OK:
			m.unscanned[slot] = scanned
		case a.Result != Broken || r.node != n:
			m.unscanned[slot], n.retryAt = min(m.unscanned[slot], scanLater), m.now+retryAfter
		}
	}
}

func (m *Machine) openNodes() {
	for _, n := range m.nodes {
		if n.metAt != 0 && n.openAt == 0 && (!m.scansDue || !n.owesScan) {
			n.openAt = m.next()
			m.world.Wrote(table.Claim{Scope: table.Keyspace})
			m.world.Opened(n.addr)
		}
	}
	if starting := m.starting; starting != nil && len(m.nodes) > 0 {
		m.starting = nil
		m.remove(starting)
	}
}
