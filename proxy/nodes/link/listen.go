package link

import "github.com/bitspan/bitspan/internal/resp"

// listener is the state of a Link that takes messages.
type listener struct {
	receive func(message resp.Value)
	// value is the start of one that has not come whole.
	value []byte
}

// Listen has a new RESP3 link give its messages to receive, during which they are valid. It is [Push] for an event loop,
// which spares each message the waking of a goroutine. Such a link takes commands only by Do.
func (l *Link) Listen(receive func(message resp.Value)) { l.listener = &listener{receive: receive} }

// Do sends commands on a link that listens. done gets the replies that are no messages, or the link's failure.
func (l *Link) Do(commands []resp.Args, done func(replies []resp.Value, err error)) {
	how := Sending{Waiter: &batch{done: done}}
	out := l.begin(how)
	for _, args := range commands {
		l.encode(out, args, true)
	}
	l.encode(out, batchEnd, true)
	l.await(how, 0)
}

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
	if err := distribute(value, in.receive, l); err != nil {
		l.Failed(err)
	}
}

func (l *Link) oldestBatch() *batch {
	if !l.Busy() {
		return nil
	}
	return l.pending[l.first].waiter.(*batch)
}

func (l *Link) finishOldest() { l.deliver(&l.pending[l.first], nil, true) }
