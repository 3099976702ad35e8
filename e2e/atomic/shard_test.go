package atomic

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

// changes lists transactions that write both keys, which must exist.
func changes(a, b string) [][]harness.Command {
	return [][]harness.Command{
		{{"MSET", a, "new", b, "new"}},
		multi(harness.Command{"APPEND", a, "new"}, harness.Command{"APPEND", b, "new"}),
		multi(harness.Command{"APPEND", a, "new"}, harness.Command{"BITOP", "NOT", b, a}),
		{{"EVAL", "redis.call('APPEND', KEYS[1], 'new') redis.call('APPEND', KEYS[2], 'new')", 2, a, b}},
	}
}

func expectOld(t *testing.T, client *harness.Client, keys ...string) {
	t.Helper()
	for _, key := range keys {
		client.Expect(harness.Bulk("old"), "GET", key)
	}
}

func TestAFullShardStopsATransactionBeforeItsFirstWrite(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		r := startRelayed(t, harness.Options{Engine: engine})
		proxy, full := r.startProxy(t), r.Nodes[1]
		client := proxy.Dial(t)
		a, b, c := keysOn(t, r.Cluster, "full")
		client.Must("MSET", a, "old", b, "old", c, "old")

		harness.On(t, full, "CONFIG", "SET", "maxmemory", 1)
		for _, commands := range changes(a, b) {
			replies := client.Pipeline(commands...)
			if last := replies[len(replies)-1]; !last.IsError() || !strings.Contains(last.Text(), "OOM") {
				t.Errorf("%v gave %v", commands, last)
			}
			expectOld(t, client, a, b)
		}
		client.Expect(harness.OK, "MSET", a, "new", c, "new")

		// These run at maxmemory, as on Redis.
		client.Expect(harness.OK, "RENAME", b, a)
		client.Expect(harness.OK, "RENAME", a, b)
		expectOld(t, client, b)
		client.Expect(harness.Int(2), "DEL", a, b, c)

		// So does the rest of a script that has written.
		client.Expect(harness.Int(1), "EVAL", "redis.call('SET', KEYS[1], 1) redis.call('RENAME', KEYS[1], ARGV[1]) return redis.call('DEL', ARGV[1])", 1, a, b)

		// A shard that fills up after the transaction was decided takes the rest of it.
		harness.On(t, full, "CONFIG", "SET", "maxmemory", 0)
		r.relays[full].Filter(func(request []byte) bool {
			if has(request, "MULTI") {
				_ = full.Client().ConfigSet(t.Context(), "maxmemory", "1").Err()
			}
			return true
		})
		for _, protocol := range []int{2, 3} {
			harness.On(t, full, "CONFIG", "SET", "maxmemory", 0)
			client := harness.DialProtocol(t, proxy.Addr, protocol)
			null := client.Do("GET", b)
			got := exec(client, harness.Command{"SET", a, "x"}, harness.Command{"SET", b, "y", "GET"}, harness.Command{"LPUSH", b, 1},
				harness.Command{"GETDEL", b}).Elems()
			if len(got) != 4 || got[0] != harness.OK || got[1] != null || !got[2].HasError("WRONGTYPE") || got[3] != harness.Bulk("y") {
				t.Errorf("RESP%d: got %v", protocol, got)
			}
			r.AwaitNoTemporaryKey(t)
		}
	})
}

func TestAFrozenOrDeadShardStopsOnlyItsOwnTransactions(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{Config: []string{"appendonly yes", "appendfsync always"}})
	proxy, other := harness.StartProxy(t, c, "--timeout", "2s"), harness.StartProxy(t, c)
	a, b, third := keysOn(t, c, "shard")
	client, neighbour := proxy.Dial(t), other.Dial(t)
	client.Must("MSET", a, "old", b, "old")

	node := c.Nodes[1]
	for _, fault := range []struct{ begin, end func() }{
		{node.Freeze, node.Thaw},
		{node.Kill, func() { must(t, node.Restart(t.Context())) }},
	} {
		fault.begin()
		var waiting sync.WaitGroup
		for _, commands := range changes(a, b) {
			client := proxy.Dial(t)
			waiting.Go(func() {
				replies, err := client.TryPipeline(commands...)
				if err != nil || !replies[len(replies)-1].HasError("ERR timed out") {
					t.Errorf("%v gave %v, %v", commands, replies, err)
				}
			})
		}
		over := make(chan struct{})
		go func() { waiting.Wait(); close(over) }()

		// These share a key with the transactions that wait. Had they to wait with them, there would be few.
		rounds := 0
		for running := true; running; rounds++ {
			for _, through := range []*harness.Client{client, neighbour} {
				if got := exec(through, harness.Command{"APPEND", a, ""}, harness.Command{"INCR", third}); len(got.Elems()) != 2 {
					t.Fatalf("a transaction on the other shards gave %v", got)
				}
			}
			select {
			case <-over:
				running = false
			default:
			}
		}
		if t.Logf("%d rounds on the other shards", rounds); rounds < 6 {
			t.Errorf("only %d rounds ran on the other shards", rounds)
		}

		fault.end()
		c.Settle(t)
		expectOld(t, neighbour, a, b)
		c.AwaitNoTemporaryKey(t)
		awaitNoHold(t, proxy, other)
	}
	expectNoCutOff(t, proxy, other)
}

func expectNoCutOff(t *testing.T, proxies ...*harness.Proxy) {
	t.Helper()
	for _, p := range proxies {
		if got := p.Metric(t, "bitspan_cutoffs_total"); got != 0 {
			t.Errorf("a proxy has cut off %v others", got)
		}
	}
}

func TestNobodySeesHalfOfATransactionWhileAShardIsPaused(t *testing.T) {
	r := startRelayed(t, harness.Options{})
	writer, reader := r.startProxy(t), r.startProxy(t)
	a, b, _ := keysOn(t, r.Cluster, "paused")
	x, _, y := keysOn(t, r.Cluster, "others")
	paused := r.Nodes[1]
	pause := sync.OnceFunc(func() { _ = paused.Client().Do(t.Context(), "CLIENT", "PAUSE", 60_000, "WRITE").Err() })
	r.relays[paused].Filter(func(request []byte) bool {
		if has(request, "MULTI") {
			pause()
		}
		return true
	})

	client := writer.Dial(t)
	must(t, client.TrySendRaw(harness.Encode(multi(harness.Command{"SET", a, "new"}, harness.Command{"SET", b, "new"})...)))
	harness.Until(t, "one half has been written", func() bool { return harness.On(t, r.Nodes[0], "EXISTS", a) == int64(1) })
	readers := map[*harness.Client]string{reader.Dial(t): a, reader.Dial(t): b, writer.Dial(t): a}
	for waiting, key := range readers {
		waiting.Send("GET", key)
	}

	// Transactions on the other shards go on, for longer than a silent proxy is borne with.
	rounds, through := 0, []*harness.Client{writer.Dial(t), reader.Dial(t)}
	for ; reader.Metric(t, "bitspan_hold_oldest_seconds") < 3.5; rounds++ {
		for i := range 20 {
			if got := exec(through[i%2], harness.Command{"INCR", x}, harness.Command{"INCR", y}); len(got.Elems()) != 2 {
				t.Fatalf("a transaction on the other shards gave %v", got)
			}
		}
	}
	t.Logf("%d transactions on the other shards", 20*rounds)
	status := strings.Join(reader.Dial(t).Must("BITSPAN.STATUS").Texts(), "\n")
	if strings.Count(status, "\nmember ") != 2 || !strings.Contains(status, "state=granted") {
		t.Errorf("the status lacks the proxies or the hold:\n%s", status)
	}
	for waiting := range readers {
		waiting.Timeout = time.Millisecond
		if reply, err := waiting.TryReceive(); err == nil {
			t.Fatalf("a reader got %v during the pause", reply)
		}
		waiting.Timeout = harness.Patience
	}

	harness.On(t, paused, "CLIENT", "UNPAUSE")
	for waiting := range readers {
		if got := waiting.Receive(); got != harness.Bulk("new") {
			t.Errorf("a reader got %v", got)
		}
	}
	expectNoCutOff(t, writer, reader)
	if reader.Metric(t, "bitspan_hold_wait_seconds_sum") < 3 {
		t.Error("the readers' waits were not counted")
	}
}

func TestASlowCommandGetsNoProxyCutOff(t *testing.T) {
	// With one shard, no message gets through meanwhile.
	c := harness.StartCluster(t, harness.Options{Shards: 1, Config: []string{"enable-debug-command yes"}})
	proxies := []*harness.Proxy{harness.StartProxy(t, c), harness.StartProxy(t, c)}
	slow := harness.Dial(t, c.Nodes[0].Addr())
	over := make(chan struct{})
	var clients sync.WaitGroup
	for _, p := range proxies {
		client := p.Dial(t)
		client.Must("MSET", "a", 0, "b", 0)
		clients.Go(func() {
			for {
				replies, err := client.TryPipeline(multi(harness.Command{"INCR", "a"}, harness.Command{"INCR", "b"})...)
				if err != nil || len(replies[3].Elems()) != 2 {
					t.Errorf("got %v, %v", replies, err)
					return
				}
				select {
				case <-over:
					return
				default:
				}
			}
		})
	}
	harness.Until(t, "the transactions run", func() bool { return slow.Must("GET", "a").Int() > 20 })
	slow.Must("DEBUG", "SLEEP", 4)
	close(over)
	clients.Wait()
	expectNoCutOff(t, proxies...)
}

func TestAHalfMigratedSlotStopsATransactionBeforeItsFirstWrite(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	client := harness.StartProxy(t, c, "--timeout", "1s").Dial(t)
	a, b, _ := keysOn(t, c, "migrating")
	client.Must("MSET", a, "old", b, "old")
	c.AwaitNoTemporaryKey(t)
	migration := c.BeginMigration(t, slotmap.Slot(b), c.Nodes[2])
	for _, commands := range changes(a, b) {
		if replies := client.Pipeline(commands...); !replies[len(replies)-1].HasError("ERR timed out") {
			t.Errorf("%v gave %v", commands, replies)
		}
		expectOld(t, client, a, b)
	}
	migration.Finish(t)
	client.Expect(harness.OK, "MSET", a, "new", b, "new")
	c.AwaitNoTemporaryKey(t)
}

func TestALinkThatBreaksDuringATransactionDoublesNoWrite(t *testing.T) {
	r := startRelayed(t, harness.Options{})
	proxy := r.startProxy(t)
	client := proxy.Dial(t)
	a, b, _ := keysOn(t, r.Cluster, "broken")
	relay := r.relays[r.Nodes[1]]
	for i, arrange := range []func(){
		func() { relay.CutReply("MULTI", 0) },
		func() { // before the node has it
			relay.Filter(func(request []byte) bool {
				if has(request, "MULTI") {
					relay.Filter(nil)
					relay.Cut()
				}
				return true
			})
		},
	} {
		arrange()
		if got := exec(client, harness.Command{"INCR", a}, harness.Command{"INCR", b}); !got.HasError("ERR the command may or may not have run") {
			t.Errorf("got %v", got)
		}
		want := harness.Bulk(fmt.Sprint(i + 1))
		client.Expect(harness.Array(want, want), "MGET", a, b)
		awaitNoHold(t, proxy)
		r.AwaitNoTemporaryKey(t)
	}
}

func TestALaggingReplicaShowsNoHalfOfAnotherProxysTransaction(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{Replicas: 1})
	policy := filepath.Join(t.TempDir(), "policy.yaml")
	must(t, os.WriteFile(policy, []byte("apiVersion: bitspan.dev/v1alpha1\nkind: RoutingPolicy\nmetadata: {name: replicas}\n"+
		"spec: {reads: {from: PreferReplica, maxLag: 1m}}\n"), 0o600))
	writer, reader := harness.StartProxy(t, c).Dial(t), harness.StartProxy(t, c, "--policy", policy)
	a, b, _ := keysOn(t, c, "replica")
	writer.Must("MSET", a, "old", b, "old")
	c.AwaitReplicas(t)
	client, lagging := reader.Dial(t), c.Replicas(t, c.Nodes[1])[0]
	harness.Until(t, "a replica serves the key", func() bool {
		client.Must("GET", b)
		return harness.Info(t, lagging, "cmdstat_get") != ""
	})

	harness.On(t, lagging, "CLIENT", "PAUSE", 60_000, "WRITE")
	writer.Must("MSET", a, "new", b, "new")
	client.Expect(harness.Array(harness.Bulk("new"), harness.Bulk("new")), "MGET", a, b)
	harness.On(t, lagging, "CLIENT", "UNPAUSE")
}
