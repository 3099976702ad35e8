package main

import (
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demotest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestStreaksCrossTheEndOfAMonth(t *testing.T) {
	demotest.Expect(t, run, "2026-10-27 rewards=1 streak=1", "2026-10-29 rewards=1 streak=1", "2026-10-31 rewards=1 streak=3",
		"2026-11-01 rewards=1 streak=4", "2026-11-02 rewards=1 streak=5")
}
