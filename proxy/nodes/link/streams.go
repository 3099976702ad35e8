package link

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// mostStreams bounds the borrowed streams to one node, over all logins, and likewise the idle ones.
	mostStreams    = 48
	streamIdleLife = 30 * time.Second
)

// streams knows every stream, and keeps those that are idle.
type streams struct {
	mu   sync.Mutex
	open map[*Stream]struct{}
	idle map[string][]*Stream // by address, the longest idle first
	lent map[string]*semaphore.Weighted
}

func newStreams() streams {
	return streams{open: map[*Stream]struct{}{}, idle: map[string][]*Stream{}, lent: map[string]*semaphore.Weighted{}}
}

// Borrow lends a stream, which is closed if ctx ends first. It waits while the node has many. Give it back with Release,
// or Close it.
func (d *Dialer) Borrow(ctx context.Context, addr string, login Login) (*Stream, error) {
	lent := d.streams.lentTo(addr)
	if lent.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	conn := d.streams.take(addr, login)
	for ; conn != nil && !conn.quiet(); conn = d.streams.take(addr, login) {
		conn.Close()
	}
	if conn == nil {
		var err error
		if conn, err = d.Open(ctx, addr, login); err != nil {
			lent.Release(1)
			return nil, err
		}
	}
	conn.lent.Store(lent)
	if err := conn.Bind(ctx); err != nil {
		conn.Release()
		return nil, err
	}
	return conn, nil
}

// Bind makes a borrowed link that of a context, in place of any earlier one. It asks the context's fence, and closes the
// link when the context ends. No reply may be outstanding.
func (c *Stream) Bind(ctx context.Context) error {
	if err := askFence(ctx, c.addr); err != nil {
		return err
	}
	if c.unbind != nil && (!c.unbind() || !c.quiet()) {
		c.Close()
		return NotSent(c.addr, net.ErrClosed)
	}
	c.unbind = context.AfterFunc(ctx, c.Close)
	return nil
}

func (p *streams) lentTo(addr string) *semaphore.Weighted {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lent[addr] == nil {
		p.lent[addr] = semaphore.NewWeighted(mostStreams)
	}
	return p.lent[addr]
}

func (c *Stream) giveBack() {
	if lent := c.lent.Swap(nil); lent != nil {
		lent.Release(1)
	}
}

// Release gives a link back for others to use, and does nothing to a closed one. Every reply must have been read, and
// no state left on it: no WATCH, MULTI, ASKING, tracking or subscription.
func (c *Stream) Release() {
	if c.unbind != nil && !c.unbind() || c.Buffered() > 0 || c.out.Buffered() > 0 {
		c.Close()
		return
	}
	c.unbind = nil
	c.giveBack()
	c.dialer.streams.put(c)
}

// Streams is the number of streams that are open.
func (d *Dialer) Streams() int {
	d.streams.mu.Lock()
	defer d.streams.mu.Unlock()
	return len(d.streams.open)
}

func (p *streams) add(conn *Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open[conn] = struct{}{}
}

func (p *streams) take(addr string, login Login) *Stream {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range slices.Backward(p.idle[addr]) {
		if conn.login == login {
			p.unlist(conn)
			return conn
		}
	}
	return nil
}

// put makes a link idle, and closes the longest idle one if there are too many.
func (p *streams) put(conn *Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, open := p.open[conn]; !open {
		return
	}
	if idle := p.idle[conn.addr]; len(idle) == mostStreams {
		p.close(idle[0])
	}
	conn.idleSince = time.Now()
	p.idle[conn.addr] = append(p.idle[conn.addr], conn)
}

func (p *streams) remove(conn *Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forget(conn)
}

func (p *streams) closeWhere(doomed func(*Stream) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.open {
		if doomed(conn) {
			p.close(conn)
		}
	}
}

// close, forget and unlist need mu.
func (p *streams) close(conn *Stream) {
	p.forget(conn)
	_ = conn.tcp.Close()
}

func (p *streams) forget(conn *Stream) {
	delete(p.open, conn)
	p.unlist(conn)
}

// unlist takes a link off the idle list, if it is there.
func (p *streams) unlist(conn *Stream) {
	if conn.idleSince.IsZero() {
		return
	}
	conn.idleSince = time.Time{}
	p.idle[conn.addr] = slices.DeleteFunc(p.idle[conn.addr], func(other *Stream) bool { return other == conn })
	if len(p.idle[conn.addr]) == 0 {
		delete(p.idle, conn.addr)
	}
}
