package bitop

import (
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestLargePlansStayInsideTheMemoryLimit(t *testing.T) {
	const limit, highest, length = 512 * mib, 1_000_000_000, 125_000_001
	c := harness.SharedCluster(t, harness.Redis88)
	defer c.Flush(t)
	p := harness.StartPlainProxy(t, c, "--memory", "512MiB", "--timeout", "60s")
	client, sources := p.Dial(t), names("huge:", 12)
	for i, key := range sources {
		client.Must("SETBIT", key, highest, 1)
		client.Must("SETBIT", key, i*80_000_000, 1)
	}

	plans := []struct {
		op   string
		bits int
	}{{"OR", 13}, {"AND", 1}, {"XOR", 12}, {"ONE", 12}, {"DIFF1", 11}, {"OR", 13}}
	results, clients := names("result:", len(plans)), make([]*harness.Client, len(plans))
	for i, plan := range plans {
		clients[i] = p.Dial(t)
		clients[i].Timeout *= 3
		clients[i].Send("BITOP", plan.op, results[i], sources)
	}
	for i, plan := range plans {
		if reply := clients[i].Receive(); reply != harness.Int(length) {
			t.Fatalf("%s gave %v", plan.op, reply)
		}
		client.Expect(harness.Int(plan.bits), "BITCOUNT", results[i])
	}
	peak := p.PeakRSS(t)
	if t.Logf("peak RSS: %d MiB", peak/mib); peak > limit+limit/10 {
		t.Errorf("the proxy's RSS reached %d MiB", peak/mib)
	}

	t.Run("a plan that could never fit is refused", func(t *testing.T) {
		small := harness.StartPlainProxy(t, c, "--memory", "128MiB").Dial(t)
		small.Must("SET", "untouched", "old")
		reply := small.Do("BITOP", "OR", "untouched", sources)
		if !reply.HasError("ERR this command needs 12") || !strings.Contains(reply.Text(), "raise --memory") {
			t.Errorf("got %v", reply)
		}
		small.Expect(harness.Bulk("old"), "GET", "untouched")
	})
}

func TestTheLargestValueIsASourceUnderTheDefaultLimit(t *testing.T) {
	const lastBit = 1<<32 - 1
	c := harness.SharedCluster(t, harness.Redis88)
	defer c.Flush(t)
	p := harness.StartPlainProxy(t, c, "--memory", "1GiB", "--timeout", "60s")
	client := p.Dial(t)
	client.Must("SETBIT", "largest", lastBit, 1)
	client.Must("SETBIT", "small", 7, 1)
	client.Expect(harness.Int(512*mib), "BITOP", "OR", "result", "largest", "small")
	client.Expect(harness.Array(harness.Int(0), harness.Array(harness.Int(7), harness.Int(int64(lastBit)))), "BITSPAN.SCAN", "result", 0)
	harness.Until(t, "the memory has gone back", func() bool { return p.RSS(t) < 100*mib })
}

func TestTheCacheGivesWayToPlans(t *testing.T) {
	const limit = 128 * mib
	c := harness.SharedCluster(t, harness.Redis88)
	p, g := harness.StartPlainProxy(t, c, "--memory", "128MiB"), newGenerator(9)
	w, days := newTwins(t, p, harness.SharedOracle(t)), names("day:", 40)
	for i, day := range days {
		w.do("SETRANGE", day, 3*mib+i, g.bitmap(kib))
	}
	// The days do not fit in the cache, but their combination does.
	w.count("OR", days...)
	w.count("OR", days...)
	if moved := fetched(t, p, func() { w.count("OR", days...) }); moved > 0 {
		t.Errorf("the third query fetched %d bytes", moved)
	}
	if held := p.Metric(t, "bitspan_memory_bytes", "cache"); held < 40*mib {
		t.Fatalf("the cache holds only %v bytes", held)
	}
	w.do("SETBIT", "large", 8*60*mib, 1)
	w.count("XOR", "large", days[0])
	w.count("OR", days...)
	if peak := p.PeakRSS(t); peak > limit+limit/10 {
		t.Errorf("the proxy's RSS reached %d MiB", peak/mib)
	}
}
