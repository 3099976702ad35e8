// Package hold says who may touch which keys now, in this proxy and between proxies, and commits transactions that span
// slots. It never decides what a command means.
//
// A [Gate]'s and a [Hold]'s methods are called on the gate's loop. Callbacks come on that loop, and never before the
// call returns.
package hold

import (
	"errors"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/hold/table"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// Mode is what the owner of a claim does with its keys.
type Mode = table.Mode

const (
	// Get is a read in one atomic step on its node, as a forwarded read is. It conflicts with Commit and Exclusive.
	Get = table.Get
	// Put is a write in one atomic step on its node, as a forwarded write is. It conflicts with Read, Commit and Exclusive.
	Put = table.Put
	// Read lets nobody write the key until it is released.
	Read = table.Read
	// Commit is for a key that only [Hold.Commit] touches, and that is not read before. Such claims of one proxy do not
	// wait for each other, because its commits are ordered and grouped. They conflict with all others.
	Commit = table.Commit
	// Exclusive conflicts with every claim.
	Exclusive = table.Exclusive
)

// Scope is how many keys a claim covers.
type Scope = table.Scope

// The scopes. WholeSlot is for a script on its node, which may touch keys that it does not declare.
const (
	OneKey    = table.OneKey
	WholeSlot = table.WholeSlot
	Keyspace  = table.Keyspace
)

// Claim is one thing that a hold needs. A key may be claimed twice, in different modes.
type Claim struct {
	Key   []byte
	Slot  int
	Scope Scope
	Mode  Mode
}

var (
	// ErrStalled says that nothing was decided, and a shard is silent, down or half migrated. The caller releases the
	// hold, waits for the shard outside it, and tries again until its deadline.
	ErrStalled = errors.New("a shard does not take the command")
	// ErrTimeout says that the deadline passed, and nothing was decided.
	ErrTimeout = resp.Error("ERR timed out waiting for keys that another command holds")
)

// Part is what a transaction does in one slot.
type Part struct {
	Slot     int
	Commands [][][]byte
	// Write says that the part writes. It may have no commands, if a later stage will write there.
	Write bool
}

// Transaction is commands that take effect at one instant.
type Transaction struct {
	// Parts has one part for each slot.
	Parts []Part
	// Proto is that of the replies. The commands run as the proxy's own user.
	Proto resp.Proto
	DB    int
	// Repeatable says that running the commands twice is the same as running them once, as for MSET and DEL.
	Repeatable bool
	// AtMaxmemory lets it start although a shard is full, as DEL, RENAME and SMOVE do.
	AtMaxmemory bool
	// Rest is not nil if further stages follow under this hold. Once this stage is decided the rest must follow: the next
	// Commit is decided in advance, and if there is none, recovery gives Rest to [Config.Resume].
	Rest []byte
}

// Hold is a set of claims, granted or waiting.
type Hold struct {
	gate  *Gate
	entry table.Entry

	// These belong to the gate's loop.
	done     func(error) // not nil while the caller waits
	deadline time.Time
	waiting  int // one more than the hold's place in Gate.waiting
	released bool

	// acquiring says that Acquire has not returned. It needs the manager's lock.
	acquiring bool
}

// Acquire asks for all the claims at once. If they are not granted at once, done is called later; after an error the hold
// is released. It keeps neither the slice nor the keys.
//
// Waiters that can run together are granted together, so one may overtake another: a caller that needs two commands in
// order acquires for the second only when the first is granted.
func (g *Gate) Acquire(claims []Claim, deadline time.Time, done func(error)) (h *Hold, granted bool) {
	h = &Hold{gate: g, acquiring: true}
	h.entry.Owner = h
	h.entry.Reserve(len(claims))
	for _, c := range claims {
		h.entry.Add(table.Claim{Hash: xxhash.Sum64(c.Key), Slot: uint16(c.Slot), Scope: c.Scope, Mode: c.Mode})
	}
	m := g.lock()
	m.serial++
	h.entry.Stamp.Serial = m.serial
	m.table.Enqueue(&h.entry)
	m.drain(&h.entry)
	m.table.Unblock(&h.entry)
	granted, h.acquiring = h.entry.Granted(), false
	m.unlock()
	if !granted {
		g.await(h, deadline, done)
	}
	return h, granted
}

// ReleaseKey drops the hold's claims on one key.
func (h *Hold) ReleaseKey(key []byte) {
	m := h.gate.lock()
	m.table.ReleaseKey(&h.entry, xxhash.Sum64(key))
	m.unlock()
}

// Release ends the hold, or cancels an Acquire that waits, whose done is then never called. If a decided transaction is
// unfinished, the keys stay held until it is. It may be called more than once.
func (h *Hold) Release() {
	if h.released {
		return
	}
	h.released = true
	h.gate.forget(h)
	m := h.gate.lock()
	m.table.Remove(&h.entry)
	m.unlock()
}

// Commit runs a transaction under the hold. The replies are by part and command. The transaction's bytes must stay
// unchanged until done is called.
func (h *Hold) Commit(t Transaction, deadline time.Time, done func(replies [][]resp.Value, err error)) {
	batch := &nodes.Batch{Deadline: deadline}
	for _, part := range t.Parts {
		batch.Requests = append(batch.Requests, nodes.Request{Target: nodes.Slot(part.Slot), Login: link.Own(t.Proto), Multi: part.Commands, Write: part.Write})
	}
	batch.Done = func() {
		replies := make([][]resp.Value, len(batch.Results))
		for i, result := range batch.Results {
			if err := result.Failure(); err != nil {
				done(nil, nodes.UnknownOutcome(err))
				return
			}
			replies[i] = result.Reply.Elems()
		}
		done(replies, nil)
	}
	h.gate.Sender.Send(batch)
}

// Gate is the gate that the hold belongs to.
func (h *Hold) Gate() *Gate { return h.gate }

// Fence is asked before each send and resend of a request under the hold, to the node at addr. After an error the
// request must not be sent.
func (h *Hold) Fence(string) error {
	if h.released {
		return ErrStalled
	}
	return nil
}
