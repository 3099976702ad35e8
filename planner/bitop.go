package planner

import (
	"bytes"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/slotmap"
)

// Formula is an operator of BITOP over operands. The proxy reduces any number
// of sources to at most two Combines, which stand in for them as operands.
type Formula struct {
	// Op is in upper case.
	Op       string
	Operands []Operand
	Combines []*Combine
}

// Operand is the value of a Combine or, if that is nil, a key that stays on the
// destination's shard.
type Operand struct {
	Combine *Combine
	Key     []byte
}

// Combine folds sources together in the proxy, in any order.
type Combine struct {
	// Op is AND, OR, XOR or ONE.
	Op string
	// Sources has each key once, so that a repeated key is read at one instant.
	Sources []Source
	// Reads is how the sources are got. It is nil until ChooseReads has the facts.
	Reads []Read
}

// Source is a bitmap that the proxy reads.
type Source struct {
	Key  []byte
	Slot int
	// Twice is set where repeating the key changes the result.
	Twice bool
}

// Bitop is a BITOP that no node can run as it is.
type Bitop struct {
	Formula
	Destination []byte
	Slot        int
}

// Staying says which sources of a BITOP are not read out of their shard.
type Staying uint8

const (
	// DestinationStays keeps concurrent writes to a destination that is also a source.
	DestinationStays Staying = iota
	// SlotStays leaves all the sources in the destination's slot, so that they
	// are read in the same atomic step as it is written.
	SlotStays
	// NothingStays is for a slot that is half migrated, where no command can have two keys.
	NothingStays
)

var operators = []string{"and", "or", "xor", "not", "diff", "diff1", "andor", "one"}

// PlanBitop plans the arguments of a BITOP, or gives Redis's refusal of them.
func PlanBitop(args resp.Args, staying Staying) (plan *Bitop, refusal Refusal) {
	plan = &Bitop{Destination: args[2], Slot: slotmap.Slot(args[2])}
	plan.Formula, refusal = planFormula(args[1], args[3:], func(s Source) bool {
		return staying != NothingStays && s.Slot == plan.Slot && (staying == SlotStays || bytes.Equal(s.Key, plan.Destination))
	})
	if refusal != "" {
		return nil, refusal
	}
	return plan, ""
}

func planFormula(operator []byte, keys [][]byte, stays func(Source) bool) (f Formula, refusal Refusal) {
	// Redis compares C strings.
	operator, _, _ = bytes.Cut(operator, []byte{0})
	known := slices.IndexFunc(operators, func(word string) bool { return resp.Is(operator, word) })
	if known < 0 {
		return f, syntaxError
	}
	f.Op = strings.ToUpper(operators[known])
	switch {
	case f.Op == "NOT" && len(keys) != 1:
		return f, "ERR BITOP NOT must be called with a single source key."
	case f.Op == "NOT":
		f.add("OR", keys, stays)
	case f.singlesOutFirst() && len(keys) < 2:
		return f, Refusal("ERR BITOP " + f.Op + " must be called with at least two source keys.")
	case f.singlesOutFirst():
		f.add("OR", keys[:1], stays)
		rest := slices.DeleteFunc(slices.Clone(keys[1:]), func(key []byte) bool { return bytes.Equal(key, keys[0]) })
		if len(rest) < len(keys[1:]) {
			f.Operands = append(f.Operands, f.Operands[0])
		}
		f.add("OR", rest, stays)
	default:
		f.add(f.Op, keys, stays)
	}
	return f, ""
}

// singlesOutFirst reports whether the operator sets its first source against the OR of the rest.
func (f *Formula) singlesOutFirst() bool { return f.Op == "DIFF" || f.Op == "DIFF1" || f.Op == "ANDOR" }

// add makes operands of the keys that stay, and one Combine of the others.
func (f *Formula) add(op string, keys [][]byte, stays func(Source) bool) {
	combine := &Combine{Op: op}
	places := make(map[string]int, len(keys))
	for _, key := range keys {
		source := Source{Key: key, Slot: slotmap.Slot(key)}
		i, repeated := places[string(key)]
		switch {
		case stays(source):
			f.Operands = append(f.Operands, Operand{Key: key})
		case !repeated:
			places[string(key)] = len(combine.Sources)
			combine.Sources = append(combine.Sources, source)
		case op == "XOR":
			combine.Sources[i].Twice = !combine.Sources[i].Twice
		case op == "ONE":
			combine.Sources[i].Twice = true
		}
	}
	if len(combine.Sources) > 0 {
		f.Combines = append(f.Combines, combine)
		f.Operands = append(f.Operands, Operand{Combine: combine})
	}
}

// OnShard reports whether the last step has to run on the destination's shard,
// because an operand stays there.
func (f *Formula) OnShard() bool {
	return slices.ContainsFunc(f.Operands, func(o Operand) bool { return o.Combine == nil })
}

// Describe implements Plan.
func (p *Bitop) Describe() Step {
	step := Step{Text: "Store " + Show(p.Destination), Slot: p.Slot, Inputs: []Plan{&p.Formula}}
	if moved, known := p.fetched(); known {
		step.Notes = []string{"moves=" + Size(moved+p.stored())}
	}
	return step
}

// stored is the number of bytes expected to go to the destination's shard.
func (p *Bitop) stored() (total int64) {
	for _, c := range p.Combines {
		var longest int64
		for _, read := range c.Reads {
			longest = max(longest, read.Size)
		}
		switch {
		case !p.OnShard():
			total = max(total, longest)
		case c.Op == "ONE":
			total += 2 * longest
		default:
			total += longest
		}
	}
	return total
}

// fetched is the number of bytes expected to come from the shards.
func (f *Formula) fetched() (total int64, known bool) {
	for _, c := range f.Combines {
		for _, read := range c.Reads {
			total, known = total+read.Moved(), true
		}
	}
	return total, known
}

// Describe implements Plan.
func (f *Formula) Describe() Step {
	step := Step{Text: "Combine " + f.Op, Slot: NoSlot}
	if f.OnShard() {
		step.Text += " on the shard"
	}
	for i, operand := range f.Operands {
		switch c := operand.Combine; {
		case c == nil:
			step.Inputs = append(step.Inputs, keyStep("Use", operand.Key))
		case i > 0 && c == f.Operands[0].Combine:
			step.Inputs = append(step.Inputs, keyStep("Reuse", c.Sources[0].Key))
		case len(c.Sources) == 1 || len(f.Operands) == 1:
			step.Inputs = append(step.Inputs, c.Describe().Inputs...)
		default:
			step.Inputs = append(step.Inputs, c)
		}
	}
	return step
}
