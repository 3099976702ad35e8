// Package faults tests the promises of docs/guarantees.md.
package faults

import (
	"iter"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// slack is what a busy machine may add to a promised time.
	slack = 2 * time.Second
)

func TestMain(m *testing.M) { harness.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inOrder makes cases that share servers run in the same order each time.
func inOrder[Case any](cases map[string]Case) iter.Seq2[string, Case] {
	return func(yield func(string, Case) bool) {
		for _, name := range slices.Sorted(maps.Keys(cases)) {
			if !yield(name, cases[name]) {
				return
			}
		}
	}
}

func expectWithin(t *testing.T, what string, took, promised time.Duration) {
	t.Helper()
	t.Logf("%s: %v", what, took.Round(time.Millisecond))
	if took > promised+slack {
		t.Errorf("%s took %v; the promise is %v", what, took, promised)
	}
}

func expectPeakRSSBelow(t *testing.T, p *harness.Proxy, limit int64) {
	t.Helper()
	peak := p.PeakRSS(t)
	t.Logf("peak RSS: %d MiB", peak/mib)
	if peak >= limit {
		t.Errorf("the proxy grew to %d MiB; the limit is %d MiB", peak/mib, limit/mib)
	}
}

// behindRelays returns the nodes' relays, and options for a proxy that goes through them.
func behindRelays(t *testing.T, c *harness.Cluster) (map[*harness.Node]*harness.Relay, harness.ProxyOptions) {
	t.Helper()
	relays := c.Relay(t)
	return relays, harness.ProxyOptions{Seeds: relays[c.Nodes[0]].Addr}
}
