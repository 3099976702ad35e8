package bitop

import (
	"fmt"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// BenchmarkRelease sets today's proxy against the last release's, on the same cluster and round by round.
func BenchmarkRelease(b *testing.B) {
	r := newRig(b)
	options := r.cluster.ProxyOptions("--memory", "2GiB")
	options.Binary = harness.ReleaseBinary(b)
	clients := [2]*harness.Client{harness.StartProxyWith(b, options).Dial(b), r.proxy}
	table := "\nTime as a multiple of the last release's.\n\n| Sources | BITOP OR, one changed | BITOP OR, 10,000 new bits in one | BITOP OR, all changed |\n|---|--:|--:|--:|\n"
	for _, s := range shapes[:5] {
		r.load(s)
		table += "| " + s.String()
		for _, change := range []func(){func() { r.change(1) }, func() { r.arrive(10_000, s.size) }, func() { r.change(s.sources) }} {
			var times [2][]time.Duration
			for round := range warmUps + rounds {
				for turn := range clients {
					// Each has a destination of its own, and the one that goes first changes.
					side := (round + turn) % len(clients)
					change()
					times[side] = append(times[side], timed(func() { clients[side].Must("BITOP", "OR", fmt.Sprint("{month}", side), r.keys) }))
				}
			}
			table += " | " + ratio(quantile(times[0][warmUps:], 0.5), quantile(times[1][warmUps:], 0.5))
		}
		table += " |\n"
	}
	fmt.Println(table)
}
