package cluster

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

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

var linkErrorText = regexp.MustCompile(`\(node (\S+:\d+): `)

// SilentNode is the address in a LinkError, or in an error that quotes one. Otherwise it is empty.
func SilentNode(err error) string {
	if broken, ok := errors.AsType[*LinkError](err); ok {
		return broken.Addr
	}
	if match := linkErrorText.FindStringSubmatch(err.Error()); match != nil {
		return match[1]
	}
	return ""
}

// ErrNoOwner is the reason for waiting on a slot that no node has.
var ErrNoOwner = errors.New("no node owns it")

// The errors below have the code ERR, on which no client sends a command again.

// UnknownOutcome is the reply to a write that was sent and not answered.
func UnknownOutcome(cause error) resp.Error {
	metrics.Errors.WithLabelValues("unknown_outcome").Inc()
	return resp.Error(fmt.Sprintf("ERR the command %s, and was not sent again (%v)", mayHaveRun, cause))
}

const mayHaveRun = "may or may not have run"

// MayHaveRun reports whether err is, or quotes, an UnknownOutcome.
func MayHaveRun(err error) bool { return err != nil && strings.Contains(err.Error(), mayHaveRun) }

// Unserved is the reply to a command that changed nothing, and for which the time to try again is over.
func Unserved(slot int, cause error) resp.Error {
	metrics.Errors.WithLabelValues("unavailable").Inc()
	what := "the cluster"
	if slot >= 0 {
		what = fmt.Sprintf("slot %d", slot)
	}
	if reply, ok := errors.AsType[resp.Error](cause); ok {
		cause = errors.New(ParseBounce(reply, "").meaning(reply))
	}
	return resp.Error(fmt.Sprintf("ERR timed out waiting for %s, and the command changed nothing (%v)", what, cause))
}

// NotRun reports whether an error of Do or DoAll proves that the request changed nothing.
func NotRun(err error) bool {
	_, refused := errors.AsType[*LoginError](err)
	return refused || strings.HasPrefix(err.Error(), "ERR timed out waiting for ") || strings.HasPrefix(err.Error(), "ERR not run, ")
}
