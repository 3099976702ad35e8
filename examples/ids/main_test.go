package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demotest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestOnlyHashedOffsetsLoseIDs(t *testing.T) {
	output := demotest.Expect(t, run)
	t.Log(output)
	measured := func(layout string) (bytes, counted int) {
		_, row, _ := strings.Cut(output, "\n"+layout)
		if _, err := fmt.Sscan(row, &bytes, &counted); err != nil {
			t.Fatalf("no row for %s in:\n%s", layout, output)
		}
		return bytes, counted
	}
	setBytes, inSet := measured("Set")
	denseBytes, inBitmap := measured("dense bitmap")
	if inSet != population || inBitmap != population || denseBytes < population/8 || setBytes < 8*population {
		t.Errorf("unlikely figures:\n%s", output)
	}
	for _, bits := range []int{20, 24, 28} {
		offsets := map[int64]bool{}
		for _, id := range generate() {
			offsets[hashed(id, bits)] = true
		}
		if _, counted := measured(fmt.Sprintf("hashed into 2^%d bits", bits)); counted != len(offsets) || counted == population {
			t.Errorf("2^%d bits hold %d IDs, and there are %d offsets", bits, counted, len(offsets))
		}
	}
}
