package client

import (
	"context"
	"errors"
)

// ErrTimedOut ends a wait as its timeout does.
var ErrTimedOut = errors.New("timed out")

// Block marks the call's client as blocked until end is called. The context ends when the client has gone, or with
// the cause given to Unblock.
func (c *Call) Block() (wait context.Context, end func()) {
	wait, cancel := context.WithCancelCause(c.Gone)
	c.Client.mu.Lock()
	defer c.Client.mu.Unlock()
	c.Client.unblock, c.Waited = cancel, true
	return wait, func() { c.Client.Unblock(context.Canceled) }
}

// Unblock ends the client's wait, and reports whether there was one. Any goroutine may call it.
func (c *Client) Unblock(cause error) bool {
	c.mu.Lock()
	unblock := c.unblock
	c.unblock = nil
	c.mu.Unlock()
	if unblock != nil {
		unblock(cause)
	}
	return unblock != nil
}

// Blocked reports whether the client waits in a blocking command. Any goroutine may call it.
func (c *Client) Blocked() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unblock != nil
}
