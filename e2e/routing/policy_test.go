package routing

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestPolicy(t *testing.T) {
	runInOrder(t, harness.Options{Engine: harness.Redis88, Replicas: 1}, []subtest{
		{"ChangeUnderLoadTakesEffectWithNoError", changeUnderLoad},
		{"SwitchToReplicasKeepsEarlierWrites", switchKeepsEarlierWrites},
		{"BadFileIsFatalAtStartAndKeptOutLater", badFile},
		{"MaxBitOffsetGuardsSetbitAndBitfield", maxBitOffsetGuards},
		{"StatusShowsShardsRolesLagAndPolicy", statusShows},
		{"MetricsCountAndAreDocumented", metricsCount},
		{"AnalyticsReadFromReplicasAndStayFresh", analyticsReadReplicas},
		{"ProfilerIsServedOnlyWhenItWasAskedFor", profilerIsOptIn},
	})
}

func changeUnderLoad(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica)
	keys := s.seed("k", 10)
	load := s.repeat(4, func(c *harness.Client, client, i int) error {
		key, own := keys[i%len(keys)], fmt.Sprint("own", client)
		return pipeline(c, is(harness.Int(len(key)), "STRLEN", key), is(harness.OK, "SET", own, i),
			is(harness.Bulk(fmt.Sprint(i)), "GETRANGE", own, 0, -1))
	})
	primary, replica := cluster.OwnerOf(t, keys[0]), s.replicasOf(keys[0])[0]
	var took []time.Duration
	for _, from := range []string{"Primary", "Replica", "Primary", "PreferReplica", "Primary"} {
		serving := replica
		if from == "Primary" {
			serving = primary
		}
		load.advance(10)
		before, changed := s.calls("get", serving), time.Now()
		s.writePolicy("next", "reads: {maxLag: 10m, from: "+from+"}")
		harness.Until(t, "reads follow "+from, func() bool {
			s.Expect(harness.Bulk(keys[0]), "GET", keys[0])
			return s.calls("get", serving) > before
		})
		took = append(took, time.Since(changed))
	}
	load.advance(10)
	// The bound on this delay is tested under a fake clock, beside the policy file.
	t.Logf("the changes took %v", took)
}

func switchKeepsEarlierWrites(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica)
	key := s.seed("k", 1)[0]
	s.hold(s.replicasOf(key)...)
	s.changePolicy("primary", "")
	s.Must("SET", key, "new")
	s.changePolicy("replica", preferReplica)
	for range 200 {
		s.Expect(harness.Bulk("new"), "GET", key)
	}
}

func badFile(t *testing.T, cluster *harness.Cluster) {
	const complaint = "line 4: spec.reads.form: unknown field"
	s := start(t, cluster, "limits: {maxBitOffset: 7}")
	s.writePolicy("bad", "reads: {form: Replica}")
	harness.Until(t, "the bad file is reported", func() bool {
		return s.proxy.Metric(t, "bitspan_policy_file_bad") == 1 && strings.Contains(s.proxy.Log(), complaint)
	})
	if got := s.Do("SETBIT", "k", 8, 1); !got.IsError() || !s.proxy.Ready() {
		t.Errorf("the last good policy is gone: %v", got)
	}
	output, err := exec.CommandContext(t.Context(), harness.Binary(t), "proxy", "--cluster", cluster.Nodes[0].Addr(),
		"--listen", harness.FreeAddr(t), "--admin", harness.FreeAddr(t), "--policy", s.file).CombinedOutput()
	if err == nil || !strings.Contains(string(output), complaint) {
		t.Errorf("starting with it gave %v: %s", err, output)
	}
	s.changePolicy("misspelt", "rules: [{match: {commands: [BITFIELD, XINFO, OBJECT|FREQ, SETBITS]}, limits: {maxBitOffset: 7}}]")
	s.Expect(harness.Int(0), "SETBIT", "k", 8, 1)
	harness.Until(t, "the unknown command is reported", func() bool { return strings.Contains(s.proxy.Log(), "setbits") })
	if n := strings.Count(s.proxy.Log(), "does not have"); n != 1 {
		t.Errorf("%d commands were reported", n)
	}
}

func maxBitOffsetGuards(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, `limits: {maxBitOffset: 999}, rules: [{match: {keys: ["big:*"]}, limits: {maxBitOffset: 9999}}]`)
	refused := []harness.Command{
		{"SETBIT", "k", 1000, 1},
		{"SETBIT", "k", "18446744073709551615", 1},
		{"SETBIT", "big:1", 10000, 1},
		{"BITFIELD", "k", "SET", "u8", 993, 1},
		{"BITFIELD", "k", "SET", "u1", 0, 1, "OVERFLOW", "SAT", "INCRBY", "u8", "#125", 1},
	}
	for _, command := range refused {
		if got := s.Do(command...).Text(); !strings.Contains(got, "limits.maxBitOffset") || !strings.Contains(got, "64-bit ID") {
			t.Errorf("%v got %q", command, got)
		}
		got := s.Pipeline(harness.Command{"MULTI"}, harness.Command{"SET", command[1], 1}, command, harness.Command{"EXEC"})
		if !strings.Contains(got[2].Text(), "limits.maxBitOffset") || !got[3].HasError("EXECABORT") {
			t.Errorf("%v in a transaction got %v", command, got)
		}
	}
	if keys := cluster.Keys(t); len(keys) > 0 {
		t.Errorf("refused commands wrote %v", keys)
	}
	if n := s.proxy.Metric(t, "bitspan_errors_total", "bit_offset"); int(n) != 2*len(refused) {
		t.Errorf("%v refusals were counted", n)
	}
	must(t, pipeline(s.Client, is(harness.Int(0), "SETBIT", "k", 999, 1), is(harness.Int(0), "SETBIT", "big:1", 9999, 1),
		is(harness.Array(harness.Int(1)), "BITFIELD", "k", "SET", "u8", "#124", 0), is(harness.Int(0), "GETBIT", "k", 1<<31)))
}

func statusShows(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica, "--zone", "here")
	key := s.seed("k", 1)[0]
	replica := s.replicasOf(key)[0]
	s.hold(replica)
	s.Must("SET", key, strings.Repeat("x", 5000))
	text := strings.Join(s.Must("BITSPAN.STATUS").Texts(), "\n")
	for _, want := range []string{
		`policy name=first version=\w+ reads.from=PreferReplica reads.maxLag=10m0s`, `proxy zone=here shards=3`, `shard 2 slots=546\d`,
		`primary ` + cluster.OwnerOf(t, key).Addr() + ` state=ok`, `replica ` + replica.Addr() + ` state=ok behind_bytes=5\d\d\d lag=\d`,
	} {
		if !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	if got := s.login("bits", "+@bitmap").Do("BITSPAN.STATUS"); !got.HasError("NOPERM") {
		t.Errorf("a user without INFO got %v", got)
	}
}

func metricsCount(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica)
	keys := s.seed("k", 2)
	grows := func(by float64, name, label string, act func()) {
		t.Helper()
		before := s.proxy.Metric(t, name, label)
		act()
		harness.Eventually(t, func() error {
			if got := s.proxy.Metric(t, name, label) - before; got != by {
				return fmt.Errorf("%s{%s} grew by %v, want %v", name, label, got, by)
			}
			return nil
		})
	}
	get := func() { s.Must("GET", keys[0]) }
	bitop := func() { s.Must("BITOP", "OR", "result", keys[0], keys[1]) }
	grows(1, "bitspan_commands_total", `class="one_slot"`, get)
	grows(1, "bitspan_command_duration_seconds_count", `class="one_slot"`, get)
	grows(1, "bitspan_commands_total", `class="independent"`, func() { s.Must("MGET", keys) })
	grows(1, "bitspan_commands_total", `class="gather"`, bitop)
	grows(1, "bitspan_reads_total", `role="replica"`, get)
	grows(1, "bitspan_reads_total", `role="primary"`, func() { s.Must("GET", "missing") })
	grows(1, "bitspan_plans_total", `result="ok"`, bitop)
	grows(2, "bitspan_plan_bytes_total", `direction="stored"`, bitop)
	grows(1, "bitspan_clients", "", func() { s.proxy.Dial(t).Must("PING") })
	slot := int(harness.On(t, cluster.Nodes[0], "CLUSTER", "KEYSLOT", "asked").(int64))
	migration := cluster.BeginMigration(t, slot, cluster.OtherPrimary(t, cluster.Owner(t, slot)))
	grows(1, "bitspan_redirects_total", `kind="ask"`, func() { s.Must("SET", "asked", 1) })
	migration.Finish(t)

	_, body := s.proxy.Get("/metrics")
	problems, err := promlint.New(strings.NewReader(body)).Lint()
	must(t, err)
	for _, problem := range problems {
		t.Error(problem.Metric, problem.Text)
	}
	manual, err := os.ReadFile(filepath.Join(harness.Root(), "docs", "metrics.md"))
	must(t, err)
	for _, served := range regexp.MustCompile(`# TYPE (bitspan_\w+)`).FindAllStringSubmatch(body, -1) {
		if !strings.Contains(string(manual), "`"+served[1]+"`") {
			t.Errorf("%s is not in the manual", served[1])
		}
	}
	for _, documented := range regexp.MustCompile("`(bitspan_\\w+)`").FindAllStringSubmatch(string(manual), -1) {
		if !strings.Contains(body, "# TYPE "+documented[1]+" ") {
			t.Errorf("%s is in the manual, but not served", documented[1])
		}
	}
}

func analyticsReadReplicas(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica)
	days := []string{"day:1", "day:2", "day:3"}
	for _, day := range days {
		s.Must("SETBIT", day, 1, 1)
	}
	s.awaitReplicaReads(days...)
	s.hold(s.replicas()...)
	count := harness.Command{"BITSPAN.COUNT", "OR", days}
	harness.On(t, cluster.OwnerOf(t, days[0]), "SETBIT", days[0], 2, 1)
	s.Expect(harness.Int(1), count...)
	must(t, pipeline(s.Client, is(harness.OK, "WATCH", days[0]), is(harness.Int(2), count...), is(harness.OK, "UNWATCH")))
	s.Must("SETBIT", days[0], 3, 1)
	s.Expect(harness.Int(3), count...)
}

func profilerIsOptIn(t *testing.T, cluster *harness.Cluster) {
	plain, _ := start(t, cluster, "").proxy.Get("/debug/pprof/heap")
	asked, _ := start(t, cluster, "", "--pprof").proxy.Get("/debug/pprof/heap")
	if plain != http.StatusNotFound || asked != http.StatusOK {
		t.Errorf("status %d without the flag, and %d with it", plain, asked)
	}
}
