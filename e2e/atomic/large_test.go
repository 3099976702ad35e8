package atomic

import (
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestAnMsetSendsItsLargeValuesOnce(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		options, db := harness.Options{Engine: engine, Config: []string{"notify-keyspace-events KA"}}, 0
		standalone := harness.StartStandalone(t, options).Addr()
		oracle := harness.Dial(t, standalone)
		if engine == harness.Valkey91 {
			options.Config, db = append(options.Config, "cluster-databases 2"), 1
		}
		c := harness.StartCluster(t, options)
		client, other := harness.StartProxy(t, c).Dial(t), harness.StartProxy(t, c).Dial(t)
		a, b, third := keysOn(t, c, "large")
		events, expected := harness.Dial(t, c.Nodes[0].Addr()), harness.Dial(t, standalone)
		other.Must("SELECT", db)
		client.Same(oracle, "SELECT", db)
		client.Same(oracle, "RPUSH", a, "another type")
		client.Same(oracle, "SET", b, "expires", "EX", 1000)
		events.Same(expected, "PSUBSCRIBE", "__keyspace@*__:"+a)

		const size = 1 << 20
		received := func() (sum int64) {
			for _, node := range c.Nodes {
				sum += harness.InfoInt(t, node, "total_net_input_bytes")
			}
			return sum
		}
		value, before := func(fill string) string { return strings.Repeat(fill, size) }, received()
		client.Same(oracle, "MSET", a, value("\x00"), b, "small", third, value("c"), b, value("b"), third, "small")
		client.Same(oracle, "MSETNX", "{"+a+"}2", value("d"), "{"+b+"}2", "")
		if sent := received() - before; sent > 4*size+size/8 {
			t.Errorf("the nodes got %d bytes for values of %d", sent, 4*size)
		}
		other.Same(oracle, "MGET", a, b, third, "{"+a+"}2", "{"+b+"}2")
		other.Same(oracle, "TTL", b)
		other.Same(oracle, "DBSIZE")
		if got, want := events.Receive(), expected.Receive(); got != want {
			t.Errorf("the event is %v, want %v", got, want)
		}

		harness.On(t, c.Nodes[1], "CONFIG", "SET", "maxmemory", 1)
		if reply := client.Do("MSET", a, value("x"), b, value("y")); !reply.HasError("OOM") {
			t.Errorf("with a full shard, MSET gives %v", reply)
		}
		other.Same(oracle, "MGET", a, b)
		harness.Until(t, "the nodes have just the client's keys", func() bool {
			var keys int
			for _, node := range c.Nodes {
				direct := harness.Dial(t, node.Addr())
				direct.Must("SELECT", db)
				keys += len(direct.Must("KEYS", "*").Elems())
				direct.Close()
			}
			return keys == 5
		})
	})
}

func TestAnMsetNeverAnswersOKForAValueThatItHasLost(t *testing.T) {
	r := startRelayed(t, harness.Options{})
	a, b, _ := keysOn(t, r.Cluster, "evicted")
	// It stands for an eviction just before the write to b.
	r.relays[r.Nodes[1]].Filter(func(request []byte) bool {
		if direct := r.Nodes[1].Client(); has(request, b) && !has(request, large) {
			for _, key := range direct.Keys(t.Context(), "*tmp:*:*").Val() {
				direct.Del(t.Context(), key)
			}
		}
		return true
	})
	if reply := r.startProxy(t).Dial(t).Do("MSET", a, large, b, large); !reply.HasError("ERR a node has evicted") {
		t.Errorf("got %v", reply)
	}

	harness.On(t, r.Nodes[1], "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	client := r.startProxy(t).Dial(t)
	harness.Until(t, "the proxy knows of the policy", func() bool { return client.Do("MSET", a, large, b, large) == harness.OK })
	client.Expect(harness.Bulk(large), "GET", b)
}
