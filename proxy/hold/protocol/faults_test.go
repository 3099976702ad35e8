package protocol

import (
	"math/rand/v2"
	"slices"
	"time"
)

type fault int

const (
	killProxy fault = iota
	killAllProxies
	startProxy
	freezeProxy
	loseSubscriptions
	breakLink
	lagLink
	barNode
	moveSlot
	failOver
	crashNode
	freezeNode
	pauseNode
	fillNode
	faults
	// closeIdleLinks lasts for a whole history, so that a fault can meet a link that is being made.
	closeIdleLinks
)

// plan is what one history is made of. Each has a few kinds of fault and command, so that rare pairs of them meet often.
type plan struct {
	latency time.Duration
	keys    int
	kinds   []kind
	faults  []fault
	lossy   bool
	// strikes is how many faults are still to come, at one in strikeEvery of the nodes' steps.
	strikes, strikeEvery int
	// outOfReach counts those that may keep a node from one proxy and not from another.
	outOfReach int
	moving     int

	stuck     []func()
	deadlines []*attempt
	timeouts  []func() (over bool)
}

// maxEvents is far more than any history needs.
const maxEvents = 300_000

// focus names the faults and commands of a history, where they are not to be drawn.
type focus struct {
	faults []fault
	kinds  []kind
}

func simulate(seed uint64, on focus, without rule, verbose bool) *sim {
	s := &sim{Rand: rand.New(rand.NewPCG(seed, 0)), without: without, verbose: verbose}
	s.latency, s.keys, s.lossy = []time.Duration{ms / 5, ms, 3 * ms}[s.IntN(3)], 3+s.IntN(simKeys-2), s.chance(6)
	s.strikes, s.strikeEvery = 1+s.IntN(6), 3+s.IntN(40)
	for range 1 + s.IntN(5) {
		s.kinds = append(s.kinds, kind(s.IntN(int(kinds))))
	}
	s.kinds = append(s.kinds, []kind{exec, mset, transfer}[s.IntN(3)], kind(s.IntN(2)))
	for range 1 + s.IntN(4) {
		s.faults = append(s.faults, fault(s.IntN(int(faults))))
	}
	if s.chance(3) {
		s.faults = append(s.faults, freezeProxy)
	}
	if seed%8 == 7 {
		s.faults = append(s.faults, closeIdleLinks)
	}
	if on.kinds != nil {
		s.faults, s.kinds = on.faults, on.kinds
	}
	for i := range simNodes {
		s.nodes = append(s.nodes, &simNode{addr: string(rune('A' + i))})
	}
	for slot := range s.owner {
		s.owner[slot] = s.nodes[slot%(simNodes-1)]
	}
	clients := 2 + s.IntN(3)
	for range 3 {
		s.startProxy().addClients(clients, 12/clients)
	}

	for s.watch(); len(s.events) > 0 && s.failure == ""; {
		if s.step(); s.now > 5*time.Minute || s.seq > maxEvents {
			s.failf("the proxies never come to rest")
		}
	}
	s.check()
	return s
}

// watch ends commands at their deadlines, for as long as anything else happens.
func (s *sim) watch() {
	s.deadlines = slices.DeleteFunc(s.deadlines, func(d *attempt) bool {
		if s.now >= d.deadline {
			d.p.do(d.expire)
		}
		return d.over || d.hold.Owner != d || !d.p.alive
	})
	s.timeouts = slices.DeleteFunc(s.timeouts, func(over func() bool) bool { return over() })
	if len(s.events)+len(s.deadlines) > 0 {
		s.after(250*ms, s.watch)
	}
}

func (s *sim) living() []*simProxy {
	return slices.DeleteFunc(slices.Clone(s.proxies), func(p *simProxy) bool { return !p.alive })
}

// lasting undoes a fault after a while: often so soon that nobody notices, and often only after a cut-off.
func (s *sim) lasting(undo func()) {
	s.after(s.upTo([]time.Duration{20 * s.latency, time.Second, 5 * time.Second, 5 * time.Second, 12 * time.Second}[s.IntN(5)]), func() {
		undo()
		s.thaw()
		s.stir()
	})
}

// stir brings more commands, since the others may all be waiting or over.
func (s *sim) stir() {
	for _, p := range s.living() {
		p.addClients(1, 2)
	}
}

// strike may cause a fault, just after a node has served a proxy.
func (s *sim) strike(p *simProxy, l *simLink) {
	if s.strikes == 0 || !s.chance(s.strikeEvery) {
		return
	}
	s.strikes--
	s.after(s.upTo(s.latency), func() {
		if living := s.living(); len(living) > 0 && (!p.alive || s.chance(3)) {
			p = living[s.IntN(len(living))]
		}
		f, node := s.faults[s.IntN(len(s.faults))], s.nodes[s.IntN(simNodes)]
		s.logf("FAULT %d at %v or %s", f, p, node.addr)
		s.hurtProxy(f, p, l, node)
		s.hurtNode(f, node)
	})
}

func (s *sim) replace(p *simProxy) {
	if p.alive {
		p.kill()
		s.lasting(func() { s.startProxy().addClients(2, 3) })
	}
}

func (s *sim) hurtProxy(f fault, p *simProxy, l *simLink, node *simNode) {
	if len(p.links) > 0 && (l.proxy != p || s.chance(2)) {
		l = p.links[s.IntN(len(p.links))]
	}
	switch f {
	case killProxy:
		s.replace(p)
	case killAllProxies:
		for _, p := range s.living() {
			s.replace(p)
		}
	case startProxy:
		s.startProxy().addClients(2, 3)
	case freezeProxy:
		p.frozen = p.alive
		s.lasting(func() { p.frozen = false })
		s.after(CutOffAfter+s.upTo(300*ms), s.stir)
	case loseSubscriptions:
		for _, l := range p.links {
			if l.subscribed && !s.chance(4) {
				l.subscribed = false
				s.lasting(func() { l.subscribed = true })
			}
		}
	case breakLink:
		if s.chance(2) {
			l.kill()
		} else {
			l.lagUntil = s.now + s.upTo(100*s.latency)
			l.proxy.do(l.close)
		}
	case lagLink:
		if s.moving == 0 {
			s.outOfReach++
			l.lagUntil = s.now + s.upTo([]time.Duration{100 * ms, 5 * time.Second}[s.IntN(2)])
			s.after(l.lagUntil-s.now+time.Second, func() { s.outOfReach-- })
		}
	case barNode:
		if s.moving == 0 && p.barred == nil {
			s.outOfReach++
			p.barred = node
			for _, l := range slices.Clone(node.links) {
				if l.proxy == p {
					l.kill()
				}
			}
			s.lasting(func() {
				p.barred = nil
				s.after(time.Second, func() { s.outOfReach-- })
			})
		}
	default:
	}
}

func (s *sim) hurtNode(f fault, node *simNode) {
	well := func(n *simNode) bool { return !n.down && !n.frozen }
	target, slot := s.nodes[s.IntN(simNodes)], s.IntN(simSlots)
	free := well(target) && s.outOfReach == 0
	switch f {
	case moveSlot:
		if free && well(s.owner[slot]) && target != s.owner[slot] && s.importing[slot] == nil {
			s.importing[slot] = target
			s.moving++
			s.after(s.upTo([]time.Duration{1, 10 * s.latency, time.Second}[s.IntN(3)]), func() {
				if s.importing[slot] = nil; well(target) && well(s.owner[slot]) {
					s.owner[slot] = target
				}
				s.moved()
			})
		}
	case failOver:
		if free && well(node) && !node.paused {
			node.paused = true
			s.moving++
			s.after(s.upTo(200*ms), func() {
				if node.paused = false; well(target) {
					s.promote(node, target)
				}
				s.moved()
			})
		}
	case crashNode:
		if well(node) && s.moving == 0 {
			node.down = true
			for _, l := range slices.Clone(node.links) {
				l.kill()
			}
			s.lasting(func() {
				if well(target) && s.outOfReach == 0 && s.moving == 0 {
					s.moving++
					s.promote(node, target)
					s.moved()
				}
				s.lasting(func() { node.down = false })
			})
		}
	case freezeNode:
		if well(node) && s.moving == 0 {
			node.frozen = true
			s.lasting(func() { node.frozen = false })
		}
	case pauseNode:
		node.paused = true
		s.lasting(func() { node.paused = false })
	case fillNode:
		node.full = true
		s.lasting(func() { node.full = false })
	default:
	}
}

func (s *sim) promote(from, to *simNode) {
	for slot, owner := range s.owner {
		if owner == from && s.importing[slot] == nil {
			s.owner[slot] = to
		}
	}
}

func (s *sim) moved() {
	s.logf("owners are %s%s%s%s%s", s.owner[0].addr, s.owner[1].addr, s.owner[2].addr, s.owner[3].addr, s.owner[4].addr)
	s.after(500*ms, func() { s.moving-- })
	s.thaw()
	s.stir()
	for _, p := range s.living() {
		p.after(s.upTo(500*ms), p.refresh)
	}
}
