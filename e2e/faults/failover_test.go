package faults

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

func outcomeUnknown(reply harness.Reply) bool {
	return reply.HasError("ERR") && strings.Contains(reply.Text(), "may or may not have run")
}

func TestPlannedFailoverGivesNoError(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		c := harness.StartCluster(t, harness.Options{Engine: engine, Replicas: 1})
		p := harness.StartProxy(t, c)
		tags := tagsOn(t, c, c.Nodes[0], c.Nodes[1], c.Nodes[2], c.Nodes[0])
		w := startWorkload(t, p, 32, newSequence(1, tags[0]), newSequence(2, tags...), newParity(3, [4]string(tags)))
		for _, replica := range []*harness.Node{c.Nodes[3], c.Nodes[4], c.Nodes[0]} {
			c.Failover(t, replica)
			w.awaitProgress()
		}
		t.Log("slowest reply:", w.finish())
	})
}

// clusterWithOneReplica gives only the first node, the proxy's only seed, a
// replica, so that a stall of the machine cannot fail another shard over.
func clusterWithOneReplica(t *testing.T, engine harness.Engine) (c *harness.Cluster, primary, replica *harness.Node) {
	c = harness.StartCluster(t, harness.Options{Engine: engine, NodeTimeout: 1500 * time.Millisecond})
	return c, c.Nodes[0], c.AddNode(t, c.Nodes[0])
}

func awaitPromotion(t *testing.T, replica *harness.Node) time.Time {
	t.Helper()
	harness.Until(t, "the replica is promoted", func() bool { return harness.Info(t, replica, "role") == "master" })
	return time.Now()
}

func TestServiceResumesWhenAKilledPrimaryIsReplaced(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		c, primary, replica := clusterWithOneReplica(t, engine)
		p := harness.StartProxy(t, c, "--timeout", "1m")
		key, elsewhere := c.KeyOn(t, primary, "list"), c.KeyOn(t, c.Nodes[1], "other")
		neighbours := startNeighbours(t, c, p, c.Nodes[1], c.Nodes[2])
		client, idle := p.Dial(t), p.Dial(t)
		client.Expect(harness.Int(1), "RPUSH", key, 1)
		idle.Expect(harness.Int(1), "LLEN", key)
		c.AwaitReplicas(t)

		primary.Kill()
		// After this round trip the proxy has seen its link close, and sends nothing more on it.
		client.Must("GET", elsewhere)
		const writes = 20
		for n := 2; n <= writes; n++ {
			client.Send("RPUSH", key, n)
		}
		newcomer := p.Dial(t)
		newcomer.Expect(harness.Pong, "PING")
		newcomer.Must("GET", elsewhere)

		promoted := awaitPromotion(t, replica)
		for n := 2; n <= writes; n++ {
			if got := client.Receive(); got != harness.Int(n) {
				t.Fatalf("write %d, which waited for the promotion: %v", n, got)
			}
		}
		expectWithin(t, "resuming after the promotion", time.Since(promoted), time.Second)
		idle.Expect(harness.Bulk(fmt.Sprint(writes)), "LINDEX", key, writes-1)
		neighbours.finish()
	})
}

func TestServiceResumesWhenAFrozenPrimaryIsReplaced(t *testing.T) {
	c, primary, replica := clusterWithOneReplica(t, harness.Redis88)
	p := harness.StartProxy(t, c, "--timeout", "1m")
	key := c.KeyOn(t, primary, "counter")
	client := p.Dial(t)
	client.Expect(harness.Int(1), "INCR", key)
	c.AwaitReplicas(t)

	primary.Freeze()
	client.Send("GET", key)
	promoted := awaitPromotion(t, replica)
	if got := client.Receive(); got != harness.Bulk("1") {
		t.Fatalf("the read that waited: %v", got)
	}
	expectWithin(t, "resuming after the promotion", time.Since(promoted), time.Second)

	// The former primary wakes up believing that it owns its slots.
	w := startWorkload(t, p, 8, newSequence(1, key))
	primary.Thaw()
	c.Settle(t)
	w.finish()
}

func TestCommandsWaitForADeadShardUpToTheTimeout(t *testing.T) {
	const timeout = time.Second
	c := harness.StartCluster(t, harness.Options{})
	p := harness.StartProxy(t, c, "--timeout", timeout.String())
	key := c.KeyOn(t, c.Nodes[0], "counter")
	c.Nodes[0].Kill()

	client, began := p.Dial(t), time.Now()
	writes := make([]harness.Command, 2000)
	for i := range writes {
		writes[i] = harness.Command{"INCR", key}
	}
	for _, reply := range client.Pipeline(writes...) {
		if !reply.HasError("ERR timed out") {
			t.Fatalf("got %v", reply)
		}
	}
	if took := time.Since(began); took < timeout {
		t.Errorf("gave up after %v", took)
	}
	expectWithin(t, "failing the whole pipeline", time.Since(began), timeout)

	must(t, c.Nodes[0].Restart(t.Context()))
	c.Settle(t)
	client.Expect(harness.Int(1), "INCR", key)
}

func TestWriteWhoseReplyIsLostIsNotAppliedTwice(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	relays, options := behindRelays(t, c)
	p := harness.StartProxyWith(t, options)
	node := c.Nodes[0]
	key, source := c.KeyOn(t, node, "key"), c.KeyOn(t, c.Nodes[1], "source")
	const increment = "return redis.call('INCR', KEYS[1])"

	for name, test := range inOrder(map[string]struct {
		marker   string
		commands []harness.Command
	}{
		"command":     {"INCR", []harness.Command{{"INCR", key}}},
		"script":      {"EVAL", []harness.Command{{"EVAL", increment, 1, key}}},
		"transaction": {"EXEC", []harness.Command{{"MULTI"}, {"INCR", key}, {"EXEC"}}},
		"watched":     {"EXEC", []harness.Command{{"WATCH", key}, {"MULTI"}, {"INCR", key}, {"EXEC"}}},
		"bitop":       {"EXEC", []harness.Command{{"BITOP", "XOR", key, key, source}}},
	}) {
		t.Run(name, func(t *testing.T) {
			client := p.Dial(t)
			client.Must("MSET", key, "0", source, "\x01")
			cut := relays[node].CutReply(test.marker, 0)
			replies := client.Pipeline(test.commands...)
			harness.Await(t, "the link is cut", cut)
			if last := replies[len(replies)-1]; !outcomeUnknown(last) {
				t.Errorf("got %v", last)
			}
			client.Expect(harness.Bulk("1"), "GET", key)
		})
	}

	t.Run("pipeline", func(t *testing.T) {
		client := p.Dial(t)
		client.Must("DEL", key)
		var pushes []harness.Command
		for n := range 1000 {
			pushes = append(pushes, harness.Command{"RPUSH", key, fmt.Sprintf("n%04d", n)})
		}
		relays[node].CutReply("n0500", 0)
		replies := client.Pipeline(pushes...)
		stored := client.Do("LRANGE", key, 0, -1).Texts()
		unknown := 0
		for n, reply := range replies {
			present := len(stored) > 0 && stored[0] == pushes[n][2]
			if present {
				stored = stored[1:]
			}
			if outcomeUnknown(reply) {
				unknown++
			} else if present == reply.IsError() {
				t.Fatalf("push %d: reply %v, but stored in its place: %v", n, reply, present)
			}
		}
		if len(stored) > 0 || unknown == 0 {
			t.Errorf("%d unknown outcomes; doubled or out of order: %v", unknown, stored)
		}
	})

	t.Run("a read is sent again", func(t *testing.T) {
		client, value := p.Dial(t), strings.Repeat("v", mib)
		client.Must("SET", key, value)
		cut := relays[node].CutReply(key, mib/2)
		client.Expect(harness.Bulk(value), "GET", key)
		harness.Await(t, "the link is cut", cut)
	})
}
