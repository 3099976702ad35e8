package query

import (
	"bytes"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/slotmap"
)

// Bitop is a BITOP that no node can run as it is. It has one Action, or none if it is OnShard.
type Bitop struct {
	Query
	Destination []byte
	Slot        int

	// op is in upper case.
	op       string
	operands []operand
	// room has the usual few operands, which then need no memory of their own.
	room [3]operand
}

// operand is a fold, or a key that stays on the destination's shard.
type operand struct {
	fold  int
	key   []byte
	stays bool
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

var operators = []string{"AND", "OR", "XOR", "NOT", "DIFF", "DIFF1", "ANDOR", "ONE"}

// PlanBitop plans the arguments of a BITOP, or gives Redis's refusal of them.
func PlanBitop(args resp.Args, staying Staying) (*Bitop, error) {
	p := &Bitop{Destination: args[2], Slot: slotmap.Slot(args[2])}
	if err := p.plan(args[1], args[3:], staying); err != nil {
		return nil, err
	}
	if !p.OnShard() {
		p.Actions = []Action{{Verb: Store, Expr: p.expression(), Destination: p.Destination}}
	}
	return p, nil
}

// PlanCount plans BITSPAN.COUNT, which is the BITCOUNT of a BITOP that is never stored.
func PlanCount(args resp.Args) (*Query, error) {
	p := new(Bitop)
	if err := p.plan(args[1], args[2:], NothingStays); err != nil {
		return nil, err
	}
	p.Actions = []Action{{Verb: Count, Expr: p.expression()}}
	return &p.Query, nil
}

func (p *Bitop) plan(operator []byte, keys [][]byte, staying Staying) error {
	// Redis compares C strings.
	operator, _, _ = bytes.Cut(operator, []byte{0})
	for _, known := range operators {
		if len(operator) == len(known) && strings.EqualFold(string(operator), known) {
			p.op = known
		}
	}
	p.operands = p.room[:0]
	p.makeRoom(len(keys))
	switch {
	case p.op == "":
		return client.ErrSyntax
	case p.op == "NOT" && len(keys) != 1:
		return resp.Error("ERR BITOP NOT must be called with a single source key.")
	case p.op == "NOT":
		p.take(union, keys, staying)
	case p.op == "ONE":
		p.take(bitmap.Kind{Op: bitmap.Sum, Planes: 2}, keys, staying)
	case !p.singlesOutFirst():
		p.take(bitmap.Kind{Op: bitmap.Op(p.op), Planes: 1}, keys, staying)
	case len(keys) < 2:
		return resp.Error("ERR BITOP " + p.op + " must be called with at least two source keys.")
	default:
		p.take(union, keys[:1], staying)
		rest := slices.DeleteFunc(slices.Clone(keys[1:]), func(key []byte) bool { return bytes.Equal(key, keys[0]) })
		if len(rest) < len(keys[1:]) {
			p.operands = append(p.operands, p.operands[0])
		}
		p.take(union, rest, staying)
	}
	return nil
}

// singlesOutFirst reports whether the operator sets its first source against the OR of the rest.
func (p *Bitop) singlesOutFirst() bool { return p.op == "DIFF" || p.op == "DIFF1" || p.op == "ANDOR" }

// take makes operands of the keys that stay, and one fold of the others.
func (p *Bitop) take(kind bitmap.Kind, keys [][]byte, staying Staying) {
	terms := make([]Term, 0, len(keys))
	for _, key := range keys {
		slot := slotmap.Slot(key)
		if staying != NothingStays && slot == p.Slot && (staying == SlotStays || bytes.Equal(key, p.Destination)) {
			p.operands = append(p.operands, operand{key: key, stays: true})
		} else {
			terms = append(terms, Term{Source: p.source(key, slot)})
		}
	}
	if len(terms) > 0 {
		p.operands = append(p.operands, operand{fold: p.fold(kind, terms).N})
	}
}

// OnShard reports whether the last step has to run on the destination's shard,
// because an operand stays there.
func (p *Bitop) OnShard() bool {
	return slices.ContainsFunc(p.operands, func(o operand) bool { return o.stays })
}

func (p *Bitop) expression() bitmap.Expr {
	first := bitmap.Expr{N: p.operands[0].fold}
	if len(p.operands) == 1 {
		switch p.op {
		case "NOT":
			return apply(bitmap.Not, first)
		case "ONE":
			return bitmap.Expr{Op: bitmap.Exactly, N: 1, Operands: []bitmap.Expr{first}}
		}
		return first
	}
	rest := bitmap.Expr{N: p.operands[1].fold}
	if len(p.operands) > 2 {
		rest = apply(bitmap.Or, rest, bitmap.Expr{N: p.operands[2].fold})
	}
	switch p.op {
	case "DIFF":
		return apply(bitmap.And, first, apply(bitmap.Not, rest))
	case "DIFF1":
		return apply(bitmap.And, rest, apply(bitmap.Not, first))
	}
	return apply(bitmap.And, first, rest)
}
