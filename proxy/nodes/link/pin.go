package link

import (
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

const (
	// pingAfter keeps a pinned link within a node's timeout for idle clients.
	pingAfter = time.Second
	// reopenAfter is the pause between dials of a node that a pinned group cannot reach.
	reopenAfter = time.Second
	// openPatience is how long a login waits for its first link to a node.
	openPatience = 500 * time.Millisecond
)

// ping needs no right, unlike PING.
var ping = resp.AppendCommand(nil, resp.Command("HELLO"))

// Pin keeps a link open to every primary until Unpin. Redis checks a password only at login, so these links go on
// working when it is changed, as a client's own connection would. A node closes them when their user is deleted.
func (g *Group) Pin() {
	g.pins++
	g.openAll()
}

// Unpin undoes one Pin.
func (g *Group) Unpin() { g.pins-- }

// Opening reports whether a link that Pin has asked for is still worth waiting for.
func (g *Group) Opening() bool {
	for addr, l := range g.byAddr {
		if !g.unreachable[addr] && l.socket == nil && g.pool.loop.Now.Sub(l.created) < openPatience {
			return true
		}
	}
	return false
}

func (g *Group) openAll() {
	g.opened = g.pool.loop.Now
	for _, shard := range g.pool.dialer.topology.Map().Shards() {
		g.To(shard.Primary.Addr)
	}
}

// lostPinned deals with the end of a pinned group's link.
func (g *Group) lostPinned(l *Link, refused bool) {
	switch {
	case l.socket != nil:
		g.opened = time.Time{}
		g.pool.Unpinned(g.login)
	case refused:
		g.pool.Unpinned(g.login)
	default:
		g.unreachable[l.addr] = true
	}
}

// keepAlive is for an idle link that is pinned. One that sent no password needs none to be opened again.
func (l *Link) keepAlive(silence time.Duration) {
	if silence > pingAfter && l.Ready() && l.login.Identity.User != "" {
		l.Send(Sending{Waiter: discard{}}, ping)
	}
}

func (l *Link) pinned() bool { return l.group != nil && l.group.pins > 0 }
