package protocol

import (
	"fmt"
	"slices"
	"time"

	"github.com/bitspan/bitspan/proxy/hold/table"
)

// The simulated proxy: a real Machine, and models of the driver and of the links that carry clients' commands.

const simTimeout = 8 * time.Second

// ruleVouch is the driver's: a new link is used only once its node's session has answered a later PING.
const ruleVouch = rules

type simProxy struct {
	s             *sim
	m             *Machine
	id            uint64
	alive, frozen bool
	// barred is a node that refuses the proxy's dials.
	barred   *simNode
	owner    [simSlots]*simNode
	links    []*simLink
	sessions [simNodes]*simSession
	data     [simNodes]*dataLink
	ticking  bool
	clients  int
}

type simSession struct {
	control, commit, publish *simLink
	ready                    int
}

type dataLink struct {
	*simLink
	named, vouching, ready bool
	held                   []func(*simLink)
}

func (p *simProxy) String() string { return fmt.Sprint("P", p.id) }

func (s *sim) startProxy() *simProxy {
	p := &simProxy{s: s, id: uint64(len(s.proxies) + 1), alive: true}
	s.proxies = append(s.proxies, p)
	s.logf("%v starts", p)
	p.m = New(p.id, simSlots, p)
	p.m.without = s.without
	p.do(p.refresh)
	return p
}

func (p *simProxy) refresh() {
	p.owner = p.s.owner
	var all []string
	for _, n := range p.s.nodes {
		all = append(all, n.addr)
	}
	p.m.SetNodes(all)
	p.reroute()
}

func (p *simProxy) reroute() {
	var routes []string
	for i, session := range p.sessions {
		if session != nil && session.ready == 2 && slices.Contains(p.owner[:], p.s.nodes[i]) {
			routes = append(routes, p.s.nodes[i].addr)
		}
	}
	p.m.SetRoutes(routes)
}

func (p *simProxy) do(f func()) {
	switch {
	case !p.alive:
	case p.frozen:
		p.s.stuck = append(p.s.stuck, func() { p.do(f) })
	default:
		f()
	}
}

func (p *simProxy) after(d time.Duration, f func()) { p.s.after(d, func() { p.do(f) }) }

func (p *simProxy) kill() {
	p.alive, p.frozen = false, false
	for _, l := range slices.Clone(p.links) {
		if p.s.chance(3) { // it had yet to write to this link
			l.kill()
		}
		l.close()
	}
	p.s.thaw()
}

func (p *simProxy) tick() {
	p.ticking = false
	p.m.Tick(TickEvery)
	for _, l := range slices.Clone(p.links) {
		if len(l.lost) > 0 && p.s.now-l.heardAt > simTimeout {
			l.close()
		}
	}
}

func (p *simProxy) Wake() {
	p.after(p.s.upTo(p.s.latency), func() {
		if p.m.Flush(); !p.ticking && !p.m.Idle() {
			p.ticking = true
			p.after(TickEvery, p.tick)
		}
	})
}

func (p *simProxy) Owner(slot int) string {
	if p.owner[slot] == nil {
		return ""
	}
	return p.owner[slot].addr
}

func (p *simProxy) Touched(table.Claim, int32) {}
func (p *simProxy) Drain(*table.Entry)         {}
func (p *simProxy) Wrote(table.Claim)          {}

func (p *simProxy) Done(h *Hold, err error) {
	if a, ok := h.Owner.(*attempt); ok {
		p.after(p.s.upTo(p.s.latency), func() { a.wake(err) })
	}
}

func (p *simProxy) Dial(addr string, number uint64) {
	node, i := p.s.nodeAt(addr), addr[0]-'A'
	session := &simSession{}
	p.sessions[i] = session
	ready := func() {
		if session.ready++; session.ready == 2 {
			p.s.logf("%v connected to %s", p, addr)
			session.control.put(&session.control.up, false, func() { session.control.subscribed = true })
			p.m.Connected(addr)
			p.reroute()
		}
	}
	ended := func() {
		if p.sessions[i] != session {
			return
		}
		p.s.logf("%v lost %s", p, addr)
		p.sessions[i] = nil
		p.m.Lost(addr)
		p.reroute()
		session.control.close()
		session.commit.close()
		if session.publish != nil {
			session.publish.close()
		}
		if d := p.data[i]; d != nil && !d.ready && p.s.without != ruleVouch {
			d.close()
		}
	}
	session.control, session.commit = p.dial(node, number, ready, ended), p.dial(node, number, ready, ended)
}

func (p *simProxy) List(addr string, kill []int64) {
	l := p.sessions[addr[0]-'A'].control
	l.call(false, func() func() {
		var links []Link
		for _, other := range slices.Clone(l.node.links) {
			if slices.Contains(kill, other.ID) {
				p.s.logf("%v kills a link of %v on %s", p, other.proxy, addr)
				other.kill()
			} else if other.Proxy != 0 {
				links = append(links, other.Link)
			}
		}
		return func() {
			p.s.logf("%v lists %s: %v", p, addr, links)
			p.m.Listed(addr, links, true)
		}
	}, func() {})
}

func (p *simProxy) Send(r *Request) {
	s, l, o := p.s, p.sessions[r.Addr()[0]-'A'].commit, encodeRequest(r)
	l.call(o.writes, func() func() {
		a := s.serve(l.node, o)
		if s.verbose {
			var stored []string
			for _, f := range o.store {
				stored = append(stored, f.Name+"="+string(f.Value[1:2]))
			}
			s.logf("%v op %d slot %d at %s: store %v remove %v: result %d, %d records", p, o.Op, o.Slot, l.node.addr, stored, o.remove, a.Result, len(a.Records))
		}
		s.strike(p, l)
		return func() {
			p.follow(r.Slot, a)
			p.m.Answered(r, a)
		}
	}, func() { p.m.Answered(r, Answer{Result: Broken}) })
}

func (p *simProxy) follow(slot int, a Answer) {
	if a.Result == Moved {
		p.owner[slot] = p.s.nodeAt(a.Target)
		p.m.change()
		p.m.scansDue = true
		p.after(p.s.upTo(50*ms), p.refresh)
	}
}

func (p *simProxy) Publish(addr string, message []byte) {
	session := p.sessions[addr[0]-'A']
	if session.publish == nil {
		session.publish = p.dial(session.control.node, 0, func() {}, func() { session.publish = nil })
		session.publish.Proxy = 0
	}
	l := session.publish
	l.put(&l.up, true, func() {
		for _, to := range l.node.links {
			if to.subscribed && (!p.s.lossy || !p.s.chance(8)) {
				to.put(&to.down, false, func() { to.proxy.m.Receive(addr, message) })
			}
		}
	})
}

func (p *simProxy) Opened(addr string) {
	p.s.logf("%v opens %s", p, addr)
	p.after(0, func() { p.vouch(p.s.nodeAt(addr)) })
}

func (p *simProxy) vouch(node *simNode) {
	i := node.addr[0] - 'A'
	d := p.data[i]
	if d == nil || !d.named || d.vouching || !p.m.Join(node.addr) {
		return
	}
	d.vouching = true
	ready := func() {
		if d.ready = true; !d.closed {
			for _, send := range d.held {
				send(d.simLink)
			}
			d.held = nil
		}
	}
	if p.s.without == ruleVouch {
		ready()
	} else {
		p.sessions[i].control.call(false, func() func() { return ready }, func() {})
	}
}

// withLink gives use a link for clients' commands, or nil if there is none to be had.
func (p *simProxy) withLink(node *simNode, use func(*simLink)) {
	i := node.addr[0] - 'A'
	if d := p.data[i]; d != nil && d.ready && len(d.lost) == 0 && slices.Contains(p.s.faults, closeIdleLinks) {
		d.close()
	}
	d := p.data[i]
	if d == nil {
		d = &dataLink{}
		p.data[i] = d
		d.simLink = p.dial(node, 0, func() { d.named = true; p.vouch(node) }, func() {
			p.data[i] = nil
			for _, send := range d.held {
				send(nil)
			}
		})
	}
	if d.ready {
		use(d.simLink)
	} else {
		d.held = append(d.held, use)
	}
}
