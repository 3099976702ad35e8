package link

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
)

// listener is the state of a Link that takes messages.
type listener struct {
	receive func(message resp.Value)
	// value is the start of one that has not come whole.
	value []byte
	// replies are those so far to the oldest call of Do.
	replies []resp.Value
}

// Listen has a new RESP3 link give its messages to receive, during which they are valid. It is [Push] for an event loop,
// which spares each message the waking of a goroutine. Such a link takes commands only by Do.
func (l *Link) Listen(receive func(message resp.Value)) { l.listener = &listener{receive: receive} }

// Do sends commands on a link that listens. done gets the replies that are no messages, or the link's failure.
func (l *Link) Do(commands []resp.Args, done func(replies []resp.Value, err error)) {
	how := Sending{Waiter: fenced(done)}
	out := l.begin(how)
	for _, args := range commands {
		l.encode(out, args, true)
	}
	l.encode(out, fence, true)
	l.await(how, 0)
}

// fenced is the waiter of a call of Do. Its reply is an array of all those before the fence's.
type fenced func([]resp.Value, error)

func (done fenced) Receive(replies []byte, _ bool, _ resp.Error) {
	done(resp.Value(replies).Elems(), nil)
}

func (done fenced) Lost(err error) { done(nil, err) }

// hear takes a piece of a value that has come on a link that listens.
func (l *Link) hear(piece []byte, last bool) {
	in, value := l.listener, resp.Value(piece)
	if !last || in.value != nil {
		in.value = append(in.value, piece...)
		value = in.value
	}
	if !last {
		return
	}
	in.value = nil
	switch {
	case value.Kind() == resp.Push:
		in.receive(value)
	case !l.Busy():
		l.Failed(errUnasked)
	case value.Kind() == resp.Map:
		replies := resp.AppendElems(nil, in.replies)
		in.replies = nil
		l.deliver(&l.pending[l.first], replies, true)
	default:
		in.replies = append(in.replies, slices.Clone(value))
	}
}
