package bitmap

import (
	"bytes"
	"slices"
	"testing"
)

func TestDifferencesTurnTheOldValueIntoTheNew(t *testing.T) {
	r := seeded()
	for round := range 300 {
		value := generate(r, 1+r.IntN(5*largeStep))
		old := slices.Clone(value[:len(value)-r.IntN(2)*r.IntN(len(value))])
		changes := r.IntN(4)
		for range changes {
			old[r.IntN(len(old))] ^= 0x10
		}
		patched, sent, middle := append(slices.Clone(old), bytes.Repeat([]byte{0xa5}, len(value)-len(old))...), 0, r.IntN(len(value))
		for _, span := range append(Differences(old, value, 0, middle), Differences(old, value, middle, len(value))...) {
			sent += copy(patched[span.From:], value[span.From:span.To])
		}
		if !bytes.Equal(patched, value) {
			t.Fatalf("round %d: a difference is missing", round)
		}
		if most := len(value) - len(old) + smallStep + changes*(smallStep+spanGap); sent > most {
			t.Fatalf("round %d: %d changes take %d bytes, and should take at most %d", round, changes, sent, most)
		}
	}
}
