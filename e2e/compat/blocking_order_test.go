package compat

import (
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestWaitersAreServedBeforeThePushersNextCommand(t *testing.T) {
	for name, test := range map[string]struct{ waits, then string }{
		"a push":        {"BLPOP a 0", "RPUSH a 1; LLEN a; RPUSH a 2; LPOP a"},
		"a deletion":    {"BZPOPMIN b a 0", "ZADD a 1 x; DEL a"},
		"a later pop":   {"BLPOP a 0", "RPUSH a 1; BLPOP a 0.01"},
		"a transaction": {"BLPOP a 0", "MULTI; RPUSH a 1; LLEN a; EXEC; LLEN a"},
		"all keys":      {"BLPOP a 0; BLPOP a b 0; BLPOP c b 0", "MULTI; RPUSH a 1; RPUSH b 2 3; EXEC; EXISTS a b"},
		"the first key": {"BLPOP a b 0", "MULTI; RPUSH b 1; RPUSH a 2; EXEC; LLEN a; LLEN b"},
		"a move":        {"BLPOP b 0", "RPUSH a 1; LMOVE a b LEFT LEFT; LLEN b"},
		"a rename":      {"BLPOP {a}2 0", "RPUSH a 1; RENAME a {a}2; LLEN {a}2"},
		"a chain":       {"BRPOPLPUSH b c 0; BLMOVE a b LEFT LEFT 0; BLMOVE c {c}2 LEFT LEFT 0", "RPUSH a 1; LLEN {c}2; EXISTS a b c"},
		"a circle":      {"BLMOVE a b LEFT LEFT 0; BLMOVE b a LEFT LEFT 0; BLMOVE a a LEFT RIGHT 0", "RPUSH a 1; LLEN a; LLEN b"},
		"streams":       {"XREAD BLOCK 0 STREAMS a b $ $", "MULTI; XADD a 1-1 f v; EXEC; DEL a"},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.Shared(t, harness.Redis88)
			pusher := dialPair(t, s, 2)
			var waiters []pair
			for wait := range strings.SplitSeq(test.waits, ";") {
				waiters = append(waiters, dialPair(t, s, 2))
				waiters[len(waiters)-1].send(wait)
				awaitBlocked(t, pusher.proxy, len(waiters))
				awaitBlocked(t, pusher.oracle, len(waiters))
			}
			var pipeline []command
			for line := range strings.SplitSeq(test.then, ";") {
				pipeline = append(pipeline, command{words(line)})
			}
			pusher.proxy.SendRaw(string(harness.Encode(pipeline...)))
			pusher.oracle.SendRaw(string(harness.Encode(pipeline...)))
			pusher.receive(t, len(pipeline))
			for _, waiter := range waiters {
				waiter.receive(t, 1)
			}
		})
	}
}

func TestANewPopDoesNotPassAWaiter(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, owner := s.Proxy.Dial(t), harness.Dial(t, s.Cluster.OwnerOf(t, "a").Addr())
	first, second := s.Proxy.Dial(t), s.Proxy.Dial(t)
	first.Send("BLPOP", "a", 0)
	for range 20 {
		awaitBlocked(t, c, 1)
		owner.Send("RPUSH", "a", "x")
		second.Send("BLPOP", "a", 0)
		expect(t, first.Receive(), bulks("a", "x"))
		owner.Receive()
		first, second = second, first
	}
	awaitBlocked(t, c, 1)
	expectError(t, c.Do("BLMPOP", 0, 1, "a", "UP"), "syntax error")
	owner.Must("SET", "a", "text")
	expectError(t, c.Do("BLPOP", "a", 0), "WRONGTYPE")
	first.Close()
	awaitBlocked(t, c, 0)
}

func TestStreamReadersOpenNoLinksAndLeaveNoPolling(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, harness.Options{Shards: 1})
	node, proxy := cluster.Nodes[0], harness.StartProxy(t, cluster)
	c, direct := proxy.Dial(t), harness.Dial(t, node.Addr())
	readers := make([]*harness.Client, 500)
	for i := range readers {
		readers[i] = proxy.Dial(t)
	}
	deliver := func() string {
		for _, reader := range readers {
			reader.Send("XREAD", "BLOCK", 0, "STREAMS", "s", "$")
		}
		awaitBlocked(t, c, len(readers))
		id := c.Must("XADD", "s", "*", "f", "v").Text()
		want := harness.Array(harness.Array(harness.Bulk("s"), c.Must("XRANGE", "s", id, id)))
		for _, reader := range readers {
			expect(t, reader.Receive(), want)
		}
		return infoField(direct, "stats", "total_connections_received")
	}
	before, after := harness.Bulk(deliver()).Int(), harness.Bulk(deliver()).Int()
	if before == 0 || after-before > 4 {
		t.Errorf("the node's connections went from %d to %d for one entry", before, after)
	}
	harness.Until(t, "the link that tracked the stream is left alone", func() bool {
		for line := range strings.Lines(direct.Must("CLIENT", "LIST").Text()) {
			if strings.Contains(line, " flags=t ") && (strings.Contains(line, " idle=0 ") || strings.Contains(line, " idle=1 ")) {
				return false
			}
		}
		return true
	})
}

func TestPipelinedPopsOnAFrozenShardShareOneTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	cluster := harness.StartCluster(t, harness.Options{})
	c, owner := harness.StartProxy(t, cluster, "--timeout", timeout.String()).Dial(t), cluster.OwnerOf(t, "a")
	c.Must("BLPOP", "a", 0.001)
	owner.Freeze()
	defer owner.Thaw()
	pop, began := command{"BLPOP", "a", 0}, time.Now()
	for _, reply := range c.Pipeline(pop, pop, pop, pop) {
		expectError(t, reply, "ERR")
	}
	if took := time.Since(began); took >= 2*timeout {
		t.Errorf("they failed after %v", took)
	}
}
