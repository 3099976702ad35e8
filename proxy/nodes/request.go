package nodes

import (
	"context"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// Scope is the kind of a Target.
type Scope uint8

const (
	// OneSlot is the slot's primary, wherever redirects and failovers lead.
	OneSlot Scope = iota
	// AnyNode is whichever primary answers first. The request must change nothing, and read no key.
	AnyNode
	// OneNode is a node by its address. It gets one try.
	OneNode
	// AllPrimaries waits out a failover. A primary without slots is left out if it does not answer: it is most likely
	// a dead one that has been replaced.
	AllPrimaries
	// AllNodes is primaries and replicas, without those that own no slots and are flagged as failed.
	AllNodes
	// AllNodesStrictly is AllNodes with the failed ones too.
	AllNodesStrictly
)

// Target says where a request goes.
type Target struct {
	Scope Scope
	Slot  int
	// Place is the node of OneNode. For OneSlot, it is where to try first, if not empty.
	Place
}

// Place is one node, as a redirect names it.
type Place struct {
	Addr string
	// Asking says to send ASKING first. It covers one command, or one MULTI.
	Asking bool
}

// Slot is the target for a slot.
func Slot(slot int) Target { return Target{Slot: slot} }

// Key is the target for a key's slot.
func Key(key []byte) Target { return Slot(slotmap.Slot(key)) }

// Node is the target for one node.
func Node(addr string) Target { return Target{Scope: OneNode, Slot: noSlot, Place: Place{Addr: addr}} }

// To is the target for a scope that needs no slot and no address.
func To(scope Scope) Target { return Target{Scope: scope, Slot: noSlot} }

const noSlot = -1

// Request is something to send. It has one of Args, Multi, Pipeline and Stream, and an empty transaction if none. A
// caller's script must be in Multi, where its reply cannot be taken for a redirect.
type Request struct {
	Target Target
	Login  link.Login

	// Args is one command.
	Args resp.Args
	// Multi runs between MULTI and EXEC, and the reply is EXEC's.
	Multi []resp.Args
	// Pipeline is commands for the same node, and the reply is an array of theirs. If any is turned down, all are sent again.
	Pipeline []resp.Args
	// Stream is called on a goroutine for each try, to exchange large values on a link of its own. It gives a node's
	// error reply as a [resp.Error], so that redirects are followed.
	Stream func(ctx context.Context, at Place) error

	// Visit, if not nil, is given a reply that is no error, in place of the Result. The reply is valid only during the call.
	Visit func(resp.Value)

	// Private, if not nil, has the links to use in place of the shared ones.
	Private *link.Private
	// Alone asks for a private link for this request only, since it may block or has to pass one that does.
	Alone bool

	// Joins lets the equal requests of one turn be sent as one, after those that were asked for before. Each keeps its own
	// tries, Fence and Visit. It suits Args or a Pipeline that is costly, is no Write, and has no Private.
	Joins bool

	// Write keeps it from being sent again when its outcome is unknown.
	Write bool
	// Separable gives ErrKeysApart at once if a migration has its keys on two nodes, rather than wait for that to end.
	Separable bool
}

// Result is what became of a request.
type Result struct {
	// Reply may be an error reply, but is never a redirect. A Go error means that there is no answer to pass on.
	Reply resp.Value
	Err   error
	// From is the node that answered.
	From Place
	// Answers takes the place of Reply for a target of several nodes.
	Answers Answers
}

// Failure is Err, or else the reply if that is an error.
func (r Result) Failure() error {
	if r.Err != nil {
		return r.Err
	}
	return r.Reply.Err()
}
