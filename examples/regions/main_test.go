package main

import (
	"fmt"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demo"
	"github.com/bitspan/bitspan/examples/internal/demotest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestRegionsMatchACountOfTheUsers(t *testing.T) {
	in := func(region string, user, day int) bool {
		return demo.Active(user, day) && (region == "world" || demo.Region(user, day) == region)
	}
	var rows []string
	for _, region := range append([]string{"world"}, demo.Regions...) {
		rows = append(rows, fmt.Sprint(region, " ",
			demotest.Count(func(user int) bool { return in(region, user, yesterday) }),
			demotest.Count(func(user int) bool { return in(region, user, yesterday) && in(region, user, today) }),
			demotest.Count(func(user int) bool { return in(region, user, yesterday) && in("world", user, today) })))
	}
	demotest.Expect(t, run, rows...)
}
