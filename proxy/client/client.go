// Package client is what a command's handler may know and change about the client that sent it. It talks to no node.
package client

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// Redis's replies to a client that has to log in first, and to bad arguments.
const (
	ErrNoAuth     = resp.Error("NOAUTH Authentication required.")
	ErrSyntax     = resp.Error("ERR syntax error")
	ErrNotInteger = resp.Error("ERR value is not an integer or out of range")
	ErrNoDatabase = resp.Error("ERR DB index is out of range")
)

// ParseDatabase reads SELECT's argument, for a server with so many databases. It gives the number with ErrNoDatabase too.
func ParseDatabase(number []byte, databases int64) (int, error) {
	switch n, valid := resp.ParseInt(number); {
	case !valid:
		return 0, ErrNotInteger
	case n < math.MinInt32 || n > math.MaxInt32:
		return 0, resp.Error("ERR value is out of range, value must between -2147483648 and 2147483647")
	case n < 0 || n >= databases:
		return int(n), ErrNoDatabase
	default:
		return int(n), nil
	}
}

// ErrReserved refuses a name that is [slotmap.Reserved].
const ErrReserved = resp.Error("ERR names of the form {tag}bitspan:tmp:... are reserved for bitspan's own use")

// Conn is a client's connection. Any goroutine may use it, also after it has closed, and no call blocks.
type Conn interface {
	// Push sends a message that no command asked for. It goes after the replies to forwarded commands that were
	// received before it, and does not wait for a running handler. frame is an encoded array or push, which is copied
	// with its first byte set to suit the client's protocol. A client that lets too many pile up is closed.
	// Simple strings and errors, which MONITOR sends, go as they are.
	Push(frame []byte)
	// Invalidate is Push, but it also goes after the reply of a running handler, unless that one's command blocks.
	// Otherwise the client would cache a reply whose invalidation it has had already.
	Invalidate(frame []byte)
	// InvalidateEarly sends a RESP3 client an invalidation of some keys, or of all if there are none. It goes ahead of
	// the replies that are under way, and again behind each that has one of the keys.
	InvalidateEarly(frame []byte, keys []string)
	// Kill closes the connection now.
	Kill()
}

// Client is one connection to the proxy.
type Client struct {
	Conn
	ID              int64
	Addr, LocalAddr string
	Created         time.Time

	// These belong to the session, which lends them to the one handler that it is waiting for.

	// Login is what the client's commands run under on a node.
	Login link.Login
	// LoggedIn says that Redis has accepted that login.
	LoggedIn bool
	// Subscriptions counts channels, patterns and sharded channels. While it is above 0, the session allows a RESP2
	// client only the commands that Redis does.
	Subscriptions int
	// Watch is the state of WATCH, or nil. The session gives EXEC to its handler while there is one, and releases it
	// after that, at DISCARD, at RESET and at the end.
	Watch    interface{ Release() }
	Tracking Tracking
	// WroteUnder is the map at the client's first write that no WAIT has seen on a replica, or nil if there is none.
	WroteUnder *slotmap.Map
	// Quit makes the session close once it has written the handler's reply.
	Quit     bool
	cleanUps []func()

	// The session keeps these current, for CLIENT LIST.

	LastCommand atomic.Pointer[planner.Command]
	LastActive  atomic.Int64 // Unix seconds
	Queued      atomic.Int64 // commands since MULTI, or -1

	mu      sync.Mutex
	details Details
	unblock context.CancelCauseFunc
}

// Details is what other clients can see of a client.
type Details struct {
	Name, LibName, LibVersion string
	User                      string
	Proto                     resp.Proto
	DB                        int

	Channels, Patterns, ShardChannels int
	Tracking                          TrackingMode
	Monitor                           bool
	// Redirect is the ID of the client that gets this one's invalidations, or 0.
	Redirect int64
}

// Subscribed reports whether the client has any subscription.
func (d Details) Subscribed() bool { return d.Channels+d.Patterns+d.ShardChannels > 0 }

// Details may be called by any goroutine.
func (c *Client) Details() Details {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.details
}

// Update changes the details.
func (c *Client) Update(change func(*Details)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.details)
}

// maxLabel bounds what a client can make the proxy keep about it.
const maxLabel = 4096

// CheckLabel applies Redis's rule to a client's name, library or version. what says which, for the error.
func CheckLabel(what string, label []byte) error {
	switch {
	case slices.ContainsFunc(label, func(c byte) bool { return c < '!' || c > '~' }):
		return resp.Error("ERR " + what + " cannot contain spaces, newlines or special characters.")
	case len(label) > maxLabel:
		return fmt.Errorf("%s can have at most %d bytes", what, maxLabel)
	}
	return nil
}

// CheckName is CheckLabel for a name.
func CheckName(name []byte) error { return CheckLabel("Client names", name) }

// OnReset has cleanUp called once, at RESET or when the client has gone, and never beside one of its handlers. Only a
// handler may call OnReset. cleanUp runs on a goroutine, and may wait.
func (c *Client) OnReset(cleanUp func()) { c.cleanUps = append(c.cleanUps, cleanUp) }

// Dirty reports whether Reset has anything to do.
func (c *Client) Dirty() bool { return len(c.cleanUps) > 0 }

// Reset undoes what handlers have set up for the client, but for WATCH. It may wait.
func (c *Client) Reset() {
	for _, cleanUp := range c.cleanUps {
		cleanUp()
	}
	c.cleanUps, c.Subscriptions, c.Tracking = nil, 0, Tracking{}
}

// Unwatch releases the client's Watch, if it has one. Only its loop may call it.
func (c *Client) Unwatch() {
	if c.Watch != nil {
		c.Watch.Release()
		c.Watch = nil
	}
}
