package nodes

import (
	"bytes"
	"fmt"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
)

// largeString is the size from which a string in a write's reply is received in place, with replyTail for what follows it.
const largeString, replyTail = 1 << 20, 16 << 10

// receive takes a piece of a reply.
func (t *try) receive(piece []byte, last bool, early resp.Error) {
	if last {
		t.awaited--
	}
	if t.batch == nil {
		t.recycleIfAnswered()
		return
	}
	t.hasError = t.hasError || !t.midReply && resp.Kind(piece[0]) == resp.SimpleError
	t.midReply = !last
	if t.awaited == 0 && t.reply.Len() == 0 && !t.dropped {
		t.leaveLink()
		t.answer(piece, early, false)
		return
	}
	t.keep(piece)
	if t.awaited > 0 {
		return
	}
	size := t.reply.Len()
	t.leaveLink()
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
			t.apply(verdict)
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

// lose takes the failure of the link, once for each reply that was to come.
func (t *try) lose(err error) {
	if t.lost == nil {
		t.lost = err
	}
	t.awaited--
	if t.batch == nil {
		t.recycleIfAnswered()
	} else if t.awaited == 0 {
		err = t.lost
		t.leaveLink()
		t.forgetReply()
		t.conclude(err)
	}
}

// leaveLink is for a try whose link has no more to tell it.
func (t *try) leaveLink() {
	if t.batch != nil {
		t.batch.Memory.Shrink(t.copied)
	}
	t.link, t.joiner, t.copied, t.lost, t.midReply = nil, nil, 0, nil, false
}

// recycleIfAnswered is for a try that has ended while it was on its link.
func (t *try) recycleIfAnswered() {
	if t.awaited == 0 {
		t.leaveLink()
		t.recycle()
	}
}
