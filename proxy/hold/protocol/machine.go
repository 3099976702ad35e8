// Package protocol is how proxies keep each other away from a transaction's keys, and finish the transactions of one that
// has died. It is a state machine: it does no I/O, reads no clock and takes no lock.
//
//   - holds.go and peers.go: a hold runs once every other proxy has agreed (Ricart and Agrawala's mutual exclusion).
//   - nodes.go: proxies find each other by their named links, and cut a silent one off by killing those.
//   - commit.go: a transaction stores its writes in pending keys, applies them, and removes those.
//   - batch.go: repeatable transactions share their records.
//   - recovery.go: the keys of a hold that has lost its owner stay held until its pending keys are settled.
//
// Time decides only how soon something is tried again or given up, and messages may be lost, repeated or reordered. One
// thing is assumed: no slot moves to or from a node while it is out of one proxy's reach, and in use by another.
package protocol

import (
	"errors"
	"time"

	"github.com/bitspan/bitspan/proxy/hold/table"
)

// TickEvery is how often Tick is due, unless the machine is Idle.
const TickEvery = 20 * time.Millisecond

const (
	// stallAfter is how long a transaction waits for a silent shard while it keeps other commands back.
	stallAfter = 500 * time.Millisecond
	// retryAfter is the pause after a node has refused or failed.
	retryAfter = 50 * time.Millisecond
)

var (
	// ErrStalled says that nothing was decided, and a shard is silent, down or half migrated.
	ErrStalled = errors.New("a shard does not take the command")
	// ErrUnknown says that a transaction ends whole or not at all, but that its replies cannot be had.
	ErrUnknown = errors.New("the transaction's outcome is unknown")
)

// World is what the machine acts on. Its methods must not call the machine. Those from Dial on are called only by Flush.
type World interface {
	// Owner is the address of a slot's primary, or empty.
	Owner(slot int) string
	// Touched is that of [table.Table].
	Touched(c table.Claim, delta int32)
	// Drain blocks a new entry until the commands that were admitted to its slots without an entry have left.
	Drain(e *table.Entry)
	// Wrote says that a hold which may have written has ended. A claim on the keyspace stands for holds that were missed.
	Wrote(c table.Claim)
	// Done ends the wait for an Acquire, a Grow or a Commit.
	Done(h *Hold, err error)
	// Wake asks for a Flush.
	Wake()

	// Dial opens the links of a session with a node, under the proxy's name and the session's number. Connected or
	// Lost follows.
	Dial(addr string, session uint64)
	// List kills links by their IDs, and then lists the node's links. Listed or Lost follows.
	List(addr string, kill []int64)
	// Send sends a request. Answered follows, also if the session is lost.
	Send(r *Request)
	// Publish sends a message through a node to every proxy, this one too. It may keep the message.
	Publish(addr string, message []byte)
	// Opened says that new links to the node may be used.
	Opened(addr string)
	// Resume runs the rest of a recovered transaction under h, and then releases h.
	Resume(h *Hold, rest []byte, db int)
}

// Counts are totals since the machine was made.
type Counts struct {
	// CutOffs counts the silent proxies whose links were killed.
	CutOffs uint64
	// Finished and Dropped count the transactions that recovery applied, and those that it found undecided.
	Finished, Dropped uint64
}

// Machine is one proxy's part in the protocol.
type Machine struct {
	Table  table.Table
	Counts Counts

	id    uint64
	world World
	// now is the sum of the ticks, so it stands still while the proxy is frozen.
	now time.Duration
	// step numbers the events whose order matters.
	step   uint64
	serial uint64
	awake  bool
	parked []*Hold

	messaging
	membership
	commits
	recovery

	// without is a rule that the simulation has taken out.
	without rule
}

// New makes the machine of a proxy, whose id no proxy has had before. It grants nothing until it has met the proxies on
// the nodes that SetNodes names.
func New(id uint64, slots int, world World) *Machine {
	m := &Machine{id: id, world: world}
	m.Table.Granted, m.Table.Touched = m.granted, world.Touched
	m.lanes, m.grouping, m.partAt = make([]lane, slots), make([]*Request, slots), make([]int32, slots)
	m.byAddr, m.unscanned = map[string]*node{}, make([]scanNeed, slots)
	for slot := range m.unscanned {
		m.unscanned[slot] = scanFirst
	}
	m.starting = &ask{}
	m.starting.Add(table.Claim{Scope: table.Keyspace, Mode: table.Exclusive})
	m.enforce(m.starting, false)
	return m
}

func (m *Machine) next() uint64 {
	m.step++
	return m.step
}

func (m *Machine) wake() {
	if !m.awake {
		m.awake = true
		m.world.Wake()
	}
}

// Flush sends what the events since the last Flush call for. Whatever has gathered by then shares its messages and requests.
func (m *Machine) Flush() {
	for m.awake = true; ; {
		m.review()
		m.recover()
		m.commit()
		if !m.changed && !m.sendable() && !m.recoverable() {
			break
		}
	}
	m.publish()
	m.awake = false
}

// Tick lets time pass.
func (m *Machine) Tick(elapsed time.Duration) {
	m.now += elapsed
	m.tickHolds()
	m.tickPeers(elapsed)
	m.tickCommits()
	m.changed = m.changed || !m.nodesIdle()
	m.wake()
}

// Idle reports whether ticks would change nothing, until the next Flush.
func (m *Machine) Idle() bool {
	return len(m.Table.Entries())+len(m.parked)+len(m.active)+len(m.retries) == 0 && !m.news && m.nodesIdle() && !m.needsPeers()
}

// A rule is a part of the protocol that the simulation takes out, to show that it is needed and that its loss is noticed.
type rule uint8

const (
	_ rule = iota
	ruleAgree
	ruleGreet
	ruleLearnRunning
	ruleWaitForAdmitted
	ruleCutOff
	ruleFreshList
	ruleFence
	ruleKillOwnLinks
	ruleInherit
	ruleScan
	rulePrepareFirst
	ruleApplyInOrder
	ruleStopAtOrphans
	ruleRemoveLast
	ruleRepeatAlone
	ruleRepeatOnlyWhole
	ruleApplyOnlyDecided
	ruleRecoverAlone
	ruleRecoverInOrder
	ruleResume
	ruleSpareLive
	ruleAbandonInOrder
	ruleKeepSources
	rules
)

func (m *Machine) obeys(r rule) bool { return m.without != r }
