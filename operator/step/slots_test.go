package step

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSlotsBehaveAsSets(t *testing.T) {
	const size = 16
	build := func(bits uint32) (s Slots) {
		for slot := range size {
			if bits>>slot&1 == 1 {
				s = s.Plus(Span(slot, slot))
			}
		}
		return s
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		x, y := random.Uint32N(1<<size), random.Uint32N(1<<size)&random.Uint32N(1<<size)
		a, b := build(x), build(y)
		parsed, err := ParseSlots(a.String())
		if !slices.Equal(a.Plus(b), build(x|y)) || !slices.Equal(a.Minus(b), build(x&^y)) || !slices.Equal(a.Within(b), build(x&y)) ||
			a.Overlaps(b) != (x&y != 0) || err != nil || !slices.Equal(parsed, a) ||
			!slices.Equal(slices.Collect(a.Lowest(3).Each), slices.Collect(a.Each)[:min(3, a.Count())]) {
			t.Fatalf("wrong for %s and %s", a, b)
		}
	}
}

func TestParseSlotsRefusesWhatIsNoRange(t *testing.T) {
	for _, text := range []string{"x", "-1", "5-3", "1-", "16384", "1-2-3"} {
		if slots, err := ParseSlots(text); err == nil {
			t.Errorf("%q gave %s", text, slots)
		}
	}
}
