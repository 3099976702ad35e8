package planner

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/slotmap"
)

// MaxGatherArgs bounds a command that runs through Gather: Lua passes fewer
// than 8,000 arguments to one call.
const MaxGatherArgs = 7900

// Gather copies the foreign keys of a command into one slot, under temporary
// names, and has Redis run the command there.
type Gather struct {
	Statement
	Slot    int
	Imports []Import
	// Locals are the keys that are in Slot already.
	Locals [][]byte
	// Written is the key that the command writes, if it writes.
	Written  []byte
	IsDetour bool
}

// Import is a foreign key of a Gather.
type Import struct {
	Key []byte
	// Positions are the arguments that name it.
	Positions []int
}

// Pieces returns the reads of the imports, which come before the command.
func (g Gather) Pieces() []Piece {
	pieces := make([]Piece, len(g.Imports))
	for i, in := range g.Imports {
		commands := [][][]byte{{[]byte("DUMP"), in.Key}}
		if g.Command.Name == "copy" || g.IsDetour {
			commands = append(commands, [][]byte{[]byte("PEXPIRETIME"), in.Key})
		}
		pieces[i] = Piece{slotmap.Slot(in.Key), commands}
	}
	return pieces
}

// Describe implements Plan.
func (g Gather) Describe() Step {
	step := Step{Text: "Run " + showCommand(g.Args), Slot: g.Slot}
	for _, in := range g.Imports {
		step.Inputs = append(step.Inputs, keyStep("Import", in.Key))
	}
	return step
}

// planAlgebra plans a command that reads many slots. One that writes nothing
// runs in a preferred slot, if it has a key in one.
func planAlgebra(s Statement, preferred map[int]bool) Plan {
	if plan, ok := planSets(s); ok {
		return plan
	}
	if len(s.Args) > MaxGatherArgs {
		return Refusal(fmt.Sprintf("ERR %s takes at most %d arguments when its keys are in several slots; split the command, or give its keys one {tag}",
			s.Command.Title(), MaxGatherArgs))
	}
	if s.Command.syntax == syntaxSort && sortsByPattern(s.Args) {
		return Refusal("CROSSSLOT SORT with a BY or GET pattern cannot STORE in another slot; give its keys and patterns one {tag}")
	}

	g := Gather{Statement: s, Slot: slotmap.Slot(s.Route.Keys[0])}
	for _, key := range s.Command.Keys(s.Args) {
		name := s.Args[key.Position]
		if key.Written {
			g.Slot, g.Written = slotmap.Slot(name), name
			break
		}
		if preferred[slotmap.Slot(name)] {
			g.Slot = slotmap.Slot(name)
		}
	}
	return g.sortKeys()
}

// Detour returns the plan for when g's slot is half migrated, so that no node
// takes a temporary key there. It imports every key, the written one too, into
// a slot far from that one; the caller stores the result.
func (g Gather) Detour() Gather {
	detour := Gather{Statement: g.Statement, Slot: (g.Slot + slotmap.Slots/2) % slotmap.Slots, Written: g.Written, IsDetour: true}
	return detour.sortKeys()
}

func (g Gather) sortKeys() Gather {
	seen := map[string]int{}
	for _, key := range g.Command.Keys(g.Args) {
		name := g.Args[key.Position]
		if slotmap.Slot(name) == g.Slot && !g.IsDetour {
			g.Locals = append(g.Locals, name)
			continue
		}
		i, repeated := seen[string(name)]
		if !repeated {
			i, seen[string(name)] = len(g.Imports), len(g.Imports)
			g.Imports = append(g.Imports, Import{Key: name})
		}
		g.Imports[i].Positions = append(g.Imports[i].Positions, key.Position)
	}
	return g
}

// sortsByPattern reports whether SORT reads keys that it does not name. They
// cannot be imported, and the ACL's check of them needs the caller's own link.
func sortsByPattern(args [][]byte) bool {
	for i := 2; i+1 < len(args); i++ {
		if (Is(args[i], "by") || Is(args[i], "get")) && bytes.ContainsRune(args[i+1], '*') {
			return true
		}
	}
	return false
}

// SetOp is an operation on sets.
type SetOp uint8

// The operations of SUNION, SINTER and SDIFF.
const (
	SetUnion SetOp = iota
	SetIntersection
	SetDifference
)

// Sets computes a read-only set command in the proxy, so that it needs no shard
// that takes writes.
type Sets struct {
	Op   SetOp
	Keys [][]byte
	// Count asks for the result's size, up to Limit unless that is 0.
	Count bool
	Limit int
}

// planSets declines a malformed SINTERCARD, whose error Redis words best.
func planSets(s Statement) (plan Sets, ok bool) {
	plan = Sets{Op: SetIntersection, Keys: s.Route.Keys}
	switch s.Command.Name {
	case "sinter":
	case "sunion":
		plan.Op = SetUnion
	case "sdiff":
		plan.Op = SetDifference
	case "sintercard":
		plan.Count = true
		if string(s.Args[1]) != strconv.Itoa(len(plan.Keys)) {
			return plan, false
		}
		for options := range slices.Chunk(s.Args[2+len(plan.Keys):], 2) {
			if len(options) != 2 || !Is(options[0], "limit") {
				return plan, false
			}
			plan.Limit, _ = strconv.Atoi(string(options[1]))
			if plan.Limit < 0 || string(options[1]) != strconv.Itoa(plan.Limit) {
				return plan, false
			}
		}
	default:
		return plan, false
	}
	return plan, true
}

// Pieces implements Pieced.
func (s Sets) Pieces() []Piece {
	pieces := make([]Piece, len(s.Keys))
	for i, key := range s.Keys {
		pieces[i] = Piece{slotmap.Slot(key), [][][]byte{{[]byte("SMEMBERS"), key}}}
	}
	return pieces
}

// Describe implements Plan.
func (s Sets) Describe() Step {
	step := Step{Text: [...]string{"Unite", "Intersect", "Subtract"}[s.Op], Slot: NoSlot}
	for _, key := range s.Keys {
		step.Inputs = append(step.Inputs, keyStep("Members", key))
	}
	if !s.Count {
		return step
	}
	return Step{Text: "Count", Slot: NoSlot, Notes: []string{"limit=" + strconv.Itoa(s.Limit)}, Inputs: []Plan{step}}
}

func keyStep(verb string, key []byte) Step {
	return Step{Text: verb + " " + Show(key), Slot: slotmap.Slot(key)}
}

func slotsOf(keys [][]byte) map[int]bool {
	slots := map[int]bool{}
	for _, key := range keys {
		slots[slotmap.Slot(key)] = true
	}
	return slots
}
