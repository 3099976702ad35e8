package bitmap

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// generate returns random, sparse or full bytes, at a random alignment.
func generate(r *rand.Rand, n int) []byte {
	skew := r.IntN(64)
	b, kind := make([]byte, skew+n)[skew:], r.IntN(6)
	for i := range b {
		switch {
		case kind == 0:
			b[i] = 0xff
		case kind > 1 || r.IntN(40) == 0:
			b[i] = byte(r.Uint32())
		}
	}
	return b
}

func TestVectorKernelsAgreeWithPortable(t *testing.T) {
	r := seeded()
	pairs := map[string][2]func(dst, src []byte){
		"and": {and, portable.and}, "or": {or, portable.or}, "xor": {xor, portable.xor}, "andNot": {andNot, portable.andNot},
	}
	const guard = 200
	for round := range 1500 {
		n := round
		if round%500 == 499 {
			n = 2*Stripe + r.IntN(Stripe)
		}
		dst, twice, src := generate(r, n+guard), generate(r, n+guard), generate(r, n)
		for name, pair := range pairs {
			got, want := slices.Clone(dst), slices.Clone(dst)
			pair[0](got, src)
			pair[1](want[:n], src)
			if !bytes.Equal(got, want) {
				t.Fatalf("%s differs over %d bytes", name, n)
			}
		}
		if got, want := Count(src), portable.count(src); got != int64(want) {
			t.Fatalf("Count of %d bytes = %d, want %d", n, got, want)
		}
		if got, want := AndCount(dst, src), portable.andCount(dst[:n], src); got != int64(want) {
			t.Fatalf("AndCount of %d bytes = %d, want %d", n, got, want)
		}
		wantSeen, wantTwice := slices.Clone(dst), slices.Clone(twice)
		tally(dst, twice, src)
		portable.tally(wantSeen[:n], wantTwice[:n], src)
		if !bytes.Equal(dst, wantSeen) || !bytes.Equal(twice, wantTwice) {
			t.Fatalf("tally differs over %d bytes", n)
		}
	}
}

func bit(b []byte, offset int) bool { return offset/8 < len(b) && b[offset/8]&(0x80>>(offset%8)) != 0 }

// holds is each operator's definition.
func holds(e Expr, inputs []Planes, offset int) bool {
	set := 0
	for _, operand := range e.Operands {
		if holds(operand, inputs, offset) {
			set++
		}
	}
	return e.Op == Input && bit(inputs[e.N][0], offset) || e.Op == Not && set == 0 || e.Op == And && set == len(e.Operands) ||
		e.Op == Or && set > 0 || e.Op == Xor && set%2 == 1 || e.Op == AtLeast && set >= e.N || e.Op == Exactly && set == e.N
}

func randomExpr(r *rand.Rand, inputs, depth int) Expr {
	if depth == 0 || r.IntN(4) == 0 {
		return Expr{N: r.IntN(inputs)}
	}
	e := Expr{Op: []Op{Not, And, Or, Xor, AtLeast, Exactly}[r.IntN(6)], N: r.IntN(7)}
	for len(e.Operands) == 0 || e.Op != Not && r.IntN(4) > 0 {
		e.Operands = append(e.Operands, randomExpr(r, inputs, depth-1))
	}
	return e
}

func value(e Expr, inputs []Planes, length int) (result []byte) {
	e.Evaluate(inputs, 0, length, func(_ int, block []byte) { result = append(result, block...) })
	return result
}

func TestOperatorsFollowTheirDefinitions(t *testing.T) {
	r := seeded()
	for round := range 600 {
		length, inputs := []int{2, 20, 400}[round%3], make([]Planes, 6)
		if round%50 == 0 {
			length = 2*Block + 9
		}
		for i := range inputs {
			inputs[i] = Planes{generate(r, r.IntN(length+1))}
		}
		e := randomExpr(r, len(inputs), 2)
		got := value(e, inputs, length)
		for offset := range 8 * length {
			if bit(got, offset) != holds(e, inputs, offset) {
				t.Fatalf("round %d: bit %d of %v is wrong", round, offset, e)
			}
		}
	}
}

// Half of the sources go through a second Accumulator, as those of a cached combination do.
func TestAccumulatorStandsForItsSources(t *testing.T) {
	r := seeded()
	for _, op := range []Op{And, Or, Xor, AtLeast, Exactly} {
		for round := range 24 {
			most, e := []int{3, 500, 500, 3 * Stripe / 2}[round%4], Expr{Op: op, N: r.IntN(6)}
			kind := Kind{op, 1}
			if op == AtLeast || op == Exactly {
				kind = Kind{Sum, e.Planes()}
			}
			var (
				halves  [2]Accumulator
				inputs  []Planes
				writers sync.WaitGroup
			)
			for i := range halves {
				planes := make(Planes, kind.Planes)
				for n := range planes {
					planes[n] = generate(r, most)
				}
				halves[i].Reset(kind.Op, planes)
			}
			for i := range 2 + r.IntN(7) {
				source := generate(r, r.IntN(most+1))
				inputs, e.Operands = append(inputs, Planes{source}), append(e.Operands, Expr{N: i})
				writers.Go(func() {
					halves[i%2].Begin(len(source))
					for at := 0; at < len(source); at += Stripe {
						halves[i%2].WritePlane(0, at, source[at:min(at+Stripe, len(source))])
					}
				})
			}
			writers.Wait()
			if halves[0].Begin(most + 1) {
				t.Fatal("Begin accepted a source longer than the buffers")
			}
			for i, plane := range halves[1].Finish() {
				halves[0].Begin(len(plane))
				halves[0].WritePlane(i, 0, plane)
			}
			folded := Expr{Op: op, N: e.N, Operands: []Expr{{}}}
			if !bytes.Equal(value(folded, []Planes{halves[0].Finish()}, most), value(e, inputs, most)) {
				t.Fatalf("%s, round %d: wrong result", op, round)
			}
		}
	}
}

func TestOffsetsAreTheSetBits(t *testing.T) {
	r := seeded()
	for range 2000 {
		b := generate(r, r.IntN(200))
		at, from, most := r.IntN(len(b)+1), r.IntN(8*len(b)+20), 1+r.IntN(300)
		var want []int64
		for offset := max(from, 8*at); offset < 8*len(b) && len(want) < most; offset++ {
			if bit(b, offset) {
				want = append(want, int64(offset))
			}
		}
		if got := AppendOffsets(nil, b[at:], at, int64(from), most); !slices.Equal(got, want) {
			t.Fatalf("%x from byte %d, offset %d: got %v, want %v", b, at, from, got, want)
		}
	}
}

func BenchmarkKernels(b *testing.B) {
	r := seeded()
	dst, src := generate(r, Stripe), generate(r, Stripe)
	for name, run := range map[string]func(){
		"or/vector":      func() { vector.or(dst, src) },
		"or/portable":    func() { portable.or(dst, src) },
		"count/vector":   func() { vector.count(src) },
		"count/portable": func() { portable.count(src) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(Stripe)
			for b.Loop() {
				run()
			}
		})
	}
}
