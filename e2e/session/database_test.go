package session

import (
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestAfterARefusedSelectNoCommandTouchesData(t *testing.T) {
	for _, lines := range []string{
		"SELECT 1;SET k x;FLUSHDB",
		"SELECT 1;FLUSHALL;GET kept;MGET kept a;DEL kept a;BITOP NOT kept a;BLPOP l 1;WATCH kept;KEYS *;SCAN 0;DBSIZE;RANDOMKEY",
		"SELECT 15;EVAL \"return redis.call('flushdb')\" 0;BITSPAN.COUNT OR kept a",
	} {
		s := harness.Shared(t, harness.Redis88)
		s.Proxy.Dial(t).Must("SET", "kept", 1)
		replies := converse(t, s.Proxy.Addr, lines)
		for i, line := range strings.Split(lines, ";") {
			if !replies[i].HasError("ERR") || !strings.Contains(replies[i].Text(), "only database 0") {
				t.Errorf("%s gives %v", line, replies[i])
			}
		}
		if keys := s.Cluster.Keys(t); !slices.Equal(keys, []string{"kept"}) {
			t.Errorf("%s leaves the keys %v", lines, keys)
		}
	}
}

func TestARefusedSelectGuardsTransactionsToo(t *testing.T) {
	for _, lines := range []string{
		"SELECT 1;MULTI;DEL kept;EXEC",
		"MULTI;SELECT 1;DEL kept;EXEC",
		"MULTI;SELECT 1;EXEC;DEL kept",
		"SELECT 1;MULTI;SELECT 0;DISCARD;DEL kept",
		"SELECT 1;SELECT x;SELECT -1;HELLO 2;DEL kept",
		"MULTI;SELECT 1;SET a 5;EXEC;FLUSHDB",
		"EVAL \"pcall(redis.call, 'select', 1) return redis.call('flushdb')\" 0",
		"EVAL \"redis.pcall('select', 1) return redis.call('del', KEYS[1])\" 1 kept",
	} {
		for _, engine := range []harness.Engine{harness.Redis88, harness.Valkey91} {
			s := harness.Shared(t, engine)
			s.Proxy.Dial(t).Must("SET", "kept", 1)
			if replies := converse(t, s.Proxy.Addr, lines); len(s.Cluster.Keys(t)) != 1 {
				t.Errorf("on %v, %s deletes a key of database 0, and gives %v", engine, lines, replies)
			}
		}
	}
}

func TestARefusedSelectStopsNothingElse(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	for _, back := range [][]string{{"SELECT", "0"}, {"RESET"}} {
		c := s.Proxy.Dial(t)
		c.Do("SELECT", 1)
		for _, line := range []string{"PING", "INFO server", "CLIENT SETNAME app", "PUBLISH c m", "SPUBLISH c m"} {
			c.Must(strings.Fields(line))
		}
		c.Must(back)
		c.Expect(harness.OK, "SET", "k", "v")
	}
	const refusedByRedisToo = "SELECT -1;SET a 1;SELECT x;GET a;MULTI;SELECT -1;INCR a;EXEC"
	if got, want := converse(t, s.Proxy.Addr, refusedByRedisToo), converse(t, s.Oracle.Addr(), refusedByRedisToo); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
