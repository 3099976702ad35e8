package nodes

import (
	"bytes"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// largestJoint bounds the commands that are joined, whose room is kept.
const largestJoint = 512

// jointReads lets equal reads of one turn go to a node as one. None of them has been written yet, so the node runs that
// one after each was asked for.
type jointReads struct {
	// open is by the hash of a read's key, and is emptied before the loop writes.
	open  map[uint64]*jointRead
	spare []*jointRead
	// wire is room to encode a command.
	wire []byte
}

// jointRead is a [link.Waiter] that passes its reply on to several tries.
type jointRead struct {
	all  *jointReads
	hash uint64
	link *link.Link
	// written is what the link had written when the read was queued. A link that was blocked can write in mid-turn.
	written int64
	// wire is the command.
	wire  []byte
	tries []*try
}

// join sends a try's command on a link, unless an equal one is about to be written there.
func (s *Sender) join(t *try, to *link.Link, args resp.Args) {
	all, hash := &s.joint, xxhash.Sum64(args[1])
	if read := all.open[hash]; read != nil && read.link == to && read.written == to.Written() {
		all.wire = resp.AppendCommand(all.wire[:0], args)
		if bytes.Equal(read.wire, all.wire) {
			read.tries = append(read.tries, t)
			return
		}
	}
	if len(all.open) == 0 {
		s.Loop.Schedule(all)
	}
	var read *jointRead
	if n := len(all.spare); n > 0 {
		read, all.spare = all.spare[n-1], all.spare[:n-1]
	} else {
		read = &jointRead{all: all}
	}
	read.hash, read.link, read.written = hash, to, to.Written()
	read.wire, read.tries = resp.AppendCommand(read.wire[:0], args), append(read.tries, t)
	all.open[hash] = read
	to.Send(link.Sending{Waiter: read, Copy: true}, read.wire)
}

// Work ends the turn's joining. Only the loop calls it.
func (s *jointReads) Work() { clear(s.open) }

// Receive takes a piece of the reply.
func (r *jointRead) Receive(piece []byte, last bool, early resp.Error) {
	for _, t := range r.tries {
		t.Receive(piece, last, early)
	}
	if last {
		r.recycle()
	}
}

// Lost takes the failure of the link.
func (r *jointRead) Lost(err error) {
	if r.all.open[r.hash] == r {
		delete(r.all.open, r.hash)
	}
	for _, t := range r.tries {
		t.Lost(err)
	}
	r.recycle()
}

func (r *jointRead) recycle() {
	r.link, r.tries = nil, slices.Delete(r.tries, 0, len(r.tries))
	if len(r.all.spare) < mostSpare {
		r.all.spare = append(r.all.spare, r)
	}
}
