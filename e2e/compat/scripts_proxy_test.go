package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

// The keys a, b and c are on three shards.
const (
	transfer = "redis.call('DECRBY', KEYS[1], 5) return redis.call('INCRBY', ARGV[1], 5)"
	readBoth = "return {redis.call('GET', KEYS[1]), redis.call('GET', KEYS[2])}"
)

func inProxy(t *testing.T, p *harness.Proxy) (calls float64) {
	for _, reason := range words("keys_span_slots undeclared_keys keyspace other") {
		calls += p.Metric(t, "bitspan_scripts_in_proxy_total", `reason="`+reason+`"`)
	}
	return calls
}

func (p pair) samePipeline(t *testing.T, commands ...command) {
	t.Helper()
	expect(t, harness.Array(p.proxy.Pipeline(commands...)...), harness.Array(p.oracle.Pipeline(commands...)...))
}

func TestExplainTheMetricAndTheLogTellWhereAScriptRuns(t *testing.T) {
	proxy := harness.StartProxy(t, harness.SharedCluster(t, harness.Redis88))
	c := proxy.Dial(t)
	for _, test := range []struct {
		call command
		want string
	}{
		{command{readBoth, 2, "a", "{a}2"}, "on its node: it uses only its KEYS"},
		{command{transfer + strings.Repeat(" ", 1000), 1, "{a}1", "{a}2"}, "on its node: its keys have one {tag}"},
		{command{readBoth, 2, "a", "b"}, "in the proxy: its keys are in several slots; a script whose keys all have one {tag}"},
		{command{transfer, 1, "a", "b"}, "in the proxy: line 1 calls INCRBY with a key that may not be one of its KEYS"},
		{command{"return redis.call('DBSIZE')", 1, "{a}"}, "in the proxy: line 1 calls DBSIZE"},
		{command{"#!lua flags=no-cluster\nreturn 1", 0}, "in the proxy: it has the flag no-cluster"},
	} {
		before := inProxy(t, proxy)
		if lines := strings.Join(c.Must(append(command{"BITSPAN.EXPLAIN", "EVAL"}, test.call...)...).Texts(), "\n"); !strings.Contains(lines, "the script runs "+test.want) {
			t.Errorf("%v is explained as\n%s", test.call, lines)
		}
		c.Must(append(command{"EVAL"}, test.call...)...)
		if counted := inProxy(t, proxy) - before; (counted == 1) != strings.HasPrefix(test.want, "in the proxy") || counted > 1 {
			t.Errorf("%v counts %v times", test.call, counted)
		}
	}
	harness.Until(t, "the script is logged", func() bool {
		c.Must("EVAL", transfer, 1, "a", "b")
		return strings.Contains(proxy.Log(), sha(transfer)) && strings.Contains(proxy.Log(), "{tag}")
	})
}

func TestAScriptThatLeavesItsTagRunsInTheProxyFromThenOn(t *testing.T) {
	c := harness.Shared(t, harness.Redis88).Proxy.Dial(t)
	const script = "return redis.call('INCR', ARGV[1])"
	expectError(t, c.Do("EVAL", script, 1, "{a}", "b"), "non local key")
	c.Expect(harness.Int(1), "EVAL", script, 1, "{a}", "b")
	const several = "return redis.call('EXISTS', KEYS[1], 'b')"
	expectError(t, c.Do("EVAL", several, 1, "{a}"), "same slot")
	c.Expect(harness.Int(1), "EVAL", several, 1, "{a}")
}

func TestAScriptThatCatchesErrorsMissesNoKey(t *testing.T) {
	c := harness.Shared(t, harness.Redis88).Proxy.Dial(t)
	for i, script := range []string{
		"redis.pcall('INCR', ARGV[1])", "pcall(redis.call, 'INCR', ARGV[1])", "pcall(function() redis.call('INCR', ARGV[1]) end)",
		"xpcall(function() redis.call('INCR', ARGV[1]) end, tostring)",
	} {
		c.Must("EVAL", script, 1, "{a}", "b")
		c.Expect(harness.Bulk(strconv.Itoa(i+1)), "GET", "b")
	}
	for _, read := range []string{"redis.pcall('GET', ARGV[1])", "select(2, pcall(redis.call, 'GET', ARGV[1]))"} {
		c.Expect(harness.Bulk("4"), "EVAL", "local got = "+read+" return type(got) == 'string' and got or 'none'", 1, "{a}", "b")
	}
}

func TestAReplacedFunctionRunsWhereItsNewCodeBelongsInEveryProxy(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	one, other := s.Proxy.Dial(t), harness.StartProxy(t, s.Cluster).Dial(t)
	defer one.Must("FUNCTION", "FLUSH")
	const onNode, inProxy = "-1", "#redis.call('KEYS', '*')"
	load := func(result string) harness.Command {
		return harness.Command{"FUNCTION", "LOAD", "REPLACE", "#!lua name=l\nredis.register_function('f', function() return " + result + " end)"}
	}
	other.Must("MSET", "a", 1, "b", 1, "c", 1)
	one.Must(load(onNode)...)
	other.Expect(harness.Int(-1), "FCALL", "f", 1, "a")
	one.Must(load(inProxy)...)
	other.Expect(harness.Int(3), "FCALL", "f", 1, "a")

	// Now a call comes while only some nodes have the new code.
	one.Must(load(onNode)...)
	other.Expect(harness.Int(-1), "FCALL", "f", 1, "a")
	owner := s.Cluster.OwnerOf(t, "a")
	slow := s.Cluster.OtherPrimary(t, owner)
	harness.On(t, slow, "CLIENT", "PAUSE", harness.Patience.Milliseconds(), "WRITE")
	one.Send(load(inProxy)...)
	harness.Until(t, "the key's node has the new code", func() bool { return harness.On(t, owner, "FCALL", "f", 1, "a") != int64(-1) })
	other.Send("FCALL", "f", 1, "a")
	harness.On(t, slow, "CLIENT", "UNPAUSE")
	expect(t, one.Receive(), harness.Bulk("l"))
	expect(t, other.Receive(), harness.Int(3))
}

func TestWhatOneProxyLoadsAnotherRuns(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		one, other := s.Proxy.Dial(t), harness.StartProxy(t, s.Cluster).Dial(t)
		script := transfer + " --[[ \" \\ \r\n \x00 \xff ]]"
		one.Must("SCRIPT", "LOAD", script)
		other.Expect(harness.Int(5), "EVALSHA", sha(script), 1, "a", "b")
		one.Must("SCRIPT", "FLUSH")
		expectError(t, other.Do("EVALSHA", sha(script), 1, "a", "b"), "NOSCRIPT")

		// No proxy can read this one, so a client has to be told to load it.
		const foreign = "return 'foreign'"
		s.Cluster.Each(t, "SCRIPT", "LOAD", foreign)
		other.Expect(harness.Array(harness.Int(0)), "SCRIPT", "EXISTS", sha(foreign))
		expectError(t, other.Do("EVALSHA", sha(foreign), 0), "NOSCRIPT")

		defer one.Must("FUNCTION", "FLUSH")
		for version := range 2 {
			one.Must("FUNCTION", "LOAD", "REPLACE", fmt.Sprintf("#!lua name=l\nredis.register_function('f', function(_, args) return %d + redis.call('GET', args[1]) end)", version))
			other.Expect(harness.Int(5+version), "FCALL", "f", 1, "a", "b")
		}
	})
}

func TestScriptsInATransactionAgreeWithRedis(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	eachProtocol(t, func(t *testing.T, protocol int) {
		p := dialPair(t, s, protocol)
		fresh := fmt.Sprint(transfer, " --", protocol)
		p.samePipeline(t, command{"MULTI"}, command{"SET", "b", "9007199254740993"}, command{"SCRIPT", "LOAD", fresh}, command{"EVALSHA", sha(fresh), 1, "a", "c"},
			command{"INCR", "b"}, command{"EVAL", readBoth, 2, "b", "c"}, command{"EVAL", transfer, 1, "c", "a"}, command{"EVALSHA", sha("unknown"), 2, "a", "b"},
			command{"EVAL", "error('x')", 2, "a", "b"}, command{"EVAL_RO", "return #redis.call('KEYS', '*')", 0}, command{"RENAME", "a", "d"}, command{"EXEC"})
		p.same("MGET a b c d\nWATCH c")
		p.samePipeline(t, command{"MULTI"}, command{"EVAL", transfer, 1, "a", "b"}, command{"EXEC"})
		p.same("WATCH c\nINCR c")
		p.samePipeline(t, command{"MULTI"}, command{"EVAL", transfer, 1, "a", "b"}, command{"EXEC"}, command{"MGET", "a", "b"})
		for _, count := range []string{"x", "2x", "-1", "9"} {
			p.proxy.Same(p.oracle, "EVAL", transfer, count, "a", "b")
		}
	})
}

func TestAScriptReachesNothingThatTheACLDenies(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	const rules = "~a ~b ~list %R~c &news +@all -incr -flushall"
	oracle := harness.Dial(t, s.Oracle.Addr())
	oracle.Must("ACL", "SETUSER", "scripter", "on", "nopass", words(rules))
	defer harness.On(t, s.Oracle, "ACL", "DELUSER", "scripter")
	oracle.Must("AUTH", "scripter", "x")
	admin, p := dialPair(t, s, 2), pair{addUser(t, s.Proxy, "scripter", rules), oracle}
	admin.same("MSET secret 1 c 2\nRPUSH list secret")
	for _, call := range []string{
		"'get', 'secret'", "'set', 'secret', 2", "'get', 'c'", "'set', 'c', 3", "'incr', 'a'", "'flushall'", "'mget', 'a', 'secret'", "'rename', 'secret', 'a'",
		"'publish', 'other', 'm'", "'publish', 'news', 'm'", "'sort', 'list', 'by', 'nosort', 'get', '*'", "'copy', 'secret', 'b'",
	} {
		script := "redis.call('append', 'a', 'x') local reply = redis.call(" + call + ") return {reply, redis.acl_check_cmd(" + call + ")}"
		p.proxy.Same(p.oracle, "EVAL", script, 2, "a", "b")
		// This one could run on a node, but not as its caller.
		p.samePipeline(t, command{"MULTI"}, command{"SET", "b", 1}, command{"SET", "a", 1}, command{"EVAL", script, 1, "list"}, command{"EXEC"})
	}
	p.samePipeline(t, command{"MULTI"}, command{"SET", "b", 1}, command{"EVAL", "return redis.call('incr', KEYS[1])", 1, "a"}, command{"EXEC"})
	expectError(t, p.proxy.Do("EVAL", "return 1", 2, "a", "secret"), "NOPERM")
	p.same("SORT list BY *\nSORT_RO list BY nosort GET *\nSORT list BY nosort")
	admin.same("MGET a b c secret")
}

func TestAScriptsMessagesAreCountedAndFollowItsWrites(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	other := harness.StartProxy(t, s.Cluster)
	c, subscriber, reader := s.Proxy.Dial(t), other.Dial(t), other.Dial(t)
	subscriber.Must("SUBSCRIBE", "news")
	const pause = " for i = 1, 300 do redis.call('EXISTS', 'a') end "
	for n, script := range []string{
		"redis.call('PUBLISH', 'news', 'first') redis.call('PUBLISH', 'news', 'second')" + pause + "redis.call('INCR', 'b') return 1",
		"redis.call('PUBLISH', 'news', 'first') local count = redis.call('PUBLISH', 'news', 'second')" + pause + "redis.call('INCR', 'b') return count",
	} {
		c.Send("EVAL", script, 1, "a")
		expect(t, subscriber.Receive(), bulks("message", "news", "first"))
		reader.Expect(harness.Bulk(fmt.Sprint(n+1)), "GET", "b")
		expect(t, subscriber.Receive(), bulks("message", "news", "second"))
		expect(t, c.Receive(), harness.Int(1))
	}
	for range 3 {
		s.Proxy.Dial(t).Expect(harness.Int(1), "EVAL", "return redis.call('PUBLISH', 'news', 'keyless')", 0)
	}
}

func TestAScriptThatNeverEndsHarmsNoOtherClientAndIsStopped(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, runner := s.Proxy.Dial(t), s.Proxy.Dial(t)
	narrow := addUser(t, s.Proxy, "narrow", "~* +@all -script|kill")
	for _, body := range []string{"", "redis.call('PING')", "redis.call('GET', 'a')"} {
		runner.Send("EVAL", "redis.log(redis.LOG_NOTICE, 'spinning ' .. ARGV[1]) while true do "+body+" end", 2, "a", "b", len(body))
		harness.Until(t, "the script runs", func() bool { return strings.Contains(s.Proxy.Log(), fmt.Sprint("spinning ", len(body))) })
		c.Must("INCR", "c")
		expectError(t, narrow.Do("SCRIPT", "KILL"), "NOPERM")
		c.Expect(harness.OK, "SCRIPT", "KILL")
		expectError(t, runner.Receive(), "Script killed")
	}

	runner.Send("EVAL", "redis.call('SET', 'a', 'stays') redis.log(redis.LOG_NOTICE, 'has written') while true do end", 2, "a", "b")
	harness.Until(t, "the script has written", func() bool { return strings.Contains(s.Proxy.Log(), "has written") })
	expectError(t, c.Do("SCRIPT", "KILL"), "UNKILLABLE")
	expectError(t, runner.Receive(), "time limit")
	expectError(t, runner.Do("EVAL", "local s = 'x' while true do s = s .. s end", 2, "a", "b"), "memory limit")
	c.Expect(harness.Bulk("stays"), "GET", "a")
}

func TestRefuseRefusesScriptsThatSpanSlots(t *testing.T) {
	const refusePolicy = "{apiVersion: bitspan.dev/v1alpha1, kind: RoutingPolicy, metadata: {name: p}, spec: {crossSlot: {transactions: Refuse}}}"
	policy := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(policy, []byte(refusePolicy), 0o600); err != nil {
		t.Fatal(err)
	}
	c := harness.StartProxy(t, harness.SharedCluster(t, harness.Redis88), "--policy", policy).Dial(t)
	expectError(t, c.Do("EVAL", readBoth, 2, "a", "b"), "CROSSSLOT")
	expectError(t, c.Do("EVAL", "return redis.pcall('INCR', ARGV[1])", 1, "a", "b"), "CROSSSLOT")
	expectError(t, c.Do("EVAL", "return redis.call('DBSIZE')", 0), "CROSSSLOT")
	c.Expect(harness.Int(0), "DBSIZE")
	c.Expect(harness.Int(5), "EVAL", transfer, 1, "a", "{a}2")
}

func TestSortWithPatternsAgreesWithRedis(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		p := dialPair(t, harness.Shared(t, engine), 3)
		p.same(`RPUSH list 3 1 2 4 5
			SADD set 3 1 20
			ZADD zset 1 2 2 1 3 3
			MSET w1 10 w2 -1.5e1 w3 10 w20 0x10 n1 b n2 a n3 c n4 d n20 e bad1 x
			RPUSH w4 wrong
			HSET h1 f 7
			HSET h2 f 6`)
		for _, key := range words("list set zset missing w1") {
			for _, options := range []string{
				"BY w*", "BY w* DESC LIMIT 1 3 GET # GET n* GET h*->f GET none", "BY n* ALPHA DESC GET w*", "BY h*->f LIMIT -1 -1", "BY h*-> GET h*->g",
				"BY bad*", "GET n* DESC", "ALPHA GET w* LIMIT 1 9", "BY w* LIMIT 9 1", "BY w* LIMIT x 1", "BY w* GET", "BY w* STORE",
			} {
				p.same(fmt.Sprintf("SORT %[1]s %[2]s\nSORT_RO %[1]s %[2]s\nSORT %[1]s STORE d %[2]s\nLRANGE d 0 -1", key, options))
			}
			p.same("SORT " + key + " BY nosort DESC LIMIT 0 2 GET n* STORE d\nLRANGE d 0 -1\nSORT_RO " + key + " BY w* STORE d")
		}
		p.samePipeline(t, command{"MULTI"}, command{"SET", "w1", -99}, command{"SORT", "list", "BY", "w*", "STORE", "list"}, command{"DEL", "w1"},
			command{"LRANGE", "list", 0, -1}, command{"EXEC"})
	})
}

func TestASelectInAScriptLastsForThatScript(t *testing.T) {
	cluster := harness.StartCluster(t, harness.Options{Engine: harness.Valkey91, Config: []string{"cluster-databases 16"}})
	p := pair{harness.StartProxy(t, cluster).Dial(t), harness.Dial(t, harness.StartStandalone(t, harness.Options{Engine: harness.Valkey91}).Addr())}
	for _, script := range []string{
		"redis.call('SELECT', 1) redis.call('MSET', 'a', 1, 'b', 2) redis.call('RENAME', 'a', 'c') return {redis.call('DBSIZE'), redis.call('GET', 'c')}",
		"redis.call('SET', 'a', 0) redis.call('SELECT', 1) local n = redis.call('INCR', 'b') redis.call('FLUSHDB') redis.call('SELECT', 0) return {n, redis.call('DBSIZE')}",
		"redis.call('SELECT', 1) return {redis.call('DBSIZE'), redis.pcall('SELECT', 16)}",
	} {
		p.proxy.Same(p.oracle, "EVAL", script, 0)
		p.same("MGET a b c\nDBSIZE")
	}
}
