package engine

import (
	"iter"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// Stepper turns plans into steps, one plan after another. It keeps its coroutine, with the stack that has grown, until
// Close.
type Stepper struct {
	// Run is given to the plan. Set its exported fields before Start.
	Run Run
	// Reply and Err are the plan's, once there is no further step.
	Reply []byte
	Err   error

	plan    Plan
	outcome Outcome
	next    func() (*Step, bool)
	stop    func()
}

// Start runs a plan up to its first step. It returns nil if the plan has ended. A step is valid until the next call.
func (s *Stepper) Start(plan Plan) *Step {
	if s.next == nil {
		s.next, s.stop = iter.Pull(s.serve)
	}
	s.plan, s.Run.Cancel = plan, nil
	return s.Next(Outcome{})
}

// Next runs the plan on, as Start does, with the outcome of its last step.
func (s *Stepper) Next(outcome Outcome) *Step {
	s.outcome = outcome
	step, _ := s.next()
	return step
}

// Close ends the coroutine. All further steps of a plan that has not ended fail.
func (s *Stepper) Close() {
	if s.stop != nil {
		s.stop()
	}
}

func (s *Stepper) serve(yield func(*Step) bool) {
	closed := false
	s.Run.yield = func(step *Step) *Outcome {
		closed = closed || !yield(step)
		if closed {
			s.outcome = Outcome{Err: nodes.ErrStopping}
		}
		return &s.outcome
	}
	for !closed {
		s.Reply, s.Err = s.runPlan()
		s.plan, s.outcome, s.Run.step, s.Run.holding, s.Run.explanation = nil, Outcome{}, Step{}, false, nil
		s.Run.Through = nil
		closed = closed || !yield(nil)
	}
}

func (s *Stepper) runPlan() (reply []byte, err error) {
	defer panics.Catch(&err)
	return s.plan(&s.Run)
}
