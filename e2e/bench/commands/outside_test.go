package commands

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// outsideLoad is SETBIT from redis-benchmark, whose rhythm is not that of this package's clients.
type outsideLoad struct {
	program string
	args    []string
	// rate is that of the last run, in commands a second. redis-benchmark takes a count, and no duration.
	rate float64
}

func newOutsideLoad(t testing.TB, s scenario, to target) *outsideLoad {
	host, port, err := net.SplitHostPort(to.addrs[0])
	must(t, err)
	return &outsideLoad{
		program: filepath.Join(filepath.Dir(harness.Redis88.Server(t)), "redis-benchmark"), rate: 50_000,
		args: []string{"-h", host, "-p", port, "-c", strconv.Itoa(s.clients), "-P", strconv.Itoa(s.depth), "-r", "100000", "--csv"},
	}
}

func (l *outsideLoad) close() {}

// run fails on an error reply, as redis-benchmark does.
func (l *outsideLoad) run(ctx context.Context, d time.Duration) (r run, err error) {
	const wholePipelines = 1600
	r.commands = (int(l.rate*d.Seconds())/wholePipelines + 1) * wholePipelines
	args := append(slices.Clip(l.args), "-n", strconv.Itoa(r.commands), "SETBIT", "key:__rand_int__", "7", "1")
	output, err := exec.CommandContext(ctx, l.program, args...).Output()
	if err != nil {
		return r, fmt.Errorf("redis-benchmark: %w", err)
	}
	rows, err := csv.NewReader(bytes.NewReader(output)).ReadAll()
	if err != nil || len(rows) != 2 {
		return r, fmt.Errorf("redis-benchmark printed %q", output)
	}
	figures := map[string]float64{}
	for i, name := range rows[0] {
		figures[name], _ = strconv.ParseFloat(rows[1][i], 64)
	}
	l.rate = figures["rps"]
	r.elapsed = time.Duration(float64(r.commands) / l.rate * float64(time.Second))
	r.p50 = time.Duration(figures["p50_latency_ms"] * float64(time.Millisecond))
	r.p99 = time.Duration(figures["p99_latency_ms"] * float64(time.Millisecond))
	return r, nil
}
