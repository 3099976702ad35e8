package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demo"
	"github.com/bitspan/bitspan/examples/internal/demotest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestTheTableMatchesACountOfTheUsers(t *testing.T) {
	var rows []string
	for cohort := range weeks - 1 {
		member := func(user int) bool { return demo.SignupDay(user)/7 == cohort }
		row := fmt.Sprint(demo.Date(7*cohort), " ", demotest.Count(member))
		for week := cohort + 1; week < weeks; week++ {
			row += fmt.Sprint(" ", demotest.Count(func(user int) bool { return member(user) && demotest.ActiveIn(user, 7*week, 7) }))
		}
		rows = append(rows, row)
	}
	*svg = filepath.Join(t.TempDir(), "retention.svg")
	demotest.Expect(t, run, rows...)

	drawn, _ := os.ReadFile(*svg)
	if shown, err := os.ReadFile("../../docs/retention.svg"); err != nil || !bytes.Equal(drawn, shown) {
		t.Errorf("the docs show another heat map (%v); run: go run ./examples/retention -svg docs/retention.svg", err)
	}
}
