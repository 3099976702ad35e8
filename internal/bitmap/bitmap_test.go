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

// bitByBit is each operator's definition.
func bitByBit(op Op, sources [][]byte) (result []byte, count int64) {
	result = make([]byte, Longest(sources))
	for offset := range 8 * len(result) {
		set := 0
		for _, source := range sources {
			if bit(source, offset) {
				set++
			}
		}
		x := bit(sources[0], offset)
		y := set > 1 || set == 1 && !x
		if op == And && set == len(sources) || op == Or && set > 0 || op == Xor && set%2 == 1 || op == One && set == 1 ||
			op == Not && !x || op == Diff && x && !y || op == Diff1 && y && !x || op == AndOr && x && y {
			result[offset/8] |= 0x80 >> (offset % 8)
			count++
		}
	}
	return result, count
}

func TestOperatorsFollowTheirDefinitions(t *testing.T) {
	r := seeded()
	for _, op := range []Op{And, Or, Xor, Not, Diff, Diff1, AndOr, One} {
		for round := range 60 {
			sources := make([][]byte, 1+r.IntN(4))
			if op == Not {
				sources = sources[:1]
			}
			for i := range sources {
				sources[i] = generate(r, r.IntN([]int{2, 20, 400, 3 * block}[round%4]))
			}
			want, count := bitByBit(op, sources)
			if got := op.Count(sources); got != count {
				t.Fatalf("%s, round %d: Count = %d, want %d", op, round, got, count)
			}
			i := r.IntN(len(sources))
			sources[i] = slices.Grow(sources[i], len(want))
			if !bytes.Equal(op.Apply(sources[i], sources), want) {
				t.Fatalf("%s, round %d: wrong result in place of source %d", op, round, i)
			}
		}
	}
}

func TestAccumulatorStandsForItsSources(t *testing.T) {
	r := seeded()
	for _, op := range []Op{And, Or, Xor, One} {
		for round := range 24 {
			most := []int{3, 500, 500, 5 * Stripe / 2}[round%4]
			a := NewAccumulator(op, [][]byte{generate(r, most), generate(r, most)}[:op.Planes()])
			sources := [][]byte{generate(r, r.IntN(most))}
			var writers sync.WaitGroup
			for range r.IntN(5) {
				source := generate(r, r.IntN(most+1))
				sources = append(sources, source)
				writers.Go(func() {
					a.Begin(len(source))
					for at := 0; at < len(source); at += Stripe {
						a.Write(at, source[at:min(at+Stripe, len(source))])
					}
				})
			}
			writers.Wait()
			if a.Begin(most + 1) {
				t.Fatal("Begin accepted a source longer than the buffers")
			}
			got := op.Apply(make([]byte, most), append(a.Finish(), sources[0]))
			if !bytes.Equal(got, op.Apply(make([]byte, most), sources)) {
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
