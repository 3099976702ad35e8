package session

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestDatabasesOnValkeyAreAsOnOneServer(t *testing.T) {
	s, oracle := harness.Shared(t, harness.Valkey91), harness.StartStandalone(t, harness.Options{Engine: harness.Valkey91})
	for _, lines := range []string{
		"SET k 0;SELECT 1;GET k;SET k 1;DBSIZE;KEYS *;RANDOMKEY;FLUSHDB;GET k;SELECT 0;GET k;CONFIG GET databases",
		"SELECT 2;SET k 2;SELECT 16;GET k;SELECT -1;SELECT x;GET k;MULTI;SELECT 2;GET k;EXEC;RESET;GET k",
		"SELECT 1;MSET a 1 b 2;MOVE a 3;COPY b c DB 3;RENAME b d;SELECT 3;MGET a b c d;MULTI;INCR a;INCR c;EXEC;SELECT 0;DBSIZE",
		"SELECT 1;WATCH a;SELECT 0;SET a 1;MULTI;INCR a;EXEC;SELECT 1;WATCH a;SET a 1;SELECT 0;MULTI;INCR a;EXEC",
		"SELECT 1;RPUSH b x;BLPOP a b 1;XADD s 1-1 f v;XREAD BLOCK 1 STREAMS s t 0 0;EVAL \"return redis.call('EXISTS', KEYS[1])\" 1 s",
		"SELECT 1;MSET a 1 b 2;EVAL \"return {redis.call('GET', KEYS[1]), redis.call('GET', KEYS[2]), redis.call('DBSIZE')}\" 2 a b",
		"SELECT 1;EVAL \"redis.call('INCR', 'a') redis.call('RENAME', 'a', 'b') return redis.call('DBSIZE')\" 0;MGET a b;DBSIZE;SELECT 0;DBSIZE",
	} {
		lines = "FLUSHALL;" + lines
		if got, want := converse(t, s.Proxy.Addr, lines), converse(t, oracle.Addr(), lines); !slices.Equal(got, want) {
			t.Errorf("%s:\n got %q\nwant %q", lines, got, want)
		}
	}
}

func inDatabase(t *testing.T, p *harness.Proxy, db int) *harness.Client {
	c := p.Dial(t)
	c.Must("SELECT", db)
	return c
}

func TestWaitersEventsAndScansGoByDatabase(t *testing.T) {
	s := harness.Shared(t, harness.Valkey91)
	other := harness.StartProxy(t, s.Cluster)
	s.Cluster.Each(t, "CONFIG", "SET", "notify-keyspace-events", "El")
	defer s.Cluster.Each(t, "CONFIG", "SET", "notify-keyspace-events", "")
	first, second, events, pusher := inDatabase(t, s.Proxy, 0), inDatabase(t, s.Proxy, 1), s.Proxy.Dial(t), inDatabase(t, other, 1)
	events.Must("SUBSCRIBE", "__keyevent@1__:rpush")
	admin := s.Proxy.Dial(t)
	for i, waiter := range []*harness.Client{first, second} {
		waiter.Send("BLPOP", "jobs", "more", 0)
		harness.Until(t, "it blocks", func() bool {
			return strings.Contains(admin.Must("INFO", "clients").Text(), fmt.Sprint("blocked_clients:", i+1))
		})
	}
	pusher.Must("RPUSH", "jobs", "one")
	if got := second.Receive().Texts(); !slices.Equal(got, []string{"jobs", "one"}) {
		t.Errorf("the waiter in database 1 got %q", got)
	}
	if got := events.Receive().Texts(); got[2] != "jobs" {
		t.Errorf("the event is %q", got)
	}
	admin.Must("RPUSH", "jobs", "zero")
	if got := first.Receive().Texts(); !slices.Equal(got, []string{"jobs", "zero"}) {
		t.Errorf("the waiter in database 0 got %q", got)
	}

	pusher.Must("MSET", "a", 1, "b", 2)
	admin.Must("SET", "c", 3)
	var keys []string
	for cursor := "0"; ; {
		page := second.Must("SCAN", cursor).Elems()
		keys, cursor = append(keys, page[1].Texts()...), page[0].Text()
		if cursor == "0" {
			break
		}
	}
	if slices.Sort(keys); !slices.Equal(keys, []string{"a", "b"}) {
		t.Errorf("SCAN gave %q", keys)
	}
	if got := second.Must("CLIENT", "INFO").Text(); !strings.Contains(got, " db=1 ") {
		t.Errorf("CLIENT INFO gave %s", got)
	}
	if got := second.Must("INFO", "keyspace").Text(); !strings.Contains(got, "db1:keys=2,") {
		t.Errorf("INFO gave %s", got)
	}
}

func TestTheBitmapCacheKeepsDatabasesApart(t *testing.T) {
	s := harness.Shared(t, harness.Valkey91)
	clients := []*harness.Client{inDatabase(t, s.Proxy, 0), inDatabase(t, s.Proxy, 1)}
	for db, c := range clients {
		for _, key := range []string{"a", "b", "c"} {
			c.Must("SET", key, strings.Repeat("\x01\x03"[db:db+1], 100_000))
		}
	}
	for range 4 {
		for db, c := range clients {
			want := harness.Int(100_000 * (db + 1))
			c.Expect(want, "BITSPAN.COUNT", "OR", "a", "b", "c")
			c.Must("BITOP", "OR", "d", "a", "b", "c")
			c.Expect(want, "BITCOUNT", "d")
		}
	}
}

func TestATrackingClientHearsOfItsDatabasesKeys(t *testing.T) {
	s := harness.Shared(t, harness.Valkey91)
	c := harness.DialProtocol(t, s.Proxy.Addr, 3)
	c.Must("SELECT", 1)
	c.Must("CLIENT", "TRACKING", "ON")
	c.Must("GET", "k")
	inDatabase(t, s.Proxy, 1).Must("SET", "k", 1)
	if got := c.Receive().Elems(); got[0].Text() != "invalidate" || !slices.Equal(got[1].Texts(), []string{"k"}) {
		t.Errorf("got %v", got)
	}
}
