package session

import (
	"time"

	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

type state uint8

const (
	waiting state = iota // to be sent, for the first time or again
	sent
	done // its reply is ready
)

// request is a place in the order of a session's replies, and usually something to send to one node for it: a command,
// one slot's part of a command, or a whole transaction. It may also be a plan that needs no more of its client than
// its keys.
type request struct {
	// A deep pipeline keeps more requests than the processor's cache has room for, so each line that one touches counts.
	life
	// short[:shortLen] takes the place of reply for one that is whole, and only waits for its turn.
	short [shortReply]byte
	reply buffer.Queue
	// hashes stand for its keys, and the first onlyRead of them for those that a write leaves unchanged. Use keyHashes.
	hashes []uint64
	// room or chunk holds wire, unless the garbage collector does.
	chunk *buffer.Chunk
	room  [shortWire]byte

	// These matter only while mayUse is set. since is when it began to wait for a fresh replica.
	settings policy.Settings
	since    time.Time
}

// shortWire is the size of most commands that have one key and no large value, and shortReply of a status or an integer.
const shortWire, shortReply = 96, 24

// life is the part of a request that starts from zero.
type life struct {
	session *Session
	next    *request
	arrived time.Time
	trailer []byte // invalidations that follow its reply

	command *planner.Command
	slot    int
	wire    []byte
	// plan takes the place of wire, and so do the commands of tx. size is the bytes of any of them.
	plan    *client.Call
	size    int
	scatter *scatter
	tx      *transaction

	// gates counts the questions to be answered before it is sent, and refusal is the first "no".
	refusal         error
	gates, onlyRead int32

	nodes.Attempt
	addr string
	// detour is where it has to be sent again, if not to the slot's owner.
	detour *detour
	// dropped is the size of a reply that there was no memory for.
	dropped int
	// passed is the size of what has gone straight to the client of its reply.
	passed int

	admission
	state    state
	shortLen uint8
	silent   bool // CLIENT REPLY has turned its reply off
	// opaque marks a write by a script, which may touch any key of its slot.
	opaque bool
	// manyKeys marks one that can get TRYAGAIN while a later one on one of its keys runs.
	manyKeys bool
	// guarded says that it is counted among the session's hazards.
	guarded bool
	// ran says that a node has run it, or may have, and resends that it has to be sent again.
	ran, resends bool
	// turnedDown says that the node turned down the empty script that went just before it.
	turnedDown bool
	// mayUse says that the policy lets a replica serve it.
	mayUse, onReplica bool
}

type detour struct {
	nodes.Place
	since time.Time
}

// place is the request's detour, or the zero one.
func (r *request) place() nodes.Place {
	if r.detour == nil {
		return nodes.Place{}
	}
	return r.detour.Place
}

// queue is a session's requests, in the order of their replies.
type queue struct {
	head, tail *request
	// cursor is the first request that dispatch has not got past.
	cursor             *request
	requests, commands int
	// delivered is when the last request to be answered had arrived.
	delivered time.Time
}

// enqueue adds a request that is waiting.
func (s *Session) enqueue(command *planner.Command) *request {
	r := s.host.spare
	if r == nil {
		r = new(request)
	} else {
		s.host.spare, r.next = r.next, nil
	}
	r.session, r.command, r.arrived, r.silent = s, command, s.host.loop.Now, s.silent
	if s.tail == nil {
		s.head = r
	} else {
		s.tail.next = r
	}
	s.tail = r
	if s.cursor == nil {
		s.cursor = r
	}
	s.requests++
	s.commands++
	return r
}

// pop ends the life of the first request, and keeps its small buffers for the next.
func (s *Session) pop() {
	r := s.head
	s.head = r.next
	if s.head == nil {
		s.tail = nil
	}
	if s.cursor == r {
		s.cursor = r.next
	}
	s.requests--
	s.commands--
	s.wireBytes -= r.size
	if r.trailer != nil {
		s.heldBytes -= len(r.trailer)
		s.socket.Out.Append(r.trailer)
	}

	if r.chunk != nil && !r.chunk.Small() {
		r.chunk.Free()
		r.chunk = nil
	}
	r.life, r.hashes = life{}, r.hashes[:0]
	if cap(r.hashes) > 16 {
		r.hashes = nil
	}
	s.host.spare, r.next = r, s.host.spare
}

// space is an empty slice with room for size bytes, for setWire.
func (r *request) space(size int) []byte {
	if size <= len(r.room) {
		return r.room[:0]
	}
	if r.chunk == nil || cap(r.chunk.B) < size {
		r.chunk.Free()
		r.chunk = buffer.Get(size)
	}
	return r.chunk.B[:0]
}

// setWire gives the request the bytes to send.
func (r *request) setWire(wire []byte) {
	r.wire = wire
	r.addSize(len(wire))
}

func (r *request) addSize(size int) {
	r.size += size
	r.session.wireBytes += size
}

// keep says to send the command that is being interpreted.
func (r *request) keep(wire []byte) {
	if lent := r.session.lend(wire); lent != nil {
		r.chunk.Free()
		r.chunk = lent
		r.setWire(wire)
	} else {
		r.setWire(append(r.space(len(wire)), wire...))
	}
}

// keyHashes stands for the request's keys. Most requests never need them, so they are found late.
func (r *request) keyHashes() []uint64 {
	switch {
	case len(r.hashes) > 0:
	case r.plan != nil:
		for call := range r.plan.All {
			r.hashes = appendHashes(r.hashes, call.Route.Keys)
		}
		r.onlyRead = int32(len(r.hashes))
		for call := range r.plan.All {
			r.hashes = appendHashes(r.hashes, call.Command.WrittenKeys(call.Args, call.Route.Keys))
		}
	case r.slot != planner.NoSlot:
		var room [1][]byte
		r.hashKeys(r.command.Route(r.args(), room[:0]).Keys)
	}
	return r.hashes
}

// args are those of a request that has wire. They are valid until the next call for any request.
func (r *request) args() resp.Args { return reframe(&r.session.host.reframer, r.wire).Args }

func (r *request) hashKeys(keys [][]byte) {
	r.hashes = appendHashes(r.hashes, keys)
	r.manyKeys = len(r.hashes) > 1
}

func appendHashes(hashes []uint64, keys [][]byte) []uint64 {
	for _, key := range keys {
		hashes = append(hashes, replicas.Hash(key))
	}
	return hashes
}

// setReply replaces whatever of a reply has come.
func (r *request) setReply(reply []byte) {
	r.session.heldBytes += len(reply) - r.reply.Len()
	r.shortLen = 0
	r.reply.Reset()
	r.reply.Append(reply)
}

// fail makes an error the request's reply.
func (r *request) fail(err error) {
	r.setReply(resp.AppendError(nil, err))
	r.finish()
}

func (r *request) finish() {
	r.leave()
	r.state, r.resends = done, false
	if r.scatter != nil {
		r.scatter.finished(r)
	}
}

// gate holds the request back until open is called, on the loop.
func (r *request) gate() (open func(error)) {
	r.gates++
	return func(err error) {
		r.gates--
		if r.refusal == nil {
			r.refusal = err
		}
		r.session.wake()
	}
}
