package compat

import (
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// stagger is the time between two clients' commands, which gives them an order while no node can confirm one.
const stagger = 150 * time.Millisecond

// spin is a script that keeps its node busy for ARGV[1] milliseconds. Its TIME moves only past busy-reply-threshold.
const spin = `local function now() local t = redis.call('TIME') return t[1] * 1000 + t[2] / 1000 end
local stop = now() + ARGV[1] while now() < stop do end`

// whileFrozen runs steps, one after another, while the nodes read nothing.
func whileFrozen(nodes []*harness.Node, steps ...func()) {
	for _, node := range nodes {
		node.Freeze()
		defer node.Thaw()
	}
	for _, step := range steps {
		step()
		time.Sleep(stagger)
	}
}

func TestAStreamReaderGetsWhatIsAddedWhileItsNodeIsBusy(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	owner := s.Cluster.OwnerOf(t, "s")
	for _, streams := range []string{"s $", "b s $ $"} {
		fresh := harness.StartProxy(t, s.Cluster)
		for _, addr := range []string{s.Proxy.Addr, fresh.Addr, owner.Addr()} {
			reader, writer := fresh.Dial(t), harness.Dial(t, addr)
			reader.Must("PING")
			writer.Must("XADD", "s", "*", "f", "old")
			time.Sleep(stagger) // for the node to go idle: it looks at the links that it has just served first
			whileFrozen([]*harness.Node{owner},
				func() { reader.Send("XREAD", "BLOCK", 3000, "STREAMS", words(streams)) },
				func() { writer.Send("XADD", "s", "*", "f", "new") })
			id := writer.Receive().Text()
			expect(t, reader.Receive(), harness.Array(harness.Array(harness.Bulk("s"), writer.Must("XRANGE", "s", id, id))))
		}
	}
}

func TestAStreamReaderGetsWhatIsAddedDuringAScriptOfTheSameProxy(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	proxy := harness.StartProxy(t, s.Cluster, "--threads", "1") // so that the script and the write share a link
	add := command{"XADD", "s", "*", "f", "new"}
	for _, write := range [][]command{{add}, {{"MULTI"}, add, {"EXEC"}}} {
		reader, busy, writer := proxy.Dial(t), proxy.Dial(t), proxy.Dial(t)
		for _, c := range []*harness.Client{reader, busy, writer} {
			c.Must("XADD", "s", "*", "f", "old")
		}
		busy.Send("EVAL", "local stop = os.clock() + ARGV[1] while os.clock() < stop do end", 1, "s", (3 * stagger).Seconds())
		time.Sleep(stagger)
		reader.Send("XREAD", "BLOCK", 3000, "STREAMS", "s", "$")
		time.Sleep(stagger)
		writer.Pipeline(write...)
		expect(t, reader.Receive(), harness.Array(harness.Array(harness.Bulk("s"), writer.Must("XREVRANGE", "s", "+", "-", "COUNT", 1))))
	}
}

// Redis reads its clients before it looks at their timeouts. After a null, the client would go on from $.
func TestAStreamReaderGetsWhatIsAddedBeforeItsTimeoutOnABusyNode(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	reader, writer := s.Proxy.Dial(t), harness.StartProxy(t, s.Cluster).Dial(t)
	writer.Must("XADD", "s", "1-1", "f", "old")
	const timeout = time.Second
	reader.Send("XREAD", "BLOCK", timeout.Milliseconds(), "STREAMS", "s", "$")
	awaitBlocked(t, s.Proxy.Dial(t), 1)
	whileFrozen([]*harness.Node{s.Cluster.OwnerOf(t, "s")},
		func() { writer.Send("XADD", "s", "2-1", "f", "new") },
		func() { time.Sleep(timeout) })
	expect(t, writer.Receive(), harness.Bulk("2-1"))
	expect(t, reader.Receive(), writer.Must("XREAD", "STREAMS", "s", "1-1"))
}

func TestWaitersThatArriveAtABusyNodeAreServedInOrder(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, elements := s.Proxy.Dial(t), words("1 2 3 4 5 6")
	var (
		waiters  []*harness.Client
		arrivals []func()
	)
	for range elements {
		waiter := s.Proxy.Dial(t)
		waiter.Must("PING")
		waiters, arrivals = append(waiters, waiter), append(arrivals, func() { waiter.Send("BLPOP", "a", 0) })
	}
	whileFrozen(s.Cluster.Nodes, arrivals...)
	awaitBlocked(t, c, len(waiters))
	c.Must("RPUSH", "a", elements)
	for i, waiter := range waiters {
		expect(t, waiter.Receive(), bulks("a", elements[i]))
	}
}

func TestWaitersOutlastWhatDoesNotEndThemOnRedis(t *testing.T) {
	t.Parallel()
	const polls = 1500 * time.Millisecond // long enough for a group's reader to look once
	cluster := harness.StartCluster(t, harness.Options{Engine: harness.Redis72, Shards: 1, Config: []string{"busy-reply-threshold 10"}})
	node, proxy := cluster.Nodes[0], harness.StartProxy(t, cluster, "--timeout", "1s")
	c, direct := proxy.Dial(t), harness.Dial(t, node.Addr())
	c.Must("XGROUP", "CREATE", "s", "g", "$", "MKSTREAM")
	during := func(setting string, value, usual any) func() {
		return func() {
			direct.Must("CONFIG", "SET", setting, value)
			time.Sleep(polls)
			direct.Must("CONFIG", "SET", setting, usual)
		}
	}
	for name, trouble := range map[string]func(){
		"a long script":    func() { direct.Do("EVAL", "redis.call('DEL', 'a') "+spin, 0, polls.Milliseconds()) },
		"too few replicas": during("min-replicas-to-write", 1, 0),
		"a frozen node":    func() { whileFrozen(cluster.Nodes, func() { time.Sleep(2 * polls) }) },
	} {
		t.Run(name, func(t *testing.T) {
			popper, reader := proxy.Dial(t), proxy.Dial(t)
			popper.Send("BLPOP", "a", 0)
			reader.Send(words("XREADGROUP GROUP g me BLOCK 0 STREAMS s >"))
			awaitBlocked(t, c, 2)
			time.Sleep(stagger) // for their first looks to end
			trouble()
			direct.Must("RPUSH", "a", "x")
			id := direct.Must("XADD", "s", "*", "f", "v").Text()
			expect(t, popper.Receive(), bulks("a", "x"))
			expect(t, reader.Receive(), harness.Array(harness.Array(harness.Bulk("s"), direct.Must("XRANGE", "s", id, id))))
		})
	}
}

// Consumers are what empties a full node.
func TestBlockingCommandsRunAtMaxmemory(t *testing.T) {
	t.Parallel()
	options := harness.Options{Engine: harness.Redis72, Shards: 1}
	cluster, oracle := harness.StartCluster(t, options), harness.StartStandalone(t, harness.Options{Engine: options.Engine})
	pair{harness.StartProxy(t, cluster).Dial(t), harness.Dial(t, oracle.Addr())}.same(`
		RPUSH a 1 2 3 4
		ZADD z 1 x
		XADD s 1-1 f v
		XGROUP CREATE s g 0
		CONFIG SET maxmemory 1
		BLPOP a 0
		BRPOP b a 0
		BLMPOP 0 2 b a LEFT
		BZPOPMIN z 0
		BLPOP b 0.01
		BLMOVE a {a}2 LEFT LEFT 0
		XREAD BLOCK 0 STREAMS s 0
		XREAD BLOCK 10 STREAMS b s $ $
		XREAD STREAMS b s 0 0
		XREADGROUP GROUP g me BLOCK 0 STREAMS s >`)
}
