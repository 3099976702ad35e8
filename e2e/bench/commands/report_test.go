package commands

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
)

// run is one contender's turn.
type run struct {
	commands               int
	elapsed, cpu, p50, p99 time.Duration
}

func throughput(r run) float64 { return float64(r.commands) / r.elapsed.Seconds() }
func cpuEach(r run) float64    { return r.cpu.Seconds() * 1e6 / float64(r.commands) }
func p50(r run) float64        { return r.p50.Seconds() * 1e3 }
func p99(r run) float64        { return r.p99.Seconds() * 1e3 }

// result holds a run for each round.
type result struct {
	scenario  scenario
	contender string
	runs      []run
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (r result) median(figure func(run) float64) float64 {
	var values []float64
	for _, run := range r.runs {
		values = append(values, figure(run))
	}
	return median(values)
}

// ratio compares round by round, which cancels the machine's slow drift.
func (r result) ratio(other result, figure func(run) float64) string {
	var ratios []float64
	for i := range r.runs {
		ratios = append(ratios, figure(r.runs[i])/figure(other.runs[i]))
	}
	return fmt.Sprintf("%.2f (%.2f–%.2f)", median(ratios), slices.Min(ratios), slices.Max(ratios))
}

func report(machine string, results []result) string {
	var figures, ratios, setups strings.Builder
	for _, r := range results {
		cpu := ""
		if r.contender != direct {
			cpu = fmt.Sprintf("%.2f", r.median(cpuEach))
		}
		fmt.Fprintf(&figures, "| %s | %s | %s | %.3f | %.3f | %s |\n", r.scenario.title, r.contender,
			humanize.Comma(int64(r.median(throughput))), r.median(p50), r.median(p99), cpu)
		for _, other := range results {
			switch {
			case r.contender == bitspan && other.scenario == r.scenario && other.contender == direct:
				fmt.Fprintf(&ratios, "| %s | %s | %s | |\n", r.scenario.title, direct, r.ratio(other, throughput))
			case r.contender == bitspan && other.scenario == r.scenario && other.contender != bitspan:
				fmt.Fprintf(&ratios, "| %s | %s | %s | %s |\n", r.scenario.title, other.contender, r.ratio(other, throughput), r.ratio(other, cpuEach))
			case r.contender != direct && other.contender == r.contender && other.scenario.name == r.scenario.versus:
				fmt.Fprintf(&setups, "| %s | %s | %s | %.2f | %.2f |\n", r.scenario.title, other.scenario.title, r.contender,
					r.median(throughput)/other.median(throughput), r.median(cpuEach)/other.median(cpuEach))
			}
		}
	}
	text := fmt.Sprintf("\n%s\n\nMedians of %d alternating runs of %v, with generated keys, 3 shards and 50 clients unless stated. "+
		"Every reply is checked. Latency is that of a whole pipeline, and CPU is the proxy's user and system time.\n\n", machine, *rounds, *duration) +
		"| Scenario | Through | Commands/s | p50 ms | p99 ms | CPU µs/command |\n|---|---|--:|--:|--:|--:|\n" + figures.String() +
		"\nbitspan's figure divided by the other's: the median, and the range, over the rounds.\n\n" +
		"| Scenario | Against | Throughput | CPU/command |\n|---|---|--:|--:|\n" + ratios.String()
	if setups.Len() > 0 {
		text += "\nEach proxy against itself in another setup.\n\n" +
			"| Scenario | Against | Through | Throughput | CPU/command |\n|---|---|---|--:|--:|\n" + setups.String()
	}
	return text + "\n"
}

func TestReportGivesMediansAndRatiosByRound(t *testing.T) {
	of := func(s scenario, contender string, cpuSeconds ...int) result {
		r := result{scenario: s, contender: contender}
		for _, cpu := range cpuSeconds {
			r.runs = append(r.runs, run{commands: 1e6, elapsed: 2 * time.Second, cpu: time.Duration(cpu) * time.Second, p50: time.Millisecond, p99: time.Second})
		}
		return r
	}
	few, many := scenario{name: "few", title: "Few"}, scenario{title: "Many", versus: "few"}
	got := report("", []result{of(few, bitspan, 9, 1, 2), of(few, "peer", 3, 4, 4), of(few, direct, 0, 0, 0), of(many, bitspan, 3, 3, 3)})
	for _, want := range []string{
		"| Few | bitspan | 500,000 | 1.000 | 1000.000 | 2.00 |",
		"| Few | peer | 1.00 (1.00–1.00) | 0.50 (0.25–3.00) |",
		"| Many | Few | bitspan | 1.00 | 1.50 |",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}
