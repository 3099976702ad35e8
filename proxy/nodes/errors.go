package nodes

import (
	"errors"
	"fmt"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/metrics"
)

// LinkError is a link that could not be made, or that broke. OnSlot tries again after one, so whoever has sent a write
// must turn it into UnknownOutcome first.
type LinkError struct {
	Addr string
	// Sent is false if the commands cannot have reached the node.
	Sent bool
	Err  error
}

func (e *LinkError) Error() string { return fmt.Sprintf("node %s: %v", e.Addr, e.Err) }
func (e *LinkError) Unwrap() error { return e.Err }

// ErrNoOwner is the reason for waiting on a slot that no node has.
var ErrNoOwner = errors.New("no node owns it")

// Outcome is what a command that failed has done.
type Outcome uint8

// The outcomes.
const (
	NothingRan Outcome = iota
	PartRan
	Unknown
)

// failure is an error reply of the proxy's own, with the facts behind it. They are never read back from the text, which
// may quote a client's.
type failure struct {
	reply   resp.Error
	outcome Outcome
	node    string
}

func (f *failure) Error() string { return string(f.reply) }
func (f *failure) Unwrap() error { return f.reply }

// Failure is the reply to a command that cause has cut short. It has the code ERR, on which no client sends a command
// again.
func Failure(outcome Outcome, cause error, format string, args ...any) error {
	return &failure{resp.Error("ERR " + fmt.Sprintf(format, args...)), outcome, SilentNode(cause)}
}

// UnknownOutcome is the reply to a write that was sent and not answered.
func UnknownOutcome(cause error) error {
	metrics.Errors.WithLabelValues("unknown_outcome").Inc()
	return Failure(Unknown, cause, "the command may or may not have run, and was not sent again (%v)", cause)
}

// Unserved is the reply to a command that changed nothing, and for which the time to try again is over.
func Unserved(slot int, cause error) error {
	metrics.Errors.WithLabelValues("unavailable").Inc()
	what, why := "the cluster", fmt.Sprint(cause)
	if slot >= 0 {
		what = fmt.Sprintf("slot %d", slot)
	}
	if reply, ok := errors.AsType[resp.Error](cause); ok {
		why = ParseBounce(reply, "").meaning(reply)
	}
	return Failure(NothingRan, cause, "timed out waiting for %s, where nothing was changed (%s)", what, why)
}

// MayHaveRun reports whether err leaves a write's outcome unknown.
func MayHaveRun(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.outcome == Unknown
}

// NotRun reports whether an error of Do or DoAll proves that the request changed nothing.
func NotRun(err error) bool {
	_, refused := errors.AsType[*LoginError](err)
	f, ok := errors.AsType[*failure](err)
	return refused || ok && f.outcome == NothingRan
}

// SilentNode is the address of the node whose link has caused err, or empty.
func SilentNode(err error) string {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.node
	}
	if broken, ok := errors.AsType[*LinkError](err); ok {
		return broken.Addr
	}
	return ""
}
