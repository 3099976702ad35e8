package link

import (
	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/resp"
)

// smallCommand is the size up to which a command is encoded whole before it is queued.
const smallCommand = 4 << 10

var (
	askingWire = resp.AppendCommand(nil, resp.Command("ASKING"))
	multiWire  = resp.AppendCommand(nil, resp.Command("MULTI"))
	execWire   = resp.AppendCommand(nil, resp.Command("EXEC"))
)

// Sending says how a request is sent. Its waiter gets the result, and never before the call that sends it returns.
type Sending struct {
	Waiter Waiter
	// Asking puts ASKING before it.
	Asking bool
	// Copy has the link copy the request. Otherwise its bytes must stay unchanged until the waiter has its result.
	Copy bool
	// Skip is the number of commands that Send's wire has before its last. Their replies are dropped.
	Skip int
}

// Send queues one command that is encoded already.
func (l *Link) Send(how Sending, wire []byte) {
	out := l.begin(how)
	l.put(out, wire, how.Copy)
	l.await(how, how.Skip)
}

// SendCommand queues one command.
func (l *Link) SendCommand(how Sending, args resp.Args) {
	l.encode(l.begin(how), args, how.Copy)
	l.await(how, 0)
}

// SendMulti queues a transaction, so that nothing comes between its commands. The waiter gets the reply to EXEC.
func (l *Link) SendMulti(how Sending, commands []resp.Args) {
	out := l.begin(how)
	l.put(out, multiWire, true)
	for _, args := range commands {
		l.encode(out, args, how.Copy)
	}
	l.put(out, execWire, true)
	l.await(how, 1+len(commands))
}

// begin gives the queue that takes the next request.
func (l *Link) begin(how Sending) *buffer.Queue {
	out := &l.held
	if l.Ready() {
		out = &l.socket.Out
		l.socket.Flush()
	}
	if how.Asking {
		l.put(out, askingWire, true)
	}
	return out
}

func (l *Link) put(out *buffer.Queue, wire []byte, copied bool) {
	if copied {
		out.Append(wire)
	} else {
		out.Attach(wire)
	}
	l.queued += int64(len(wire))
}

func (l *Link) encode(out *buffer.Queue, args resp.Args, copied bool) {
	scratch := l.pool.scratch[:0]
	if resp.CommandSize(args) <= smallCommand {
		l.put(out, resp.AppendCommand(scratch, args), true)
		return
	}
	l.put(out, resp.AppendArray(scratch, len(args)), true)
	for _, arg := range args {
		l.put(out, resp.AppendHeader(scratch, resp.Bulk, len(arg)), true)
		l.put(out, arg, copied)
		l.put(out, append(scratch, '\r', '\n'), true)
	}
}

// await notes the request that has just been queued, with the number of replies that come before its own.
func (l *Link) await(how Sending, skipReplies int) {
	if how.Asking {
		skipReplies++
	}
	switch {
	case !l.Busy():
		l.pending, l.first = l.pending[:0], 0
		l.heard, l.writingFirst = l.pool.loop.Now, true
	case len(l.pending) == cap(l.pending) && l.first > len(l.pending)/2:
		kept := copy(l.pending, l.pending[l.first:])
		clear(l.pending[kept:])
		l.pending, l.first = l.pending[:kept], 0
	}
	l.pending = append(l.pending, exchange{how.Waiter, skipReplies, l.queued})
}
