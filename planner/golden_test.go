package planner_test

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/slotmap"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var threeShards = slotmap.New([]slotmap.Shard{
	{Ranges: []slotmap.Range{{First: 0, Last: 5460}}},
	{Ranges: []slotmap.Range{{First: 5461, Last: 10922}}},
	{Ranges: []slotmap.Range{{First: 10923, Last: 16383}}},
})

// A golden file has a line "> command", or "> [WATCH key ; ]MULTI command ; command", before each plan.
func TestPlansExplainThemselves(t *testing.T) {
	table := tableOf(t, harness.SharedOracle(t))
	for file, split := range map[string]bool{"testdata/default.golden": false, "testdata/split.golden": true} {
		golden, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		var blocks []string
		for line := range strings.Lines(string(golden)) {
			if input, ok := strings.CutPrefix(line, "> "); ok {
				blocks = append(blocks, line+strings.Join(planner.Explain(planOf(t, table, input, split), threeShards), "\n")+"\n")
			}
		}
		got := strings.Join(blocks, "\n")
		if *update {
			err = os.WriteFile(file, []byte(got), 0o600)
		} else if got != string(golden) {
			t.Errorf("%s differs; run go test ./planner -update, and read the diff", file)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func planOf(t *testing.T, table *planner.Table, input string, split bool) planner.Plan {
	watch, queued, isTransaction := strings.Cut(input, "MULTI ")
	if !isTransaction {
		return planner.Choose(statement(t, table, input), split)
	}
	watched := map[int]bool{}
	for _, key := range strings.Fields(strings.TrimSuffix(strings.TrimPrefix(watch, "WATCH "), "; ")) {
		watched[slotmap.Slot(key)] = true
	}
	var statements []planner.Statement
	for line := range strings.SplitSeq(queued, " ; ") {
		statements = append(statements, statement(t, table, line))
	}
	return planner.PlanTransaction(statements, watched, split)
}
