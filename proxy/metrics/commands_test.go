package metrics

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"

	"github.com/bitspan/bitspan/planner"
)

func TestLoopsAddUpToOneHistogramWithInclusiveBounds(t *testing.T) {
	var loop, sum Commands
	for _, took := range []time.Duration{0, 50 * time.Microsecond, 50*time.Microsecond + 1, 200 * time.Microsecond, time.Hour} {
		loop.Received(planner.ClassScript)
		loop.Answered(planner.ClassScript, took)
	}
	sum.Add(&loop)
	sum.Add(&loop)
	text, err := testutil.CollectAndFormat(prometheus.CollectorFunc(sum.Collect), expfmt.TypeTextPlain, "bitspan_commands_total", "bitspan_command_duration_seconds")
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`total{class="script"} 10`, `total{class="gather"} 0`, `sum{class="script"} 7200.0006`,
		`"script",le="5e-05"} 4`, `"script",le="0.0001"} 6`, `"script",le="0.0002"} 8`, `"script",le="13.1072"} 8`, `"script",le="+Inf"} 10`,
	} {
		if !strings.Contains(string(text), want) {
			t.Errorf("no %s", want)
		}
	}
}

func BenchmarkCountOneCommand(b *testing.B) {
	var loop Commands
	for took := time.Duration(0); b.Loop(); took += 100 {
		loop.Received(planner.ClassOneSlot)
		loop.Answered(planner.ClassOneSlot, took)
	}
}
