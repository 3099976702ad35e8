package main

import (
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demotest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestReadersAreCountedOnce(t *testing.T) {
	// 200 of the multiples of 3 below 3000 are multiples of 5.
	demotest.Expect(t, run, "unique readers of post 1: 1000", "read both: 200", "read only post 1: 800",
		"the 1000 readers of post 2: [0 5 10] ... 4995")
}
