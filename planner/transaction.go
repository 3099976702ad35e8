package planner

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/slotmap"
)

// Transaction is the plan of an EXEC. Its stages run in order.
type Transaction struct {
	// Plans has the plan of each queued statement, which the rest names by index.
	Plans []Plan
	// Pieces has the pieces of each plan that is Pieced.
	Pieces [][]Piece
	Stages []*Stage
}

// Stage is a run of statements whose pieces share MULTIs.
type Stage struct {
	// Before runs first, one statement at a time. It changes no key.
	Before []int
	// Staged has the BITOPs whose foreign sources are combined next.
	Staged []int
	// Rounds run in order, and the batches of one round side by side.
	Rounds [][]*Batch
	// After runs last, one statement at a time.
	After []int
	// Destinations are the keys that are written from what other slots held.
	Destinations []string
}

// Batch is one MULTI, in one slot.
type Batch struct {
	// Slot is NoSlot if any primary will do.
	Slot  int
	Items []Item
	// Write is set if it may write or publish.
	Write bool
	// Guarded is set if it must run under the WATCH of its slot's keys.
	Guarded bool
	// Steps is set if it holds commands that the caller did not send. AsCaller is
	// set if it holds one that must not run as anyone else, such as a script.
	Steps, AsCaller bool

	round int
	feeds bool // a batch in another slot waits for it
}

// Item is a statement's share of a batch.
type Item struct {
	Statement int
	// Piece is an index into the plan's Pieces, or Final.
	Piece int
}

// Final is the piece of a Gather or a Staged that runs the command itself.
const Final = -1

// Staged is a BITOP in a transaction. Its foreign sources are combined before
// the stage writes anything, and the rest of it joins the batch of its slot.
type Staged struct {
	Statement
	Slot int
}

// Describe implements Plan.
func (s Staged) Describe() Step { return Step{Text: "Store " + showCommand(s.Args), Slot: s.Slot} }

// Streams is an XREAD in a transaction, which reads each stream on its own.
type Streams struct{ Statement }

// Pieces implements Pieced.
func (s Streams) Pieces() []Piece {
	first, _ := streamOptions(s.Args)
	pieces := make([]Piece, len(s.Route.Keys))
	for i, key := range s.Route.Keys {
		id := s.Args[first+len(pieces)+i]
		pieces[i] = Piece{slotmap.Slot(key), [][][]byte{append(slices.Clip(s.Args[:first]), key, id)}}
	}
	return pieces
}

// Describe implements Plan.
func (s Streams) Describe() Step {
	return Step{Text: "Merge streams", Slot: NoSlot, Inputs: plans(s.Pieces())}
}

// PlanTransaction returns a *Transaction or a Refusal. watched has the slots of
// the watched keys, and split says whether the policy lets it write to several.
func PlanTransaction(statements []Statement, watched map[int]bool, split bool) Plan {
	statements = slices.Clone(statements)
	for i, s := range statements {
		if s.Command.Write && s.storesNothing() {
			read := *s.Command
			read.Write, statements[i].Command = false, &read
		}
	}
	written, anywhere := writtenSlots(statements)
	if !split {
		if anywhere != nil {
			return Refusal("CROSSSLOT this transaction has " + anywhere.Title() + ", which writes to every shard, and cannot be atomic; " +
				"send that command on its own, or set crossSlot.transactions: Split")
		}
		if len(written) > 1 {
			return needsSplit(fmt.Sprintf("this transaction writes to %d slots and cannot be atomic", len(written)))
		}
		for slot := range watched {
			if len(written) == 1 && !written[slot] {
				return needsSplit("this transaction watches a key outside the slot that it writes, so WATCH cannot guard the write")
			}
		}
	}
	s := newScheduler(written, watched)
	for i, statement := range statements {
		s.add(i, statement)
	}
	s.endStage()
	if !split && s.cutAt != nil {
		return Refusal("CROSSSLOT this transaction cannot be atomic, because " + s.cutAt.Title() + " needs other slots between its writes; " +
			"move that command before or after them, or set crossSlot.transactions: Split")
	}
	return &s.Transaction
}

// storesNothing reports whether s is a SORT or a GEORADIUS without STORE, which
// COMMAND flags as a write all the same.
func (s Statement) storesNothing() bool {
	return (s.Command.syntax == syntaxSort || s.Command.syntax == syntaxGeoradius) && len(s.Route.Keys) == 1
}

// WritesKeys reports whether the statement may change a key.
func (s Statement) WritesKeys() bool {
	c := s.Command
	return c.Write && (c.Class == ClassKeyspace || c.Class != ClassPubSub && len(s.Route.Keys) > 0 && !s.storesNothing())
}

// writtenSlots also returns a command that writes to every shard, if there is one.
func writtenSlots(statements []Statement) (slots map[int]bool, anywhere *Command) {
	slots = map[int]bool{}
	for _, s := range statements {
		switch c := s.Command; {
		case !s.WritesKeys():
		case c.Class == ClassKeyspace:
			anywhere = c
		case s.Route.Slot != NoSlot:
			slots[s.Route.Slot] = true
		default:
			for slot := range slotsOf(s.writtenKeys()) {
				slots[slot] = true
			}
		}
	}
	return slots, anywhere
}

func (s Statement) writtenKeys() (keys [][]byte) {
	for _, key := range s.Command.Keys(s.Args) {
		if key.Written {
			keys = append(keys, s.Args[key.Position])
		}
	}
	return keys
}

// chooseQueued is Choose for a statement in a transaction, where nothing blocks.
func chooseQueued(s Statement, written map[int]bool) Plan {
	switch c := s.Command; {
	case s.Route.Kind == Local && c.Class == ClassPubSub:
		return Refusal("ERR bitspan does not run " + c.Title() + " inside a transaction")
	case c.Blocking && c.Class != ClassKeyspace && !s.Route.CrossSlot():
		return Send{s}
	case c.Name == "xread":
		return Streams{s}
	case c.Blocking && c.Class == ClassWait && c.syntax != syntaxStreams:
		return planFirstOf(s)
	case c.Blocking && c.Class == ClassAllOrNothing:
		if _, refusal := Seconds(s.Args[len(s.Args)-1]); refusal != "" {
			return refusal
		}
	case s.Route.CrossSlot() && c.Class == ClassGather && c.Name != "bitop" && !c.IsOwn():
		return planAlgebra(s, written)
	}
	return Choose(s, true)
}

// Describe implements Plan.
func (t *Transaction) Describe() Step {
	root := Step{Text: "Transaction", Slot: NoSlot}
	for _, stage := range t.Stages {
		for _, i := range stage.Before {
			root.Inputs = append(root.Inputs, numbered(i, t.Plans[i].Describe()))
		}
		for _, i := range stage.Staged {
			root.Inputs = append(root.Inputs, numbered(i, Step{Text: "Combine the foreign sources", Slot: NoSlot}))
		}
		for _, batches := range stage.Rounds {
			round := Step{Text: "Side by side", Slot: NoSlot}
			for _, batch := range batches {
				round.Inputs = append(round.Inputs, t.describeBatch(batch))
			}
			if len(batches) == 1 {
				round = round.Inputs[0].Describe()
			}
			root.Inputs = append(root.Inputs, round)
		}
		for _, i := range stage.After {
			root.Inputs = append(root.Inputs, numbered(i, t.Plans[i].Describe()))
		}
	}
	return root
}

func (t *Transaction) describeBatch(batch *Batch) Step {
	step := Step{Text: "Atomically", Slot: batch.Slot}
	if batch.Guarded {
		step.Notes = []string{"watched"}
	}
	for _, item := range batch.Items {
		line := t.Plans[item.Statement]
		if item.Piece != Final {
			line = t.Pieces[item.Statement][item.Piece]
		}
		text := strings.TrimPrefix(line.Describe().Text, "Send ")
		step.Inputs = append(step.Inputs, numbered(item.Statement, Step{Text: text, Slot: NoSlot}))
	}
	return step
}

func numbered(statement int, step Step) Step {
	step.Text = "#" + strconv.Itoa(statement+1) + " " + step.Text
	return step
}
