package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// ErrExplained ends a plan that is being explained. It is the outcome of its first write, and of every later step.
var ErrExplained = errors.New("the plan is only being explained")

// An explanation shows at most so many arguments of a command, and so many keys of a hold.
const (
	shownArgs = 12
	shownKeys = 8
)

// explanation is the steps that a plan has taken.
type explanation struct {
	lines []planner.Step
	// given has the client's own words. Any other may be data that the caller has no right to see.
	given map[string]bool
	ended bool
	// quiet says that the plan describes its reads by a Note.
	quiet bool
}

// Explain runs a plan up to its first write, with no hold, and returns its steps. given is the command as the client
// sent it. The error is the plan's refusal or failure.
func (r *Run) Explain(given resp.Args, plan Plan) ([]planner.Step, error) {
	e := &explanation{given: map[string]bool{}}
	for _, arg := range given {
		e.given[string(arg)] = true
	}
	r.explanation = e
	_, err := plan(r)
	r.explanation, r.holding = nil, false
	if e.ended || errors.Is(err, ErrExplained) {
		err = nil
	}
	return e.lines, err
}

// Explaining reports whether the plan runs for BITSPAN.EXPLAIN. Work that it gives to a goroutine is done all the same.
func (r *Run) Explaining() bool { return r.explanation != nil }

// Note adds a line to the explanation, for what a plan does beside its steps. Call it only while Explaining.
func (r *Run) Note(line planner.Step) { r.explanation.lines = append(r.explanation.lines, line) }

// Quietly calls f, whose reads are left out of an explanation because a Note describes them better.
func (r *Run) Quietly(f func() error) error {
	if e := r.explanation; e != nil {
		e.quiet = true
		defer func() { e.quiet = false }()
	}
	return f()
}

// Show words a command for a Note.
func (r *Run) Show(args resp.Args) string { return r.explanation.show(args) }

// intercept notes a step. It gives the outcome of one that is not to be taken, and otherwise nil.
func (e *explanation) intercept(step *Step) *Outcome {
	switch {
	case e.ended:
	case step.Kind == Acquire || step.Kind == Grow:
		if line := describeHold(step.Claims); line != "" {
			e.lines = append(e.lines, planner.Step{Text: line, Slot: planner.NoSlot})
		}
		return &Outcome{}
	case step.Kind == Release:
		return &Outcome{}
	case step.Kind == Commit:
		line := planner.Step{Text: "Commit", Slot: planner.NoSlot}
		for _, part := range step.Transaction.Parts {
			for _, key := range part.Temporary {
				text := fmt.Sprintf("Store %s in %s", planner.Size(int64(len(key.Value))), key.Name)
				line.Inputs, e.given[key.Name] = append(line.Inputs, planner.Step{Text: text, Slot: part.Slot}), true
			}
			line.Inputs = append(line.Inputs, e.describeMulti(part.Commands, part.Slot))
		}
		e.lines, e.ended = append(e.lines, line), true
	case step.Kind == Send:
		e.ended = slices.ContainsFunc(step.Requests, func(r nodes.Request) bool { return r.Write })
		if e.ended || !e.quiet {
			e.lines = append(e.lines, e.describeRound(step.Requests))
		}
	}
	if e.ended {
		return &Outcome{Err: ErrExplained}
	}
	return nil
}

func describeHold(claims []hold.Claim) string {
	var keys []string
	for _, claim := range claims {
		name := planner.Show(claim.Key)
		switch claim.Scope {
		case hold.WholeSlot:
			name = fmt.Sprint("slot ", claim.Slot)
		case hold.Keyspace:
			name = "all keys"
		}
		switch claim.Mode {
		case hold.Read:
			keys = append(keys, name+" for reading")
		case hold.Commit, hold.Exclusive:
			keys = append(keys, name+" for writing")
		}
	}
	keys = slices.Compact(keys)
	if len(keys) > shownKeys {
		keys = append(keys[:shownKeys], fmt.Sprintf("and %d more", len(keys)-shownKeys))
	}
	if keys == nil {
		return ""
	}
	return "Hold " + strings.Join(keys, ", ")
}

func (e *explanation) describeRound(requests []nodes.Request) planner.Step {
	round := planner.Step{Text: "Side by side", Slot: planner.NoSlot}
	for _, r := range requests {
		line := e.describeMulti(r.Multi, r.Target.Slot)
		switch {
		case r.Args != nil:
			line.Text = "Send " + e.show(r.Args)
		case r.Pipeline != nil:
			line = e.describeMulti(r.Pipeline, r.Target.Slot)
			line.Text = "Pipeline"
		case r.Stream != nil:
			line.Text = "Stream"
		}
		if r.Target.Scope == nodes.AnyNode {
			line.Notes = []string{"shard=any"}
		} else if r.Target.Scope >= nodes.AllPrimaries {
			line.Notes = []string{"shard=all"}
		}
		if len(requests) == 1 {
			return line
		}
		round.Inputs = append(round.Inputs, line)
	}
	return round
}

func (e *explanation) describeMulti(commands []resp.Args, slot int) planner.Step {
	line := planner.Step{Text: "Atomically", Slot: slot}
	for _, args := range commands {
		line.Inputs = append(line.Inputs, planner.Step{Text: e.show(args), Slot: planner.NoSlot})
	}
	return line
}

func (e *explanation) show(args resp.Args) string {
	words := []string{strings.ToUpper(planner.Show(args[0]))}
	for i, arg := range args[1:] {
		if len(words) == shownArgs || !e.given[string(arg)] && (i > 0 || len(arg) > 64) {
			return fmt.Sprintf("%s (and %d more)", strings.Join(words, " "), len(args)-len(words))
		}
		words = append(words, planner.Show(arg))
	}
	return strings.Join(words, " ")
}
