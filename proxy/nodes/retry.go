package nodes

import (
	"errors"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// RetryPause is the wait before asking again when a node said "later" or could not be reached.
	RetryPause = 20 * time.Millisecond
	// EagerHops is how many redirects of one request are followed without a pause. More than that is a loop between
	// nodes that have yet to agree.
	EagerHops = 3
	// mostDrops is how many links in a row a node may close on one read. The first is shared, so another request may
	// have been the cause.
	mostDrops = 4
)

// Attempt is what the retry rule knows of a request. Keep it from one try to the next.
type Attempt struct {
	// These are as in Request.
	Write, Separable bool
	// Once says that it cannot be sent again or elsewhere.
	Once bool
	// Late says that its time is over.
	Late bool

	// Hops counts its redirects.
	Hops int32
	// Drops counts the tries in a row on which the node closed the link.
	Drops int32
}

// Alone reports whether the next try needs a link of its own. A node closes a link whose reply passes its
// client-output-buffer-limit, and other clients' writes on that link would have an unknown outcome.
func (a Attempt) Alone() bool { return a.Drops > 0 }

// Action is what follows a try.
type Action uint8

const (
	// Done passes the reply on.
	Done Action = iota
	// Resend tries again at once, where the redirect says.
	Resend
	// ResendLater tries again after RetryPause.
	ResendLater
	// Fail gives the cause as it is. The request did not run.
	Fail
	// FailTimedOut says that the request did not run, and that its time is over.
	FailTimedOut
	// FailUnknown says that a write may or may not have run.
	FailUnknown
)

// Verdict is the retry rule's answer.
type Verdict struct {
	Action   Action
	Redirect Redirect
	// Cause is why the try did not succeed.
	Cause error
}

// Next is the retry rule: it decides what follows a try on the node at from, and records the try in the attempt.
// outcome is the node's error reply as a [resp.Error], or why there was no reply.
func Next(a *Attempt, from string, outcome error) Verdict {
	v := Verdict{Action: ResendLater, Cause: outcome}
	drops := a.Drops
	a.Drops = 0
	var (
		reply, replied = outcome.(resp.Error) //nolint:errorlint // the proxy's own failures wrap a reply, and are none
		broken, lost   = errors.AsType[*link.Error](outcome)
		_, passing     = errors.AsType[*passingError](outcome)
	)
	switch {
	case replied:
		v.Redirect = ParseRedirect(reply, from)
		switch {
		case v.Redirect.Kind == NoRedirect:
			return Verdict{}
		case a.Separable && strings.Contains(string(reply), keysApart):
			return Verdict{Action: Fail, Cause: ErrKeysApart}
		}
		a.Hops++
		if v.Redirect.Kind != Later && a.Hops <= EagerHops {
			v.Action = Resend
		}
	case lost && broken.Sent && a.Write:
		v.Action = FailUnknown
		return v
	case lost && broken.Dropped():
		a.Drops = drops + 1
		if a.Drops >= mostDrops {
			return Verdict{Action: Fail, Cause: errReplyDropped}
		}
	case !lost && !passing:
		v.Action = Fail
		return v
	}
	switch {
	case a.Once:
		v.Action = Fail
	case a.Late && v.Action == ResendLater:
		v.Action = FailTimedOut
	}
	return v
}

// Err is the error of a verdict that fails a request for a slot, which may be negative.
func (v Verdict) Err(slot int) error {
	switch v.Action {
	case FailTimedOut:
		return TimedOut(slot, v.Cause)
	case FailUnknown:
		return UnknownOutcome(v.Cause)
	default:
		return v.Cause
	}
}

// Outage is a node on which one of a client's commands has waited out the timeout. The commands that the client sent
// along with that one get one try each there, or a long pipeline would wait out the timeout again and again. Its
// methods may be called on nil.
type Outage struct {
	// Addr is empty for slots that have no owner.
	Addr string
	// Silent says that its link was at fault, and that it has not answered since. Until then it gets no try at all.
	Silent bool
}

// At reports whether a request to the node is late from the start.
func (o *Outage) At(addr string) bool { return o != nil && o.Addr == addr }

// Refusal is the outcome of a try that is not worth making, or nil.
func (o *Outage) Refusal(addr string) error {
	if !o.At(addr) || !o.Silent {
		return nil
	}
	return link.NotSent(addr, errStillSilent)
}
