// Package commands_test holds the command table against the servers, the proxy and the manual.
package commands_test

import (
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/slotmap"
)

func TestMain(m *testing.M) { harness.Main(m) }

func tableOf(t *testing.T, server *harness.Node) *planner.Table {
	t.Helper()
	table, err := planner.NewTable(resp.Value(harness.Dial(t, server.Addr()).Must("COMMAND")))
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// samples has arguments for the commands that mere filler would not give keys in two slots, or would block.
var samples = map[string]string{
	"bitop": "OR d a b", "bitspan.count": "OR a b", "bitspan.explain": "GET a",
	"bitspan.query": "2 a b COUNT $1", "bitspan.scan": "a 0 IDS b",
	"blmove": "a b LEFT LEFT 0.01", "brpoplpush": "a b 0.01", "lmove": "a b LEFT LEFT",
	"blpop": "a b 0.01", "brpop": "a b 0.01", "bzpopmax": "a b 0.01", "bzpopmin": "a b 0.01",
	"blmpop": "0.01 2 a b LEFT", "bzmpop": "0.01 2 a b MIN", "lmpop": "2 a b LEFT", "zmpop": "2 a b MIN",
	"del": "a b", "exists": "a b", "mget": "a b", "touch": "a b", "unlink": "a b", "watch": "a b",
	"mset": "a 1 b 2", "msetnx": "a 1 b 2", "msetex": "2 a 1 b 2",
	"eval": "return 2 a b", "eval_ro": "return 2 a b", "evalsha": "x 2 a b", "evalsha_ro": "x 2 a b", "fcall": "f 2 a b", "fcall_ro": "f 2 a b",
	"georadius": "a 0 0 1 km STORE b", "georadiusbymember": "a m 1 km STORE b", "sort": "a STORE b",
	"pfcount": "a b", "pfmerge": "a b", "sdiff": "a b", "sinter": "a b", "sunion": "a b", "sintercard": "2 a b",
	"zdiff": "2 a b", "zinter": "2 a b", "zintercard": "2 a b", "zunion": "2 a b",
	"zdiffstore": "d 2 a b", "zinterstore": "d 2 a b", "zunionstore": "d 2 a b",
	"xread": "BLOCK 1 STREAMS a b 0 0", "xreadgroup": "GROUP g c BLOCK 1 STREAMS a b > >",
	"wait": "0 1", "waitaof": "0 0 1",
}

func sample(command *planner.Command) [][]byte {
	args := strings.Fields(command.Title() + " " + samples[command.Name])
	for len(args) < max(command.Arity, -command.Arity) {
		args = append(args, string(rune('a'+len(args))))
	}
	return resp.Command(args)
}

// crossing has the classes whose commands are sampled with keys in two slots.
var crossing = map[planner.Class]bool{
	planner.ClassGather: true, planner.ClassIndependent: true, planner.ClassWait: true, planner.ClassAllOrNothing: true, planner.ClassScript: true,
}

// oneKey has the commands of those classes that name only a dictionary, which itself spans slots.
var oneKey = map[string]bool{"bitspan.dropids": true, "bitspan.offsets": true}

// Each command goes to a running proxy, so that it meets the handlers that are really registered.
func TestEveryCommandIsHandledOrRefusedOnPurpose(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		cluster := harness.StartCluster(t, harness.Options{Engine: engine})
		proxy := harness.StartProxy(t, cluster)
		for _, command := range tableOf(t, cluster.Nodes[0]).Commands() {
			if command.IsContainer() {
				continue
			}
			args := sample(command)
			route := command.Route(args, nil)
			c := proxy.Dial(t)
			c.SendRaw(string(resp.AppendCommand(nil, args)))
			reply := c.Receive()
			_ = c.Close()

			switch {
			case command.Unlisted:
				t.Errorf("%s is in no listing of the planner", command.Title())
			case crossing[command.Class] && !oneKey[command.Name] && !route.CrossSlot():
				t.Errorf("%s needs a sample with keys in two slots", command.Title())
			case command.Class == planner.ClassRefused:
				if route.Refusal == "" || !reply.HasError(route.Refusal) {
					t.Errorf("%s is not refused: %v", command.Title(), reply)
				}
			case unhandled(reply):
				t.Errorf("%s is not handled: %v", command.Title(), reply)
			}
		}
	})
}

func unhandled(reply harness.Reply) bool {
	for _, prefix := range []string{"ERR bitspan does not run", "ERR unknown command", "ERR unknown subcommand '", "ERR internal error", "ERR a node ran", "CROSSSLOT", "MOVED"} {
		if reply.HasError(prefix) {
			return true
		}
	}
	return false
}

func TestHalfWayThroughAnUpgradeEveryShardHasEveryBitop(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, harness.Options{Engine: harness.Redis88, Shards: 1})
	old := harness.StartCluster(t, harness.Options{Engine: harness.Redis72, Shards: 1}).Nodes[0]
	harness.On(t, old, "CLUSTER", "RESET")
	cluster.Nodes = append(cluster.Nodes, old)
	if err := cluster.Introduce(t.Context()); err != nil {
		t.Fatal(err)
	}
	cluster.Settle(t)
	cluster.MoveSlot(t, slotmap.Slot("old"), old)
	cluster.Settle(t)

	c, oracle := harness.StartProxy(t, cluster).Dial(t), harness.Dial(t, harness.SharedOracle(t).Addr())
	for _, tag := range []string{"{old}", "{new}"} {
		c.Same(oracle, "MSET", tag+"a", "first", tag+"b", "the second")
		for _, op := range strings.Fields("DIFF DIFF1 ANDOR ONE") {
			c.Same(oracle, "BITOP", op, tag+"d", tag+"a", tag+"b")
			c.Same(oracle, "GET", tag+"d")
		}
		if reply := c.Do("DIGEST", tag+"a"); !reply.HasError("ERR unknown command") {
			t.Errorf("a command that only some nodes have gave %v", reply)
		}
	}
}
