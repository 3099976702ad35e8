package planner

import (
	"fmt"
	"strings"
)

// Statement is one call of a command, with its route.
type Statement struct {
	Command *Command
	Args    [][]byte
	Route   Route
}

// Choose returns the plan of a statement outside a transaction. split says
// whether the policy lets an all-or-nothing write cross slots.
func Choose(s Statement, split bool) Plan {
	c := s.Command
	switch {
	case s.Route.Kind == Refused:
		return Refusal(s.Route.Refusal)
	case s.Route.Kind == Forward, c.Unchecked && !s.Route.CrossSlot():
		return Send{s}
	case s.Route.Kind == Split:
		return Scatter{s, SplitBySlot(c, s.Args)}
	case s.Route.Kind == Local || !s.Route.CrossSlot():
		return Delegate{s}
	case (c.Name == "mset" || c.Name == "msetnx") && len(s.Args)%2 == 0:
		return Refusal(c.arityError)
	case c.Class == ClassAllOrNothing && !split:
		return needsSplit(fmt.Sprintf("%s writes to %d slots and cannot be atomic", c.Title(), len(slotsOf(s.Route.Keys))))
	case c.Name == "msetnx" || c.Name == "msetex":
		return planSpread(s)
	case c.Class == ClassAllOrNothing:
		return PlanMove(s.Args)
	case c.Name == "lmpop" || c.Name == "zmpop":
		return planFirstOf(s)
	case c.Class == ClassGather && c.Name != "bitop" && !c.IsOwn():
		return planAlgebra(s, nil)
	}
	return Delegate{s}
}

// IsOwn reports whether the command is the proxy's, and unknown to the nodes.
func (c *Command) IsOwn() bool { return strings.HasPrefix(c.Name, "bitspan.") }

// StandIns returns the commands that the ACL must allow for this one to run. The
// proxy's own are unknown to it, so each key needs the command that reveals the same.
func (c *Command) StandIns(args, keys [][]byte) (commands [][][]byte) {
	if !c.IsOwn() {
		return [][][]byte{args}
	}
	reveals := "BITCOUNT"
	if c.Name == "bitspan.scan" {
		reveals = "BITPOS"
	}
	for _, key := range keys {
		commands = append(commands, words(reveals, key, []byte("1")))
	}
	return commands
}

// Refusal is a plan that only gives an error: a line without its leading '-'.
type Refusal string

// Describe implements Plan.
func (r Refusal) Describe() Step { return Step{Text: "Refuse: " + string(r), Slot: NoSlot} }

func needsSplit(why string) Refusal {
	return Refusal("CROSSSLOT " + why + "; give its keys one {tag}, or set crossSlot.transactions: Split")
}

// Piece is what a plan sends to one slot, atomically.
type Piece struct {
	Slot     int
	Commands [][][]byte
}

// Describe implements Plan.
func (p Piece) Describe() Step {
	texts := make([]string, len(p.Commands))
	for i, args := range p.Commands {
		texts[i] = showCommand(args)
	}
	return Step{Text: "Send " + strings.Join(texts, "; "), Slot: p.Slot}
}

// Pieced is a plan whose pieces may run in any order, and side by side.
type Pieced interface {
	Plan
	Pieces() []Piece
}

// Send forwards a command as it is.
type Send struct{ Statement }

// Pieces implements Pieced.
func (s Send) Pieces() []Piece {
	return []Piece{s.Command.piece(Part{Slot: s.Route.Slot, Args: s.Args, Keys: s.Route.Keys})}
}

// piece ends with the command. An EXISTS before an Unchecked one makes a node
// that lacks the keys redirect them both.
func (c *Command) piece(part Part) Piece {
	if c.Unchecked && len(part.Keys) > 0 {
		return Piece{part.Slot, [][][]byte{append([][]byte{[]byte("EXISTS")}, part.Keys...), part.Args}}
	}
	return Piece{part.Slot, [][][]byte{part.Args}}
}

// Describe implements Plan.
func (s Send) Describe() Step {
	step := s.Pieces()[0].Describe()
	if step.Slot == NoSlot {
		step.Notes = []string{"shard=any"}
	}
	return step
}

// Scatter runs a command over independent keys slot by slot.
type Scatter struct {
	Statement
	Parts Parts
}

// Pieces implements Pieced.
func (s Scatter) Pieces() []Piece {
	pieces := make([]Piece, len(s.Parts.Parts))
	for i, part := range s.Parts.Parts {
		pieces[i] = Piece{part.Slot, [][][]byte{part.Args}}
	}
	return pieces
}

// Describe implements Plan.
func (s Scatter) Describe() Step {
	return Step{Text: "Merge " + s.Parts.Merge.String(), Slot: NoSlot, Inputs: plans(s.Pieces())}
}

// Delegate leaves a command to the handler of its name.
type Delegate struct{ Statement }

// Describe implements Plan.
func (d Delegate) Describe() Step {
	step := Step{Text: showCommand(d.Args), Slot: d.Route.Slot}
	switch c := d.Command; {
	case c.Class == ClassKeyspace, c.Class == ClassPubSub && d.Route.Kind == Planned:
		step.Text, step.Notes = "Broadcast "+step.Text, []string{"shard=all"}
	case c.Blocking && step.Slot != NoSlot:
		step.Text, step.Notes = "Send "+step.Text, []string{"link=private"}
	case c.Blocking:
		step.Text = "Wait " + step.Text
	default:
		step.Text = "Handle " + step.Text
	}
	if d.Route.CrossSlot() {
		for _, key := range d.Route.Keys {
			step.Inputs = append(step.Inputs, keyStep("Key", key))
		}
	}
	return step
}

func plans[P Plan](items []P) []Plan {
	all := make([]Plan, len(items))
	for i, item := range items {
		all[i] = item
	}
	return all
}

// shownArgs is how many arguments of a command an explanation shows.
const shownArgs = 12

func showCommand(args [][]byte) string {
	words := []string{strings.ToUpper(Show(args[0]))}
	for _, arg := range args[1:min(len(args), shownArgs)] {
		words = append(words, Show(arg))
	}
	if len(args) > shownArgs {
		words = append(words, fmt.Sprintf("(and %d more)", len(args)-shownArgs))
	}
	return strings.Join(words, " ")
}
