package bitop

import (
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// getMarker starts a GET, and is no part of the CONFIG GET that discovery sends.
const getMarker = "*2\r\n$3\r\nGET\r\n"

func TestBitopOverFaultyLinks(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	relays := c.Relay(t)
	p := harness.StartProxyWith(t, harness.ProxyOptions{Seeds: relays[c.Nodes[0]].Addr})
	oracle, g, node := harness.SharedOracle(t), newGenerator(8), c.Nodes[1]
	relay, sources := relays[node], []string{c.KeyOn(t, c.Nodes[0], "other")}
	for _, prefix := range names("source", 5) {
		sources = append(sources, c.KeyOn(t, node, prefix+":"))
	}
	result := c.KeyOn(t, c.Nodes[2], "result")

	t.Run("a link dies in the middle of a source", func(t *testing.T) {
		w := newTwins(t, p, oracle)
		for _, after := range []int{0, 3, 300 * kib, mib + 10, mib + 500*kib} {
			w.fill(g, mib, sources...)
			cut := relay.CutReply(getMarker, after)
			w.bitop("XOR", result, sources...)
			harness.Await(t, "the cut", cut)
			w.bitop("XOR", result, sources...)
		}
		if held := p.Metric(t, "bitspan_memory_bytes", "plans"); held != 0 {
			t.Errorf("plans that have ended hold %v bytes", held)
		}
	})

	t.Run("a write that is not answered is not sent again", func(t *testing.T) {
		w := newTwins(t, p, oracle)
		cut := relays[c.Nodes[2]].CutReply("EXEC", 0)
		if reply := w.proxy.Do("BITOP", "XOR", result, result, sources[0]); !reply.HasError("ERR the command may or may not have run") {
			t.Errorf("got %v", reply)
		}
		harness.Await(t, "the cut", cut)
		w.oracle.Must("BITOP", "XOR", result, result, sources[0])
		harness.Until(t, "it has run once", func() bool { return w.proxy.Do("GET", result) == w.oracle.Do("GET", result) })
	})

	t.Run("a shard holds two large replies at most", func(t *testing.T) {
		w := newTwins(t, p, oracle)
		w.fill(g, 4*mib, sources...)
		before, held := calls(t, node, "get"), relay.HoldReply(getMarker, 3*mib)
		w.proxy.Send("BITSPAN.COUNT", "OR", sources)
		harness.Await(t, "the first reply", held)
		if asked := calls(t, node, "get") - before; asked < 1 || asked > 2 {
			t.Errorf("the shard has been asked for %d values", asked)
		}
		relay.Release()
		if got, want := w.proxy.Receive(), w.oracleCount("OR", sources...); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	})

	t.Run("a slow plan does not overwrite a later one", func(t *testing.T) {
		w := newTwins(t, p, oracle)
		w.fill(g, mib, sources[1])
		slow, held := p.Dial(t), relay.HoldReply(getMarker, kib)
		slow.Send("BITOP", "OR", result, sources[1])
		harness.Await(t, "the slow plan's fetch", held)
		checked := aclChecks(t, c)
		w.proxy.Send("BITOP", "NOT", result, sources[0])
		harness.Until(t, "the later plan has begun", func() bool { return aclChecks(t, c) > checked })
		relay.Release()
		slow.Receive()
		w.proxy.Receive()
		w.oracle.Must("BITOP", "NOT", result, sources[0])
		w.do("GET", result)
	})

	t.Run("a proxy is killed in the middle of a plan", func(t *testing.T) {
		w := newTwins(t, p, oracle)
		w.fill(g, mib, sources...)
		held := relay.HoldReply(getMarker, 500*kib)
		w.proxy.Send("BITOP", "XOR", result, result, sources)
		harness.Await(t, "the fetch", held)
		p.Kill()
		harness.Dial(t, c.Nodes[2].Addr()).Same(w.oracle, "GET", result)
		w.sameKeys(c)
	})
}

// aclChecks counts the questions that the nodes have answered. Each plan begins with one.
func aclChecks(t *testing.T, c *harness.Cluster) (total int) {
	t.Helper()
	for _, n := range c.Nodes {
		total += calls(t, n, "acl|dryrun") + calls(t, n, "acl|getuser")
	}
	return total
}

func TestPlansQueuedForAFrozenShardFailTogether(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	p, source := harness.StartProxy(t, c, "--timeout", "1s"), c.KeyOn(t, c.Nodes[1], "source")
	result := c.KeyOn(t, c.Nodes[2], "result")
	// One after another, they would take longer than the harness's patience.
	clients := make([]*harness.Client, 100)
	for i := range clients {
		clients[i] = p.Dial(t)
	}
	clients[0].Must("SET", result, "old")
	c.Nodes[1].Freeze()
	for _, client := range clients {
		client.Send("BITOP", "NOT", result, source)
	}
	deadline := time.Now().Add(harness.Patience)
	for _, client := range clients {
		client.Timeout = time.Until(deadline)
		if reply := client.Receive(); !reply.HasError("ERR timed out waiting for slot") {
			t.Fatalf("got %v", reply)
		}
	}
	clients[0].Expect(harness.Bulk("old"), "GET", result)
}

func TestAPlanThatWaitsForASilentShardKeepsNoOtherKey(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	relays := c.Relay(t)
	p := harness.StartProxyWith(t, harness.ProxyOptions{Seeds: relays[c.Nodes[0]].Addr, Flags: []string{"--timeout", "120s"}})
	healthy, silent, result := c.KeyOn(t, c.Nodes[0], "healthy"), c.KeyOn(t, c.Nodes[1], "silent"), c.KeyOn(t, c.Nodes[2], "result")
	w, slow := newTwins(t, p, harness.SharedOracle(t)), p.Dial(t)
	w.fill(newGenerator(18), 2*mib, healthy, silent)

	held := relays[c.Nodes[1]].HoldReply(getMarker, kib)
	slow.Send("BITOP", "OR", result, healthy, silent)
	harness.Await(t, "the fetch", held)
	c.Nodes[1].Freeze()
	w.do("SETBIT", healthy, 1<<24, 1)
	w.do("SET", result, "meanwhile") // which returns once the plan has given its hold up
	c.Nodes[1].Thaw()
	relays[c.Nodes[1]].Release()
	if got, want := slow.Receive(), w.oracle.Do("BITOP", "OR", result, healthy, silent); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	w.do("GET", result)
}

func TestASourceCanBeWrittenOnceItsNodeHasReadIt(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	relays := c.Relay(t)
	p := harness.StartProxyWith(t, harness.ProxyOptions{Seeds: relays[c.Nodes[0]].Addr})
	today, other := c.KeyOn(t, c.Nodes[0], "today"), c.KeyOn(t, c.Nodes[1], "other")
	w, slow := newTwins(t, p, harness.SharedOracle(t)), p.Dial(t)
	// So large a source gives the plan seconds of patience.
	w.do("SETBIT", today, 8*mib, 1)
	w.do("SETBIT", other, 8*100*mib, 1)

	held := relays[c.Nodes[1]].HoldReply(getMarker, kib)
	slow.Send("BITSPAN.COUNT", "OR", today, other)
	harness.Await(t, "the fetch", held)
	w.do("SETBIT", today, 5, 1)
	relays[c.Nodes[1]].Release()
	if got := slow.Receive(); got != harness.Int(2) {
		t.Errorf("the count is %v, and not that of before the write", got)
	}
}
