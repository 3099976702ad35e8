// Package engine runs plans. A plan is plain sequential code that does no I/O: wherever it needs the nodes it yields a
// Step, and goes on with the Outcome. The event loop, a transaction's recovery, EXPLAIN and table tests all drive the
// same plan.
//
// A plan runs on its client's event loop, as a coroutine. So it must not block, and gives long computations to Work.
package engine

import (
	"context"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

// Plan gives a command's encoded reply, which is empty if it has pushed its replies, or an error, which
// [resp.AppendError] turns into one.
type Plan func(*Run) ([]byte, error)

// Handler is the plan of a command. A command that has been received is finished even if its client has gone.
type Handler func(*Run, *client.Call) ([]byte, error)

// View is what a plan may know without asking a node.
type View interface {
	Now() time.Time
	Timeout() time.Duration
	Map() *slotmap.Map
	Limits() discovery.Limits
	// Responsive reports whether the slot's primary has just answered on a login's link.
	Responsive(login link.Login, slot int) bool
	// Silent reports whether the slot's primary seems to be down.
	Silent(slot int) bool
	// Private makes an empty set of private links, for [nodes.Request].
	Private(login link.Login) *link.Private
}

// Run is one run of a plan, and its only way to the nodes.
type Run struct {
	View
	// Caller is the client's login.
	Caller link.Login
	// Memory counts what the plan holds, replies included, until it ends.
	Memory *memory.Account
	// Deadline covers the command's whole life. It ends resending and waiting, but not a transfer that makes progress.
	Deadline time.Time
	// Patience is as in [nodes.Batch], for the plan's further requests.
	Patience time.Duration
	// Cancel, if not nil, makes each further Send a SendUntil.
	Cancel context.Context
	// Through, if not nil, is given each round in place of the nodes, to record or replay it. It may call Send.
	Through func([]nodes.Request) []nodes.Result
	// Journal has the keys of a script's journal, while one of its commands counts all keys.
	Journal []string
	// NewKeyReleaser, if not nil, is how whoever drives the plan makes a KeyReleaser.
	NewKeyReleaser func() func(key []byte)

	yield       func(*Step) *Outcome
	step        Step
	pendingKeys func() []string
	holding     bool
	explanation *explanation
}

// Kind says what a Step asks for.
type Kind uint8

// The kinds of step. Each is named for the method of Run that yields it.
const (
	Send Kind = iota + 1
	Check
	CheckBeside
	Acquire
	Grow
	Commit
	Release
	Work
	Await
	Sleep
)

// Step is what a plan waits for. Only the fields of its Kind are set.
type Step struct {
	Kind     Kind
	Requests []nodes.Request
	// Cancel, if not nil, cancels the requests when it ends.
	Cancel context.Context
	// Commands are to be checked against the ACL. With none, the user must be allowed everything.
	Commands    []resp.Args
	Claims      []hold.Claim
	Transaction *hold.Transaction
	Work        func(context.Context) error
	Await       func(wake func())
	Duration    time.Duration
}

// Outcome is what became of a Step. An Err takes the place of all else.
type Outcome struct {
	Results []nodes.Result
	// Replies are those of a Commit, by part and command.
	Replies [][]resp.Value
	Err     error
}

func (r *Run) take(step Step) *Outcome {
	r.step = step
	if r.explanation != nil {
		if outcome := r.explanation.intercept(&r.step); outcome != nil {
			return outcome
		}
	}
	return r.yield(&r.step)
}

// Own is the login for a plan's steps, in the client's protocol and database. A caller's script must never run
// under it, unless the caller may do everything.
func (r *Run) Own() link.Login { return r.Caller.Own() }

// Renew gives a plan that has made progress, or has waited for its client's sake, the whole timeout again.
func (r *Run) Renew() { r.Deadline = r.Now().Add(r.Timeout()) }

// Late reports whether the deadline has passed.
func (r *Run) Late() bool { return !r.Now().Before(r.Deadline) }

// Send sends one round of requests, side by side.
func (r *Run) Send(requests ...nodes.Request) []nodes.Result {
	return r.SendUntil(r.Cancel, requests...)
}

// SendUntil is Send, but cancels the requests as [nodes.Batch.Cancel] does when ctx ends.
func (r *Run) SendUntil(ctx context.Context, requests ...nodes.Request) []nodes.Result {
	if len(requests) == 0 {
		return nil
	}
	if through := r.Through; through != nil {
		r.Through = nil
		defer func() { r.Through = through }()
		return through(requests)
	}
	outcome := r.take(Step{Kind: Send, Requests: requests, Cancel: ctx})
	if outcome.Err == nil {
		return outcome.Results
	}
	results := make([]nodes.Result, len(requests))
	for i := range results {
		results[i].Err = outcome.Err
	}
	return results
}

// Do is Send for one request to one node.
func (r *Run) Do(request nodes.Request) (resp.Value, error) {
	result := r.Send(request)[0]
	return result.Reply, result.Err
}

// Broadcast is Send for one request to several nodes.
func (r *Run) Broadcast(request nodes.Request) (nodes.Answers, error) {
	result := r.Send(request)[0]
	return result.Answers, result.Err
}

// Read sends commands that change nothing side by side, each to the slot of its first argument. Error replies are
// among the replies.
func (r *Run) Read(commands ...resp.Args) ([]resp.Value, error) {
	requests := make([]nodes.Request, len(commands))
	for i, args := range commands {
		requests[i] = nodes.Request{Target: nodes.Key(args[1]), Login: r.Own(), Args: args}
	}
	replies := make([]resp.Value, len(commands))
	for i, result := range r.Send(requests...) {
		if result.Err != nil {
			return nil, result.Err
		}
		replies[i] = result.Reply
	}
	return replies, nil
}

// Check has Redis's ACL decide whether the caller may run the commands. A refusal is the NOPERM error that the first
// forbidden one would get.
func (r *Run) Check(commands ...resp.Args) error {
	if len(commands) == 0 {
		return nil
	}
	return r.take(Step{Kind: Check, Commands: commands}).Err
}

// CheckUnrestricted gives [acl.ErrRestricted] unless the caller may run every command on every key and channel.
func (r *Run) CheckUnrestricted() error { return r.take(Step{Kind: Check}).Err }

// CheckBeside is Check for a plan that has no effect but its steps, and saves it a round trip: its first reads are
// sent along with the question. It gets no reply and writes nothing before the answer. After a refusal all its steps
// fail, and the refusal is its reply.
func (r *Run) CheckBeside(commands ...resp.Args) {
	if len(commands) > 0 {
		r.take(Step{Kind: CheckBeside, Commands: commands})
	}
}

// Holding reports whether the plan has a hold.
func (r *Run) Holding() bool { return r.holding }

// Acquire waits for a hold, which lasts until Release or the plan's end. A plan has one hold at a time.
func (r *Run) Acquire(claims []hold.Claim) error {
	err := r.take(Step{Kind: Acquire, Claims: claims}).Err
	r.holding = err == nil
	return err
}

// Grow adds claims to the plan's hold, by the rules of [hold.Hold.Grow]. After an error the hold is released.
func (r *Run) Grow(claims []hold.Claim) error { return r.take(Step{Kind: Grow, Claims: claims}).Err }

// Release ends the plan's hold, if it has one.
func (r *Run) Release() {
	if r.holding {
		r.holding = false
		r.take(Step{Kind: Release})
	}
}

// PendingKeys are those that the earlier stages of the plan's transaction have left on the nodes, and its Journal.
func (r *Run) PendingKeys() []string {
	if !r.holding || r.pendingKeys == nil {
		return nil
	}
	return append(r.pendingKeys(), r.Journal...)
}

// KeyReleaser gives a function that drops one key from the plan's present hold. Any goroutine may call it, and the loop
// does the rest when the plan next waits.
func (r *Run) KeyReleaser() func(key []byte) {
	if !r.holding || r.NewKeyReleaser == nil || r.Explaining() {
		return func([]byte) {}
	}
	return r.NewKeyReleaser()
}

// Commit runs a transaction under the plan's hold. The replies are by part and command.
func (r *Run) Commit(t *hold.Transaction) ([][]resp.Value, error) {
	outcome := r.take(Step{Kind: Commit, Transaction: t})
	return outcome.Replies, outcome.Err
}

// Work calls f on a goroutine, where it may block or take long. f must not use the Run's methods. Its context ends
// when the proxy stops.
func (r *Run) Work(f func(context.Context) error) error { return r.take(Step{Kind: Work, Work: f}).Err }

// WorkIf calls f as Work does if it is long, and otherwise on the loop.
func (r *Run) WorkIf(long bool, f func() error) error {
	if !long {
		return f()
	}
	return r.Work(func(context.Context) error { return f() })
}

// Await calls start, and waits until wake is called, by any goroutine. Further calls of that wake do nothing.
func (r *Run) Await(start func(wake func())) error {
	return r.take(Step{Kind: Await, Await: start}).Err
}

// Sleep waits for a while.
func (r *Run) Sleep(d time.Duration) error { return r.take(Step{Kind: Sleep, Duration: d}).Err }

var ping = resp.Command("PING")

// Reach waits until the primaries of the claims' slots answer. A plan that held keys while it waited for a shard that
// is down would keep others from them.
func (r *Run) Reach(claims []hold.Claim) error {
	if r.Explaining() {
		return nil
	}
	var (
		m      = r.Map()
		seen   = make([]bool, len(m.Shards())+1)
		probes []nodes.Request
	)
	probe := func(slot int) {
		if shard := m.Owner(slot) + 1; !seen[shard] {
			seen[shard] = true
			if !r.Responsive(r.Own(), slot) {
				probes = append(probes, nodes.Request{Target: nodes.Slot(slot), Login: r.Own(), Args: ping})
			}
		}
	}
	for _, claim := range claims {
		if claim.Scope != hold.Keyspace {
			probe(claim.Slot)
			continue
		}
		for _, shard := range m.Shards() {
			probe(shard.Ranges[0].First)
		}
	}
	for _, result := range r.Send(probes...) {
		if result.Err != nil {
			return result.Err
		}
	}
	return nil
}

// OnGoroutine makes a handler of a function that may block. The function has the client to itself.
func OnGoroutine(f func(context.Context, *client.Call) ([]byte, error)) Handler {
	return func(run *Run, call *client.Call) (reply []byte, err error) {
		err = run.Work(func(ctx context.Context) (err error) {
			reply, err = f(ctx, call)
			return err
		})
		return reply, err
	}
}
