package faults

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestFrozenShardFailsItsOwnRequestsAndNoOthers(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	p := harness.StartPlainProxy(t, c)
	frozen := c.Nodes[0]
	tag, healthy := c.KeyOn(t, frozen, "tag"), c.KeyOn(t, c.Nodes[1], "healthy")
	key := func(name any) string { return fmt.Sprintf("{%s}%v", tag, name) }

	var reads []harness.Command
	setup := p.Dial(t)
	for n := range 500 {
		setup.Must("SET", key(n), n)
		reads = append(reads, harness.Command{"GET", key(n)})
	}
	batches := map[string][]harness.Command{
		"one read":      reads[:1],
		"many reads":    reads,
		"a write":       {{"INCR", key("counter")}},
		"a full socket": slices.Repeat([]harness.Command{{"SET", key("large"), strings.Repeat("x", mib)}}, 64),
		"a split":       {{"MGET", healthy, key(1)}},
		"plans":         slices.Repeat([]harness.Command{{"BITOP", "OR", healthy, key(1), key(2)}}, 3),
		"the keyspace":  {{"DBSIZE"}, {"KEYS", "*"}, {"GET", key(1)}},
		"a mixture":     {{"GET", key(1)}, {"SUNION", healthy, key("set")}, {"GET", key(2)}, {"DBSIZE"}},
		"a split write": {{"MSET", key("first"), 1, c.KeyOn(t, frozen, "second"), 2}},
		"a cached read": reads[:2],
		"a watch":       {{"WATCH", key(1)}},
	}
	// Encoding 64 MiB takes seconds on a busy machine, which must not count as the proxy's.
	clients, wires := map[string]*harness.Client{}, map[string][]byte{}
	for name, batch := range batches {
		clients[name], wires[name] = p.Dial(t), harness.Encode(batch...)
		clients[name].Expect(harness.Bulk("0"), "GET", key(0))
	}
	setup.Must("ACL", "SETUSER", "narrow", "on", ">secret", "~{*", "+@all")
	clients["a cached read"].Must("AUTH", "narrow", "secret")
	clients["a cached read"].Must("CLIENT", "TRACKING", "ON")
	neighbours := startNeighbours(t, c, p, c.Nodes[1], c.Nodes[2])

	frozen.Freeze()
	began := time.Now()
	var victims sync.WaitGroup
	for name, batch := range batches {
		victims.Go(func() {
			replies, err := clients[name].TryExchange(wires[name], len(batch))
			expectWithin(t, "failing "+name, time.Since(began), 10*time.Second)
			if err != nil || slices.ContainsFunc(replies, func(r harness.Reply) bool { return !r.HasError("ERR timed out") && !outcomeUnknown(r) }) {
				t.Errorf("%s: got %v (%v)", name, replies, err)
			}
		})
	}
	for range 12 {
		arrived, newcomer := time.Now(), p.Dial(t)
		newcomer.Pipeline(harness.Command{"HELLO", 3}, harness.Command{"PING"})
		newcomer.Must("BITOP", "OR", c.KeyOn(t, c.Nodes[2], "result"), healthy)
		if took := time.Since(arrived); took > slack {
			t.Errorf("a new client of the other shards waited %v", took)
		}
	}
	victims.Wait()
	expectWithin(t, "the neighbours' slowest reply", neighbours.finish(), 0)

	// The node now answers all that was given up on, while new requests wait for it.
	for _, client := range clients {
		client.Send("GET", key(499))
	}
	frozen.Thaw()
	for name, client := range clients {
		if got := client.Receive(); got != harness.Bulk("499") {
			t.Fatalf("%s: got %v after the thaw", name, got)
		}
		for n, got := range client.Pipeline(reads...) {
			if got != harness.Bulk(fmt.Sprint(n)) {
				t.Fatalf("%s: read %d got %v", name, n, got)
			}
		}
	}
	if count := setup.Do("GET", key("counter")).Int(); count > 1 {
		t.Errorf("one INCR counted %d times", count)
	}
}

// A count that stayed up would have the loop pause for clients that are gone.
func TestWaitingClientsAreCountedUntilAnsweredOrKilled(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	p := harness.StartProxy(t, c, "--timeout", harness.Patience.String())
	key, admin := c.KeyOn(t, c.Nodes[0], "k"), p.Dial(t)
	admin.Must("SET", key, "v")
	waiting := func(want float64) {
		t.Helper()
		harness.Until(t, fmt.Sprint(want, " clients wait"), func() bool { return p.Metric(t, "bitspan_clients_waiting") == want })
	}
	killed, answered := p.Dial(t), p.Dial(t)
	id := killed.Must("CLIENT", "ID").Int()
	answered.Must("PING")
	harness.On(t, c.Nodes[0], "CLIENT", "PAUSE", harness.Patience.Milliseconds(), "WRITE")
	for range 3 {
		killed.Send("SET", key, "v")
		answered.Send("SET", key, "v")
	}
	waiting(2)
	admin.Expect(harness.Int(1), "CLIENT", "KILL", "ID", id)
	waiting(1)
	harness.On(t, c.Nodes[0], "CLIENT", "UNPAUSE")
	for range 3 {
		if got := answered.Receive(); got != harness.OK {
			t.Fatalf("got %v", got)
		}
	}
	waiting(0)
}

func TestProxyThatStartsBesideAFrozenShardServesTheOthers(t *testing.T) {
	// Neither the proxy nor the nodes give up on it within the test's patience.
	c := harness.StartCluster(t, harness.Options{NodeTimeout: 10 * harness.Patience})
	key := c.KeyOn(t, c.Nodes[0], "k")
	c.Nodes[2].Freeze()
	p := harness.StartProxy(t, c, "--timeout", (10 * harness.Patience).String())
	p.Dial(t).Expect(harness.Int(1), "INCR", key)
}
