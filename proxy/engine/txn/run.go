package txn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// firstPatience is how long a transaction waits for a node while it holds keys. It doubles with each attempt, since
// the node may only be slow.
const firstPatience = 500 * time.Millisecond

// commitCopies is how often the hold copies the commands that it commits: for itself, as records, and to apply them.
const commitCopies = 3

// errTripped ends a transaction whose WATCH has seen a change, or can no longer tell.
var errTripped = errors.New("a watched key has changed or moved")

// transaction is one EXEC, or one lone command, under way.
type transaction struct {
	Attempt
	layout
	growth
	runner *Runner
	// queued says that it came by MULTI.
	queued bool
	// watch is nil without a WATCH. guarded says that its own link runs the transaction; otherwise it is verified once.
	watch             *Watch
	guarded, verified bool
	// wrote says that something has been written, so that it can neither start again nor fail as a whole.
	wrote   bool
	replies [][]byte
	// messages are published once it has taken effect.
	messages []message
	// reached counts the stages that have been begun.
	reached int
}

type message struct {
	slot    int
	publish func()
}

// execute makes attempts until one gets through.
func (t *transaction) execute() error {
	t.transaction = t
	if err := t.arrange(); err != nil {
		return err
	}
	if err := t.refusal(t.queued, t.watch.keys()); err != nil {
		return err
	}
	t.Exclusive = len(t.stages) > 1 || t.grows || slices.ContainsFunc(t.statements, func(s statement) bool { return s.plan.Slow })
	for patience := firstPatience; ; {
		held := t.Memory.Held()
		err := t.attempt(patience)
		if err == nil || t.wrote {
			return err
		}
		restart, restarts := errors.AsType[Restart](err)
		switch {
		case restarts:
			t.Exclusive = true
			if restart.Wait != nil {
				if err := restart.Wait(t.Run); err != nil {
					return err
				}
			}
		case errors.Is(err, nodes.ErrKeysApart) && !t.queued && t.statements[0].plan.Apart != nil:
			t.statements[0].plan = t.statements[0].plan.Apart()
		case !stalled(err) && (t.queued || !errors.Is(err, errTripped)):
			return err
		case t.Late():
			return nodes.TimedOut(planner.NoSlot, err) // a stall does not say whose it is
		case stalled(err):
			if errors.Is(err, nodes.ErrStalled) {
				patience *= 2
			}
			if err := t.Sleep(nodes.RetryPause); err != nil {
				return err
			}
		}
		t.Memory.ShrinkTo(held)
	}
}

// stalled reports whether an error is that of a node which does not serve just now.
func stalled(err error) bool {
	return errors.Is(err, nodes.ErrStalled) || errors.Is(err, hold.ErrStalled) || errors.Is(err, nodes.ErrKeysApart)
}

// MayPass reports whether an error is about the nodes or the proxy just now, and not about the command.
func MayPass(err error) bool {
	return stalled(err) || nodes.NotRun(err) || nodes.MayHaveRun(err) || errors.Is(err, nodes.ErrStopping)
}

func (t *transaction) attempt(patience time.Duration) error {
	defer t.Release()
	if !t.queued && t.statements[0].plan.Guard != nil && !t.Explaining() {
		t.watch, t.verified = newWatch(t.Run), false
		defer t.watch.Release()
		if err := t.watch.add(t.Run, [][]byte{t.statements[0].plan.Guard}); err != nil {
			return err
		}
	}
	if t.watch != nil && (t.verified || t.watch.broken()) {
		return errTripped
	}
	t.guarded = t.watch != nil && t.mayGuard()
	claims := t.claims(t.watch.keys(), t.guarded, t.Exclusive)
	if t.grows {
		// If the last attempt has stalled on a key that it claimed as it ran, this one would too.
		if err := t.Reach(t.claimed()); err != nil {
			return err
		}
		claims = t.startGrowing(claims)
	}
	if slices.ContainsFunc(claims, func(c hold.Claim) bool { return c.Mode != hold.Get && c.Mode != hold.Put }) {
		if err := t.Reach(claims); err != nil {
			return err
		}
		t.Patience = patience
		defer func() { t.Patience = 0 }()
	}
	if len(claims) > 0 {
		if err := t.Acquire(claims); err != nil {
			return err
		}
	}
	// A shard may have fallen silent during the wait. Those who queue would each find that out while they hold the keys.
	silent := func(c hold.Claim) bool {
		return c.Scope != hold.Keyspace && t.Silent(c.Slot) && !t.Responsive(t.Own(), c.Slot)
	}
	if t.Patience > 0 && slices.ContainsFunc(claims, silent) {
		return hold.ErrStalled
	}
	if err := t.runStages(); err != nil {
		return err
	}
	for _, m := range t.messages {
		if t.Silent(m.slot) { // others must not wait for that node
			t.Release()
		}
		m.publish()
	}
	return nil
}

// mayGuard reports whether the watching link can run the transaction's last step, so that the node itself checks the keys.
func (t *transaction) mayGuard() bool {
	slot, only := t.watch.onlySlot()
	return only && t.watch.login == t.Own() && !t.committed && !t.grows && len(t.stages) == 1 && !t.manySlots && slot == t.home() &&
		!slices.ContainsFunc(t.statements, func(s statement) bool { return s.direct || s.asCaller() })
}

func (t *transaction) runStages() error {
	for n := range t.stages {
		t.reached = n + 1
		err := t.runStage(n)
		switch {
		case err == nil:
		case !t.wrote || t.Explaining():
			return err
		case n > t.lastWriting: // the transaction has taken effect, and only these reads have failed
			for _, s := range t.stages[n] {
				t.replies[s.index] = resp.AppendError(nil, err)
			}
		case nodes.MayHaveRun(err):
			return err
		default:
			return nodes.Failure(nodes.Unknown, err, "the transaction has begun, and the rest of it may or may not have run yet (%v)", err)
		}
	}
	return nil
}

func (t *transaction) runStage(n int) error {
	stage := t.stages[n]
	effects := make([]Effect, 0, len(stage))
	defer func() {
		for _, effect := range effects {
			if effect.Release != nil {
				effect.Release()
			}
		}
	}()
	for i := range stage {
		effect, err := t.prepare(&stage[i])
		if err != nil {
			return err
		}
		effects = append(effects, effect)
	}
	r := newRound(effects)
	if t.guarded && !slices.ContainsFunc(r.parts, func(p hold.Part) bool { return p.Slot == t.home() }) {
		r.parts = append(r.parts, hold.Part{Slot: t.home()})
	}
	err := t.verify()
	switch {
	case err != nil:
	case t.committed && n <= t.lastWriting:
		err = t.commit(r, n)
	case !t.queued && !t.guarded && !t.Explaining() && effects[0].Stream != nil:
		err = t.stream(r)
	default:
		err = t.send(r, stage)
	}
	if err != nil {
		return err
	}
	for i, effect := range effects {
		t.replies[stage[i].index] = effect.Reply(r.repliesTo(i))
	}
	return nil
}

func (t *transaction) prepare(s *statement) (Effect, error) {
	if s.direct || s.plan.Stored != nil {
		if err := t.verify(); err != nil {
			return Effect{}, err
		}
	}
	if s.direct {
		defer func(patience time.Duration) { t.Patience = patience }(t.Patience)
		t.Patience = 0
	}
	t.MayRestart = !t.wrote && !t.verified
	effect, err := s.plan.Prepare(&t.Attempt)
	if err == nil && s.direct && s.Command.AllKeys && s.Command.Write {
		t.markWritten()
	}
	if err != nil && t.wrote && !MayPass(err) {
		// It would fail in the same way for whoever finished the transaction.
		return Fail(err), nil
	}
	return effect, err
}

func (t *transaction) markWritten() { t.wrote, t.Patience = true, 0 }

// verify fails if a watched key has changed. The hold keeps them unchanged from then on.
func (t *transaction) verify() error {
	if t.watch == nil || t.guarded || t.verified || t.Explaining() {
		return nil
	}
	t.verified = true
	return t.watch.verify(t.Run)
}

// commit gives a stage's parts to the hold, which makes them atomic.
func (t *transaction) commit(r *round, stage int) (err error) {
	commit := &hold.Transaction{Parts: r.parts, Proto: t.Caller.Proto, DB: t.Caller.DB, Repeatable: len(t.stages) == 1, AtMaxmemory: true, Grows: t.grows}
	for _, s := range t.statements {
		commit.Repeatable = commit.Repeatable && s.Command.Repeatable
		commit.AtMaxmemory = commit.AtMaxmemory && !s.Command.DenyOOM
	}
	if stage < t.lastWriting {
		rest := slices.Concat(t.stages[stage+1 : t.lastWriting+1]...)
		commit.Rest = t.encodeRest(rest)
		if t.grows {
			r.part(t.homeSlot).Write = true
		}
		for _, s := range rest {
			for _, key := range s.written {
				r.part(s.slotOf(key)).Write = true
			}
		}
		commit.Parts = r.parts
	}
	if len(commit.Parts) == 0 && commit.Rest == nil && !t.wrote {
		return nil
	}
	size := commitCopies * len(commit.Rest)
	for _, part := range commit.Parts {
		size += commitCopies * resp.CommandsSize(part.Commands)
		for _, key := range part.Temporary {
			size += len(key.Value)
		}
	}
	if t.wrote {
		t.Memory.ForceGrow(size)
	} else if err := t.Memory.Grow(size); err != nil {
		return err
	}
	defer t.Memory.Shrink(size)
	if r.replies, err = t.Commit(commit); err == nil || nodes.MayHaveRun(err) {
		t.markWritten()
	}
	return t.asReply(err)
}

// send runs a stage whose parts need not be committed together: first those that only read, so that their failure
// changes nothing.
func (t *transaction) send(r *round, stage []statement) error {
	r.replies = make([][]resp.Value, len(r.parts))
	var reads, writes []int
	for i, part := range r.parts {
		if part.Write || t.guarded && part.Slot == t.home() {
			writes = append(writes, i)
		} else {
			reads = append(reads, i)
		}
	}
	for _, indexes := range [][]int{reads, writes} {
		requests := make([]nodes.Request, len(indexes))
		for n, i := range indexes {
			requests[n] = t.request(r.parts[i], stage)
		}
		results := t.Send(requests...)
		var failure error
		for n, i := range indexes {
			r.replies[i], results[n].Err = t.unwrap(&requests[n], results[n])
			if failure == nil {
				failure = results[n].Err
			}
			if r.parts[i].Write && (results[n].Err == nil || nodes.MayHaveRun(results[n].Err)) {
				t.markWritten()
			}
		}
		if failure != nil && t.split && t.wrote {
			return t.cutShort(requests, results)
		} else if failure != nil {
			return failure
		}
	}
	return nil
}

// stream runs a lone effect by its Stream.
func (t *transaction) stream(r *round) error {
	r.replies = make([][]resp.Value, 1)
	_, err := t.Do(nodes.Request{Target: nodes.Slot(r.parts[0].Slot), Write: true, Stream: func(ctx context.Context, at nodes.Place) (err error) {
		r.replies[0], err = r.effects[0].Stream(ctx, at)
		return err
	}})
	if err == nil || nodes.MayHaveRun(err) {
		t.markWritten()
	}
	return t.asReply(err)
}

func (t *transaction) request(part hold.Part, stage []statement) nodes.Request {
	request := nodes.Request{Target: nodes.Slot(part.Slot), Login: t.Own(), Multi: part.Commands, Write: part.Write}
	// It must not wait for a migration while it keeps others from their keys.
	request.Separable = t.Patience > 0
	if t.guarded && part.Slot == t.home() {
		return t.watch.guard(request)
	}
	for i := range stage {
		if s := &stage[i]; s.asCaller() && s.Route.Slot == part.Slot {
			request.Login = t.Caller
		}
	}
	if len(part.Commands) == 1 && !t.queued {
		request.Args, request.Multi = part.Commands[0], nil
	}
	return request
}

// unwrap gives the replies to a part's commands.
func (t *transaction) unwrap(request *nodes.Request, result nodes.Result) ([]resp.Value, error) {
	if request.Private != nil && (result.Reply.IsNull() || nodes.TurnedDown(result.Err)) {
		reply, _ := errors.AsType[resp.Error](result.Err)
		if kind := nodes.ParseRedirect(reply, "").Kind; !t.queued && t.statements[0].plan.Apart != nil && (kind == nodes.Ask || kind == nodes.Later) {
			return nil, nodes.ErrKeysApart // the guarded key has not moved, but the node takes no temporary key beside it
		}
		return nil, errTripped
	}
	if result.Err == nil && request.Args != nil && (!t.split || result.Reply.Err() == nil) {
		return []resp.Value{result.Reply}, nil
	}
	if err := result.Failure(); err != nil {
		return nil, t.asReply(err)
	}
	replies := result.Reply.Elems()
	if len(replies) != len(request.Multi) {
		return nil, fmt.Errorf("a node gave %d replies to %d commands", len(replies), len(request.Multi))
	}
	return replies, nil
}

// asReply words a node's refusal for the client, who may have sent no MULTI.
func (t *transaction) asReply(err error) error {
	reply := resp.OwnReply(err)
	switch {
	case reply == "":
		return err
	case !t.queued:
		return nodes.WithoutExecAbort(reply)
	case reply.Code() == "OOM":
		return nodes.ExecAbort(reply)
	}
	return reply
}

// uses counts how often the transaction needs each key. One that it writes or watches is needed to the end.
func (t *transaction) uses() map[string]int {
	uses := make(map[string]int, len(t.statements[0].Route.Keys))
	for _, s := range t.statements {
		own := make(map[string]bool, len(s.Route.Keys))
		for _, key := range s.Route.Keys {
			if !own[string(key)] {
				own[string(key)] = true
				uses[string(key)]++
			}
		}
		for _, key := range s.written {
			uses[string(key)]++
		}
	}
	for _, key := range t.watch.keys() {
		uses[string(key)]++
	}
	return uses
}

// unexplained gives the indexes of the statements that an explanation has not got to.
func (t *transaction) unexplained() (indexes []int) {
	for _, s := range slices.Concat(t.stages[t.reached:]...) {
		indexes = append(indexes, s.index)
	}
	return indexes
}
