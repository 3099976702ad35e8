package atomic

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

// keepRenaming moves one key to and fro between two shards through each proxy, until the test's end or stop.
func keepRenaming(t *testing.T, c *harness.Cluster, proxies ...*harness.Proxy) (renames *atomic.Int64, stop func()) {
	var (
		over    atomic.Bool
		clients sync.WaitGroup
	)
	renames = new(atomic.Int64)
	for i, p := range proxies {
		from, to, _ := keysOn(t, c, fmt.Sprint("moving", i, ":"))
		client := p.Dial(t)
		client.Must("SET", from, 1)
		clients.Go(func() {
			for ; !over.Load(); from, to = to, from {
				if reply, err := client.TryDo("RENAME", from, to); reply != harness.OK {
					t.Errorf("RENAME gave %v, %v", reply, err)
					return
				}
				renames.Add(1)
			}
		})
	}
	stop = func() {
		over.Store(true)
		clients.Wait()
	}
	t.Cleanup(stop)
	return renames, stop
}

func TestTheBookkeepingIsInvisible(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		c := harness.StartCluster(t, harness.Options{Engine: engine, Config: []string{"notify-keyspace-events KEA"}})
		proxies := []*harness.Proxy{harness.StartProxy(t, c), harness.StartProxy(t, c)}
		client, listener, tracker := proxies[0].Dial(t), proxies[1].Dial(t), harness.DialProtocol(t, proxies[1].Addr, 3)
		listener.Must("PSUBSCRIBE", "*")
		tracker.Must("CLIENT", "TRACKING", "ON", "BCAST")

		renames, stop := keepRenaming(t, c, proxies...)
		for round := 0; (round < 100 || renames.Load() < 100) && !t.Failed(); round++ {
			client.Expect(harness.Int(len(proxies)), "DBSIZE")
			seen := slices.Concat(client.Must("KEYS", "*").Texts(), client.Must("SCAN", 0, "COUNT", 100).Elems()[1].Texts())
			if seen = append(seen, client.Do("RANDOMKEY").Text()); slices.ContainsFunc(seen, slotmap.Reserved[string]) {
				t.Fatalf("a client sees %q", seen)
			}
		}
		stop()
		c.AwaitNoTemporaryKey(t)
		for _, node := range c.Nodes {
			last := c.KeyOn(t, node, "last")
			client.Must("SET", last, 1)
			for _, pushed := range []*harness.Client{listener, tracker} {
				for message := ""; !strings.Contains(message, last); {
					if message = string(pushed.Receive()); strings.Contains(message, "bitspan") {
						t.Fatalf("a client was sent %q", message)
					}
				}
			}
		}

		channel := harness.On(t, c.Nodes[0], "PUBSUB", "SHARDCHANNELS").([]any)[0].(string)
		client.Expect(harness.Array(), "PUBSUB", "SHARDCHANNELS")
		client.Expect(harness.Array(harness.Bulk(channel), harness.Int(0)), "PUBSUB", "SHARDNUMSUB", channel)
		pending := scratch.Pending(0)
		for _, command := range []harness.Command{
			{"SPUBLISH", channel, "x"}, {"SSUBSCRIBE", channel}, {"HSET", pending, "f", "v"}, {"RENAME", "a", pending},
			{"SET", "{a}bitspan:tmp:x", 1}, {"MSET", "b", 1, "{a}bitspan:tmp:x", 1}, {"EVAL", "return redis.call('SET', ARGV[1], 1)", 0, "{a}bitspan:tmp:x"},
		} {
			if reply := client.Do(command...); !reply.HasError("ERR") || !strings.Contains(reply.Text(), "reserved") {
				t.Errorf("%v gave %v", command, reply)
			}
		}
	})
}

func TestALoneProxyAsksNobodyAndAnIdleClusterGetsNoWrites(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	calls := func(commands ...string) (stats []string) {
		for _, node := range c.Nodes {
			for _, command := range commands {
				count, _, _ := strings.Cut(harness.Info(t, node, "cmdstat_"+command), ",")
				stats = append(stats, count)
			}
		}
		return stats
	}
	a, b, _ := keysOn(t, c, "idle")
	lone := harness.StartProxy(t, c)
	lone.Dial(t).Must("MSET", a, 1, b, 1)
	if got := calls("spublish"); strings.Join(got, "") != "" {
		t.Errorf("a lone proxy has published: %q", got)
	}

	second := harness.StartProxy(t, c)
	second.Dial(t).Must("MSET", a, 2, b, 2)
	awaitNoHold(t, lone, second)
	if got := lone.Metric(t, "bitspan_proxies"); got != 2 {
		t.Errorf("the first proxy knows of %v", got)
	}
	writes := calls("spublish", "hset", "hdel", "eval")
	second.Kill()
	harness.Until(t, "the first proxy notices that it is alone", func() bool { return lone.Metric(t, "bitspan_proxies") == 1 })
	if got := calls("spublish", "hset", "hdel", "eval"); !slices.Equal(got, writes) {
		t.Errorf("while the cluster was idle, its writes went from %q to %q", writes, got)
	}
	c.AwaitNoTemporaryKey(t)
}

func TestOthersOnTheNodesBreakNothing(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	a, b, _ := keysOn(t, c, "others")
	harness.On(t, c.Nodes[0], "HSET", scratch.Pending(0), "no record", "at all")
	harness.On(t, c.Nodes[0], "SET", scratch.Pending(1), "no hash")
	direct := harness.Dial(t, c.Nodes[0].Addr())
	direct.Must("CLIENT", "SETNAME", "bitspan:cli")
	options := c.ProxyOptions()
	options.Binary = harness.ReleaseBinary(t)
	release := harness.StartProxyWith(t, options).Dial(t)

	proxies := []*harness.Proxy{harness.StartProxy(t, c), harness.StartProxy(t, c)}
	renames, stop := keepRenaming(t, c, proxies...)
	for round := 0; renames.Load() < 200 && !t.Failed(); round++ {
		direct.Must("SPUBLISH", scratch.Channel(0), strings.Repeat("\x01", round%40))
		release.Must("MSET", a, round, b, round)
		if keys := release.Must("KEYS", "*").Texts(); slices.ContainsFunc(keys, slotmap.Reserved[string]) {
			t.Fatalf("a client of the last release sees %q", keys)
		}
	}
	stop()
	direct.Expect(harness.Pong, "PING")
	expectNoCutOff(t, proxies...)
}
