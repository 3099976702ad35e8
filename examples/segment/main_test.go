package main

import (
	"fmt"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demo"
	"github.com/bitspan/bitspan/examples/internal/demotest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestTheSegmentHasItsUsers(t *testing.T) {
	n := demotest.Count(func(user int) bool { return bought(user) && demotest.ActiveIn(user, demo.Days-7, 7) && !churned(user) })
	demotest.Expect(t, run, fmt.Sprint("in the segment: ", n), fmt.Sprint("stored for other commands: ", n))
}
