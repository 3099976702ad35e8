package faults

import (
	"fmt"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

func TestAScriptThatReturnsANodesErrorRunsOnce(t *testing.T) {
	const script = "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1])"
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		c, slot := s.Proxy.Dial(t), slotmap.Slot([]byte("runs"))
		sha := c.Must("SCRIPT", "LOAD", script).Text()
		c.Must("FUNCTION", "LOAD", "REPLACE", "#!lua name=fake\nredis.register_function('fake', function(KEYS, ARGV) "+script+" end)")
		runs := 0
		once := func(text string, call ...any) {
			t.Helper()
			reply := c.Do(append(call, 1, "runs", text)...)
			if runs++; reply.Text() != text || c.Must("GET", "runs").Int() != int64(runs) {
				t.Fatalf("%s of %q gives %v, and %d calls have run %v times", call[0], text, reply, runs, c.Must("GET", "runs").Text())
			}
		}
		owner := s.Cluster.Owner(t, slot)
		for _, text := range []string{
			"CLUSTERDOWN The cluster is down", "TRYAGAIN Multiple keys request during rehashing of slot",
			"LOADING Redis is loading the dataset in memory", "EXECABORT Transaction discarded because of: CLUSTERDOWN Hash slot not served",
			fmt.Sprint("MOVED ", slot, " ", owner.Addr()), fmt.Sprint("ASK ", slot, " ", s.Cluster.OtherPrimary(t, owner).Addr()),
		} {
			once(text, "EVAL", script)
			once(text, "EVALSHA", sha)
			once(text, "FCALL", "fake")
		}
		if reply := c.Do("EVAL_RO", "return redis.error_reply('CLUSTERDOWN The cluster is down')", 0); !reply.HasError("CLUSTERDOWN") {
			t.Errorf("EVAL_RO gives %v", reply)
		}

		// The node's own redirects are still followed.
		migration := s.Cluster.BeginMigration(t, slot, s.Cluster.OtherPrimary(t, owner))
		migration.MoveKeys(t, "runs")
		once("CLUSTERDOWN The cluster is down", "EVAL", script)
		migration.Finish(t)
		once("CLUSTERDOWN The cluster is down", "EVAL", script)
	})
}

func TestAScriptWaitsOutTheMigrationOfItsKeys(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, slot := s.Proxy.Dial(t), slotmap.Slot([]byte("a"))
	c.Must("MSET", "{a}1", 0, "{a}2", 0)
	for round := 1; round <= 5; round++ {
		migration := s.Cluster.BeginMigration(t, slot, s.Cluster.OtherPrimary(t, s.Cluster.Owner(t, slot)))
		migration.MoveKeys(t, "{a}1")
		before := s.Proxy.Metric(t, "bitspan_redirects_total", `kind="tryagain"`)
		c.Send("EVAL", "return redis.call('INCR', KEYS[1])", 2, "{a}1", "{a}2")
		harness.Until(t, "the script is turned down", func() bool { return s.Proxy.Metric(t, "bitspan_redirects_total", `kind="tryagain"`) > before })
		migration.Finish(t)
		if got := c.Receive(); got != harness.Int(round) {
			t.Fatalf("got %v, want %d", got, round)
		}
	}
}
