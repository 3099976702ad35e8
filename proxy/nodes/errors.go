package nodes

import (
	"errors"
	"fmt"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

var (
	// ErrNoOwner is the reason for waiting on a slot that no node has.
	ErrNoOwner = Again(errors.New(noOwner))
	// ErrStalled ends a read that has used up its batch's Patience.
	ErrStalled = errors.New("a node does not answer")
	// ErrKeysApart ends a Separable request.
	ErrKeysApart = errors.New(keysApartMeaning)

	errStillSilent  = errors.New("it has not answered since an earlier command timed out")
	errReplyDropped = Failure(NothingRan, nil, "the node closes the link each time that it has this reply; raise its client-output-buffer-limit for normal clients")
)

// passingError is the outcome of a try that has changed nothing, and may succeed later.
type passingError struct{ error }

// Again marks the outcome of a try as one that may pass.
func Again(cause error) error { return &passingError{cause} }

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

// TimedOut is the reply to a command that changed nothing, and for which the time to try again is over.
func TimedOut(slot int, cause error) error {
	metrics.Errors.WithLabelValues("unavailable").Inc()
	what, why := "the cluster", fmt.Sprint(cause)
	if slot >= 0 {
		what = fmt.Sprintf("slot %d", slot)
	}
	if reply, ok := errors.AsType[resp.Error](cause); ok {
		why = ParseRedirect(reply, "").meaning(reply)
	}
	return Failure(NothingRan, cause, "timed out waiting for %s, where nothing was changed (%s)", what, why)
}

// MayHaveRun reports whether err leaves a write's outcome unknown.
func MayHaveRun(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.outcome == Unknown
}

// NotRun reports whether an error of a request proves that the request changed nothing.
func NotRun(err error) bool {
	_, refused := errors.AsType[*link.LoginError](err)
	f, ok := errors.AsType[*failure](err)
	return refused || ok && f.outcome == NothingRan
}

// SilentNode is the address of the node whose link has caused err, or empty.
func SilentNode(err error) string {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.node
	}
	if broken, ok := errors.AsType[*link.Error](err); ok {
		return broken.Addr
	}
	return ""
}

// TurnedDown reports whether a request to OneNode has failed without running: its link was gone, or it was redirected.
func TurnedDown(err error) bool {
	_, broken := err.(*link.Error) //nolint:errorlint // a write that may have run has it wrapped
	return broken || resp.OwnReply(err) != ""
}

const execAbort = "EXECABORT Transaction discarded because of: "

// ExecAbort is the reply to an EXEC that fails as a whole.
func ExecAbort(cause resp.Error) resp.Error { return execAbort + cause }

// WithoutExecAbort gives the cause alone, for a client that sent no MULTI.
func WithoutExecAbort(reply resp.Error) resp.Error {
	return resp.Error(strings.TrimPrefix(string(reply), execAbort))
}
