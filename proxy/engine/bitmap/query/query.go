// Package query turns the bitmap commands into one form, and chooses how their sources are read. It does no I/O.
//
// A Query reads each of its sources once, and gives it to some folds. A fold combines its sources in any order, as they
// arrive, so that it takes the memory of one. What is left of each expression is then worked out over the folds.
package query

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/slotmap"
)

// Query is what a command reads, and what it does with that.
type Query struct {
	// Sources has each key once, so that a repeated key is read at one instant. Keys has the same.
	Sources []Source
	Keys    [][]byte
	Folds   []Fold
	Actions []Action

	// places indexes the sources once there are many.
	places map[string]int
}

// Source is a bitmap that the proxy reads.
type Source struct {
	Key  []byte
	Slot int
	// folds counts those that it is a term of.
	folds int
}

// Fold combines sources. One whose Op is empty keeps them apart.
type Fold struct {
	bitmap.Kind
	Terms []Term
	// Reads is how the sources are got. It is nil until ChooseReads has the facts.
	Reads []Read
}

// Term is a source of a Fold.
type Term struct {
	Source int
	// Times is more than 1 where repeating the key changes the result.
	Times int
}

// Verb is what an Action does with its value.
type Verb uint8

// The verbs of BITSPAN.QUERY.
const (
	Count Verb = iota
	Store
	Scan
)

// Action gives one reply.
type Action struct {
	Verb Verb
	// Expr has the folds as its inputs.
	Expr        bitmap.Expr
	Destination []byte
	Page        Page
}

var union = bitmap.Kind{Op: bitmap.Or, Planes: 1}

// fewSources are searched without a map.
const fewSources = 64

func (q *Query) makeRoom(keys int) {
	q.Sources, q.Keys = make([]Source, 0, keys), make([][]byte, 0, keys)
	if keys > fewSources {
		q.places = make(map[string]int, keys)
	}
}

// source gives a key's position, and adds it if it is new.
func (q *Query) source(key []byte, slot int) int {
	if q.places != nil {
		if i, found := q.places[string(key)]; found {
			return i
		}
		q.places[string(key)] = len(q.Sources)
	} else {
		for i := range q.Sources {
			if s := &q.Sources[i]; s.Slot == slot && bytes.Equal(s.Key, key) {
				return i
			}
		}
	}
	q.Sources, q.Keys = append(q.Sources, Source{Key: key, Slot: slot}), append(q.Keys, key)
	return len(q.Sources) - 1
}

func (q *Query) add(key []byte) int { return q.source(key, slotmap.Slot(key)) }

// fold gives the input that stands for the terms, each of which counts once. Equal folds are one.
func (q *Query) fold(kind bitmap.Kind, terms []Term) bitmap.Expr {
	slices.SortFunc(terms, func(a, b Term) int { return cmp.Compare(a.Source, b.Source) })
	merged := terms[:0]
	for _, term := range terms {
		last := len(merged) - 1
		switch {
		case last < 0 || merged[last].Source != term.Source:
			merged = append(merged, Term{term.Source, 1})
		case kind.Op == bitmap.Xor:
			merged[last].Times = 3 - merged[last].Times // twice, and not never, since its length counts
		case kind.Op == bitmap.Sum:
			merged[last].Times = min(merged[last].Times+1, 1<<(kind.Planes-1))
		}
	}
	if len(merged) == 1 && merged[0].Times == 1 && kind.Op != "" || kind.Op == bitmap.Sum && kind.Planes == 1 {
		kind = union
	}
	i := slices.IndexFunc(q.Folds, func(f Fold) bool { return f.Kind == kind && slices.Equal(f.Terms, merged) })
	if i < 0 {
		i, q.Folds = len(q.Folds), append(q.Folds, Fold{Kind: kind, Terms: merged})
		for _, term := range merged {
			q.Sources[term.Source].folds++
		}
	}
	return bitmap.Expr{N: i}
}

// reduce turns an expression over sources into one over folds.
func (q *Query) reduce(e bitmap.Expr) bitmap.Expr {
	kind := bitmap.Kind{Op: e.Op, Planes: 1}
	switch e.Op {
	case bitmap.Input:
		return q.fold(union, []Term{{Source: e.N}})
	case bitmap.Not:
		return apply(bitmap.Not, q.reduce(e.Operands[0]))
	case bitmap.AtLeast, bitmap.Exactly:
		e.N = min(e.N, len(e.Operands)+1)
		kind = bitmap.Kind{Op: bitmap.Sum, Planes: e.Planes()}
	default:
	}
	var (
		terms, excluded []Term
		operands        []bitmap.Expr
		collect         func([]bitmap.Expr)
	)
	collect = func(all []bitmap.Expr) {
		for _, operand := range all {
			switch {
			case operand.Op == bitmap.Input:
				terms = append(terms, Term{Source: operand.N})
			case operand.Op == kind.Op:
				collect(operand.Operands)
			case e.Op == bitmap.And && operand.Op == bitmap.Not && operand.Operands[0].Op == bitmap.Input:
				excluded = append(excluded, Term{Source: operand.Operands[0].N})
			default:
				operands = append(operands, q.reduce(operand))
			}
		}
	}
	collect(e.Operands)
	if terms != nil {
		operands = slices.Insert(operands, 0, q.fold(kind, terms))
	}
	if excluded != nil {
		operands = append(operands, apply(bitmap.Not, q.fold(union, excluded)))
	}
	if len(operands) == 1 && kind.Op != bitmap.Sum {
		return operands[0]
	}
	return bitmap.Expr{Op: e.Op, N: e.N, Operands: operands}
}

func apply(op bitmap.Op, operands ...bitmap.Expr) bitmap.Expr {
	return bitmap.Expr{Op: op, Operands: operands}
}
