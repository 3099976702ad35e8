package link

import (
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

const (
	// pingAfter keeps a held link within a node's timeout for idle clients.
	pingAfter = time.Second
	// reopenAfter is the pause between dials of a node that a held group cannot reach.
	reopenAfter = time.Second
	// openPatience is how long a login waits for its first link to a node.
	openPatience = 500 * time.Millisecond
)

// ping needs no right, unlike PING.
var ping = resp.AppendCommand(nil, resp.Command("HELLO"))

// Hold keeps a link open to every primary until Release. Redis checks a password only at login, so these links go on
// working when it is changed, as a client's own connection would. A node closes them when their user is deleted.
func (g *Group) Hold() {
	g.holders++
	g.openAll()
}

// Release undoes one Hold.
func (g *Group) Release() { g.holders-- }

// Opening reports whether a link that Hold has asked for is still worth waiting for.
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
	for _, shard := range g.pool.nodes.Map().Shards() {
		if len(shard.Ranges) > 0 {
			g.To(shard.Primary.Addr)
		}
	}
}

// lostHeld deals with the end of a held group's link.
func (g *Group) lostHeld(l *Link, refused bool) {
	switch {
	case l.socket != nil:
		g.opened = time.Time{}
		g.pool.unheld(g.login)
	case refused:
		g.pool.unheld(g.login)
	default:
		g.unreachable[l.addr] = true
	}
}

// keepAlive is for an idle link that is held. One that sent no password needs none to be opened again.
func (l *Link) keepAlive(silence time.Duration) {
	if silence > pingAfter && l.Ready() && l.group.login.Identity.User != "" {
		l.Send(ignored{}, ping, 0, false)
	}
}

type ignored struct{}

func (ignored) Receive([]byte, bool, resp.Error) {}
func (ignored) Lost(error)                       {}
