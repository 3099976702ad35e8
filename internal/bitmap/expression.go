package bitmap

import (
	"bytes"
	"math/bits"
	"sync"
)

// Op is an operator. Those that BITOP has are spelt as in Redis.
type Op string

const (
	// Input is a leaf of an expression.
	Input Op = ""
	// Not has one operand.
	Not Op = "NOT"
	// And is like BITOP's.
	And Op = "AND"
	// Or is like BITOP's.
	Or Op = "OR"
	// Xor is like BITOP's.
	Xor Op = "XOR"
	// AtLeast keeps the bits that are set in N or more operands.
	AtLeast Op = "ATLEAST"
	// Exactly keeps the bits that are set in just N operands.
	Exactly Op = "EXACTLY"
	// Sum is for an Accumulator, and counts the sources in which each bit is set. Its planes are the binary digits of
	// that count, the lowest first. The last plane stays set once it is, and then the others mean nothing.
	Sum Op = "SUM"
)

func (op Op) kernel() func(dst, src []byte) {
	switch op {
	case And:
		return and
	case Xor:
		return xor
	default:
		return or
	}
}

// Expr is an expression over bitmaps.
type Expr struct {
	Op Op
	// N is the position of an Input among the inputs, or the number that AtLeast and Exactly compare with.
	N        int
	Operands []Expr
}

// Planes is how many planes of a Sum decide AtLeast or Exactly.
func (e *Expr) Planes() int {
	if e.Op == AtLeast {
		return bits.Len(uint(max(e.N-1, 0))) + 1
	}
	return bits.Len(uint(e.N)) + 1
}

// Planes is one bitmap, or the result of a Sum. The latter can only be an operand of AtLeast or Exactly, and must have
// as many planes as that needs.
type Planes = [][]byte

// Block is how much is evaluated at a time. It stays in the nearest cache.
const Block = 8 << 10

var (
	ones   = bytes.Repeat([]byte{0xff}, Block)
	blocks = sync.Pool{New: func() any { return new([Block]byte) }}
)

// Evaluate hands over the expression's value for the bytes from one position to another, block by block. Each block
// is valid only during the call, and comes after the last look at that part of the inputs. An input is zero beyond its end.
func (e *Expr) Evaluate(inputs []Planes, from, to int, emit func(at int, block []byte)) {
	scratch := blocks.Get().(*[Block]byte)
	defer blocks.Put(scratch)
	for at := from; at < to; at += Block {
		block := scratch[:min(Block, to-at)]
		if e.Op == Input && len(inputs[e.N][0]) >= at+len(block) {
			block = cut(inputs[e.N][0], at, len(block))
		} else {
			e.fill(block, inputs, at)
		}
		emit(at, block)
	}
}

func cut(plane []byte, at, n int) []byte { return plane[min(at, len(plane)):min(at+n, len(plane))] }

// fill writes one block of the value to dst.
func (e *Expr) fill(dst []byte, inputs []Planes, at int) {
	switch e.Op {
	case Input:
		clear(dst[copy(dst, cut(inputs[e.N][0], at, len(dst))):])
	case Not:
		e.Operands[0].fill(dst, inputs, at)
		xor(dst, ones[:len(dst)])
	case AtLeast, Exactly:
		e.fillByCount(dst, inputs, at)
	default:
		e.Operands[0].fill(dst, inputs, at)
		scratch := blocks.Get().(*[Block]byte)
		defer blocks.Put(scratch)
		for i := range e.Operands[1:] {
			operand := &e.Operands[1+i]
			if e.Op == And && operand.Op == Not {
				andNot(dst, operand.Operands[0].read(scratch[:len(dst)], inputs, at))
				continue
			}
			src := operand.read(scratch[:len(dst)], inputs, at)
			e.Op.kernel()(dst, src)
			if e.Op == And {
				clear(dst[len(src):])
			}
		}
	}
}

// read is fill that does not copy an input, and so may give less than a block.
func (e *Expr) read(scratch []byte, inputs []Planes, at int) []byte {
	if e.Op == Input {
		return cut(inputs[e.N][0], at, len(scratch))
	}
	e.fill(scratch, inputs, at)
	return scratch
}

func (e *Expr) fillByCount(dst []byte, inputs []Planes, at int) {
	var room [8][]byte
	sum := room[:0]
	for range e.Planes() {
		plane := blocks.Get().(*[Block]byte)
		clear(plane[:len(dst)])
		sum = append(sum, plane[:len(dst)])
	}
	for i := range e.Operands {
		operand := &e.Operands[i]
		if operand.Op != Input {
			add(sum, 0, operand.read(dst, inputs, at))
			continue
		}
		for digit, plane := range inputs[operand.N] {
			add(sum[digit:], 0, cut(plane, at, len(dst)))
		}
	}
	// From the lowest digit up, dst says whether the digits so far are at least, or exactly, those of N.
	copy(dst, ones)
	for digit, plane := range sum {
		switch {
		case e.N>>digit&1 == 1:
			and(dst, plane)
		case e.Op == AtLeast:
			or(dst, plane)
		default:
			andNot(dst, plane)
		}
		blocks.Put((*[Block]byte)(plane[:Block]))
	}
}

// add adds src to the planes of a Sum, from the byte at on.
func add(planes [][]byte, at int, src []byte) {
	switch len(planes) {
	case 1:
		or(planes[0][at:], src)
	case 2:
		tally(planes[0][at:], planes[1][at:], src)
	default:
		scratch := blocks.Get().(*[Block]byte)
		defer blocks.Put(scratch)
		for done := 0; done < len(src); done += Block {
			part := cut(src, done, Block)
			carry := scratch[:len(part)]
			clear(carry)
			tally(planes[0][at+done:], carry, part)
			add(planes[1:], at+done, carry)
		}
	}
}
