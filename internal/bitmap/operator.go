package bitmap

import "bytes"

// Op is an operator of BITOP, spelt as Redis does, in upper case.
type Op string

// With X the first source and Y the OR of the rest, Diff is X&^Y, Diff1 is
// Y&^X and AndOr is X&Y. One keeps the bits that are set in just one source.
const (
	And   Op = "AND"
	Or    Op = "OR"
	Xor   Op = "XOR"
	Not   Op = "NOT"
	Diff  Op = "DIFF"
	Diff1 Op = "DIFF1"
	AndOr Op = "ANDOR"
	One   Op = "ONE"
)

// block is how much is evaluated at a time. It stays in the nearest cache.
const block = 8 << 10

var ones = bytes.Repeat([]byte{0xff}, block)

// Longest returns the length of the result of any operator over the sources.
func Longest(sources [][]byte) (n int) {
	for _, source := range sources {
		n = max(n, len(source))
	}
	return n
}

// Apply returns BITOP's result for one or more sources. It is written to dst,
// which has the capacity for it and may be one of the sources.
func (op Op) Apply(dst []byte, sources [][]byte) []byte {
	dst = dst[:0]
	op.evaluate(sources, func(result []byte) {
		dst = dst[:len(dst)+len(result)]
		copy(dst[len(dst)-len(result):], result)
	})
	return dst
}

// Count returns the number of set bits in BITOP's result, without storing it.
func (op Op) Count(sources [][]byte) (n int64) {
	if op.IsIdentity(len(sources)) {
		return Count(sources[0])
	}
	op.evaluate(sources, func(result []byte) { n += Count(result) })
	return n
}

// IsIdentity reports whether the result over so many sources is the first one.
func (op Op) IsIdentity(sources int) bool {
	return sources == 1 && (op == And || op == Or || op == Xor || op == One)
}

// evaluate hands over the result block by block, each after the last look at
// that block of the sources.
func (op Op) evaluate(sources [][]byte, emit func([]byte)) {
	length := Longest(sources)
	size := min(length, block)
	scratch := make([]byte, 2*size)
	for at := 0; at < length; at += block {
		n := min(block, length-at)
		part := func(source []byte) []byte { return source[min(at, len(source)):min(at+n, len(source))] }
		x, y := scratch[:n], scratch[size:size+n]
		clear(x[copy(x, part(sources[0])):])
		clear(y)
		for _, source := range sources[1:] {
			op.include(x, y, part(source))
		}
		emit(op.conclude(x, y))
	}
}

// include takes in a source other than the first, which x began as.
func (op Op) include(x, y, src []byte) {
	switch op {
	case And:
		and(x, src)
		clear(x[len(src):])
	case Or:
		or(x, src)
	case Xor:
		xor(x, src)
	case One:
		tally(x, y, src)
	case Diff, Diff1, AndOr, Not:
		or(y, src)
	}
}

func (op Op) conclude(x, y []byte) []byte {
	switch op {
	case Not:
		xor(x, ones[:len(x)])
	case Diff, One:
		andNot(x, y)
	case Diff1:
		andNot(y, x)
		return y
	case AndOr:
		and(x, y)
	case And, Or, Xor:
	}
	return x
}
