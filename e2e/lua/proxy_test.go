package lua_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/resp"
)

// throughProxy gives a rig whose host is a proxy. The keys are in three slots, so that each script runs in that proxy.
func throughProxy(t *testing.T, engine harness.Engine) (*rig, *harness.Stack) {
	r, s := newRig(t, engine), harness.Shared(t, engine)
	for proto := range r.host {
		r.host[proto] = harness.DialProtocol(t, s.Proxy.Addr, int(proto))
	}
	return r, s
}

func (r *rig) sameThroughProxy(proto resp.Proto, command, script string) {
	r.t.Helper()
	words := []any{command, script, len(keys), keys, argv}
	r.compare(command+" "+strings.TrimPrefix(script, show), r.host[proto].Do(words...), r.oracle[proto].Do(words...))
}

func TestScriptsInTheProxyMatchEachEngine(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		r, s := throughProxy(t, engine)
		for _, script := range slices.Concat(samples(t, "redis"), samples(t, "slots"), []string{"return return"}) {
			for _, proto := range []resp.Proto{resp.RESP2, resp.RESP3} {
				r.sameThroughProxy(proto, "EVAL", script)
				r.sameData(script)
			}
			r.sameThroughProxy(resp.RESP2, "EVAL_RO", script)
		}
		s.Cluster.AwaitNoTemporaryKey(t)
	})
}

func TestLibrariesAndGeneratedProgramsMatchRedisInTheProxy(t *testing.T) {
	r, s := throughProxy(t, harness.Redis88)
	// Under the race detector the longest of them would come near the time limit.
	r.host[resp.RESP2] = harness.StartPlainProxy(t, s.Cluster).Dial(t)
	scripts, random := slices.Concat(samples(t, "language"), samples(t, "libraries"), samples(t, "codecs")), rand.New(rand.NewPCG(4, 4))
	for range rounds(200) {
		scripts = append(scripts, show+programs.expand(random, programFrame, 7))
	}
	for i, script := range scripts {
		if r.sameThroughProxy(resp.RESP2, "EVAL", script); i%25 == 0 {
			r.sameData(script)
		}
	}
	r.sameData("all")
}

func TestFunctionsInTheProxyMatchRedis(t *testing.T) {
	r, _ := throughProxy(t, harness.Redis88)
	proxy, oracle := r.host[resp.RESP2], r.oracle[resp.RESP2]
	for _, source := range samples(t, "functions") {
		if !strings.HasPrefix(source, "#") && !strings.HasPrefix(source, "--") {
			source = "#!lua name=lib\n" + source
		}
		proxy.Same(oracle, "FUNCTION", "LOAD", source)
		for _, library := range oracle.Must("FUNCTION", "LIST").Elems() {
			for _, function := range resp.Value(library).Field("functions").Elems() {
				r.sameThroughProxy(resp.RESP2, "FCALL", function.Field("name").Text())
				r.sameThroughProxy(resp.RESP2, "FCALL_RO", strings.ToUpper(function.Field("name").Text()))
			}
		}
		r.sameData(source)
		proxy.Same(oracle, "FUNCTION", "FLUSH")
	}
}

func TestAFunctionInATransactionRunsWhatTheCommandsBeforeItLeave(t *testing.T) {
	r, _ := throughProxy(t, harness.Redis88)
	proxy, oracle := r.host[resp.RESP2], r.oracle[resp.RESP2]
	library := func(version string) string {
		return "#!lua name=lib\nredis.register_function('f', function() return '" + version + "' end)"
	}
	for _, changes := range [][][]string{
		{{"LOAD", library("new")}},
		{{"LOAD", "REPLACE", library("new")}},
		{{"LOAD", "REPLACE", library("new")}, {"LOAD", library("newer")}},
		{{"FLUSH"}},
		{{"FLUSH"}, {"LOAD", library("new")}},
		{{"DELETE", "lib"}},
		{{"DELETE", "other"}},
		{{"LOAD", "REPLACE", "#!lua name=lib\nredis.register_function('g', function() end)"}},
		{{"FLUSH"}, {"LOAD", "#!lua name=other\nredis.register_function('g', function() end)"}, {"LOAD", library("new") + " redis.register_function('g', function() end)"}},
		{{"LOAD", "REPLACE", library("new")}, {"DELETE", "lib"}, {"LOAD", library("newer")}},
	} {
		proxy.Same(oracle, "FUNCTION", "LOAD", library("old"))
		proxy.Same(oracle, "MULTI")
		for _, change := range changes {
			proxy.Same(oracle, "FUNCTION", change)
		}
		proxy.Same(oracle, "FCALL", "f", len(keys), keys)
		proxy.Same(oracle, "EXEC")
		proxy.Same(oracle, "FUNCTION", "FLUSH")
	}
}
