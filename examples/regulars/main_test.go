package main

import (
	"fmt"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demo"
	"github.com/bitspan/bitspan/examples/internal/demotest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestUsersAreCountedByTheirDays(t *testing.T) {
	days := func(user int) (n int) {
		for day := demo.Days - 7; day < demo.Days; day++ {
			if demo.Active(user, day) {
				n++
			}
		}
		return n
	}
	demotest.Expect(t, run, fmt.Sprint("active on at least 3 of 7 days: ", demotest.Count(func(user int) bool { return days(user) >= 3 })),
		fmt.Sprint("on exactly 5: ", demotest.Count(func(user int) bool { return days(user) == 5 })))
}
