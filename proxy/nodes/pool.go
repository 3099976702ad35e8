package nodes

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

const (
	// maxIdle bounds the idle links to one node, over all logins.
	maxIdle  = 48
	idleLife = 30 * time.Second
)

// pool knows every private link, and keeps those that are idle.
type pool struct {
	mu   sync.Mutex
	open map[*Conn]struct{}
	idle map[string][]*Conn // by address, the longest idle first
}

func newPool() pool { return pool{open: map[*Conn]struct{}{}, idle: map[string][]*Conn{}} }

// Borrow lends a link, which is closed if ctx ends first. Give it back with Release, or Close it.
func (c *Cluster) Borrow(ctx context.Context, addr string, login Login) (*Conn, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	conn := c.pool.take(addr, login)
	for ; conn != nil && !conn.quiet(); conn = c.pool.take(addr, login) {
		conn.Close()
	}
	if conn == nil {
		var err error
		if conn, err = c.openOnBehalf(ctx, addr, login); err != nil {
			return nil, err
		}
	}
	conn.unbind = context.AfterFunc(ctx, conn.Close)
	return conn, nil
}

// Ask is [Conn.Do] on a borrowed link.
func (c *Cluster) Ask(ctx context.Context, addr string, login Login, commands ...[][]byte) ([]resp.Value, error) {
	conn, err := c.Borrow(ctx, addr, login)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	return conn.Do(commands...)
}

// Release gives a link back for others to use, and does nothing to a closed one. Every reply must have been read, and
// no state left on it: no WATCH, MULTI, ASKING, tracking or subscription.
func (c *Conn) Release() {
	if c.unbind != nil && !c.unbind() || c.Buffered() > 0 || c.out.Buffered() > 0 {
		c.Close()
		return
	}
	c.unbind, c.stream.patient = nil, false
	if surplus := c.cluster.pool.put(c); surplus != nil {
		_ = surplus.tcp.Close()
	}
}

// PrivateLinks is the number of private links that are open.
func (c *Cluster) PrivateLinks() int {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	return len(c.pool.open)
}

func (p *pool) add(conn *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open[conn] = struct{}{}
}

func (p *pool) take(addr string, login Login) *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range slices.Backward(p.idle[addr]) {
		if conn.login == login {
			p.wake(conn)
			return conn
		}
	}
	return nil
}

// put makes a link idle, and returns the one that has to be closed to make room for it, if any.
func (p *pool) put(conn *Conn) (surplus *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, open := p.open[conn]; !open {
		return nil
	}
	if idle := p.idle[conn.addr]; len(idle) == maxIdle {
		surplus = idle[0]
		p.forget(surplus)
	}
	conn.idleSince = time.Now()
	p.idle[conn.addr] = append(p.idle[conn.addr], conn)
	return surplus
}

func (p *pool) remove(conn *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forget(conn)
}

func (p *pool) closeWhere(doomed func(*Conn) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.open {
		if doomed(conn) {
			p.forget(conn)
			_ = conn.tcp.Close()
		}
	}
}

func (p *pool) forget(conn *Conn) {
	delete(p.open, conn)
	p.wake(conn)
}

// wake takes a link off the idle list, if it is there.
func (p *pool) wake(conn *Conn) {
	if conn.idleSince.IsZero() {
		return
	}
	conn.idleSince = time.Time{}
	p.idle[conn.addr] = slices.DeleteFunc(p.idle[conn.addr], func(other *Conn) bool { return other == conn })
	if len(p.idle[conn.addr]) == 0 {
		delete(p.idle, conn.addr)
	}
}
