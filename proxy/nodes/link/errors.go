package link

import (
	"errors"
	"fmt"
	"syscall"
)

// Error is a link that could not be made, or that broke.
type Error struct {
	Addr string
	// Sent is false if the request cannot have reached the node.
	Sent bool
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("node %s: %v", e.Addr, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Dropped reports whether the node closed a loop's link after the request had been sent.
func (e *Error) Dropped() bool {
	return e.Sent && (errors.Is(e.Err, errClosed) || e.Err == syscall.ECONNRESET) //nolint:errorlint // a stream wraps it
}
