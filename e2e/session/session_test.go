// Package session tests what a client's connection does by itself, against one standalone Redis.
package session

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

func TestMain(m *testing.M) { harness.Main(m) }

// converse sends lines in one write, ends the stream, and gives all replies.
func converse(t *testing.T, addr, lines string) []harness.Reply {
	c := harness.Dial(t, addr)
	c.SendRaw(strings.ReplaceAll(lines, ";", "\r\n") + "\r\nCLIENT REPLY ON\r\nQUIT\r\n")
	return c.UntilClosed()
}

func TestConversationsGoAsOnOneRedis(t *testing.T) {
	for _, lines := range []string{
		"PING;ping hi;PING a b;ECHO x;ECHO;SELECT 0;SELECT x;nosuch a b;GET;QUIT;PING",
		"HELLO 1;HELLO x;HELLO 3 AUTH a;HELLO 2 SETNAME 'a b';GET k",
		"AUTH x;AUTH a b c;AUTH default anything;GET k",
		"CLIENT REPLY OFF;SET a 1;nosuch;MGET a b;BITOP OR d a b;CLIENT REPLY SKIP;CLIENT REPLY ON;GET d",
		"CLIENT REPLY SKIP;INCR a;INCR a;CLIENT REPLY SKIP;CLIENT REPLY SKIP;INCR a;INCR a;CLIENT REPLY x",
		"CLIENT CACHING YES;EXEC;DISCARD;MULTI;EXEC;MULTI;MULTI;WATCH a;INCR a;EXEC",
		"MULTI;INCR a;GET;EXEC;GET a;MULTI;nosuch;EXEC;MULTI;INCR a;DISCARD;GET a;MULTI;INCR a;EXEC now;EXEC",
		"MULTI;SET a x;INCR a;PING;ECHO y;SELECT 0;PUBLISH c m;EXEC;MULTI;INCR b;RESET;EXEC;GET b",
		"MSET a 1 b 2 {a}2 3 a 4;MGET a nope b {a}2 a;EXISTS a a b nope;TOUCH a a b;DEL a a b nope;UNLINK {a}2 c;MSET a 1 b",
		"LPUSH l x;MSET a 1 b 2;MGET a l b;GET l;SETBIT a 7 2;BITFIELD b GET u8 0;BITFIELD_RO b GET u4 0;BITPOS b 1",
		"EVAL \"return redis.error_reply('TRYAGAIN later')\" 1 a;EVAL \"return redis.call('incr', KEYS[1])\" 1 a",
	} {
		t.Run(lines[:12], func(t *testing.T) {
			s := harness.Shared(t, harness.Redis88)
			if got, want := converse(t, s.Proxy.Addr, lines), converse(t, s.Oracle.Addr(), lines); !slices.Equal(got, want) {
				t.Errorf("%s\n got %q\nwant %q", lines, got, want)
			}
		})
	}
}

func TestHelloSwitchesTheProtocolMidConnection(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, oracle := s.Proxy.Dial(t), harness.Dial(t, s.Oracle.Addr())
	c.Same(oracle, "HELLO", 3, "AUTH", "no", "one")
	c.Same(oracle, "AUTH", "no", "one")
	c.Same(oracle, "HSET", "h", "f", "v")
	for _, version := range []int{3, 2, 3} {
		got, want := c.Must("HELLO", version).Elems(), oracle.Must("HELLO", version).Elems()
		id := slices.Index(want, harness.Bulk("id")) + 1
		if got[id] = want[id]; !slices.Equal(got, want) {
			t.Errorf("got %q; want %q", got, want)
		}
		c.Same(oracle, "HGETALL", "h")
		c.Same(oracle, "MGET", "a", "b")
	}
	c.Same(oracle, "RESET")
	c.Same(oracle, "HGETALL", "h")
}

func TestAnotherDatabaseIsRefusedByName(t *testing.T) {
	reply := harness.Shared(t, harness.Redis88).Proxy.Dial(t).Do("SELECT", 1)
	if !reply.HasError("ERR") || !strings.Contains(reply.Text(), "only database 0") {
		t.Errorf("got %v", reply)
	}
}

func TestValuesOfEverySizeComeBackInOrder(t *testing.T) {
	c := harness.Shared(t, harness.Redis88).Proxy.Dial(t)
	var (
		commands []harness.Command
		want     []harness.Reply
		keys     []string
		values   []harness.Reply
	)
	for i, size := range []int{0, 1, 495, 511, 8 << 10, 65530, 64 << 10, 300 << 10, 5 << 20, 3, 1 << 20, 70 << 10} {
		key, value := fmt.Sprintf("{%d}%d", i%5, i), strings.Repeat(fmt.Sprint(i, "\r\n"), size)[:size]
		commands = append(commands, harness.Command{"SET", key, value, "EX", 1000}, harness.Command{"GET", key})
		want = append(want, harness.OK, harness.Bulk(value))
		keys, values = append(keys, key), append(values, harness.Bulk(value))
	}
	got := c.Pipeline(append(commands, harness.Command{"MGET", keys})...)
	for i, reply := range append(want, harness.Array(values...)) {
		if got[i] != reply {
			t.Fatalf("reply %d is %v; want %v", i, got[i], reply)
		}
	}
}

// Three shards answer in any order, so most of these replies have to wait for their turn.
func TestShortRepliesKeepTheirPlacesAmongErrorsAndSilentOnes(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	var lines []string
	for i := range 400 {
		lines = append(lines, fmt.Sprintf("SET k%d '%s';GET k%[1]d;CLIENT REPLY SKIP;INCR n%[1]d;LLEN k%[1]d;INCR n%[1]d", i, strings.Repeat("v", i%40)))
	}
	all := strings.Join(lines, ";")
	if got, want := converse(t, s.Proxy.Addr, all), converse(t, s.Oracle.Addr(), all); !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestCommandsSentBeforeHangingUpAllRun(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	const commands = 1000
	for i, hangUp := range []func(*net.TCPConn) error{(*net.TCPConn).Close, (*net.TCPConn).CloseWrite} {
		c := s.Proxy.Dial(t)
		c.SendRaw(strings.Repeat(fmt.Sprintf("INCR n%d\r\n", i), commands))
		if err := hangUp(c.Conn.(*net.TCPConn)); err != nil {
			t.Fatal(err)
		}
		watcher := s.Proxy.Dial(t)
		harness.Until(t, "every INCR has run", func() bool { return watcher.Do("GET", fmt.Sprint("n", i)).Int() == commands })
	}
}

func TestTheBodyOfAnHTTPRequestDoesNotRun(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	converse(t, s.Proxy.Addr, "POST / HTTP/1.1;Host: localhost;;SET planted 1")
	s.Proxy.Dial(t).Expect(harness.Int(0), "EXISTS", "planted")
}

func TestAPipelinedPublishFollowsTheWriteBeforeIt(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	subscriber, c := s.Proxy.Dial(t), s.Proxy.Dial(t)
	subscriber.Must("SUBSCRIBE", "changed")
	for _, node := range s.Cluster.Primaries(t) {
		key := s.Cluster.KeyOn(t, node, "k")
		harness.On(t, node, "CLIENT", "PAUSE", 200, "WRITE")
		c.SendRaw("SET " + key + " new\r\nPUBLISH changed " + key + "\r\n")
		subscriber.Receive()
		s.Proxy.Dial(t).Expect(harness.Bulk("new"), "GET", key)
	}
}

func TestARoutedCommandAllocatesNothing(t *testing.T) {
	p := harness.StartPlainProxy(t, harness.SharedCluster(t, harness.Redis88))
	c := p.Dial(t)
	var batch []harness.Command
	for i := range 100 {
		batch = append(batch, harness.Command{"SETBIT", fmt.Sprint("k", i), i, 1}, harness.Command{"GETBIT", fmt.Sprint("k", i), i})
	}
	c.Pipeline(batch...)
	const rounds = 2000
	before := p.Metric(t, "go_memstats_mallocs_total")
	for range rounds {
		c.Pipeline(batch...)
	}
	// Discovery and the scrape itself allocate, but not for each command.
	if each := (p.Metric(t, "go_memstats_mallocs_total") - before) / float64(rounds*len(batch)); before == 0 || each > 0.1 {
		t.Errorf("%.3f allocations for each command, after %v at the start", each, before)
	}
}

func TestASlotWithoutAnOwnerIsWaitedForUpToTheTimeout(t *testing.T) {
	cluster := harness.StartCluster(t, harness.Options{Shards: 1, Config: []string{"cluster-require-full-coverage no"}})
	node, slot := cluster.Nodes[0], slotmap.Slot("lost")
	harness.On(t, node, "CLUSTER", "DELSLOTS", slot)

	got := harness.StartProxy(t, cluster, "--timeout", "2s").Dial(t).Pipeline(harness.Command{"INCR", "lost"}, harness.Command{"INCR", "kept"})
	if !got[0].HasError("ERR timed out") || !strings.Contains(got[0].Text(), "no node owns it") || got[1] != harness.Int(1) {
		t.Errorf("got %q", got)
	}

	c := harness.StartProxy(t, cluster, "--timeout", "1m").Dial(t)
	c.Expect(harness.Pong, "PING")
	c.Send("INCR", "lost")
	harness.On(t, node, "CLUSTER", "ADDSLOTS", slot)
	if got := c.Receive(); got != harness.Int(1) {
		t.Errorf("got %v", got)
	}
}

func TestALoginInsideATransactionAbortsIt(t *testing.T) {
	got := converse(t, harness.Shared(t, harness.Redis88).Proxy.Addr, "MULTI;AUTH default x;SET a 1;EXEC;EXISTS a")
	if !got[1].HasError("ERR bitspan does not run AUTH inside a transaction") || !got[3].HasError("EXECABORT") || got[4] != harness.Int(0) {
		t.Errorf("got %q", got)
	}
}

func TestALostNodeIsLoggedShownAndNamedInErrors(t *testing.T) {
	cluster := harness.StartCluster(t, harness.Options{Replicas: 1, NodeTimeout: 2 * time.Second})
	p, lost := harness.StartProxy(t, cluster), cluster.Nodes[0]
	c := p.Dial(t)
	lost.Kill()
	harness.Until(t, "the status shows the lost node", func() bool {
		return slices.Contains(c.Must("BITSPAN.STATUS").Texts(), "no slots "+lost.Addr()+" state=failed")
	})
	harness.Until(t, "the log tells of it", func() bool {
		return strings.Contains(p.Log(), `"a node is failing","node":"`+lost.Addr()) && strings.Contains(p.Log(), "a replica has taken over")
	})
	if reply := c.Do("ACL", "SETUSER", "someone"); !strings.Contains(reply.Text(), lost.Addr()+" as failed; start that node") {
		t.Errorf("got %v", reply)
	}
}
