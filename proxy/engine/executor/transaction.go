package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// transaction is one EXEC under way. Its slices are indexed by statement.
type transaction struct {
	*Executor
	call *client.Call
	plan *planner.Transaction
	// watch is nil without a WATCH, and once that has been secured.
	watch  *watch
	guards map[*planner.Batch]*guard

	pieces  [][][]resp.Value // the replies to each piece's commands
	finals  [][]resp.Value
	staged  [][][][]byte // the commands of a staged BITOP
	replies [][]byte
	done    progress
}

// errTripped ends a transaction whose WATCH has seen a change, or can no longer tell.
var errTripped = errors.New("a watched key has changed or moved")

func planTransaction(queued []*client.Call, w *watch) planner.Plan {
	statements, split := make([]planner.Statement, len(queued)), true
	for i, call := range queued {
		if statements[i] = statement(call); statements[i].WritesKeys() {
			split = split && splits(call)
		}
	}
	return planner.PlanTransaction(statements, w.slotSet(), split)
}

func (e *Executor) exec(ctx context.Context, call *client.Call) ([]byte, error) {
	w := watchOf(call.Client)
	plan := planTransaction(call.Queued, w)
	planned, ok := plan.(*planner.Transaction)
	if !ok {
		return e.run(ctx, call, plan)
	}
	n := len(call.Queued)
	t := &transaction{
		Executor: e, call: call, plan: planned, watch: w, guards: map[*planner.Batch]*guard{},
		pieces: make([][][]resp.Value, n), finals: make([][]resp.Value, n), staged: make([][][][]byte, n), replies: make([][]byte, n),
	}
	for i, pieces := range planned.Pieces {
		t.pieces[i] = make([][]resp.Value, len(pieces))
	}
	defer func() {
		for _, g := range t.guards {
			g.release()
		}
	}()

	err := t.run(ctx)
	if t.done.cause == nil {
		t.done.cause = err
	}
	switch {
	case errors.Is(err, errTripped) && !t.done.wrote():
		return call.Client.Login.Proto.AppendNullArray(nil), nil
	case err != nil:
		return nil, t.done.err("the transaction")
	}
	for i := range t.replies {
		t.replies[i] = t.reply(i)
	}
	return array(t.replies), nil
}

func (t *transaction) run(ctx context.Context) error {
	if !t.judgedByNodes() {
		// The ACL may have changed since the commands were queued.
		if err := t.permitAll(ctx, t.call, t.call.Queued); err != nil {
			return err
		}
	}
	for _, stage := range t.plan.Stages {
		if err := t.runBatches(ctx, stage); err != nil {
			return err
		}
		for _, i := range stage.After {
			if err := t.secure(ctx, nil); err != nil {
				return err
			}
			if err := t.runAlone(ctx, i); err != nil {
				return err
			}
		}
	}
	return t.secure(ctx, nil)
}

// judgedByNodes reports whether the nodes see every command as the caller's, and refuse it before anything is written.
func (t *transaction) judgedByNodes() bool {
	stage, writes := t.plan.Stages[0], 0
	for _, batch := range slices.Concat(stage.Rounds...) {
		if batch.Steps || t.login(batch) != t.call.Client.Login {
			return false
		}
		if batch.Write {
			writes++
		}
	}
	return writes <= 1 && len(t.plan.Stages) == 1 && len(stage.Before)+len(stage.After) == 0
}

// permitAll asks the ACL about commands, without running them. The handlers of the proxy's own check for themselves.
func (e *Executor) permitAll(ctx context.Context, call *client.Call, calls []*client.Call) error {
	var commands [][][]byte
	for _, queued := range calls {
		if !queued.Command.IsOwn() {
			commands = append(commands, queued.Args)
		}
	}
	return e.cluster.Permitted(ctx, call.Client.Login.Identity, commands...)
}

// runBatches ends its turns before the stage's After, whose statements take their own.
func (t *transaction) runBatches(ctx context.Context, stage *planner.Stage) error {
	endTurn, err := t.turns.Take(ctx, stage.Destinations...)
	if err != nil {
		return err
	}
	defer endTurn()
	for _, i := range stage.Before {
		if err := t.runAlone(ctx, i); err != nil {
			return err
		}
	}
	bitops, err := t.stage(ctx, stage.Staged)
	if err != nil {
		return err
	}
	if bitops != nil {
		defer bitops.Release()
	}
	for _, round := range stage.Rounds {
		if err := t.runRound(ctx, round); err != nil {
			return err
		}
	}
	for n, i := range stage.Staged {
		t.replies[i], t.staged[i] = bitops.Reply(n, t.finals[i]), nil
	}
	return nil
}

// stage prepares BITOPs. The result is nil if there are none.
func (t *transaction) stage(ctx context.Context, statements []int) (Bitops, error) {
	if len(statements) == 0 {
		return nil, nil
	}
	calls := make([]*client.Call, len(statements))
	for n, i := range statements {
		calls[n] = t.call.Queued[i]
	}
	bitops, err := t.stageBitop(ctx, calls)
	if err != nil {
		return nil, err
	}
	for n, i := range statements {
		t.staged[i] = bitops.Commands(n)
	}
	return bitops, nil
}

func (t *transaction) runAlone(ctx context.Context, i int) (err error) {
	call := t.call.Queued[i]
	if refusal, ok := t.plan.Plans[i].(planner.Refusal); ok {
		t.replies[i] = resp.AppendError(nil, resp.Error(refusal))
		return nil
	}
	t.replies[i], err = t.Executor.run(ctx, call, t.plan.Plans[i])
	// A handler may return Redis's own error, which belongs in EXEC's reply like any other.
	_, isReply := errors.AsType[resp.Error](err)
	_, delegated := t.plan.Plans[i].(planner.Delegate)
	if err != nil && (!call.Command.Write || delegated && isReply && !nodes.MayHaveRun(err) && !nodes.NotRun(err)) {
		t.replies[i], err = resp.AppendError(nil, err), nil
	}
	if call.Command.Write && (err != nil || resp.Value(t.replies[i]).Err() == nil) {
		t.done.note("command "+strconv.Itoa(i+1), true, nodes.Result{Reply: t.replies[i], Err: err})
	}
	return err
}

// runRound runs the guarded batches first, and one by one, so that a tripped WATCH stops as much as it can.
func (t *transaction) runRound(ctx context.Context, round []*planner.Batch) error {
	var guarded, others []*pending
	for _, batch := range round {
		p, err := t.prepare(batch)
		if err != nil {
			return err
		}
		if batch.Guarded {
			guarded = append(guarded, p)
		} else {
			others = append(others, p)
		}
	}
	if slices.ContainsFunc(round, func(batch *planner.Batch) bool { return batch.Write }) {
		var first *planner.Batch
		if len(guarded) > 0 {
			first = guarded[0].batch
		}
		if err := t.secure(ctx, first); err != nil {
			return err
		}
	}
	for _, p := range guarded {
		reply, err := t.guards[p.batch].exec(t.cluster, p.request)
		if errors.Is(err, errTripped) {
			t.done.failed = append(t.done.failed, p.name())
			return err
		}
		if t.take(p, nodes.Result{Reply: reply, Err: err}); t.done.cause != nil {
			return t.done.cause
		}
	}
	requests := make([]nodes.Request, len(others))
	for i, p := range others {
		requests[i] = p.request
	}
	for i, result := range t.cluster.DoAll(ctx, requests) {
		t.take(others[i], result)
	}
	return t.done.cause
}

// pending is a batch that is ready to be sent.
type pending struct {
	batch   *planner.Batch
	request nodes.Request
	// counts says how many commands each item has.
	counts []int
}

func (p *pending) name() string {
	var numbers []string
	for _, item := range p.batch.Items {
		numbers = append(numbers, strconv.Itoa(item.Statement+1))
	}
	if numbers = slices.Compact(numbers); len(numbers) == 1 {
		return fmt.Sprintf("command %s in %s", numbers[0], slotName(p.batch.Slot))
	}
	return fmt.Sprintf("commands (%s) in %s", some(numbers), slotName(p.batch.Slot))
}

func (t *transaction) prepare(batch *planner.Batch) (*pending, error) {
	p := &pending{batch: batch, request: nodes.Request{
		Slot: t.someSlot(batch.Slot), Login: t.login(batch), Write: batch.Write, Script: batch.AsCaller, Grow: t.call.Grow,
	}}
	for _, item := range batch.Items {
		i, commands := item.Statement, t.staged[item.Statement]
		if item.Piece != planner.Final {
			commands = t.plan.Pieces[i][item.Piece].Commands
		} else if gather, ok := t.plan.Plans[i].(planner.Gather); ok {
			script, err := t.gatherScript(t.call.Queued[i], gather, t.pieces[i])
			if err != nil {
				return nil, err
			}
			commands = [][][]byte{script}
		}
		p.request.Multi, p.counts = append(p.request.Multi, commands...), append(p.counts, len(commands))
	}
	if keys := t.unnamedWatches(batch); len(keys) > 0 {
		p.request.Multi = append(p.request.Multi, resp.Command("EXISTS", keys))
	}
	return p, nil
}

// unnamedWatches returns the watched keys that a guarded batch does not name. It has to name them all, or the node
// would run it although one of them now lives, and may have changed, on the node that imports the slot.
func (t *transaction) unnamedWatches(batch *planner.Batch) [][]byte {
	if !batch.Guarded {
		return nil
	}
	named := map[string]bool{}
	for _, item := range batch.Items {
		if send, ok := t.plan.Plans[item.Statement].(planner.Send); ok && send.Command.Class != planner.ClassPubSub {
			for _, key := range send.Route.Keys {
				named[string(key)] = true
			}
		}
	}
	keys := slices.Clone(watchOf(t.call.Client).slots[batch.Slot].keys)
	return slices.DeleteFunc(keys, func(key []byte) bool { return named[string(key)] })
}

func (t *transaction) login(batch *planner.Batch) nodes.Login {
	if !batch.AsCaller && (batch.Steps || len(t.unnamedWatches(batch)) > 0) {
		return own(t.call)
	}
	return t.call.Client.Login
}

func (t *transaction) take(p *pending, result nodes.Result) {
	replies := result.Reply.Elems()
	if result.Err == nil && result.Reply.Err() == nil && len(replies) != len(p.request.Multi) {
		result.Err = fmt.Errorf("a node gave %d replies to %d commands", len(replies), len(p.request.Multi))
	}
	if t.done.note(p.name(), p.batch.Write, result); result.Err != nil || result.Reply.Err() != nil {
		return
	}
	for n, item := range p.batch.Items {
		if item.Piece == planner.Final {
			t.finals[item.Statement] = replies[:p.counts[n]]
		} else {
			t.pieces[item.Statement][item.Piece] = replies[:p.counts[n]]
		}
		replies = replies[p.counts[n]:]
	}
}

// secure comes before the transaction's first effect, which is the batch first if that is not nil. It fails if a
// watched key has changed, and otherwise leaves a guard for each guarded batch.
func (t *transaction) secure(ctx context.Context, first *planner.Batch) error {
	w := t.watch
	if t.watch = nil; w == nil {
		return nil
	}
	if w.lost {
		return errTripped
	}
	if first != nil {
		if g := w.asGuard(t.login(first)); g != nil {
			t.guards[first] = g
			return nil
		}
	}
	// Each guard starts watching before the old links are asked, so that no instant goes unwatched.
	for _, stage := range t.plan.Stages {
		for _, batch := range slices.Concat(stage.Rounds...) {
			if !batch.Guarded {
				continue
			}
			g, err := w.newGuard(ctx, t.cluster, batch.Slot, t.login(batch))
			if err != nil {
				return err
			}
			t.guards[batch] = g
		}
	}
	return w.verify()
}

func (t *transaction) reply(i int) []byte {
	switch plan := t.plan.Plans[i].(type) {
	case planner.Send:
		return t.pieces[i][0][len(t.pieces[i][0])-1]
	case planner.Scatter:
		return mergeParts(plan.Parts, t.pieces[i])
	case planner.Streams:
		return mergeStreams(t.pieces[i])
	case planner.Gather:
		return inRedisOrder(t.finals[i][0])
	case planner.Sets:
		if failure := firstError(t.pieces[i]); failure != nil {
			return failure
		}
		members, err := combineSets(t.call, plan.Op, t.pieces[i])
		if err != nil {
			return resp.AppendError(nil, err)
		}
		return appendMembers(t.call, plan, members)
	}
	return t.replies[i]
}
