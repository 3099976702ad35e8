package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

// mostIdle bounds the coroutines that an engine keeps for further plans.
const mostIdle = 256

// Engine takes the steps of plans on one event loop, to which it belongs.
type Engine struct {
	Sender *nodes.Sender
	ACL    *acl.Checker
	Gate   *hold.Gate

	// ctx ends when the proxy stops.
	ctx     context.Context
	budget  *memory.Budget
	workers sync.WaitGroup
	idle    []*task
	all     map[*task]struct{}
}

// New makes the engine of a sender's loop.
func New(ctx context.Context, sender *nodes.Sender, gate *hold.Gate, budget *memory.Budget) *Engine {
	return &Engine{Sender: sender, ACL: acl.NewChecker(sender), Gate: gate, ctx: ctx, budget: budget, all: map[*task]struct{}{}}
}

// Close ends every plan. The loop and the context must have ended.
func (e *Engine) Close() {
	e.workers.Wait()
	e.Sender.Wait()
	for t := range e.all {
		t.Close()
	}
}

// Job is a plan to run.
type Job struct {
	Plan   Plan
	Caller link.Login
	// Deadline is the cluster's timeout from now if it is zero.
	Deadline time.Time
	// Outage is the client's, if it has one.
	Outage *nodes.Outage
	// Hold, if not nil, is one that the plan has from the start. It stays its giver's to release.
	Hold *hold.Hold
	// Done is called on the loop with the plan's result, perhaps before Start returns.
	Done func(reply []byte, err error)
}

// task is a Stepper, and the state of the step that it waits for.
type task struct {
	Stepper
	engine  *Engine
	job     Job
	account memory.Account
	batch   nodes.Batch
	hold    *hold.Hold
	// uncancel stops a context from cancelling the batch.
	uncancel func() bool
	// serial counts the task's steps, so that what comes late for one is not taken for another.
	serial uint64

	// checking says that an ACL check is under way beside the plan, and afterCheck is what waits for it.
	checking   bool
	afterCheck func()
	refusal    error

	// These are made once, since a method value is allocated.
	resumeWith, checked func(error)
}

// Start runs a job.
func (e *Engine) Start(job Job) {
	var t *task
	if n := len(e.idle); n > 0 {
		t, e.idle = e.idle[n-1], e.idle[:n-1]
	} else {
		t = e.newTask()
	}
	t.job, t.hold, t.refusal = job, job.Hold, nil
	t.Run.Caller, t.Run.Deadline, t.Run.Patience, t.Run.holding = job.Caller, job.Deadline, 0, job.Hold != nil
	if job.Deadline.IsZero() {
		t.Run.Renew()
	}
	t.drive(t.Start(job.Plan))
}

// RunPlan runs a plan as the proxy's own user, and waits for its end. It is for a goroutine that is no event loop.
func (e *Engine) RunPlan(plan Plan) error {
	done := make(chan error, 1)
	e.Sender.Loop.Post(func() {
		e.Start(Job{Plan: plan, Caller: link.Own(resp.RESP2), Done: func(_ []byte, err error) { done <- err }})
	})
	select {
	case err := <-done:
		return err
	case <-e.ctx.Done():
		return nodes.ErrStopping
	}
}

func (e *Engine) newTask() *task {
	t := &task{engine: e}
	t.account.Budget = e.budget
	t.Run.View, t.Run.Memory = (*view)(e), &t.account
	t.batch.Done, t.checked = t.sent, t.takeVerdict
	t.resumeWith = func(err error) { t.resume(Outcome{Err: err}) }
	t.Run.pendingKeys = func() []string { return t.hold.PendingKeys() }
	t.Run.NewKeyReleaser = t.keyReleaser
	e.all[t] = struct{}{}
	return t
}

func (t *task) resume(outcome Outcome) {
	t.serial++
	if t.refusal != nil {
		outcome = Outcome{Err: t.refusal}
	}
	t.drive(t.Next(outcome))
}

// drive takes steps until one has to be waited for.
func (t *task) drive(step *Step) {
	for {
		if t.checking && !mayPassCheck(step) {
			waiting := step
			t.afterCheck = func() { t.drive(waiting) }
			return
		}
		if step == nil {
			t.finish()
			return
		}
		if waits := t.begin(step); waits {
			return
		}
		step = t.Next(Outcome{Err: t.refusal})
	}
}

// mayPassCheck reports whether a step may be taken before the ACL has allowed its plan.
func mayPassCheck(step *Step) bool {
	return step != nil && (step.Kind == Acquire || step.Kind == Send && !slices.ContainsFunc(step.Requests, func(r nodes.Request) bool {
		return r.Write || r.Stream != nil
	}))
}

func (t *task) takeVerdict(refusal error) {
	then := t.afterCheck
	t.checking, t.afterCheck, t.refusal = false, nil, refusal
	switch {
	case then != nil:
		then()
	case refusal != nil:
		t.batch.Cancel(refusal)
	}
}

// begin starts a step, and reports whether the plan has to wait for it.
func (t *task) begin(step *Step) (waits bool) {
	e := t.engine
	switch {
	case step.Kind == Release:
		t.release()
		return false
	case t.refusal != nil:
		return false
	}
	switch step.Kind {
	case Send:
		t.send(step)
	case Check:
		e.ACL.Check(t.Run.Caller, step.Commands, t.job.Outage, t.resumeWith)
	case CheckBeside:
		t.checking = true
		e.ACL.Check(t.Run.Caller, step.Commands, t.job.Outage, t.checked)
		return false
	case Acquire:
		var granted bool
		t.hold, granted = e.Gate.Acquire(step.Claims, t.Run.Deadline, t.resumeWith)
		return !granted
	case Grow:
		return !t.hold.Grow(step.Claims, t.Run.Deadline, t.resumeWith)
	case Commit:
		t.hold.Commit(*step.Transaction, t.Run.Deadline, t.committed)
	case Work:
		work := step.Work
		e.workers.Go(func() {
			err := panics.Try(func() error { return work(e.ctx) })
			e.Sender.Loop.Post(func() { t.resumeWith(err) })
		})
	case Await:
		step.Await(t.waker())
	case Sleep:
		time.AfterFunc(step.Duration, t.waker())
	}
	return true
}

// waker gives a function that any goroutine may call to end the current step.
func (t *task) waker() func() {
	serial := t.serial
	return func() {
		t.engine.Sender.Loop.Post(func() {
			if t.serial == serial {
				t.resumeWith(nil)
			}
		})
	}
}

func (t *task) keyReleaser() func(key []byte) {
	h := t.hold
	return func(key []byte) {
		t.engine.Sender.Loop.Post(func() {
			if t.hold == h {
				h.ReleaseKey(key)
			}
		})
	}
}

func (t *task) send(step *Step) {
	b := &t.batch
	b.Requests, b.Deadline, b.Patience, b.Memory, b.Outage, b.Fence = step.Requests, t.Run.Deadline, t.Run.Patience, &t.account, t.job.Outage, nil
	if t.Run.holding && t.hold != nil {
		b.Fence = t.hold
	}
	if ctx, serial := step.Cancel, t.serial; ctx != nil {
		t.uncancel = context.AfterFunc(ctx, func() {
			t.engine.Sender.Loop.Post(func() {
				if t.serial == serial {
					b.Cancel(context.Cause(ctx))
				}
			})
		})
	}
	t.engine.Sender.Send(b)
}

func (t *task) sent() {
	if t.checking {
		t.afterCheck = t.batch.Done
		return
	}
	if t.uncancel != nil {
		t.uncancel()
		t.uncancel = nil
	}
	results := t.batch.Results
	t.batch.Requests, t.batch.Results = nil, nil
	t.resume(Outcome{Results: results})
}

func (t *task) committed(replies [][]resp.Value, err error) {
	t.resume(Outcome{Replies: replies, Err: err})
}

func (t *task) release() {
	if t.hold != nil && t.hold != t.job.Hold {
		t.hold.Release()
	}
	t.hold = nil
}

func (t *task) finish() {
	t.release()
	t.account.Close()
	e, done, reply, err := t.engine, t.job.Done, t.Reply, t.Err
	if t.refusal != nil {
		reply, err = nil, t.refusal
	}
	t.job, t.Reply, t.Err = Job{}, nil, nil
	if len(e.idle) < mostIdle {
		e.idle = append(e.idle, t)
	} else {
		t.Close()
		delete(e.all, t)
	}
	done(reply, err)
}

// view is an engine's View.
type view Engine

func (v *view) Now() time.Time           { return v.Sender.Loop.Now }
func (v *view) Timeout() time.Duration   { return v.Sender.Cluster().Timeout() }
func (v *view) Map() *slotmap.Map        { return v.Sender.Cluster().Map() }
func (v *view) Limits() discovery.Limits { return v.Sender.Cluster().Limits() }

func (v *view) Responsive(login link.Login, slot int) bool { return v.Sender.Responsive(login, slot) }
func (v *view) Silent(slot int) bool                       { return v.Sender.Silent(slot) }
func (v *view) Private(login link.Login) *link.Private     { return v.Sender.Links.Private(login) }
