package link

import (
	"context"
	"time"

	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/slotmap"
)

// Pool is the links of one loop, to which it belongs.
type Pool struct {
	ctx    context.Context // ends the dials
	loop   *reactor.Loop
	loops  int
	dialer *Dialer
	groups map[Login]*Group
	// private is by address.
	private map[string]*privateLinks
	// suspects is by address.
	suspects map[string]bool
	Events
	scratch [smallCommand]byte
}

// Events is how a pool tells its owner of links that have ended.
type Events struct {
	// Ended hears of the end of each link before its waiters do, and whether the node was at fault.
	Ended func(l *Link, broken bool)
	// Unpinned hears when a pinned group has lost a link, or been refused one.
	Unpinned func(Login)
}

// NewPool makes an empty pool, for one of so many loops. Links are dialled when they are first wanted.
func NewPool(ctx context.Context, loop *reactor.Loop, loops int, dialer *Dialer, events Events) *Pool {
	return &Pool{ctx: ctx, loop: loop, loops: loops, dialer: dialer, Events: events, groups: map[Login]*Group{}, suspects: map[string]bool{}, private: map[string]*privateLinks{}}
}

func (p *Pool) dial(addr string, login Login) *Link {
	l := &Link{pool: p, login: login, addr: addr, created: p.loop.Now, heard: p.loop.Now}
	go l.connect(p.dialer.losses(addr, login))
	return l
}

func (p *Pool) forget(l *Link) {
	if g := l.group; g != nil {
		delete(g.byAddr, l.addr)
		g.view = nil
	} else {
		p.private[l.addr].forget(l)
	}
}

// Suspects reports whether the last check has found a shared link to the node silent for too long.
func (p *Pool) Suspects(addr string) bool { return len(p.suspects) > 0 && p.suspects[addr] }

// PrivateLinks counts the private links.
func (p *Pool) PrivateLinks() (count int) {
	for _, node := range p.private {
		count += len(node.all)
	}
	return count
}

// Check ends the links that have been idle or silent for too long. Call it several times a second.
func (p *Pool) Check() {
	for addr, node := range p.private {
		node.check(p)
		if len(node.all) == 0 {
			delete(p.private, addr)
		}
	}
	clear(p.suspects)
	for login, group := range p.groups {
		for _, l := range group.byAddr {
			l.check(p.loop.Now)
			if l.suspect {
				p.suspects[l.addr] = true
			}
		}
		if group.pins > 0 && p.loop.Now.Sub(group.opened) > reopenAfter {
			group.openAll()
		}
		if group.pins == 0 && len(group.byAddr) == 0 {
			group.retired = true
			delete(p.groups, login)
		}
	}
}

// All yields every shared link.
func (p *Pool) All(yield func(*Link) bool) {
	for _, group := range p.groups {
		for _, l := range group.byAddr {
			if !yield(l) {
				return
			}
		}
	}
}

// Group is the links of one login, at most one to each node.
type Group struct {
	pool    *Pool
	login   Login
	retired bool
	byAddr  map[string]*Link
	// byShard spares the fast path a look-up by address. It follows the shards of view.
	byShard []*Link
	view    *slotmap.Map
	// pins counts the calls of Pin, and opened is when the links that they lacked were last dialled.
	pins   int
	opened time.Time
	// unreachable has the nodes whose last dial failed.
	unreachable map[string]bool
}

// Group finds the group of a login. Keep it only for as long as it is Current.
func (p *Pool) Group(login Login) *Group {
	group := p.groups[login]
	if group == nil {
		group = &Group{pool: p, login: login, byAddr: map[string]*Link{}, unreachable: map[string]bool{}}
		p.groups[login] = group
	}
	return group
}

// Current reports whether the group may still be used. It may be called on nil.
func (g *Group) Current() bool { return g != nil && !g.retired }

// Login is what the group's links are logged in as.
func (g *Group) Login() Login { return g.login }

// To is the link to a node.
func (g *Group) To(addr string) *Link {
	l := g.byAddr[addr]
	if l == nil {
		l = g.pool.dial(addr, g.login)
		l.group, g.byAddr[addr] = g, l
	}
	return l
}

// Primary is the link to the primary of one of m's shards.
func (g *Group) Primary(m *slotmap.Map, shard int) *Link {
	if g.view != m {
		g.view, g.byShard = m, make([]*Link, len(m.Shards()))
	}
	if g.byShard[shard] == nil {
		g.byShard[shard] = g.To(m.Shards()[shard].Primary.Addr)
	}
	return g.byShard[shard]
}
