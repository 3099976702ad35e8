package main

import (
	"fmt"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demo"
	"github.com/bitspan/bitspan/examples/internal/demotest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestActivesMatchACountOfTheUsers(t *testing.T) {
	users := func(days int, matches func(visits int) bool) int {
		return demotest.Count(func(user int) bool {
			visits := 0
			for day := today - days + 1; day <= today; day++ {
				if demo.Active(user, day) {
					visits++
				}
			}
			return matches(visits)
		})
	}
	some := func(visits int) bool { return visits > 0 }
	demotest.Expect(t, run, fmt.Sprint("daily ", users(1, some)), fmt.Sprint("weekly ", users(7, some)), fmt.Sprint("monthly ", users(30, some)),
		fmt.Sprint("on all of 3 days ", users(3, func(visits int) bool { return visits == 3 })),
		fmt.Sprint("on just one of 30 days ", users(30, func(visits int) bool { return visits == 1 })),
		fmt.Sprintf("example:active:last-30-days holds %d users", users(30, some)))
}
