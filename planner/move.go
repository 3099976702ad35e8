package planner

import (
	"slices"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/slotmap"
)

// Move takes a value, or one element of it, out of a key and puts it into a key
// of another slot. On the way it is parked in the source's slot.
type Move struct {
	// Verb is RENAME, RENAMENX, SMOVE or LMOVE.
	Verb                string
	Source, Destination []byte
	// Rest is SMOVE's member, or LMOVE's two ends.
	Rest [][]byte
}

const syntaxError = Refusal("ERR syntax error")

// PlanMove returns the Move that a command asks for, or a Refusal. A blocking
// form moves once, without waiting.
func PlanMove(args [][]byte) Plan {
	if len(args) < 3 {
		return syntaxError
	}
	m := Move{Verb: strings.ToUpper(string(args[0])), Source: args[1], Destination: args[2], Rest: args[3:]}
	switch rest := len(m.Rest); {
	case (m.Verb == "RENAME" || m.Verb == "RENAMENX") && rest == 0, m.Verb == "SMOVE" && rest == 1:
	case m.Verb == "RPOPLPUSH", m.Verb == "BRPOPLPUSH":
		m.Verb, m.Rest = "LMOVE", [][]byte{[]byte("RIGHT"), []byte("LEFT")}
	case (m.Verb == "LMOVE" || m.Verb == "BLMOVE") && rest >= 2 && isEnd(m.Rest[0]) && isEnd(m.Rest[1]):
		m.Verb, m.Rest = "LMOVE", m.Rest[:2]
	default:
		return syntaxError
	}
	return m
}

func isEnd(arg []byte) bool { return Is(arg, "left") || Is(arg, "right") }

// Between returns the same move between two keys of one slot.
func (m Move) Between(from, to []byte) [][]byte {
	return append([][]byte{[]byte(m.Verb), from, to}, m.Rest...)
}

// Cautious returns a move that overwrites nothing.
func (m Move) Cautious() Move {
	if m.Verb == "RENAME" {
		m.Verb = "RENAMENX"
	}
	return m
}

// Back returns the command that returns what is parked to its place in the source.
func (m Move) Back(parked []byte) [][]byte {
	back := m.Cautious().Between(parked, m.Source)
	slices.Reverse(back[3:])
	return back
}

// Describe implements Plan.
func (m Move) Describe() Step {
	deliver := keyStep("Deliver", m.Destination)
	deliver.Inputs = []Plan{keyStep("Park", m.Source)}
	return Step{Text: "Move " + showCommand(m.Between(m.Source, m.Destination)), Slot: NoSlot, Inputs: []Plan{deliver}}
}

// Condition is what MSETNX or MSETEX asks of all its keys.
type Condition uint8

// The conditions: none, NX and XX.
const (
	Always Condition = iota
	IfNoneExists
	IfAllExist
)

// Spread runs MSETNX or MSETEX slot by slot.
type Spread struct {
	Command   *Command
	Condition Condition
	// Parts are in the order of their slots, so that of two rivals for the same
	// keys the one that gets the first slot wins.
	Parts []Part
}

func planSpread(s Statement) Spread {
	plan, pairs, options := Spread{Command: s.Command, Condition: IfNoneExists}, s.Args[1:], [][]byte(nil)
	counted := s.Command.Name == "msetex"
	if counted {
		end := 2 + 2*len(s.Route.Keys)
		plan.Condition, pairs, options = Always, s.Args[2:end], s.Args[end:]
		if string(s.Args[1]) != strconv.Itoa(len(s.Route.Keys)) {
			// Any node will give the error for this count.
			first := s.Route.Keys[0]
			plan.Parts = []Part{{Slot: slotmap.Slot(first), Args: [][]byte{s.Args[0], []byte("x"), first, nil}}}
			return plan
		}
	}
	for _, option := range options {
		if Is(option, "nx") {
			plan.Condition = IfNoneExists
		} else if Is(option, "xx") {
			plan.Condition = IfAllExist
		}
	}
	plan.Parts = SplitBySlot(s.Command, slices.Concat(s.Args[:1], pairs)).Parts
	slices.SortFunc(plan.Parts, func(a, b Part) int { return a.Slot - b.Slot })
	if counted {
		for i, part := range plan.Parts {
			plan.Parts[i].Args = slices.Concat([][]byte{s.Args[0], []byte(strconv.Itoa(len(part.Keys)))}, part.Args[1:], options)
		}
	}
	return plan
}

// Piece returns what is sent for a part.
func (s Spread) Piece(part int) Piece { return s.Command.piece(s.Parts[part]) }

// Describe implements Plan.
func (s Spread) Describe() Step {
	step := Step{Text: [...]string{"Spread", "Spread if no key exists", "Spread if all keys exist"}[s.Condition], Slot: NoSlot}
	for i := range s.Parts {
		step.Inputs = append(step.Inputs, s.Piece(i))
	}
	return step
}

// FirstOf tries a pop on one key after another, without blocking, until a reply
// is not null.
type FirstOf struct{ Tries []Piece }

func planFirstOf(s Statement) Plan {
	keys := s.Command.Keys(s.Args)
	before, after := slices.Clone(s.Args[:keys[0].Position]), s.Args[keys[len(keys)-1].Position+1:]
	if s.Command.keySpecs[0].counted {
		count := &before[len(before)-1]
		if string(*count) != strconv.Itoa(len(keys)) {
			return Refusal("ERR numkeys should be greater than 0")
		}
		*count = []byte("1")
	}
	var plan FirstOf
	for _, key := range s.Route.Keys {
		plan.Tries = append(plan.Tries, Piece{slotmap.Slot(key), [][][]byte{slices.Concat(before, [][]byte{key}, after)}})
	}
	return plan
}

// Describe implements Plan.
func (f FirstOf) Describe() Step { return Step{Text: "First of", Slot: NoSlot, Inputs: plans(f.Tries)} }
