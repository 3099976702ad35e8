package nodes

import (
	"context"
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// mostSpare bounds the tries that a sender keeps for reuse.
	mostSpare = 4096
	// largeRequest is the size from which a request would hold up the others on a shared link.
	largeRequest = 1 << 20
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
	// pausing says that a timer or the end of the turn will call it, and queued that the queue for private links will.
	pausing, queued bool
	// joiner is the next try of its group, and hash is what the group is found by. See join.go.
	joiner *try
	hash   uint64
	// hedged says that another try has the same request, and seconded that this one has started one.
	hedged, seconded bool
	// keyless says that it need not wait for the proxy to join its node.
	keyless bool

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
	if t.request().Joins {
		t.sender.join(t)
	} else {
		t.resume()
	}
}

// route fills in t.at. It reports whether the request may go there, and otherwise concludes the try.
func (t *try) route() bool {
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
	if refusal != nil {
		t.conclude(refusal)
	}
	return refusal == nil
}

// sending is how far send has come.
type sending uint8

const (
	// notOnLink is a stream, or a try that has failed.
	notOnLink sending = iota
	queuedForLink
	sentOnLink
)

func (t *try) send() sending {
	r := t.request()
	if r.Stream != nil {
		t.stream(r.Stream)
		return notOnLink
	}
	size := resp.CommandSize(r.Args) + resp.CommandsSize(r.Multi) + resp.CommandsSize(t.pipeline())
	to := t.linkFor(r, size)
	switch {
	case t.queued:
		return queuedForLink
	case to == nil:
		t.conclude(link.NotSent(t.at.Addr, errLinkGone))
		return notOnLink
	}
	// Its own link ends with it unless others have joined, and so may refer to its arguments. Any other gets a copy.
	how := link.Sending{Waiter: t, Asking: t.at.Asking, Copy: t.own == nil || r.Joins}
	if how.Copy {
		if err := t.batch.Memory.Grow(size); err != nil {
			t.fail(err)
			return notOnLink
		}
		t.copied = size
	}
	t.await(to)
	switch {
	case t.pipeline() != nil:
		for _, args := range t.pipeline() {
			to.SendCommand(how, args)
		}
	case r.Args != nil:
		to.SendCommand(how, r.Args)
	default:
		to.SendMulti(how, r.Multi)
	}
	return sentOnLink
}

// pipeline is the commands whose replies make up one array, or nil.
func (t *try) pipeline() []resp.Args {
	if t.broadcast != nil {
		return t.broadcast.commands
	}
	return t.request().Pipeline
}

// await readies the try for its replies from a link.
func (t *try) await(from *link.Link) {
	t.link, t.sent, t.awaited = from, t.sender.Loop.Now, 1
	if pipeline := t.pipeline(); pipeline != nil {
		var header [24]byte
		t.awaited = max(len(pipeline), 1)
		t.keep(resp.AppendArray(header[:0], len(pipeline)))
	}
}

// linkFor is nil if the try is queued for a private link, or if the link that it needs has ended.
func (t *try) linkFor(r *Request, size int) *link.Link {
	private := r.Private
	switch {
	case private != nil && t.Once: // it needs the state of the link that was there
		return private.Has(t.at.Addr)
	case private != nil:
	case r.Alone || t.Alone() || size >= largeRequest && r.Login.Identity.IsOwn():
		if t.own == nil {
			t.own = t.sender.Links.Private(r.Login)
		}
		private = t.own
	default:
		login := r.Login
		login.Keyless = login.Keyless || t.keyless
		return t.sender.Links.Group(login).To(t.at.Addr)
	}
	to := private.To(t.at.Addr, t.resume)
	t.queued = to == nil
	return to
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

// replace gives up the link's reply, and returns a try that takes this one's place.
func (t *try) replace() *try {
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
	t.apply(verdict)
}

// apply does what the retry rule has decided.
func (t *try) apply(verdict Verdict) {
	t.dropped, t.hasError = false, false
	t.own.Release()
	t.own = nil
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
			// A plan may hold keys while it waits for the ACL, and so keep the proxy from joining.
			t.keyless = r.Login.Identity.IsOwn() && !r.Write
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
	} else if t.link != nil && t.joiner == nil {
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
