// Package hold says who may touch which keys now, in this proxy and between proxies, and commits transactions that span
// slots. It never decides what a command means.
//
// A [Gate]'s and a [Hold]'s methods are called on the gate's loop. Callbacks come on that loop, and never before the
// call returns.
package hold

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/hold/protocol"
	"github.com/bitspan/bitspan/proxy/hold/table"
	"github.com/bitspan/bitspan/proxy/nodes"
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
	ErrStalled = protocol.ErrStalled
	// ErrTimeout says that the deadline passed, and nothing was decided.
	ErrTimeout = nodes.Failure(nodes.NothingRan, nil, "timed out waiting for keys that another command holds, and nothing was changed")

	// errObstructs is ErrStalled, with the reply for a caller that does not try again.
	errObstructs = errors.Join(ErrStalled,
		nodes.Failure(nodes.NothingRan, nil, "the command did not run: the proxy lost its links, and another proxy has taken its keys"))
)

// Part is what a transaction does in one slot.
type Part struct {
	Slot     int
	Commands [][][]byte
	// Write says that the part writes. It may have no commands, if a later stage will write there.
	Write bool
	// Temporary are strings in the slot that Commands may read. They are sent once, where Commands go into the record
	// too. Only a part that writes may have them, in a transaction of one stage.
	Temporary []Temporary
}

// Temporary is a key that lasts as long as its transaction. Its value must not change until then.
type Temporary = protocol.Field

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
	// Grows says that the rest may claim any key. If no proxy is left that knows which, recovery holds them all.
	Grows bool
}

// maxClaims is the number of claims from which a hold claims their slots instead. That bounds its memory and messages.
const maxClaims = 4096

// Hold is a set of claims, granted or waiting.
type Hold struct {
	gate  *Gate
	inner *protocol.Hold
	room  protocol.Hold
	// fenced says that it matters whether the proxy has been cut off since the grant.
	fenced bool

	// These belong to the gate's loop.
	done            func(error) // not nil while the caller waits
	since, deadline time.Time
	waiting         int // one more than the hold's place in Gate.waiting
	committing      bool
	released        bool

	// These need the manager's lock. asking says that Acquire or Grow has not returned, and answered that the wait has
	// ended with err.
	asking, answered bool
	err              error
}

// Gate is the gate that the hold belongs to.
func (h *Hold) Gate() *Gate { return h.gate }

func (c Claim) hashed() table.Claim {
	return table.Claim{Hash: xxhash.Sum64(c.Key), Slot: uint16(c.Slot), Scope: c.Scope, Mode: c.Mode}
}

// hashAll gives the table's claims for a caller's.
func hashAll(claims []Claim, add func(table.Claim)) {
	var wide map[table.Claim]bool
	for _, c := range claims {
		if c.Scope == OneKey && len(claims) <= maxClaims {
			add(c.hashed())
			continue
		}
		claim := table.Claim{Slot: uint16(c.Slot), Scope: max(c.Scope, WholeSlot), Mode: c.Mode}
		if c.Scope == Keyspace {
			claim.Slot = 0
		}
		if c.Mode == Commit { // commits are put in order only by their keys
			claim.Mode = Exclusive
		}
		if wide == nil {
			wide = map[table.Claim]bool{}
		}
		if !wide[claim] {
			wide[claim] = true
			add(claim)
		}
	}
}

// Acquire asks for all the claims at once. If they are not granted at once, done is called later; after an error the hold
// is released. It keeps neither the slice nor the keys.
//
// Waiters that can run together are granted together, so one may overtake another: a caller that needs two commands in
// order acquires for the second only when the first is granted.
func (g *Gate) Acquire(claims []Claim, deadline time.Time, done func(error)) (h *Hold, granted bool) {
	h = &Hold{gate: g}
	h.inner, h.room.Owner = &h.room, h
	entry := h.inner.Entry()
	entry.Reserve(min(len(claims), maxClaims))
	hashAll(claims, entry.Add)
	h.fenced = slices.ContainsFunc(claims, func(c Claim) bool { return c.Mode.Strong() })
	return h, h.ask(deadline, done, func(m *protocol.Machine) { m.Acquire(h.inner) })
}

// Grow adds claims to a granted hold, ahead of all that is not yet running. It is otherwise like Acquire. Two holds that
// grow could wait for each other, so each must have an Exclusive claim on the same key from the start.
func (h *Hold) Grow(claims []Claim, deadline time.Time, done func(error)) (granted bool) {
	var hashed []table.Claim
	hashAll(claims, func(c table.Claim) {
		// A hold that overtakes needs the other proxies' agreement to each claim, and it has no place in a group.
		c.Mode = [...]Mode{Get: Read, Put: Exclusive, Read: Read, Commit: Exclusive, Exclusive: Exclusive}[c.Mode]
		hashed = append(hashed, c)
	})
	h.fenced = true
	return h.ask(deadline, done, func(m *protocol.Machine) { m.Grow(h.inner, hashed) })
}

func (h *Hold) ask(deadline time.Time, done func(error), ask func(*protocol.Machine)) (granted bool) {
	m := h.gate.lock()
	h.asking, h.answered = true, false
	ask(m.machine)
	granted, h.asking = h.answered && h.err == nil, false
	if h.answered && !granted {
		h.gate.tell(h)
	}
	m.unlock()
	if !granted {
		h.gate.await(h, deadline, done)
	}
	return granted
}

// Fence is asked before each send and resend of a request under the hold, to the node at addr. After an error the request
// must not be sent: the proxy may have been cut off there, and others may have had the keys. Any goroutine may call it.
func (h *Hold) Fence(addr string) error {
	if !h.fenced && !h.gate.Obstructed() {
		return nil
	}
	m := h.gate.m
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case h.fenced && !m.machine.Usable(h.inner, addr):
		return ErrStalled
	case !h.fenced && m.machine.Obstructs(h.inner, addr):
		return errObstructs
	}
	return nil
}

// Waiting reports whether the caller has yet to hear that its wait has ended.
func (h *Hold) Waiting() bool { return h.done != nil }

// ReleaseKey drops the hold's claims on one key. It does nothing to a hold with a Put claim, since a client could then
// change a source that has been read, and still see the destination as it was.
func (h *Hold) ReleaseKey(key []byte) {
	hash := xxhash.Sum64(key)
	m := h.gate.lock()
	m.machine.ReleaseKey(h.inner, hash)
	m.unlock()
}

// Release ends the hold, or cancels a call that waits, whose done is then never called. If a decided transaction is
// unfinished, the keys stay held until it is. It may be called more than once.
func (h *Hold) Release() {
	if h.released {
		return
	}
	h.released = true
	h.gate.forget(h)
	m := h.gate.lock()
	m.machine.Release(h.inner)
	m.unlock()
}

// Commit runs a transaction under the hold, and gives the replies by part and command. It keeps none of the commands'
// bytes. After an error the hold is released, and nothing has changed unless [nodes.MayHaveRun] says so. A hold whose
// transactions have a Rest must have no Commit claim.
func (h *Hold) Commit(t Transaction, deadline time.Time, done func(replies [][]resp.Value, err error)) {
	txn, err := encode(&t, h.gate.m.config.Cluster.Limits().Bulk)
	parts := len(t.Parts)
	h.committing = true
	h.gate.await(h, deadline, func(err error) {
		if err != nil {
			done(nil, err)
			return
		}
		replies := make([][]resp.Value, parts)
		for i := range replies {
			replies[i] = txn.Parts[i].Replies
		}
		done(replies, nil)
	})
	m := h.gate.lock()
	h.answered = false
	if err != nil {
		m.driver.Done(h.inner, err)
	} else {
		m.machine.Commit(h.inner, txn)
	}
	m.unlock()
}

// PendingKeys are those that a stage with a Rest has left, for DBSIZE to leave out.
func (h *Hold) PendingKeys() (keys []string) {
	m := h.gate.lock()
	defer m.unlock()
	for _, slot := range h.inner.StageSlots() {
		keys = append(keys, pendingKeys()[slot])
	}
	return keys
}

// recordOverhead is more than a record's size without its commands and its rest.
const recordOverhead = 64 << 10

func encode(t *Transaction, maxValue int64) (*protocol.Txn, error) {
	total := 0
	for _, p := range t.Parts {
		size := resp.CommandsSize(p.Commands)
		total += size
		if int64(size+len(t.Rest)+recordOverhead) > maxValue && size > recordOverhead {
			return nil, nodes.Failure(nodes.NothingRan, nil,
				"the writes to slot %d are too large to be atomic with other slots: together they must fit in proto-max-bulk-len", p.Slot)
		}
	}
	txn := &protocol.Txn{
		Parts: make([]protocol.Part, len(t.Parts)), Proto: t.Proto, DB: t.DB,
		Repeatable: t.Repeatable, AtMaxmemory: t.AtMaxmemory, Rest: bytes.Clone(t.Rest), Grows: t.Grows && t.Rest != nil,
	}
	wire := make([]byte, 0, total)
	for i, p := range t.Parts {
		start := len(wire)
		for _, command := range p.Commands {
			wire = resp.AppendCommand(wire, command)
		}
		txn.Parts[i] = protocol.Part{Slot: p.Slot, Wire: wire[start:], Commands: len(p.Commands), Write: p.Write, Temporary: p.Temporary}
	}
	return txn, nil
}
