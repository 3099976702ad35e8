package nodes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// mostSpare bounds the tries that a sender keeps for reuse.
	mostSpare = 4096
	// largeRequest is the size from which a request would hold up the others on a shared link.
	largeRequest = 1 << 20
	// largeString is the size from which a string in a write's reply is received in place, with replyTail for what follows it.
	largeString, replyTail = 1 << 20, 16 << 10
)

// try is a request on its way to one node at a time. It is a [link.Waiter].
type try struct {
	Attempt
	sender *Sender
	// batch is nil once nobody wants the outcome.
	batch *Batch
	// index is that of its request, and position its own among the batch's tries.
	index, position int
	broadcast       *broadcast

	at   Place
	sent time.Time
	// link is set while it is under way, and awaited counts the replies to come.
	link    *link.Link
	awaited int
	// own is the private link that it has borrowed for itself.
	own        *link.Private
	stopStream context.CancelCauseFunc
	// pausing and queued say that a timer, or the queue for private links, will call it.
	pausing, queued bool
	// shares says that it waits for the result of a request like its own.
	shares bool
	// hedged says that another try has the same request, and seconded that this one has started one.
	hedged, seconded bool

	// copied is the size of the request, while its link has a copy.
	copied int
	reply  buffer.Queue
	// dropped says that there was no memory for the reply.
	dropped bool
	// midReply says that a reply has begun, and hasError that one of them has been an error.
	midReply, hasError bool
	// lost is the error of its link.
	lost error
}

func (b *Batch) newTry(index int) *try {
	s := b.sender
	var t *try
	if n := len(s.spare); n > 0 {
		t, s.spare = s.spare[n-1], s.spare[:n-1]
	} else {
		t = new(try)
	}
	r := &b.Requests[index]
	t.sender, t.batch, t.index, t.position, t.at = s, b, index, len(b.tries), r.Target.Place
	t.Attempt = Attempt{Write: r.Write, Separable: r.Separable, Once: r.Target.Scope == OneNode}
	b.tries = append(b.tries, t)
	return t
}

func (t *try) request() *Request { return &t.batch.Requests[t.index] }

// start sends the request to t.at, or if that is empty to where its target is now.
func (t *try) start() {
	b, r := t.batch, t.request()
	switch {
	case t.at.Addr != "":
	case r.Target.Scope == AnyNode:
		t.at.Addr = t.sender.anyNode(b.Outage)
	default:
		t.at.Addr = t.sender.cluster.Map().Primary(r.Target.Slot)
	}
	refusal := b.Outage.Refusal(t.at.Addr)
	switch {
	case t.at.Addr == "":
		refusal = ErrNoOwner
	case refusal == nil && b.Fence != nil:
		refusal = b.Fence.Fence(t.at.Addr)
	}
	switch {
	case refusal != nil:
		t.conclude(refusal)
	case r.Stream != nil:
		t.stream(r.Stream)
	default:
		t.send(r)
	}
}

func (t *try) send(r *Request) {
	pipeline := r.Pipeline
	if t.broadcast != nil {
		pipeline = t.broadcast.commands
	}
	size := resp.CommandSize(r.Args) + resp.CommandsSize(r.Multi) + resp.CommandsSize(pipeline)
	to := t.linkFor(r, size)
	if to == nil {
		return
	}
	// Its own link ends with it, and so may refer to its arguments. Any other gets a copy.
	how := link.Sending{Waiter: t, Asking: t.at.Asking, Copy: t.own == nil}
	if how.Copy {
		if err := t.batch.Memory.Grow(size); err != nil {
			t.fail(err)
			return
		}
		t.copied = size
	}
	t.link, t.sent, t.awaited = to, t.sender.Loop.Now, max(len(pipeline), 1)
	switch {
	case pipeline != nil:
		var header [24]byte
		t.keep(resp.AppendArray(header[:0], len(pipeline)))
		for _, args := range pipeline {
			to.SendCommand(how, args)
		}
	case r.Joins && how.Copy && !how.Asking && size <= largestJoint:
		t.sender.join(t, to, r.Args)
	case r.Args != nil:
		to.SendCommand(how, r.Args)
	default:
		to.SendMulti(how, r.Multi)
	}
}

// linkFor is nil if the try has failed, or has to wait for a private link.
func (t *try) linkFor(r *Request, size int) *link.Link {
	private := r.Private
	switch {
	case private != nil && t.Once: // it needs the state of the link that was there
		to := private.Has(t.at.Addr)
		if to == nil {
			t.conclude(&link.Error{Addr: t.at.Addr, Err: errLinkGone})
		}
		return to
	case private != nil:
	case r.Alone || t.Alone() || size >= largeRequest && r.Login.Identity.IsOwn():
		if t.own == nil {
			t.own = t.sender.Links.Private(r.Login)
		}
		private = t.own
	default:
		return t.sender.Links.Group(r.Login).To(t.at.Addr)
	}
	to := private.To(t.at.Addr, t.dequeue)
	t.queued = to == nil
	return to
}

// dequeue is called when a private link may be free.
func (t *try) dequeue() bool {
	t.queued = false
	if t.batch == nil {
		t.recycle()
		return false
	}
	t.start()
	return true
}

func (t *try) stream(exchange func(context.Context, Place) error) {
	s, at := t.sender, t.at
	ctx, stop := context.WithCancelCause(s.ctx)
	t.stopStream = stop
	if fence := t.batch.Fence; fence != nil {
		ctx = link.WithFence(ctx, fence.Fence)
	}
	s.streams.Go(func() {
		defer stop(nil)
		err := panics.Try(func() error { return exchange(ctx, at) })
		s.Loop.Post(func() {
			t.stopStream = nil
			if err == nil {
				t.batch.settle(t, Result{From: at})
			} else {
				t.conclude(err)
			}
		})
	})
}

// Receive takes a piece of a reply.
func (t *try) Receive(piece []byte, last bool, early resp.Error) {
	if last {
		t.awaited--
	}
	if t.batch == nil {
		t.landUnwanted()
		return
	}
	t.hasError = t.hasError || !t.midReply && resp.Kind(piece[0]) == resp.SimpleError
	t.midReply = !last
	if t.awaited == 0 && t.reply.Len() == 0 && !t.dropped {
		t.land()
		t.answer(piece, early, false)
		return
	}
	t.keep(piece)
	if t.awaited > 0 {
		return
	}
	size := t.reply.Len()
	t.land()
	if t.dropped || !t.count(size) { // for the copy
		t.fail(memory.ErrNoRoom)
		return
	}
	whole := t.reply.Detach()
	t.batch.Memory.Shrink(size)
	t.answer(whole, early, true)
}

// count reports whether there is memory for n bytes of the reply. A write's reply is kept in any case: it may be the only
// copy of what the write has removed, and a shared link cannot wait.
func (t *try) count(n int) bool {
	if t.Write {
		t.batch.Memory.ForceGrow(n)
		return true
	}
	return t.batch.Memory.Grow(n) == nil
}

func (t *try) keep(piece []byte) {
	t.dropped = t.dropped || !t.count(len(piece))
	if t.dropped {
		t.forgetReply()
		return
	}
	if left := t.link.Announced(); t.Write && t.midReply && left >= largeString && t.reply.Len() < replyTail {
		t.reply.Reserve(len(piece) + left + replyTail)
	}
	t.reply.Append(piece)
}

func (t *try) forgetReply() {
	t.batch.Memory.Shrink(t.reply.Len())
	t.reply.Reset()
}

// answer takes the whole reply. owned says that it is on the heap, and counted.
func (t *try) answer(reply resp.Value, early resp.Error, owned bool) {
	b, r := t.batch, t.request()
	if refusal := t.refusalIn(reply, early); refusal != nil {
		verdict := t.next(refusal)
		if verdict.Action != Done {
			t.follow(verdict)
			return
		}
		if reply.Err() != nil {
			reply, owned = resp.AppendError(nil, refusal), true
		}
	}
	result := Result{From: t.at}
	switch {
	case r.Visit != nil && reply.Err() == nil:
		result.Err = visit(r.Visit, reply)
		if owned {
			b.Memory.Shrink(len(reply))
		}
	case owned:
		result.Reply = reply
	case !t.count(len(reply)):
		t.fail(memory.ErrNoRoom)
		return
	default:
		result.Reply = bytes.Clone(reply)
	}
	if t.broadcast != nil {
		t.broadcast.take(t, result.Reply)
	} else {
		b.settle(t, result)
	}
}

func visit(f func(resp.Value), reply resp.Value) (err error) {
	defer panics.Catch(&err)
	f(reply)
	return nil
}

// refusalIn is what the retry rule has to see of a reply, or nil.
func (t *try) refusalIn(reply resp.Value, early resp.Error) error {
	hasError := t.hasError
	t.hasError = false
	if t.broadcast != nil {
		if demoted := t.broadcast.demoted(t, reply); demoted != nil {
			return demoted
		}
	}
	if !hasError {
		return nil
	}
	replies := []resp.Value{reply}
	if reply.Err() == nil {
		replies = reply.Elems()
	}
	var refusal resp.Error
	for _, one := range replies {
		if one.Err() == nil {
			continue
		}
		refusal = FirstError(early, resp.Error(one.Bytes()))
		if refusal.Code() == "BUSY" && t.request().Target.Scope == AnyNode {
			return Again(fmt.Errorf("node %s is busy with a script", t.at.Addr))
		}
		if ParseRedirect(refusal, t.at.Addr).Kind != NoRedirect {
			break
		}
	}
	return refusal
}

// Lost takes the failure of the link, once for each reply that was to come.
func (t *try) Lost(err error) {
	if t.lost == nil {
		t.lost = err
	}
	t.awaited--
	if t.batch == nil {
		t.landUnwanted()
	} else if t.awaited == 0 {
		err = t.lost
		t.land()
		t.forgetReply()
		t.conclude(err)
	}
}

// land takes the try off its link.
func (t *try) land() {
	if t.batch != nil {
		t.batch.Memory.Shrink(t.copied)
	}
	t.link, t.copied, t.lost, t.midReply = nil, 0, nil, false
}

func (t *try) landUnwanted() {
	if t.awaited == 0 {
		t.land()
		t.recycle()
	}
}

// leave gives up the link's reply, and returns a try that takes this one's place.
func (t *try) leave() *try {
	next := t.batch.newTry(t.index)
	next.Attempt, next.at, next.broadcast, next.hedged = t.Attempt, t.at, t.broadcast, t.hedged
	t.end()
	return next
}

func (t *try) next(outcome error) Verdict {
	t.Late = t.Late || !t.sender.Loop.Now.Before(t.batch.Deadline) || t.batch.Outage.At(t.at.Addr) && t.request().Target.Scope != AnyNode
	return Next(&t.Attempt, t.at.Addr, outcome)
}

// conclude takes the outcome of a try that has no reply to pass on.
func (t *try) conclude(outcome error) {
	verdict := t.next(outcome)
	if verdict.Action == Done {
		verdict = Verdict{Action: Fail, Cause: outcome}
	}
	t.follow(verdict)
}

func (t *try) follow(verdict Verdict) {
	t.dropped, t.hasError = false, false
	t.own.Release()
	next := t.sender.cluster.Follow(verdict, false)
	r := t.request()
	switch {
	case t.broadcast != nil:
		t.broadcast.miss(t, verdict)
	case verdict.Action >= Fail:
		t.fail(verdict.Err(r.Target.Slot))
	case t.batch.cancelled != nil:
		t.fail(t.batch.cancelled)
	case verdict.Action == Resend:
		t.at = next
		t.start()
	default:
		if r.Target.Scope == AnyNode {
			t.sender.home++
		}
		t.at = next
		t.pause(t.start)
	}
}

func (t *try) pause(then func()) {
	t.pausing = true
	t.sender.Loop.After(RetryPause, func() {
		t.pausing = false
		if t.batch == nil {
			t.recycle()
		} else {
			then()
		}
	})
}

func (t *try) fail(err error) { t.batch.settle(t, Result{Err: err, From: t.at}) }

// end takes the try out of its batch. Its link, timer or queue may still call it.
func (t *try) end() {
	t.forgetReply()
	t.batch.Memory.Shrink(t.copied)
	t.batch.tries[t.position], t.batch = nil, nil
	if t.link == nil && !t.pausing && !t.queued {
		t.recycle()
	} else if t.link != nil {
		t.own.Release() // which closes the link, and so recycles the try
	}
}

func (t *try) recycle() {
	t.own.Release()
	s, reply := t.sender, t.reply
	*t = try{reply: reply}
	if len(s.spare) < mostSpare {
		s.spare = append(s.spare, t)
	}
}

var (
	errLinkGone      = errors.New("its link has ended")
	errNoPrivateLink = errors.New("the node has as many private links of this proxy as its maxclients allows")
)
