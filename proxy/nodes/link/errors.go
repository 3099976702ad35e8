package link

import (
	"errors"
	"fmt"
	"syscall"
)

// ErrSilent is the cause when a node has shown no sign of life for too long.
var ErrSilent = errors.New("it did not answer in time")

// Error is a link that could not be made, or that broke.
type Error struct {
	Addr string
	// Sent is false if the request cannot have reached the node.
	Sent bool
	Err  error
}

// NotSent is the Error of a request that cannot have reached the node.
func NotSent(addr string, cause error) error { return &Error{Addr: addr, Err: cause} }

// Unanswered is the Error of a request that may have run.
func Unanswered(addr string, cause error) error { return &Error{Addr: addr, Sent: true, Err: cause} }

func (e *Error) Error() string { return fmt.Sprintf("node %s: %v", e.Addr, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Dropped reports whether the node closed a loop's link after the request had been sent.
func (e *Error) Dropped() bool {
	return e.Sent && (errors.Is(e.Err, errClosed) || e.Err == syscall.ECONNRESET) //nolint:errorlint // a stream wraps it
}
