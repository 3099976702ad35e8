package main

import (
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demotest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestEachStepCountsThoseWhoTookAllBefore(t *testing.T) {
	demotest.Expect(t, run, "visited 70000 100.0%", "searched 14000 20.0%", "added to the cart 7000 10.0%", "paid 1000 1.4%")
}
