package compat

import (
	"context"
	"crypto/sha1"
	"fmt"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

const library = "#!lua name=lib\nredis.register_function('name', function(keys) return keys[1] end)"

func sha(script string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(script))) }

func TestScriptsAndFunctionsAgreeWithRedis(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	p := dialPair(t, s, 2)
	same := func(command ...any) { p.proxy.Same(p.oracle, command...) }
	const loaded, evaluated, queued = "return KEYS[1]", "return KEYS[1]..'!'", "return KEYS[1]..'?'"
	same("SCRIPT", "LOAD", loaded)
	same("SCRIPT", "LOAD", "return return")
	same("FUNCTION", "LOAD", library)
	same("FUNCTION", "LOAD", library)

	// An EVAL on one shard makes its script known on all, from the very next command.
	pipeline := []command{{"EVAL", evaluated, 1, "a"}, {"EVALSHA", sha(evaluated), 1, "b"}, {"EVALSHA_RO", strings.ToUpper(sha(evaluated)), 1, "c"},
		{"EVAL", queued, 1, "a"}, {"MULTI"}, {"EVALSHA", sha(queued), 1, "b"}, {"EXEC"}}
	expect(t, harness.Array(p.proxy.Pipeline(pipeline...)...), harness.Array(p.oracle.Pipeline(pipeline...)...))

	everywhere := func() {
		for _, key := range words("a b c") {
			same("EVALSHA", sha(loaded), 1, key)
			same("EVALSHA", sha(evaluated), 1, key)
			same("FCALL", "name", 1, key)
		}
		same("SCRIPT", "EXISTS", sha(loaded), sha("other"), sha(evaluated))
	}
	everywhere()
	p.same("FUNCTION LIST\nFUNCTION STATS\nSCRIPT KILL\nFUNCTION KILL\nSCRIPT FLUSH now\nSCRIPT FLUSH\nFUNCTION DELETE lib\nFUNCTION DELETE lib")
	everywhere()
}

func TestARefusedEvalLoadsNoScript(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	admin, c := s.Proxy.Dial(t), addUser(t, s.Proxy, "narrow", "~* +evalsha +script|exists")
	const script = "return 'never allowed'"
	expectError(t, c.Do("EVAL", script, 0), "NOPERM")
	c.Expect(harness.Array(harness.Int(0)), "SCRIPT", "EXISTS", sha(script))

	expectError(t, c.Do("EVAL", script, 0), "NOPERM")
	harness.Until(t, "the script is unknown", func() bool {
		reply := c.Do("EVALSHA", sha(script), 0)
		expectError(t, reply, "NO")
		return reply.HasError("NOSCRIPT")
	})

	admin.Must("EVAL", script, 1, "a")
	c.Expect(harness.Array(harness.Int(1)), "SCRIPT", "EXISTS", sha(script))
}

func TestABusyShardStopsNoOtherAndScriptKillFindsIt(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, runner := s.Proxy.Dial(t), s.Proxy.Dial(t)
	c.Must("CONFIG", "SET", "busy-reply-threshold", 10)
	defer c.Must("CONFIG", "SET", "busy-reply-threshold", 5000)
	// One of them is the node that the proxy asks first about the ACL.
	for _, busy := range s.Cluster.Primaries(t) {
		key, other := s.Cluster.KeyOn(t, busy, "k"), s.Cluster.KeyOn(t, s.Cluster.OtherPrimary(t, busy), "k")
		runner.Send("EVAL", "local from = redis.call('TIME')[1] repeat until redis.call('TIME')[1] - from > 60", 1, key)
		harness.Until(t, "the shard is busy", func() bool { return c.Do("GET", key).HasError("BUSY") })
		c.Must("RPUSH", other, "x")
		c.Expect(bulks(other, "x"), "BLPOP", other, 0)
		c.Expect(harness.OK, "SCRIPT", "KILL")
		expectError(t, runner.Receive(), "Script killed")
	}
}

func TestScriptsAndFunctionsHoldOnLaterNodes(t *testing.T) {
	t.Parallel()
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		cluster := harness.StartCluster(t, harness.Options{Engine: engine})
		c := harness.StartProxy(t, cluster).Dial(t)
		const script = "return KEYS[1]"
		c.Must("SCRIPT", "LOAD", script)
		c.Must("FUNCTION", "LOAD", library)
		hasBoth := func(node *harness.Node) {
			harness.Until(t, "the node has the script and the function", func() bool {
				exists, _ := node.Client().ScriptExists(context.Background(), sha(script)).Result()
				functions, _ := node.Client().Do(context.Background(), "FUNCTION", "LIST").Slice()
				return len(exists) == 1 && exists[0] && len(functions) == 1
			})
		}

		replica, shard := cluster.AddNode(t, cluster.OwnerOf(t, "b")), cluster.AddNode(t, nil)
		hasBoth(replica)
		hasBoth(shard)
		cluster.MoveSlot(t, slotmap.Slot("a"), shard)
		cluster.Failover(t, replica)
		for _, key := range words("a b c") {
			c.Expect(harness.Bulk(key), "EVALSHA", sha(script), 1, key)
			c.Expect(harness.Bulk(key), "FCALL", "name", 1, key)
		}
	})
}
