package harness

import (
	"bytes"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Relay passes TCP connections on to a server, and breaks them on demand.
// "Requests" flow to the server, and "replies" from it.
type Relay struct {
	// Addr is where it listens.
	Addr string

	target   string
	listener net.Listener
	pumps    sync.WaitGroup

	mu      sync.Mutex
	resumed *sync.Cond
	links   map[*relayed]bool
	held    bool
	closed  bool
	trap    *trap
	filter  func(request []byte) bool
}

// A relayed connection's fields, other than its sockets, are guarded by the Relay's mu.
type relayed struct {
	client, server net.Conn
	// trap is set once the connection has carried the trap's marker.
	trap *trap
	cut  bool
}

type trap struct {
	marker  []byte
	passing int // how many more reply bytes get through
	hold    bool
	sprung  chan struct{}
}

// StartRelay starts a relay to target on a free port.
func StartRelay(t testing.TB, target string) *Relay {
	t.Helper()
	return startRelay(t, FreeAddr(t), target)
}

// RelayHost is where Cluster.Relay's relays listen.
const RelayHost = "127.0.0.2"

// Relay puts a relay before each node, on the node's own port at RelayHost, and
// has the nodes announce that as their host name. A proxy started afterwards,
// with a relay's Addr as its seed, reaches the nodes only through the relays;
// the cluster bus, replication and Node.Client go round them.
func (c *Cluster) Relay(t testing.TB) map[*Node]*Relay {
	t.Helper()
	relays := map[*Node]*Relay{}
	for _, n := range c.Nodes {
		relays[n] = startRelay(t, net.JoinHostPort(RelayHost, strconv.Itoa(n.Port())), n.Addr())
	}
	c.AnnounceHostname(t, RelayHost)
	return relays
}

// AnnounceHostname makes all nodes name one another by host, in redirects too.
func (c *Cluster) AnnounceHostname(t testing.TB, host string) {
	t.Helper()
	c.Each(t, "CONFIG", "SET", "cluster-announce-hostname", host, "cluster-preferred-endpoint-type", "hostname",
		"cluster-ping-interval", 100)
	for _, n := range c.Nodes {
		Until(t, n.Addr()+" knows all host names", func() bool {
			return strings.Count(fmt.Sprint(On(t, n, "CLUSTER", "NODES")), ","+host) == len(c.Nodes)
		})
	}
	c.Each(t, "CONFIG", "SET", "cluster-ping-interval", 0)
}

func startRelay(t testing.TB, addr, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	must(t, err)
	r := &Relay{Addr: addr, target: target, listener: listener, links: map[*relayed]bool{}}
	r.resumed = sync.NewCond(&r.mu)
	r.pumps.Go(r.accept)
	t.Cleanup(r.Close)
	return r
}

// Close cuts all connections, and refuses new ones.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.Cut()
	r.pumps.Wait()
}

// Cut closes all connections. New ones are still accepted.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for link := range r.links {
		r.cutLocked(link)
	}
}

func (r *Relay) cutLocked(link *relayed) {
	link.cut = true
	_, _ = link.client.Close(), link.server.Close()
	delete(r.links, link)
	r.resumed.Broadcast()
}

// Connections is the number of open connections.
func (r *Relay) Connections() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.links)
}

// Hold stops all bytes, both ways, until Release.
func (r *Relay) Hold() { r.setHeld(true) }

// Release undoes Hold and HoldReply.
func (r *Relay) Release() { r.setHeld(false) }

func (r *Relay) setHeld(held bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = held
	r.resumed.Broadcast()
}

// CutReply waits for the next request that contains marker, and passes it on.
// Of what the server then sends on that connection, it lets the first `after`
// bytes through, cuts that connection, and closes the channel.
func (r *Relay) CutReply(marker string, after int) <-chan struct{} {
	return r.setTrap(&trap{marker: []byte(marker), passing: after})
}

// HoldReply is like CutReply, but holds the whole relay instead of cutting.
func (r *Relay) HoldReply(marker string, after int) <-chan struct{} {
	return r.setTrap(&trap{marker: []byte(marker), passing: after, hold: true})
}

// Filter shows pass each piece of a request before the server gets it, and drops the piece if it reports false. It may
// block, which holds up that connection alone. A nil pass removes the filter.
func (r *Relay) Filter(pass func(request []byte) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.filter = pass
}

func (r *Relay) setTrap(trap *trap) <-chan struct{} {
	trap.sprung = make(chan struct{})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trap = trap
	return trap.sprung
}

func (r *Relay) accept() {
	for {
		client, err := r.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", r.target)
		if err != nil {
			_ = client.Close()
			continue
		}
		link := &relayed{client: client, server: server}
		r.mu.Lock()
		r.links[link] = true
		if r.closed {
			r.cutLocked(link)
		}
		r.mu.Unlock()
		r.pumps.Go(func() { r.pump(link, client, r.passRequests) })
		r.pumps.Go(func() { r.pump(link, server, r.passReplies) })
	}
}

func (r *Relay) pump(link *relayed, from net.Conn, pass func(*relayed, []byte) bool) {
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if err != nil || !pass(link, buf[:n]) {
			break
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cutLocked(link)
}

func (r *Relay) write(link *relayed, to net.Conn, data []byte) bool {
	r.mu.Lock()
	for r.held && !link.cut {
		r.resumed.Wait()
	}
	r.mu.Unlock()
	_, err := to.Write(data)
	return err == nil
}

func (r *Relay) passRequests(link *relayed, data []byte) bool {
	r.mu.Lock()
	if r.trap != nil && bytes.Contains(data, r.trap.marker) {
		link.trap, r.trap = r.trap, nil
	}
	pass := r.filter
	r.mu.Unlock()
	return pass != nil && !pass(data) || r.write(link, link.server, data)
}

func (r *Relay) passReplies(link *relayed, data []byte) bool {
	r.mu.Lock()
	trap := link.trap
	springs := trap != nil && len(data) > trap.passing
	if springs {
		link.trap = nil
	} else if trap != nil {
		trap.passing -= len(data)
	}
	r.mu.Unlock()
	if !springs {
		return r.write(link, link.client, data)
	}
	r.write(link, link.client, data[:trap.passing])
	if trap.hold {
		r.Hold()
	}
	close(trap.sprung)
	return trap.hold && r.write(link, link.client, data[trap.passing:])
}

// Await waits for a channel such as CutReply's to be closed.
func Await(t testing.TB, what string, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(Patience):
		t.Fatalf("waited in vain until %s", what)
	}
}
