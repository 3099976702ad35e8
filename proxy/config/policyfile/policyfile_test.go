package policyfile

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

const head = "apiVersion: bitspan.dev/v1alpha1\nkind: RoutingPolicy\nmetadata: {name: demo}\n"

func TestErrorsNameLineAndField(t *testing.T) {
	for text, want := range map[string]string{
		"":                              "it is empty",
		"# only a comment\n":            "it is empty",
		"hello":                         "line 1: the document: needs fields below it",
		"kind: RoutingPolicy\nspec: {}": "line 1: apiVersion: must be bitspan.dev/v1alpha1",
		"apiVersion: " + apiVersion + "\nkind: X": "line 2: kind: must be RoutingPolicy",
		head:                                                                                  "line 1: spec: is missing",
		head + "spec: {}\n---\n" + head:                                                       "line 6: a second document",
		head + "spec:\n  raeds: {}":                                                           "line 5: spec.raeds: unknown field; the fields here are proxyRef, reads, crossSlot, limits, rules",
		head + "spec:\n  reads: Replica":                                                      "line 5: spec.reads: needs fields below it, from: from, maxLag",
		head + "spec:\n  reads:\n    From: Replica":                                           "line 6: spec.reads.From: unknown field",
		head + "spec:\n  reads:\n    from: replica":                                           `line 6: spec.reads.from: "replica" is not Primary,`,
		head + "spec:\n  reads:\n    from:":                                                   "line 6: spec.reads.from: needs one plain value",
		head + "spec:\n  reads:\n    maxLag: 5":                                               `line 6: spec.reads.maxLag: "5" is not a duration`,
		head + "spec:\n  reads: {}\n  reads: {}":                                              `line 6: mapping key "reads" already defined`,
		head + "spec:\n  limits: {maxBitOffset: 1.5}":                                         "line 5: spec.limits.maxBitOffset: needs a whole number",
		head + "spec:\n  limits: {maxBitOffset: 100M}":                                        "line 5: spec.limits.maxBitOffset: needs a whole number",
		head + "spec:\n  limits: {maxBitOffset: -1}":                                          "line 5: spec.limits.maxBitOffset: -1 is not between",
		head + "spec:\n  rules:\n  - reads: {from: Replica}":                                  "line 6: spec.rules[0].match: needs keys",
		head + "spec:\n  rules:\n  - match: {keys: 'a*'}":                                     "line 6: spec.rules[0].match.keys: needs a list",
		head + "spec:\n  rules:\n  - reads: {from: Replica}\n    match:\n      keys:":         "line 8: spec.rules[0].match.keys: is empty",
		head + "spec:\n  rules:\n  - reads: {from: Replica}\n    match: {keys: [a,\n  'b[']}": "line 8: spec.rules[0].match.keys[1]:",
		head + "spec:\n  rules:\n  - match: {keys: [a,\n      *day]}\n    reads: {}":          "line 7: unknown anchor 'day' referenced; a pattern",
		head + "spec:\n  reads: &r\n    from: *r\n  limits: {}":                               "line 6: anchor 'r' value contains itself",
		head + "spec:\n  reads: {from: \xff}\n  limits: {}":                                   "line 5: invalid",
		"a: b: c\n" + head:                                                                    "line 1: mapping values",
		head + "spec:\n\treads: {}":                                                           "line 5",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestFilesAsPeopleSaveThemReadAlike(t *testing.T) {
	const clean = head + "spec:\n  proxyRef: {name: demo}\n  reads: &r\n    from: Nearest\n    maxLag: 250ms\n  limits: {maxBitOffset: 1e6}\n" +
		"  rules:\n  - match: {users: [42]}\n    reads: *r\n"
	want := policy.Settings{From: policy.Nearest, MaxLag: 250 * time.Millisecond, Transactions: policy.Atomic, MaxBitOffset: 1e6}
	for _, text := range []string{
		clean,
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"---\n" + strings.ReplaceAll(clean, "\n", "  # note\n\n") + "---\n",
		head + "status: [&a {from: Nearest, maxLag: 1s}, &b {from: Replica}]\nspec:\n  reads: {maxLag: 250ms, <<: [*a, *b]}\n" +
			"  limits: {maxBitOffset: 1000000}\n  rules: [{match: {users: [x]}, reads: {<<: *b}}]",
		clean + "status: {conditions: []}\n",
	} {
		got, err := Parse([]byte(text))
		if err != nil || got.Name != "demo" || got.Policy.Base() != want || got.Policy.Rules() != 1 {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestExamplePoliciesLoad(t *testing.T) {
	key := func(k string) [][]byte { return [][]byte{[]byte(k)} }
	checks := map[string]func(*policy.Policy) bool{
		"policy-replica-reads.yaml": func(p *policy.Policy) bool {
			return p.Decide("", "get", key("active:1")).From == policy.PreferReplica &&
				p.Decide("", "get", key("lock:1")).From == policy.Primary
		},
		"policy-nearest.yaml": func(p *policy.Policy) bool { return p.Base().From == policy.Nearest },
		"policy-bitmaps.yaml": func(p *policy.Policy) bool {
			return p.Decide("reports", "bitcount", key("active:1")).From == policy.Replica &&
				p.Decide("app", "bitcount", key("active:1")).From == policy.Primary &&
				p.Decide("app", "setbit", key("checkin:7:2026")).MaxBitOffset == 365 &&
				p.Decide("app", "exec", key("active:1")).Transactions == policy.Atomic &&
				p.Decide("app", "mset", key("cache:1")).Transactions == policy.Split
		},
	}
	for name, check := range checks {
		var got replicas.Snapshot
		if _, err := Open("../../../deploy/examples/"+name, func(s replicas.Snapshot) { got = s }, nil); err != nil {
			t.Error(err)
		} else if !check(got.Policy) {
			t.Errorf("%s does not do what its comments say", name)
		}
	}
}

func TestPoliciesInTheManualLoad(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/routing.md")
	must(t, err)
	blocks := strings.Split(string(manual), "```yaml\n")[1:]
	if len(blocks) == 0 {
		t.Fatal("the manual has no example")
	}
	for _, block := range blocks {
		text, _, _ := strings.Cut(block, "```")
		if strings.HasPrefix(text, "spec:") {
			text = head + text
		}
		if _, err := Parse([]byte(text)); err != nil {
			t.Errorf("%v in\n%s", err, text)
		}
	}
}

func TestOversizedFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	must(t, os.WriteFile(path, bytes.Repeat([]byte("#\n"), 1<<20), 0o600))
	if _, err := Open(path, nil, nil); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Fatal(err)
	}
}

func TestReloadFollowsEveryKindOfChangeAndKeepsTheLastGoodPolicy(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "policy.yaml")
	write := func(name, from string) {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(head+"spec: {reads: {from: "+from+"}}"), 0o600))
	}
	link := func(target, name string) {
		must(t, os.Symlink(target, filepath.Join(dir, "new")))
		must(t, os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, name)))
	}
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		router := replicas.New(replicas.Config{})
		write("policy.yaml", "Primary")
		file, err := Open(path, router.Apply, slog.New(slog.NewTextHandler(&log, nil)))
		must(t, err)
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { file.Run(ctx) })
		expect := func(step string, from policy.ReadFrom, bad float64) {
			time.Sleep(time.Second / 2)
			synctest.Wait()
			if got, gotBad := router.Policy().Base().From, testutil.ToFloat64(metrics.PolicyFileBad); got != from || gotBad != bad {
				t.Errorf("%s: %s is in force, bad is %v; want %s, %v", step, got, gotBad, from, bad)
			}
		}

		write("policy.yaml", "Nearest")
		expect("written in place", policy.Nearest, 0)
		write("next", "Replica")
		must(t, os.Rename(filepath.Join(dir, "next"), path))
		expect("renamed", policy.Replica, 0)
		write("policy.yaml", "Nowhere")
		expect("bad", policy.Replica, 1)
		must(t, os.Remove(path))
		expect("removed", policy.Replica, 1)
		write("v1/policy.yaml", "Primary")
		link("v1", "..data")
		link("..data/policy.yaml", "policy.yaml")
		expect("mounted", policy.Primary, 0)
		write("v2/policy.yaml", "PreferReplica")
		link("v2", "..data")
		expect("symlink swapped", policy.PreferReplica, 0)

		stop()
		running.Wait()
		if text := log.String(); strings.Count(text, "\n") != 2 || !strings.Contains(text, "line 4: spec.reads.from") {
			t.Errorf("want one line for each bad change, got:\n%s", text)
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
