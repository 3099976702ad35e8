package link

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
)

// batchEnd follows each batch, because a subscribing command has a reply only if it fails. Every user may send it, and
// no command that is sent in a batch has a map as its reply.
var batchEnd = resp.Command("HELLO")

// batch is commands that were sent together on a link that takes messages. On a [Link] it is their [Waiter].
type batch struct {
	// each may be nil.
	each    func(i int, reply resp.Value)
	replies []resp.Value
	done    func(replies []resp.Value, err error)
}

func (b *batch) Receive([]byte, bool, resp.Error) { b.done(b.replies, nil) }
func (b *batch) Lost(err error)                   { b.done(nil, err) }

// batcher is a link that has batches under way.
type batcher interface {
	// oldestBatch is nil if none awaits replies.
	oldestBatch() *batch
	finishOldest()
}

// distribute gives a value to receive if it is a message, and else to the batch that it answers.
func distribute(value resp.Value, receive func(message resp.Value), from batcher) error {
	if value.Kind() == resp.Push {
		receive(value)
		return nil
	}
	oldest := from.oldestBatch()
	switch {
	case oldest == nil:
		return errUnasked
	case value.Kind() == resp.Map:
		from.finishOldest()
		return nil
	case oldest.each != nil:
		oldest.each(len(oldest.replies), value)
	}
	oldest.replies = append(oldest.replies, slices.Clone(value))
	return nil
}
