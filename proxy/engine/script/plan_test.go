package script

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/enginetest"
	"github.com/bitspan/bitspan/proxy/engine/lua"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
)

var runtime = lua.NewRuntime(lua.Server{RedisVersion: "8.8.0"}, enginetest.Table)

// rig runs one script on nodes that answer each read and each write with a new number, so that a repeat shows.
type rig struct {
	txn.Scripts
	enginetest.Nodes
	runner Runner
	source string
	// stored is what the transaction's record has of the script. If it is set, Plan carries on from it.
	stored func() resp.Args

	count    int
	writes   []string
	journals map[string]map[string]string
}

func newRig(source string) *rig {
	r := &rig{source: source, journals: map[string]map[string]string{}}
	r.Answer, r.runner.Memory, r.runner.Logger = r.answer, 1<<20, slog.New(slog.DiscardHandler)
	r.runner.Compile = func(_ context.Context, _ *client.Call, source []byte) (*lua.Script, error) {
		return runtime.Compile(string(source))
	}
	return r
}

func (r *rig) Plan(run *engine.Run, call *client.Call, _ []*client.Call) (txn.Plan, error) {
	if r.stored != nil {
		return r.runner.Revive(call, r.stored()), nil
	}
	script, err := runtime.Compile(r.source)
	if err != nil {
		return txn.Plan{}, err
	}
	plan, err := r.runner.Plan(run, call, script, Compress([]byte(r.source)), nil)
	r.stored = plan.Stored
	return plan, err
}

func (r *rig) eval(t *testing.T, line string, rules *policy.Policy) string {
	call := enginetest.Call(t, line, rules)
	call.Route.Kind = planner.Planned
	return r.Run((&txn.Runner{Planners: txn.Planners(), Scripts: r}).Command, call)
}

func (r *rig) answer(args resp.Args) string {
	switch string(args[0]) {
	case "get":
		r.count++
		return fmt.Sprintf(":%d\r\n", r.count)
	case "HGETALL":
		var fields []string
		for field, value := range r.journals[string(args[1])] {
			fields = append(fields, field, value)
		}
		return string(resp.AppendCommand(nil, resp.Command(fields)))
	case "EVALSHA":
		return "-NOSCRIPT\r\n"
	case "EVAL":
		return string(resp.AppendBulkString(nil, r.write(string(args[3]), string(args[5]), args[6:8], args[min(12, len(args)):])))
	}
	return ""
}

// write is write.lua, for at most one command.
func (r *rig) write(key, field string, entry, command resp.Args) string {
	if r.journals[key] == nil {
		r.journals[key] = map[string]string{}
	}
	journal := r.journals[key]
	if len(entry[1]) > 0 {
		journal[string(entry[0])] = string(entry[1])
	}
	if field != "" && journal[field] == "" {
		r.count++
		journal[field], r.writes = fmt.Sprintf("*1\r\n:%d\r\n", r.count), append(r.writes, fmt.Sprintf("%s", command))
	}
	return journal[field]
}

func TestAnInterruptedScriptIsFinishedAndRepeatsNoWrite(t *testing.T) {
	const source = `local first, random = redis.call('get', 'a'), math.random(1e9)
		local second = redis.call('append', 'a', first .. ' ' .. random)
		local third = redis.call('append', 'b', second .. ' ' .. random)
		return redis.call('append', 'c', first .. ' ' .. third .. ' ' .. random)`
	whole := newRig(source)
	whole.eval(t, "EVAL x 1 a", nil)
	decided := slices.IndexFunc(whole.Steps, func(step string) bool { return strings.HasSuffix(step, "and more") })
	if decided < 0 {
		t.Fatalf("it is not decided in %q", whole.Steps)
	}
	for last := decided + 1; last < len(whole.Steps); last++ {
		r := newRig(source)
		r.Fail = func(string) error {
			if len(r.Steps) > last {
				return nodes.ErrStopping
			}
			return nil
		}
		r.eval(t, "EVAL x 1 a", nil)
		r.Fail = nil
		reply := r.eval(t, "EVAL x 1 a", nil)
		if len(r.writes) == 0 {
			t.Fatalf("after step %d: %q, and no write", last, reply)
		}
		random := strings.TrimPrefix(r.writes[0], "[append a 1 ")
		if want := []string{"[append a 1 " + random, "[append b 2 " + random, "[append c 1 3 " + random}; reply != ":4\r\n" || !slices.Equal(r.writes, want) {
			t.Errorf("after step %d: %q, with the writes %q", last, reply, r.writes)
		}
	}
}

func TestAScriptHoldsEachKeyBeforeItUsesItAndStoresNothingUnlessItWrites(t *testing.T) {
	for command, mode := range map[string]string{"EVAL": "exclusive", "EVAL_RO": "read"} {
		r := newRig("return redis.call('get', 'b') + redis.call('get', 'b')")
		reply := r.eval(t, command+" x 0", nil)
		want := []string{"check ", "hold (scripts):exclusive", "hold also (record):read b:" + mode, "send get b", "send get b", "release"}
		if reply != ":3\r\n" || !slices.Equal(r.Steps, want) {
			t.Errorf("%s gave %q after %q", command, reply, r.Steps)
		}
	}
}

func TestAScriptCanBeKilledOnlyBeforeItWrites(t *testing.T) {
	for _, c := range []struct{ source, killReply, reply string }{
		{"redis.call('get', 'a') pcall(redis.call, 'append', 'a', 1)", "+OK", "-ERR Script killed by user"},
		{"redis.call('append', 'a', 1) return redis.call('get', 'a')", "-UNKILLABLE", ":2"},
	} {
		r, killReply := newRig(c.source), ""
		r.Fail = func(step string) error {
			if step == "send get a" && r.runner.Kill(true) == nil { // FUNCTION KILL finds no script
				killReply = string(r.runner.Kill(false))
			}
			return nil
		}
		if reply := r.eval(t, "EVAL x 1 a", nil); !strings.HasPrefix(killReply, c.killReply) || !strings.HasPrefix(reply, c.reply) || r.runner.Busy(false) {
			t.Errorf("%s gave %q, and SCRIPT KILL %q", c.source, reply, killReply)
		}
	}
}

func TestARefusedCommandWritesNothing(t *testing.T) {
	refuse, err := policy.Compile(policy.Spec{CrossSlot: &policy.CrossSlot{Transactions: new(policy.Refuse)}})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		line, source, reply string
		rules               *policy.Policy
	}{
		{"EVAL x 2 a", "redis.call('del', 'a')", "-ERR Number of keys can't be greater than number of args", nil},
		{"EVAL_RO x 0", "redis.call('del', 'a')", "-ERR Write commands are not allowed from read-only scripts.", nil},
		{"EVAL x 0", "redis.call('multi')", "-ERR This Redis command is not allowed from script", nil},
		{"EVAL x 0", "redis.call('bitspan.dropids', 'a')", "-ERR Unknown Redis command called from script", nil},
		{"EVAL x 0", "redis.call('del', '{a}bitspan:tmp:pending')", string(resp.AppendError(nil, client.ErrReserved)[:20]), nil},
		{"EVAL x 0", "redis.call('get', 'a') pcall(redis.call, 'del', 'b')", "-CROSSSLOT", refuse},
	} {
		r := newRig(c.source)
		if reply := r.eval(t, c.line, c.rules); !strings.HasPrefix(reply, c.reply) || r.writes != nil {
			t.Errorf("%s gave %q, and wrote %q", c.source, reply, r.writes)
		}
	}
}
