package compat

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

func fill(c *harness.Client, prefix string, n int) (keys []string) {
	args := command{"MSET"}
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
		args = append(args, keys[i], "x")
	}
	c.Must(args...)
	return keys
}

// scan goes through the clients in turn. between is given the keys so far, after each call.
func scan(t *testing.T, clients []*harness.Client, between func(seen map[string]int), options ...string) map[string]int {
	t.Helper()
	seen := map[string]int{}
	for cursor, calls := "0", 0; ; calls++ {
		reply := clients[calls%len(clients)].Must("SCAN", cursor, options).Elems()
		for _, key := range reply[1].Texts() {
			seen[key]++
		}
		if cursor = reply[0].Text(); cursor == "0" {
			return seen
		}
		if _, err := strconv.ParseUint(cursor, 10, 53); err != nil {
			t.Fatalf("a double cannot hold the cursor: %v", err)
		}
		if between != nil {
			between(seen)
		}
	}
}

func expectAll(t *testing.T, seen map[string]int, keys []string) {
	t.Helper()
	if missing := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return seen[key] > 0 }); len(missing) > 0 || len(seen) != len(keys) {
		t.Fatalf("saw %d keys of %d, and missed %d: %.10q", len(seen), len(keys), len(missing), missing[:min(len(missing), 5)])
	}
}

func TestKeyspaceCommandsAgreeWithRedis(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		p := dialPair(t, s, 3)
		p.same("RANDOMKEY\nSCAN 0\nKEYS *\nSCAN x\nSCAN 0 COUNT 0\nSCAN 0 COUNT x\nSCAN 0 MATCH\nFLUSHALL now")
		// A temporary key of some plan is never shown.
		temporary := scratch.Key(7)
		harness.On(t, s.Cluster.Owner(t, 7), "SET", temporary, "x")
		p.same("RANDOMKEY\nSCAN 0\nKEYS *\nSADD set x\nRANDOMKEY\nSCAN 0")
		harness.On(t, s.Cluster.Owner(t, 7), "DEL", temporary)

		for _, c := range []*harness.Client{p.proxy, p.oracle} {
			fill(c, "plain:", 500)
			fill(c, "{tag}:", 300)
		}
		p.same("DBSIZE")
		for _, pattern := range []string{"*", "plain:?", "{tag}:1*", "*[05]", "none"} {
			expect(t, p.proxy.Must("KEYS", pattern).Sorted(), p.oracle.Must("KEYS", pattern).Sorted())
		}
		for _, options := range []string{"", "COUNT 1000", "MATCH {tag}:* COUNT 50", "MATCH *7 COUNT 100", "TYPE set COUNT 100"} {
			got := scan(t, []*harness.Client{p.proxy}, nil, words(options)...)
			if want := scan(t, []*harness.Client{p.oracle}, nil, words(options)...); !maps.Equal(got, want) {
				t.Errorf("SCAN %s gave %d keys, and the oracle %d; or some twice", options, len(got), len(want))
			}
		}
		owners := map[*harness.Node]bool{}
		harness.Until(t, "RANDOMKEY has drawn from each shard", func() bool {
			owners[s.Cluster.OwnerOf(t, p.proxy.Must("RANDOMKEY").Text())] = true
			return len(owners) == 3
		})
		p.same("FLUSHDB ASYNC\nDBSIZE\nSET a 1\nSET b 1\nFLUSHALL\nDBSIZE")
	})
}

func TestScanMissesNoKeyAcrossFailoversReshardsAndProxies(t *testing.T) {
	t.Parallel()
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		cluster := harness.StartCluster(t, harness.Options{Engine: engine})
		first, last := cluster.Nodes[0], cluster.Nodes[2]
		replica, empty := cluster.AddNode(t, first), cluster.AddNode(t, nil)
		clients := []*harness.Client{harness.StartProxy(t, cluster).Dial(t), harness.StartProxy(t, cluster).Dial(t)}
		// Most keys share three slots, so that a scan spends many calls in each.
		const early, middle, late = 100, 8000, 16000
		keys, bySlot := fill(clients[0], "plain:", 300), map[int][]string{}
		for _, slot := range []int{early, middle, late} {
			bySlot[slot] = fill(clients[0], "{"+slotmap.Tag(slot)+"}", 300)
			keys = append(keys, bySlot[slot]...)
		}
		// during runs a scan, and acts once it is some way into a slot.
		during := func(slot int, act func()) {
			t.Helper()
			expectAll(t, scan(t, clients, func(seen map[string]int) {
				if act != nil && len(slices.DeleteFunc(slices.Clone(bySlot[slot]), func(key string) bool { return seen[key] == 0 })) > 100 {
					act()
					act = nil
				}
			}, "COUNT", "20"), keys)
			if act != nil {
				t.Fatal("the scan never came to the slot")
			}
		}

		during(early, func() { cluster.Failover(t, replica) })
		during(middle, func() { cluster.MoveSlot(t, late, replica) }) // to a shard that is done
		during(middle, func() { cluster.MoveSlot(t, middle, last) })
		if engine.MovesAtomically() {
			during(late, func() { cluster.MoveSlotAtomically(t, late, last) })
		}

		var migration *harness.Migration
		during(middle, func() {
			migration = cluster.BeginMigration(t, middle, empty)
			migration.MoveKeys(t, bySlot[middle][:150]...)
		})
		clients[0].Expect(harness.Int(len(keys)), "DBSIZE")
		expect(t, clients[0].Must("KEYS", "*").Sorted(), bulks(keys...).Sorted())
		during(middle, func() { migration.Finish(t) })
	})
}

func TestWaitCoversWritesOnOtherLinks(t *testing.T) {
	t.Parallel()
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		cluster := harness.StartCluster(t, harness.Options{Engine: engine, Replicas: 1})
		c := harness.StartProxy(t, cluster).Dial(t)
		primary := cluster.OwnerOf(t, "key")
		replica := cluster.Replicas(t, primary)[0]
		c.Must("SET", "key", 1)
		c.Expect(harness.Int(1), "WAIT", 1, 0)

		replica.Freeze()
		c.Must("SET", "key", 2)
		c.Expect(harness.Int(0), "WAIT", 1, 200)
		c.Send("WAIT", 1, 0)
		replica.Thaw()
		expect(t, c.Receive(), harness.Int(1))
		direct := harness.Dial(t, replica.Addr())
		direct.Must("READONLY")
		direct.Expect(harness.Bulk("2"), "GET", "key")

		// Nothing can vouch for a write that a former primary took.
		replica.Freeze()
		c.Must("SET", "key", 3)
		c.Expect(harness.Int(0), "WAIT", 1, 1)
		replica.Thaw()
		cluster.Failover(t, replica)
		c.Must("GET", "key")
		c.Expect(harness.Int(0), "WAIT", 1, 0)
		c.Must("SET", "key", 4)
		c.Expect(harness.Int(1), "WAIT", 1, 0)
		if keys := cluster.Keys(t); !slices.Equal(keys, []string{"key"}) {
			t.Errorf("the cluster has %q", keys)
		}
	})
}

func TestWaitGivesACountWhileShardsLackReplicasToWrite(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		p := dialPair(t, harness.Shared(t, engine), 2)
		p.same("SET a 1\nCONFIG SET min-replicas-to-write 1")
		defer p.same("CONFIG SET min-replicas-to-write 0")
		p.same("WAIT 0 0\nWAIT 1 30")
	})
}
