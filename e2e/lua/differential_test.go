package lua_test

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/resp"
)

// samples reads a file with one script on each line. A ¶ is a line break, and "=x" stands for "return show(x)".
func samples(t *testing.T, name string) (scripts []string) {
	text, err := os.ReadFile(filepath.Join("testdata", name+".txt"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		line = strings.ReplaceAll(strings.TrimSpace(line), "¶", "\n")
		if list, ok := strings.CutPrefix(line, "="); ok {
			line = "return show(" + list + ")"
		}
		if strings.Contains(line, "show(") {
			line = show + line
		}
		if line != "" {
			scripts = append(scripts, line)
		}
	}
	return scripts
}

func TestLanguageAndLibrariesMatchRedis(t *testing.T) {
	r := newRig(t, harness.Redis88)
	for _, name := range []string{"language", "libraries", "codecs"} {
		for _, script := range samples(t, name) {
			if reply := r.same(resp.RESP2, script, argv...); reply.HasError("ERR Error compiling") {
				t.Errorf("%s does not compile: %v", script, reply)
			}
		}
	}
}

func TestEveryLibraryFunctionIsCompared(t *testing.T) {
	r := newRig(t, harness.Redis88)
	var all string
	for _, name := range []string{"language", "libraries", "codecs", "redis"} {
		all += strings.Join(samples(t, name), "\n")
	}
	names := r.same(resp.RESP2, `local names = {}
		for name, v in pairs(_G) do
			if type(v) == 'function' and name:sub(1, 2) ~= '__' then names[#names+1] = name end
			for field, f in pairs(type(v) == 'table' and name ~= '_G' and v or {}) do
				if type(f) == 'function' then names[#names+1] = name .. '.' .. field end
			end
		end
		table.sort(names)
		return names`).Texts()
	if len(names) < 100 {
		t.Fatalf("only %d functions", len(names))
	}
	for _, name := range names {
		if !strings.Contains(all, name+"(") {
			t.Errorf("no script calls %s", name)
		}
	}
}

func TestCommandsAndConversionsMatchEachEngine(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		r := newRig(t, engine)
		for _, script := range samples(t, "redis") {
			for _, proto := range []resp.Proto{resp.RESP2, resp.RESP3} {
				r.same(proto, script, argv...)
				if strings.Contains(script, "KEYS") {
					r.sameData(script)
				}
			}
		}
		for _, script := range []string{"return redis.call('set', KEYS[1], 1)", "#!lua\nreturn 1", "#!lua flags=no-writes\nreturn 1"} {
			call := newCall(resp.RESP2, nil)
			call.ReadOnly = true
			r.compare(script, r.eval(script, call), r.oracle[resp.RESP2].Do("EVAL_RO", script, len(keys), keys))
		}
	})
}

func TestACLRefusalsMatchRedis(t *testing.T) {
	r := newRig(t, harness.Redis88)
	r.user = "limited"
	harness.On(t, r.node, "ACL", "SETUSER", r.user, "on", "nopass", "~k*", "+@all", "-incr")
	r.oracle[resp.RESP2].Must("AUTH", r.user, "x")
	r.host[resp.RESP2].Must("AUTH", r.user, "x")
	for _, script := range []string{
		"return redis.call('incr', KEYS[1])", "return redis.call('get', 'other')", "return show(redis.pcall('incr', KEYS[1]))",
		"return show(redis.acl_check_cmd('incr', 'k1'), redis.acl_check_cmd('get', 'k1'), redis.acl_check_cmd('get', 'other'))",
		"return redis.acl_check_cmd('get')",
	} {
		r.same(resp.RESP2, show+script)
	}
}

func TestFunctionsMatchRedis(t *testing.T) {
	r := newRig(t, harness.Redis88)
	for _, source := range samples(t, "functions") {
		if !strings.HasPrefix(source, "#") && !strings.HasPrefix(source, "--") {
			source = "#!lua name=lib\n" + source
		}
		oracle := r.oracle[resp.RESP2]
		oracle.Must("FUNCTION", "FLUSH")
		want := oracle.Do("FUNCTION", "LOAD", source)
		library, err := r.runtime.Load(context.Background(), source)
		if (err != nil) != want.IsError() {
			t.Errorf("%s gives %v, and on Redis %v", source, err, want)
		}
		for _, name := range slices.Sorted(maps.Keys(library)) {
			r.compare(source, harness.Bulk(library[name].Library), want)
			for _, command := range []string{"FCALL", "FCALL_RO"} {
				call := newCall(resp.RESP2, argv)
				call.ReadOnly = command == "FCALL_RO"
				r.compare(command+" "+source, r.run(library[name], call), oracle.Do(command, name, len(keys), keys, argv))
			}
		}
		r.sameData(source)
	}
}
