package query

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/slotmap"
)

// TestBitmapPlans checks each case of the golden file, whose "> " line is a
// command. After " | " come facts: a source's key, "=", its size in bytes, and
// optionally ",steady" or ",cached" and a number. "MULTI" first plans a BITOP for
// a transaction, and "STORE" first shows the commands for the shard. "_" stands for a space.
func TestBitmapPlans(t *testing.T) {
	const path = "testdata/plans.golden"
	golden, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	for line := range strings.Lines(string(golden)) {
		if command, found := strings.CutPrefix(line, "> "); found {
			fmt.Fprintf(&got, "%s%s\n\n", line, strings.Join(explainBitmapCase(t, command), "\n"))
		} else if strings.HasPrefix(line, "#") {
			got.WriteString(line)
		}
	}
	if os.Getenv("UPDATE_GOLDEN") != "" {
		if err := os.WriteFile(path, []byte(got.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if got.String() != string(golden) {
		t.Errorf("the plans differ from %s; UPDATE_GOLDEN=1 rewrites it. They are:\n%s", path, got.String())
	}
}

func explainBitmapCase(t *testing.T, line string) []string {
	command, facts, _ := strings.Cut(line, " | ")
	args, staying := bytes.Fields([]byte(command)), DestinationStays
	mode := string(args[0])
	if mode == "MULTI" || mode == "STORE" {
		args, staying = args[1:], SlotStays
	}
	for i := range args {
		args[i] = bytes.ReplaceAll(args[i], []byte("_"), []byte(" "))
	}
	plan, q, err := planAny(args, staying)
	if err != nil {
		return []string{"Refuse: " + err.Error()}
	}
	if mode == "STORE" {
		return storeLines(plan.(*Bitop))
	}
	for i := 0; i < len(q.Folds) && facts != ""; i++ {
		q.ChooseReads(&q.Folds[i], parseFacts(t, q, &q.Folds[i], facts), mode == "BITOP" || strings.Contains(command, "STORE"))
	}
	lines := planner.Explain(plan.Describe(), slotmap.New([]slotmap.Shard{
		{Primary: slotmap.Node{Addr: "a:1"}, Ranges: []slotmap.Range{{First: 0, Last: 8191}}},
		{Primary: slotmap.Node{Addr: "b:1"}, Ranges: []slotmap.Range{{First: 8192, Last: 16383}}},
	}))
	for _, c := range q.Folds {
		for _, read := range c.Reads {
			for _, i := range read.Terms {
				if read.Keep && c.Op != "" {
					lines = append(lines, "(keeps "+string(q.Keys[c.Terms[i].Source])+")")
				}
			}
		}
	}
	return lines
}

func planAny(args [][]byte, staying Staying) (interface{ Describe() planner.Step }, *Query, error) {
	switch string(args[0]) {
	case "BITOP":
		p, err := PlanBitop(args, staying)
		if err != nil {
			return nil, nil, err
		}
		return p, &p.Query, nil
	case "BITSPAN.RETENTION":
		p := PlanRetention(args)
		return p, &p.Query, nil
	case "BITSPAN.SCAN":
		p, err := PlanScan(args)
		if err != nil {
			return nil, nil, err
		}
		return p, &p.Query, nil
	case "BITSPAN.COUNT":
		q, err := PlanCount(args)
		return q, q, err
	}
	q, err := PlanQuery(args)
	return q, q, err
}

func parseFacts(t *testing.T, q *Query, f *Fold, text string) []Facts {
	facts := make([]Facts, len(f.Terms))
	for i, term := range f.Terms {
		source := q.Sources[term.Source]
		_, rest, _ := strings.Cut(" "+text, " "+string(source.Key)+"=")
		word, fact := strings.Fields(rest + " ?")[0], &facts[i]
		if _, err := fmt.Sscanf(word, "%d", &fact.Size); err != nil {
			t.Fatalf("no size for %s in %q", source.Key, text)
		}
		if _, number, cached := strings.Cut(word, ",cached"); cached {
			fact.Cached = int(number[0] - '0')
		}
		fact.Inline, fact.Steady = fact.Size < 1000, strings.Contains(word, ",")
	}
	return facts
}

func storeLines(plan *Bitop) (lines []string) {
	values, temporaries := make([]bitmap.Planes, len(plan.Folds)), 0
	for i, f := range plan.Folds {
		values[i] = bitmap.Planes{[]byte("partial"), []byte("several")}[:f.Planes]
	}
	stores := plan.StoreOnShard(values, func() []byte {
		temporaries++
		return fmt.Appendf(nil, "t%d", temporaries)
	})
	for _, args := range stores.Commands {
		lines = append(lines, strings.Join(show(args), " "))
	}
	lines[stores.Answer] += "  (answers)"
	return lines
}

func show(args [][]byte) (words []string) {
	for _, arg := range args {
		words = append(words, planner.Show(arg))
	}
	return words
}

func TestAQueryPastALimitIsRefused(t *testing.T) {
	keys := "1000" + strings.Repeat(" k", 1000)
	for _, c := range []struct{ within, past, want string }{
		{"COUNT " + strings.Repeat("(", 32) + "$1" + strings.Repeat(")", 32), "COUNT " + strings.Repeat("(", 33), "nested more than 32 deep"},
		{"COUNT " + strings.Repeat("NOT\t", 32) + "$1", "COUNT " + strings.Repeat("NOT\t", 33) + "$1", "nested more than 32 deep"},
		{"COUNT $1" + strings.Repeat("\t", 8190), "COUNT $1" + strings.Repeat("\t", 8191), "at most 8192 bytes"},
		{strings.Repeat("COUNT $1 ", 255) + "COUNT $1", strings.Repeat("COUNT $1 ", 256) + "COUNT $1", "at most 256 actions"},
		{strings.Repeat("COUNT ANY($1..$1000) ", 49) + "COUNT ANY($1..$1000)", strings.Repeat("COUNT ANY($1..$1000) ", 50) + "COUNT $1", "at most 50000 keys"},
	} {
		plan := func(actions string) error {
			_, err := PlanQuery(bytes.Split([]byte("BITSPAN.QUERY "+keys+" "+actions), []byte(" ")))
			return err
		}
		if err := plan(c.within); err != nil {
			t.Errorf("within %q: %v", c.want, err)
		}
		if err := plan(c.past); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("past %q: %v", c.want, err)
		}
	}
}
