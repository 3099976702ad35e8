package bitmap

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/query"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
)

const (
	// slowBytes is the size of a command's large sources from which it gives them back early. It then has to keep its
	// destination to itself.
	slowBytes = 1 << 20
	// fewestTries are made even if each takes longer than the timeout.
	fewestTries = 3
)

// describer gives the lines of BITSPAN.EXPLAIN, once the reads have been chosen.
type describer interface{ Describe() planner.Step }

// statement is one command, and what its evaluations have shown so far.
type statement struct {
	*runner
	call        *client.Call
	query       *query.Query
	description describer
	evaluate    func(*evaluation) (txn.Effect, error)

	// floor is the least room to make for a source.
	floor    int
	failures int
	// transferred says that an evaluation has got through a transfer.
	transferred bool
}

func (s *statement) prepare(a *txn.Attempt) (txn.Effect, error) {
	for {
		effect, err := s.try(a)
		torn, isTorn := errors.AsType[*tornError](err)
		grown, isGrown := errors.AsType[*grownError](err)
		slot := planner.NoSlot
		switch {
		case isTorn:
			slot = torn.slot
			s.Cluster.Suspect()
		case isGrown:
			// A source that outgrows its room twice is still growing, and gets room to.
			s.floor = max(s.floor, grown.length+min(s.floor, grown.length)/8)
		default:
			return txn.OwnFailure(effect, err)
		}
		s.failures++
		if s.failures >= fewestTries && a.Late() {
			return txn.Effect{}, nodes.TimedOut(slot, err)
		}
		if a.MayRestart { // and it must, since some sources may have been given back
			return txn.Effect{}, txn.Restart{Wait: pause}
		}
		if err := pause(a.Run); err != nil {
			return txn.Effect{}, err
		}
	}
}

func pause(run *engine.Run) error { return run.Sleep(nodes.RetryPause) }

// try runs one evaluation. That lasts until its effect is over, if the effect has a Release.
func (s *statement) try(a *txn.Attempt) (effect txn.Effect, err error) {
	e := newEvaluation(s, a)
	defer func() {
		if effect.Release == nil {
			e.release()
		}
	}()
	if !a.Explaining() {
		return s.evaluate(e)
	}
	err = a.Quietly(func() error {
		_, err := s.evaluate(e)
		return err
	})
	if err == nil {
		a.Note(s.description.Describe())
	}
	return txn.Answer(nil), err
}

// reserve gets n bytes of the plans' memory. It starts the transaction again if it would have to wait, or if the evaluation
// is slow and cannot give its sources back.
func (e *evaluation) reserve(n int64, slow bool) error {
	if slow && !e.Exclusive && e.MayRestart {
		return txn.Restart{}
	}
	if !e.Memory.Take(n) {
		need := e.Memory.Taken() + n
		if e.MayRestart {
			return txn.Restart{Wait: func(run *engine.Run) error { return awaitMemory(run, need) }}
		}
		// The transaction has begun and keeps its hold. Those who have the memory may be waiting for that.
		patience := e.Timeout() / 2
		err := e.Work(func(ctx context.Context) error {
			ctx, cancel := context.WithTimeoutCause(ctx, patience, memory.ErrNoRoom)
			defer cancel()
			return e.Memory.Reserve(ctx, need)
		})
		if err != nil {
			return err
		}
		e.Memory.Take(n)
	}
	e.taken += n
	return nil
}

// awaitMemory does not count against the deadline, since the commands before it make progress or fail by theirs.
func awaitMemory(run *engine.Run, need int64) error {
	began := run.Now()
	err := run.Work(func(ctx context.Context) error { return run.Memory.Reserve(ctx, need) })
	run.Deadline = run.Deadline.Add(run.Now().Sub(began))
	return err
}

// excuse adds the time of a transfer that has succeeded to the deadline. Only one evaluation does so, or a transaction that
// starts again and again would never be late.
func (e *evaluation) excuse(began time.Time) {
	if e.excused {
		e.transferred, e.Deadline = true, e.Deadline.Add(e.Now().Sub(began))
	}
}

// withPatience does for a stream what Patience does for other requests: a plan that waits for a silent node gives up its
// hold, so that others can use its keys on the healthy ones. The context ends with nodes.ErrStalled after so long without
// a call of progress, unless patience is 0.
func withPatience(parent context.Context, patience time.Duration) (ctx context.Context, progress, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	patience = cmp.Or(patience, planner.Forever)
	timer := time.AfterFunc(patience, func() { cancel(nodes.ErrStalled) })
	return ctx, func() { timer.Reset(patience) }, func() {
		timer.Stop()
		cancel(nil)
	}
}
