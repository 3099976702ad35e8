package bitop

import (
	"fmt"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

// BenchmarkQuery sets BITSPAN.QUERY against the BITOPs and BITCOUNTs that one Redis needs for the same answers.
func BenchmarkQuery(b *testing.B) {
	type command = harness.Command
	r := newRig(b)
	r.load(shape{9, month.size})
	bought, churned, week := r.keys[0], r.keys[1], r.keys[2:]
	count := command{"BITCOUNT", "t"}
	table := "\nBITSPAN.QUERY over 12.5 MB days, with today's changing.\n\n| Question | One Redis | BITSPAN.QUERY |\n|---|--:|--:|\n"
	for _, q := range []struct {
		title   string
		native  []command
		keys    []string
		actions command
	}{
		{"Bought, active in 7 days, not churned",
			[]command{{"BITOP", "OR", "t", week}, {"BITOP", "AND", "t", "t", bought}, {"BITOP", "DIFF", "t", "t", churned}, count},
			r.keys, command{"COUNT", "$1 AND ANY($3..$9) AND NOT $2"}},
		{"A funnel of three steps",
			[]command{{"BITCOUNT", week[4]}, {"BITOP", "AND", "t", week[4:6]}, count, {"BITOP", "AND", "t", "t", week[6]}, count},
			week[4:], command{"COUNT", "$1", "COUNT", "$1 AND $2", "COUNT", "ALL($1..$3)"}},
	} {
		var want, got []harness.Reply
		native, through := r.race(1,
			func() { want = r.native.Pipeline(q.native...) },
			func() {
				got = r.proxy.Must(append(command{"BITSPAN.QUERY", len(q.keys), q.keys}, q.actions...)...).Elems()
			},
			func() {
				if got[len(got)-1] != want[len(want)-1] {
					b.Fatalf("BITSPAN.QUERY gave %v, and Redis %v", got, want)
				}
			})
		table += fmt.Sprintf("| %s | %s | %s |\n", q.title, milliseconds(native), ratio(native, through))
	}
	fmt.Println(table)
}
