package link

import (
	"errors"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

const (
	// privateShare is the part of a node's maxclients that one proxy's private links may take: one in so many.
	privateShare = 8
	// leastPrivate links are allowed to each loop however low maxclients is.
	leastPrivate = 4
	// privateIdleLife is how long a link that has been given back waits for its next user. Beyond the first keptIdle to
	// a node, it waits only for surplusLife.
	privateIdleLife, surplusLife = 30 * time.Second, 250 * time.Millisecond
	keptIdle                     = 8
	// takeBackAfter is how long a client may leave its link unused while others queue for one.
	takeBackAfter = time.Second
)

var (
	unwatch      = resp.AppendCommand(nil, resp.Command("UNWATCH"))
	errTakenBack = errors.New("the link was unused while other clients waited for one")
)

// Private is links that carry only one client's requests, at most one to each node. It belongs to its pool's loop.
type Private struct {
	// Watching says that the links may have a WATCH, which Release has to end.
	Watching bool

	pool  *Pool
	login Login
	links []*Link
}

// privateLinks is a pool's private links to one node.
type privateLinks struct {
	all []*Link
	// idle have no owner. The last has been given back most recently.
	idle []*Link
	// queue has those who wait for a link. Each reports whether it still did.
	queue []func() bool
}

// Private makes an empty set of links. It must be released.
func (p *Pool) Private(login Login) *Private { return &Private{pool: p, login: login} }

// Has is the link that To has last given for a node, or nil if that has ended.
func (p *Private) Has(addr string) *Link {
	for _, l := range p.links {
		if l.addr == addr && !l.closed {
			return l
		}
	}
	return nil
}

// Broken reports whether one of the links has ended, and with it whatever state it had.
func (p *Private) Broken() bool {
	return slices.ContainsFunc(p.links, func(l *Link) bool { return l.closed && l.answered })
}

// To is the link to a node. If the node has as many private links as it may, To returns nil, and calls again when it
// is worth asking once more.
func (p *Private) To(addr string, again func() bool) *Link {
	if l := p.Has(addr); l != nil {
		return l
	}
	node := p.pool.private[addr]
	if node == nil {
		node = &privateLinks{}
		p.pool.private[addr] = node
	}
	l := node.take(p.login)
	if l == nil && len(node.all) >= p.pool.mostPrivate() {
		if len(node.idle) == 0 {
			node.queue = append(node.queue, again)
			return nil
		}
		node.idle[0].Failed(errIdle) // it has another login
	}
	if l == nil {
		l = p.pool.dial(addr, p.login)
		node.all = append(node.all, l)
	}
	l.answered = false
	p.links = append(slices.DeleteFunc(p.links, func(l *Link) bool { return l.closed && !l.answered }), l)
	return l
}

func (n *privateLinks) take(login Login) *Link {
	for i, l := range slices.Backward(n.idle) {
		if l.login == login {
			n.idle = slices.Delete(n.idle, i, i+1)
			return l
		}
	}
	return nil
}

// Release gives the links back. It may be called more than once, and on nil.
func (p *Private) Release() {
	if p == nil {
		return
	}
	links := p.links
	p.links = nil
	for _, l := range links {
		switch {
		case l.closed:
		case l.Busy(): // with a request that was given up, and may block
			l.Failed(errIdle)
		default:
			if p.Watching {
				l.Send(Sending{Waiter: discard{}}, unwatch)
			}
			node := p.pool.private[l.addr]
			node.idle = append(node.idle, l)
			node.serveQueue()
		}
	}
}

// discard is a Waiter that wants no reply.
type discard struct{}

func (discard) Receive([]byte, bool, resp.Error) {}
func (discard) Lost(error)                       {}

func (p *Pool) mostPrivate() int {
	return max(int(p.dialer.topology.Limits().Clients)/privateShare/p.loops, leastPrivate)
}

func (n *privateLinks) serveQueue() {
	for served := false; !served && len(n.queue) > 0; {
		next := n.queue[0]
		n.queue = n.queue[1:]
		served = next()
	}
}

func (n *privateLinks) forget(l *Link) {
	is := func(other *Link) bool { return other == l }
	n.all, n.idle = slices.DeleteFunc(n.all, is), slices.DeleteFunc(n.idle, is)
}

// check ends links that are unused, and gives their places to those who queue.
func (n *privateLinks) check(p *Pool) {
	for _, l := range slices.Clone(n.idle) {
		if !l.Busy() && (l.Silence() > privateIdleLife || len(n.idle) > keptIdle && l.Silence() > surplusLife) {
			l.Failed(errIdle)
		}
	}
	wanted := len(n.queue)
	for _, l := range slices.Clone(n.all) {
		if l.Busy() {
			l.check(p.loop.Now)
		} else if wanted > 0 && l.Silence() > takeBackAfter {
			l.Failed(errTakenBack)
			wanted--
		}
	}
	for len(n.queue) > 0 && len(n.all) < p.mostPrivate() {
		n.serveQueue()
	}
}
