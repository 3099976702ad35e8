package compat

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

var flushMessage = push(harness.Array(harness.Bulk("invalidate"), "_\r\n"))

func invalidation(key string) harness.Reply {
	return push(harness.Array(harness.Bulk("invalidate"), bulks(key)))
}

// ask gives the reply to a command, and drops the messages before it.
func ask(c *harness.Client, command ...any) harness.Reply {
	reply := c.Do(command...)
	for reply.Kind() == '>' {
		reply = c.Receive()
	}
	return reply
}

func TestTrackingOptionsAgreeWithRedis(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol int) {
		dialPair(t, harness.Shared(t, harness.Redis88), protocol).same(`
			CLIENT TRACKINGINFO
			CLIENT GETREDIR
			CLIENT CACHING YES
			CLIENT TRACKING PERHAPS
			CLIENT TRACKING ON PREFIX a
			CLIENT TRACKING ON PREFIX
			CLIENT TRACKING ON OPTIN OPTOUT
			CLIENT TRACKING ON BCAST OPTIN
			CLIENT TRACKING ON REDIRECT x
			CLIENT TRACKING ON REDIRECT 99999999
			CLIENT TRACKING ON BCAST PREFIX ab PREFIX a
			CLIENT TRACKING ON OPTIN
			CLIENT TRACKINGINFO
			CLIENT GETREDIR
			CLIENT TRACKING ON OPTOUT
			CLIENT TRACKING ON BCAST
			CLIENT CACHING NO
			CLIENT TRACKING OFF
			CLIENT TRACKING ON BCAST PREFIX b PREFIX a
			CLIENT TRACKING ON BCAST PREFIX ab
			CLIENT TRACKING ON BCAST PREFIX c
			CLIENT TRACKINGINFO
			CLIENT TRACKING ON
			RESET
			CLIENT TRACKINGINFO`)
	})
}

func TestInvalidationsAgreeWithRedis(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		// Each case writes {a}quiet first, which must give no message. It shares a node with a, whose message follows.
		for _, reads := range []string{
			"CLIENT TRACKING ON\nGET a\nGET a",
			"CLIENT TRACKING ON\nMGET a b c",
			"CLIENT TRACKING ON\nSUNION a b",
			"CLIENT TRACKING ON\nMULTI\nGET a\nGET b\nEXEC",
			"CLIENT TRACKING ON\nGET {a}quiet\nCLIENT TRACKING OFF\nCLIENT TRACKING ON\nGET a",
			"CLIENT TRACKING ON OPTIN\nGET {a}quiet\nCLIENT CACHING YES\nMULTI\nPTTL a\nGET a\nEXEC\nGET {a}quiet",
			"CLIENT TRACKING ON OPTOUT\nCLIENT CACHING NO\nGET {a}quiet\nGET a",
			"CLIENT TRACKING ON BCAST PREFIX a PREFIX other",
		} {
			reader, writer := dialPair(t, s, 3), dialPair(t, s, 3)
			reader.same(reads)
			writer.same("SET {a}quiet 1\nSET a 1")
			if strings.Contains(reads, "OFF") {
				reader.oracle.Receive() // Redis forgets to forget
			}
			reader.receive(t, 1)
			reader.same("RESET")
			writer.same("DEL a {a}quiet")
		}

		reader, writer := dialPair(t, s, 3), dialPair(t, s, 3)
		reader.same("CLIENT TRACKING ON\nGET a\nSET a mine")
		reader.receive(t, 1)
		reader.same("GET b")
		writer.same("BITOP OR b a c")
		reader.receive(t, 1)
		reader.same("GET a")
		writer.same("PEXPIRE a 1")
		reader.receive(t, 1)
		reader.same("GET c")
		writer.same("FLUSHALL")
		reader.receive(t, 1)
	})
}

func TestInvalidationsCanBeRedirected(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol int) {
		s := harness.Shared(t, harness.Redis88)
		reader, listener, writer := dialPair(t, s, protocol), dialPair(t, s, protocol), dialPair(t, s, 2)
		reader.proxy.Must("CLIENT", "TRACKING", "ON", "REDIRECT", listener.proxy.Must("CLIENT", "ID").Int())
		reader.oracle.Must("CLIENT", "TRACKING", "ON", "REDIRECT", listener.oracle.Must("CLIENT", "ID").Int())
		listener.same("SUBSCRIBE __redis__:invalidate")
		reader.same("MGET a b")
		writer.same("SET b 1")
		listener.receive(t, 1)
		writer.same("FLUSHALL")
		listener.receive(t, 1)
	})
}

func TestTrackingGivesUpKeysRatherThanGrow(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c := harness.DialProtocol(t, harness.StartProxy(t, s.Cluster, "--memory", "64MiB").Addr, 3)
	c.Must("CLIENT", "TRACKING", "ON")
	const batches, each, padding = 20, 100, 8 << 10 // twice the eighth of the memory that tracking may take
	told := map[string]bool{}
	for batch := range batches {
		keys := make([]string, each)
		for i := range keys {
			keys[i] = fmt.Sprint(batch, ":", i, strings.Repeat("x", padding))
		}
		for reply := c.Do("EXISTS", keys); reply != harness.Int(0); reply = c.Receive() {
			for _, key := range reply.Elems()[1].Texts() {
				told[key] = true
			}
		}
	}
	if kept := batches*each - len(told); kept*padding > 9<<20 || kept < each {
		t.Errorf("%d keys of %d bytes are still tracked", kept, padding)
	}
}

func TestACacheHearsOfWritesAcrossSlotMovesAndFailovers(t *testing.T) {
	t.Parallel()
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		cluster := harness.StartCluster(t, harness.Options{Engine: engine})
		home, slot := cluster.OwnerOf(t, "a"), slotmap.Slot("a")
		replica, away := cluster.AddNode(t, home), cluster.AddNode(t, nil)
		proxy, writer := harness.StartProxy(t, cluster), harness.StartProxy(t, cluster).Dial(t)
		cache, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{proxy.Addr}})
		if err != nil {
			t.Fatal(err)
		}
		defer cache.Close()
		broadcast := harness.DialProtocol(t, proxy.Addr, 3)
		broadcast.Must("CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", "{a}")

		round := 0
		across := func(event func()) {
			t.Helper()
			round++
			key := fmt.Sprint("{a}", round) // missing, so no migration carries it or invalidates it
			read := func() rueidis.RedisResult {
				return cache.DoCache(context.Background(), cache.B().Get().Key(key).Cache(), time.Hour)
			}
			harness.Until(t, "the key's absence is cached", func() bool { return read().IsCacheHit() })
			ask(broadcast, "PING")
			event()
			writer.Must("SET", key, "new")
			harness.Until(t, "the cache has the new value", func() bool {
				value, _ := read().ToString()
				return value == "new"
			})
			for message := broadcast.Receive(); message != flushMessage && message != invalidation(key); {
				message = broadcast.Receive()
			}
			writer.Must("DEL", key)
		}

		var migration *harness.Migration
		across(func() { harness.On(t, home, "CLIENT", "KILL", "TYPE", "normal", "ID", trackingLink(t, home)) })
		across(func() { cluster.Failover(t, replica) })
		across(func() { migration = cluster.BeginMigration(t, slot, away) })
		across(func() { migration.Finish(t) })
		if engine.MovesAtomically() {
			across(func() { cluster.MoveSlotAtomically(t, slot, replica) })
		}
	})
}

// trackingLink is the ID of the link on which a node tracks single keys.
func trackingLink(t *testing.T, node *harness.Node) string {
	for line := range strings.Lines(harness.Dial(t, node.Addr()).Must("CLIENT", "LIST").Text()) {
		if strings.Contains(line, " flags=t ") {
			return strings.TrimPrefix(words(line)[0], "id=")
		}
	}
	t.Fatal("the node has no tracking link")
	return ""
}

// A lost invalidation, or one that overtakes the reply that it is about, would leave an old value cached for ever.
func TestACacheEndsCurrentAfterRacingWrites(t *testing.T) {
	s, ctx := harness.Shared(t, harness.Redis88), t.Context()
	cache, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.Proxy.Addr}})
	if err != nil {
		t.Fatal(err)
	}
	defer cache.Close()
	var writers errgroup.Group
	for _, key := range words("a b c d") {
		writer := s.Proxy.Dial(t)
		writers.Go(func() error {
			for round := 1; round <= 100; round++ {
				// The read that the first write sets off races with the second.
				if err := writer.TrySendRaw(harness.Encode(command{"INCR", key})); err != nil {
					return err
				}
				cache.DoCache(ctx, cache.B().Get().Key(key).Cache(), time.Hour)
				if err := writer.TrySendRaw(harness.Encode(command{"INCR", key})); err != nil {
					return err
				}
				for deadline := time.Now().Add(harness.Patience); ; time.Sleep(time.Millisecond) {
					value, err := cache.DoCache(ctx, cache.B().Get().Key(key).Cache(), time.Hour).AsInt64()
					if value == int64(2*round) {
						break
					}
					if time.Now().After(deadline) {
						return fmt.Errorf("%s is %d, and the cache stays at %d, %v", key, 2*round, value, err)
					}
				}
			}
			return nil
		})
	}
	if err := writers.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestNoLoopIsRefusedByName(t *testing.T) {
	c := harness.Shared(t, harness.Redis88).Proxy.Dial(t)
	if reply := c.Do("CLIENT", "TRACKING", "ON", "NOLOOP"); !reply.HasError("ERR bitspan does not run CLIENT TRACKING with NOLOOP") {
		t.Errorf("got %v", reply)
	}
	c.Expect(harness.Int(-1), "CLIENT", "GETREDIR")
}

func TestAClientIsNotToldOfAKeyThatItMayNotRead(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		writer, c := s.Proxy.Dial(t), addUser(t, s.Proxy, "narrow", "~{a}mine +@all")
		c.Must("HELLO", 3)
		c.Must("CLIENT", "TRACKING", "ON")
		for _, reads := range []string{
			"GET a", "MGET a b", "SUNION a b", "BITSPAN.COUNT OR a {a}mine", "EVAL_RO return 1 a", "MULTI;GET a;EXEC", "MULTI;BITSPAN.SCAN a 0;EXEC",
		} {
			var replies harness.Reply
			for line := range strings.SplitSeq(reads, ";") {
				replies += c.Do(words(line))
			}
			if !strings.Contains(string(replies), "-NOPERM") {
				t.Fatalf("%s gave %s", reads, replies)
			}
			// The keys share a node, so a message about the first would come first.
			c.Must("GET", "{a}mine")
			writer.Must("SET", "a", 1)
			writer.Must("SET", "{a}mine", 1)
			expect(t, c.Receive(), invalidation("{a}mine"))
		}

		// The client's own write invalidates a read that the ACL has yet to judge, before the next reply.
		c.SendRaw(string(harness.Encode(command{"GET", "{a}mine"}, command{"SET", "{a}mine", 2})))
		for c.Receive() != harness.OK {
		}
		c.Expect(invalidation("{a}mine"), "PING")
	})
}

func TestBroadcastNamesOnlyTheKeysThatTheUserMayRead(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		admin, c := s.Proxy.Dial(t), addUser(t, s.Proxy, "narrow", "~{a}mine* %R~{a}[b-d]?? %W~{a}written +@all (~{a}selected +get)")
		c.Must("HELLO", 3)
		if engine == harness.Valkey91 {
			admin.Must("ACL", "SETUSER", "narrow", "db=0", "(~* +@all resetdbs)")
		}
		c.Must("CLIENT", "TRACKING", "ON", "BCAST")
		for _, key := range words("{a} {a}mine/x/y {a}written {a}cé {a}e12 {a}c1 {a}c/1 {a}c123 {a}selected") {
			admin.Must("SET", key, 1)
			if admin.Must("ACL", "DRYRUN", "narrow", "GET", key) == harness.OK {
				expect(t, c.Receive(), invalidation(key))
			}
		}

		admin.Must("ACL", "SETUSER", "narrow", "resetkeys", "~{a}")
		expect(t, c.Receive(), flushMessage)
		admin.Must("SET", "{a}mine", 1)
		admin.Must("SET", "{a}", 1)
		expect(t, c.Receive(), invalidation("{a}"))
	})
}
