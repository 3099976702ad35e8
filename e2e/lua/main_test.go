// Package lua_test compares the proxy's Lua with a real server's.
package lua_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/engine/lua"
)

func TestMain(m *testing.M) { harness.Main(m) }

// rig runs each script twice on one standalone server: there in database 0, and in the package with database 1 as its host.
type rig struct {
	t       *testing.T
	node    *harness.Node
	runtime *lua.Runtime
	table   *planner.Table
	// Both are indexed by protocol version.
	oracle, host map[resp.Proto]*harness.Client
	readOnly     bool
	// user is whom the ACL judges.
	user string
}

func newRig(t *testing.T, engine harness.Engine) *rig {
	r := &rig{t: t, oracle: map[resp.Proto]*harness.Client{}, host: map[resp.Proto]*harness.Client{}, user: "default"}
	r.node = harness.StartStandalone(t, harness.Options{Engine: engine})
	for _, proto := range []resp.Proto{resp.RESP2, resp.RESP3} {
		r.oracle[proto] = harness.DialProtocol(t, r.node.Addr(), int(proto))
		r.host[proto] = harness.DialProtocol(t, r.node.Addr(), int(proto))
		r.host[proto].Must("SELECT", 1)
	}
	var err error
	if r.table, err = planner.NewTable(resp.Value(r.oracle[resp.RESP2].Must("COMMAND"))); err != nil {
		t.Fatal(err)
	}
	server := lua.Server{RedisVersion: harness.Info(t, r.node, "redis_version"), ValkeyVersion: harness.Info(t, r.node, "valkey_version")}
	r.runtime = lua.NewRuntime(server, func() *planner.Table { return r.table })
	return r
}

func words(args [][]byte, before ...any) []any {
	for _, arg := range args {
		before = append(before, arg)
	}
	return before
}

func (r *rig) lookup(args [][]byte) (*planner.Command, error) {
	switch cmd, refusal := r.table.Lookup(args); {
	case cmd == nil:
		return nil, lua.UnknownCommand
	case refusal != "":
		return nil, lua.WrongArity
	default:
		return cmd, nil
	}
}

func (r *rig) Call(args [][]byte, proto resp.Proto, _ bool) (resp.Value, error) {
	cmd, err := r.lookup(args)
	switch {
	case err != nil:
		return nil, err
	case cmd.Script || cmd.Class == planner.ClassTransaction:
		return nil, lua.NotInScripts
	case cmd.Write && r.readOnly:
		return nil, lua.NotReadOnly
	}
	reply, err := r.host[proto].TryDo(words(args)...)
	return resp.Value(reply), err
}

func (r *rig) Allowed(args [][]byte) (bool, error) {
	if _, err := r.lookup(args); err != nil {
		return false, err
	}
	reply, err := r.host[resp.RESP2].TryDo(words(args, "ACL", "DRYRUN", r.user)...)
	return reply == harness.OK, err
}

var (
	keys = []string{"k1", "k2", "k3"}
	argv = []string{"a1", "7", "\x00\xff"}
)

func newCall(proto resp.Proto, args []string) lua.Call {
	// The race detector makes scripts many times slower.
	return lua.Call{Keys: resp.Command(keys), Args: resp.Command(args), Proto: proto, Limits: lua.Limits{Time: harness.Patience}}
}

func (r *rig) run(script *lua.Script, call lua.Call) harness.Reply {
	r.readOnly = call.ReadOnly || script.Flags&lua.NoWrites != 0
	reply, err := script.Run(context.Background(), r, call)
	if err != nil {
		reply = resp.AppendError(nil, err)
	}
	return harness.Reply(reply)
}

// eval has the server word the error of a script that does not compile, as the proxy does.
func (r *rig) eval(source string, call lua.Call) harness.Reply {
	script, err := r.runtime.Compile(source)
	if err == nil {
		return r.run(script, call)
	}
	if reply := r.host[resp.RESP2].Do("SCRIPT", "LOAD", source); reply.IsError() {
		return reply
	}
	return harness.Reply(resp.AppendError(nil, err))
}

// same runs a script on both sides, and returns the server's reply.
func (r *rig) same(proto resp.Proto, source string, args ...string) harness.Reply {
	r.t.Helper()
	want := r.oracle[proto].Do("EVAL", source, len(keys), keys, args)
	r.compare(fmt.Sprintf("RESP%d %s %q", proto, strings.TrimPrefix(source, show), args), r.eval(source, newCall(proto, args)), want)
	return want
}

func (r *rig) compare(what string, got, want harness.Reply) {
	r.t.Helper()
	if got == want {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	from := max(at-100, 0)
	r.t.Errorf("%s\n got %v\nwant %v", what, got[from:], want[from:])
}

// contents is a key's DUMP, unless that depends on the order in the server's hash table.
func contents(c *harness.Client, key string) harness.Reply {
	switch c.Must("TYPE", key).Text() {
	case "set":
		return c.Must("SMEMBERS", key).Sorted()
	case "hash":
		var pairs []harness.Reply
		for pair := range slices.Chunk(c.Must("HGETALL", key).Elems(), 2) {
			pairs = append(pairs, harness.Array(pair...))
		}
		return harness.Array(pairs...).Sorted()
	default:
		return c.Must("DUMP", key)
	}
}

// sameData compares both databases, and empties them.
func (r *rig) sameData(what string) {
	r.t.Helper()
	dump := func(c *harness.Client) harness.Reply {
		names := c.Must("KEYS", "*").Texts()
		slices.Sort(names)
		var all []harness.Reply
		for _, name := range names {
			all = append(all, harness.Bulk(name), contents(c, name), harness.Int(min(c.Must("PTTL", name).Int(), 0)))
		}
		c.Must("FLUSHDB")
		return harness.Array(all...)
	}
	r.compare("the data after "+what, dump(r.host[resp.RESP2]), dump(r.oracle[resp.RESP2]))
}

// show defines, on one line, a function that spells values exactly: numbers with all digits, and tables in the order of pairs.
const show = `local function show(...) local out = {} for i = 1, select('#', ...) do local v = select(i, ...) ` +
	`if type(v) == 'table' then local t = {} for k, e in pairs(v) do t[#t+1] = show(k) .. '=' .. show(e) end v = '{' .. table.concat(t, ' ') .. '}' ` +
	`elseif type(v) == 'number' then v = v ~= v and 'nan' or string.format('%.17g', v) ` +
	`elseif type(v) == 'string' then v = '"' .. v .. '"' ` +
	`elseif type(v) == 'function' or type(v) == 'thread' then v = type(v) end out[i] = tostring(v) end return table.concat(out, ',') end `
