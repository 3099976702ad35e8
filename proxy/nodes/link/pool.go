package link

import (
	"context"
	"time"

	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// Pool is the shared links of one loop, to which it belongs.
type Pool struct {
	ctx    context.Context // ends the dials
	loop   *reactor.Loop
	nodes  *nodes.Cluster
	groups map[nodes.Login]*Group
	ended  func(l *Link, broken bool)
	unheld func(nodes.Login)
}

// NewPool makes an empty pool. Links are dialled when they are first wanted. ended hears of the end of each link before
// its waiters do, and whether the node was at fault. unheld hears when a held group has lost a link, or been refused one.
func NewPool(ctx context.Context, loop *reactor.Loop, cluster *nodes.Cluster, ended func(l *Link, broken bool), unheld func(nodes.Login)) *Pool {
	return &Pool{ctx: ctx, loop: loop, nodes: cluster, groups: map[nodes.Login]*Group{}, ended: ended, unheld: unheld}
}

// Check ends the links that have been idle or silent for too long. Call it several times a second.
func (p *Pool) Check() {
	for login, group := range p.groups {
		for _, l := range group.byAddr {
			l.check(p.loop.Now)
		}
		if group.holders > 0 && p.loop.Now.Sub(group.opened) > reopenAfter {
			group.openAll()
		}
		if group.holders == 0 && len(group.byAddr) == 0 {
			group.retired = true
			delete(p.groups, login)
		}
	}
}

// All yields every link.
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
	login   nodes.Login
	retired bool
	byAddr  map[string]*Link
	// byShard spares the fast path a look-up by address. It follows the shards of view.
	byShard []*Link
	view    *slotmap.Map
	// holders counts the calls of Hold, and opened is when the links that they lacked were last dialled.
	holders int
	opened  time.Time
	// unreachable has the nodes whose last dial failed.
	unreachable map[string]bool
}

// Group finds the group of a login. Keep it only for as long as it is Current.
func (p *Pool) Group(login nodes.Login) *Group {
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
func (g *Group) Login() nodes.Login { return g.login }

// To is the link to a node.
func (g *Group) To(addr string) *Link {
	l := g.byAddr[addr]
	if l == nil {
		l = &Link{group: g, addr: addr, created: g.pool.loop.Now, heard: g.pool.loop.Now}
		g.byAddr[addr] = l
		go l.connect()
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

func (g *Group) forget(l *Link) {
	delete(g.byAddr, l.addr)
	g.view = nil
}
