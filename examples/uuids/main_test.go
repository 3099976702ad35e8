package main

import (
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demotest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestReadersAreKnownByUUID(t *testing.T) {
	demotest.Expect(t, run, "unique readers of post 1: 1000", "users 3 and 4 have read it: [1 0]", "read both: ["+uuid(0)+"]")
}
