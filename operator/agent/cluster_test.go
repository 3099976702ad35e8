package agent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
	"github.com/bitspan/bitspan/slotmap"
)

var (
	logged    = map[string]string{"appendonly": "yes", "save": "", "repl-diskless-sync-delay": "0", "cluster-node-timeout": "2000"}
	snapshots = map[string]string{"appendonly": "no", "save": "3600 1", "repl-diskless-sync-delay": "0", "cluster-node-timeout": "2000"}
)

// keys is how many a test writes. They are all in slot 0, which the first shard has.
const keys = 1000

// formCluster returns the pods of three shards, each on its own loopback address, and the first one's replica if it has one.
// With no DNS to list them, an agent that has no table finds only the pod "other".
func formCluster(t *testing.T, engine harness.Engine, config map[string]string, replicas int) (primary, replica, other *pod) {
	first := preparePod(t, engine)
	var pods []*pod
	for i := range 3 + replicas {
		p := preparePod(t, engine)
		p.config.Port, p.config.BusPort, p.config.AgentPort = first.config.Port, first.config.BusPort, first.config.AgentPort
		p.config.Cluster, p.config.Pod, p.config.Shard = "127.0.0.12", fmt.Sprint("pod-", i), i%3
		p.config.IP = fmt.Sprint("127.0.0.", 11+i)
		p.config.Listen, p.settings.Replicas = p.config.IP, replicas
		p.mount(config)
		p.launch()
		pods = append(pods, p)
	}
	for i, p := range pods {
		p.applied()
		p.check(p.client.Do(t.Context(), "cluster", "set-config-epoch", i+1).Err())
		if i < 3 {
			p.check(p.client.ClusterAddSlotsRange(t.Context(), i*5462, min(16383, i*5462+5461)).Err())
		}
		for _, known := range pods[:i] {
			p.check(p.client.Do(t.Context(), "cluster", "meet", known.config.IP, known.config.Port, known.config.BusPort).Err())
		}
	}
	primary, other = pods[0], pods[1]
	if replicas > 0 {
		replica = pods[3]
		id := primary.observe().ID
		harness.Eventually(t, func() error { return replica.client.ClusterReplicate(t.Context(), id).Err() })
		replica.awaitSynced()
	}
	for _, p := range pods {
		p.await("in agreement", func(seen *step.Pod) bool {
			slots, followers := seen.Node.Slots.Count(), 0
			for _, peer := range seen.Node.Peers {
				slots, followers = slots+peer.Slots.Count(), followers+min(1, len(peer.PrimaryID))
			}
			spare, _ := os.ReadFile(p.path(spareFile))
			saved, _ := os.ReadFile(p.path(tableFile))
			return slots == step.AllSlots().Count() && followers+min(1, len(seen.Node.PrimaryID)) == replicas && string(spare) == string(saved)
		})
	}
	primary.fill(0, keys, replicas)
	return primary, replica, other
}

func (p *pod) path(name string) string { return filepath.Join(p.config.DataDir, name) }

func (p *pod) observe() *step.Pod {
	seen := &step.Pod{IP: p.config.IP}
	_, _ = p.network.Observe(p.Context(), seen)
	return seen
}

func (p *pod) await(what string, is func(*step.Pod) bool) {
	p.Helper()
	harness.Eventually(p, func() error {
		if seen := p.observe(); seen.Node == nil || !is(seen) {
			return fmt.Errorf("%s is not %s: %+v %+v", p.config.Pod, what, seen, seen.Node)
		}
		return nil
	})
}

// awaitSynced also waits for the log that follows a full sync.
func (p *pod) awaitSynced() {
	p.Helper()
	p.await("synced", func(seen *step.Pod) bool {
		info := p.client.Info(p.Context(), "persistence").Val()
		return seen.Node.Synced && strings.Contains(info, "aof_rewrite_in_progress:0") && strings.Contains(info, "aof_rewrite_scheduled:0")
	})
}

func (p *pod) awaitKeys(want int64) {
	p.Helper()
	p.await(fmt.Sprint("holding ", want, " keys"), func(seen *step.Pod) bool { return seen.Node.Keys == want })
}

func (p *pod) awaitPrimary() {
	p.Helper()
	p.await("a primary", func(seen *step.Pod) bool { return len(seen.Node.Slots) > 0 })
}

func (p *pod) awaitReport(what string, is func(*node.Report) bool) (report *node.Report) {
	p.Helper()
	harness.Eventually(p, func() (err error) {
		if report, err = p.network.Ask(p.Context(), p.config.IP); err == nil && !is(report) {
			return fmt.Errorf("%s does not report %s: %+v", p.config.Pod, what, report)
		}
		return err
	})
	return report
}

func (p *pod) awaitNotice(reason, text string) {
	p.Helper()
	p.awaitReport(reason+" with "+text, func(r *node.Report) bool {
		return slices.ContainsFunc(r.Notices, func(n node.Notice) bool { return n.Reason == reason && strings.Contains(n.Message, text) })
	})
}

func (p *pod) fill(from, to, replicas int) {
	p.Helper()
	harness.Eventually(p, func() error {
		pipe := p.client.Pipeline()
		for i := from; i < to; i++ {
			pipe.Set(p.Context(), fmt.Sprint("{", slotmap.Tag(0), "}", i), strings.Repeat("v", 50), 0)
		}
		copies := pipe.Do(p.Context(), "wait", replicas, 5000)
		if _, err := pipe.Exec(p.Context()); err != nil || copies.Val() != int64(replicas) {
			return errors.Join(err, fmt.Errorf("%v", copies))
		}
		return nil
	})
}

// kill ends the server as a crash would, and with it the agent.
func (p *pod) kill() {
	pid, err := strconv.Atoi(p.client.InfoMap(p.Context(), "server").Item("Server", "process_id"))
	p.check(err)
	p.check(syscall.Kill(pid, syscall.SIGKILL))
	<-p.ended
	p.stop()
}

// newestLog is the file that the server appends to.
func (p *pod) newestLog() string {
	log, err := (&agent{Config: p.config}).measureLog()
	p.check(err)
	return log.paths[len(log.paths)-1]
}

func (p *pod) edit(path string, change func([]byte) []byte) {
	p.Helper()
	text, err := os.ReadFile(path)
	p.check(err)
	p.check(os.WriteFile(path, change(text), 0o600))
}

func (p *pod) remove(names ...string) {
	for _, name := range names {
		p.check(os.RemoveAll(p.path(name)))
	}
}

// data returns the files that hold keys.
func (p *pod) data() map[string]string {
	files := map[string]string{}
	paths, _ := filepath.Glob(p.path(logDir + "/*"))
	for _, path := range append(paths, p.path(snapshotFile)) {
		text, _ := os.ReadFile(path)
		files[path] = string(text)
	}
	return files
}

func half(text []byte) []byte { return text[:len(text)/2] }
func nothing([]byte) []byte   { return nil }
func garbled(text []byte) []byte {
	copy(text[len(text)/2:], strings.Repeat("garbage!", 20))
	return text
}

// harms are ways to damage a stopped node's data. file is a part of the name of the file.
var harms = []struct {
	name, file string
	config     map[string]string
	harm       func(*pod)
}{
	{"LogCutInHalf", "incr.aof", logged, func(p *pod) { p.edit(p.newestLog(), half) }},
	{"LogCutBetweenCommands", "incr.aof", logged, func(p *pod) {
		p.edit(p.newestLog(), func(log []byte) []byte { return log[:strings.LastIndex(string(log), "*3\r\n")] })
	}},
	{"LogCorrupt", "incr.aof", logged, func(p *pod) { p.edit(p.newestLog(), garbled) }},
	{"BaseCut", "base.rdb", logged, func(p *pod) { p.edit(p.path(logDir+"/"+baseFile), half) }},
	{"LogMissing", "incr.aof", logged, func(p *pod) { p.check(os.Remove(p.newestLog())) }},
	{"ManifestMissing", "manifest", logged, func(p *pod) { p.remove(logManifest) }},
	{"SnapshotCut", snapshotFile, snapshots, func(p *pod) { p.edit(p.path(snapshotFile), half) }},
}

// allEnginesAtOnce is for tests that mostly wait, which the limit on parallel tests would put one after another.
func allEnginesAtOnce(t *testing.T, test func(*testing.T, harness.Engine)) {
	var wg sync.WaitGroup
	for _, engine := range harness.Engines {
		wg.Go(func() { t.Run(string(engine), func(t *testing.T) { test(t, engine) }) })
	}
	wg.Wait()
}

func TestBestCopyWinsAfterAShardStops(t *testing.T) {
	t.Parallel()
	for i, row := range harms {
		engine := harness.Engines[i%len(harness.Engines)]
		t.Run(row.name+"/"+string(engine), func(t *testing.T) {
			t.Parallel()
			primary, replica, _ := formCluster(t, engine, row.config, 1)
			replica.stop()
			primary.stop()
			row.harm(primary)
			primary.launch()
			replica.launch()
			primary.awaitNotice(noticeSetAside, row.file)
			replica.awaitPrimary()
			primary.awaitSynced()
			primary.awaitKeys(keys)
		})
	}
}

func TestOlderFilesThatLookWholeYieldToTheReplica(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]map[string]string{"Log": logged, "Snapshot": snapshots} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, replica, _ := formCluster(t, harness.Redis88, config, 1)
			primary.check(primary.client.Save(t.Context()).Err())
			history := replica.observe().Copy.History
			primary.awaitReport("its history", func(r *node.Report) bool { return r.Copy.History == history })
			older := primary.data()
			record, err := os.ReadFile(primary.path(recordFile))
			primary.check(err)
			older[primary.path(recordFile)] = string(record)
			primary.fill(keys, 2*keys, 1)
			replica.stop()
			primary.stop()
			for path, text := range older {
				primary.check(os.WriteFile(path, []byte(text), 0o600))
			}
			primary.launch()
			replica.launch()
			replica.awaitPrimary()
			primary.awaitSynced()
			primary.awaitKeys(2 * keys)
		})
	}
}

func TestWholePrimaryKeepsWritesThatItsReplicaMissed(t *testing.T) {
	t.Parallel()
	primary, replica, _ := formCluster(t, harness.Redis88, logged, 1)
	replica.stop()
	primary.fill(keys, keys+1, 0)
	primary.stop()
	replica.start()
	primary.start()
	replica.awaitSynced()
	replica.awaitKeys(keys + 1)
}

func TestReplicaThatRunsWithoutItsPrimaryGetsNoNewerForIt(t *testing.T) {
	t.Parallel()
	primary, replica, _ := formCluster(t, harness.Redis88, logged, 1)
	history := primary.observe().Copy.History
	replica.stop()
	primary.stop()
	stopped := time.Now()
	replica.start()
	time.Sleep(3 * idleInterval)
	if got := replica.observe().Copy; got.At.After(stopped) {
		t.Errorf("its copy passes for current: %+v, where the primary had the history %s", got, history)
	}
}

func TestCorruptPrimaryDoesNotYieldToAReplicaThatFellBehind(t *testing.T) {
	t.Parallel()
	primary, replica, _ := formCluster(t, harness.Redis88, logged, 1)
	replica.stop()
	primary.fill(keys, 2*keys, 0)
	primary.stop()
	primary.edit(primary.newestLog(), garbled)
	replica.start()
	primary.launch()
	primary.awaitReport("the damage", func(r *node.Report) bool { return r.Fault != nil && r.Fault.Reason == step.ReasonFilesDamaged })
	if replica.observe().Node.PrimaryID == "" {
		t.Error("the replica has been promoted")
	}
}

func TestDamagedOnlyCopyIsLeftAloneAndNamed(t *testing.T) {
	t.Parallel()
	allEnginesAtOnce(t, func(t *testing.T, engine harness.Engine) {
		// They wait out the same ElectionTime, however few tests run side by side.
		pods, whole, damaged := make([]*pod, len(harms)), make([]map[string]string, len(harms)), make([]map[string]string, len(harms))
		for i, row := range harms {
			p := preparePod(t, engine)
			p.mount(row.config)
			p.start()
			p.check(p.client.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
			pods[i] = p
		}
		for i, p := range pods {
			p.fill(0, keys, 0)
			p.stop()
			whole[i] = p.data()
			harms[i].harm(p)
			damaged[i] = p.data()
			p.launch()
		}
		for i, p := range pods {
			fault := p.awaitReport("a fault", func(r *node.Report) bool { return r.Fault != nil }).Fault
			if fault.Reason != step.ReasonFilesDamaged || !strings.Contains(fault.Message, harms[i].file) || !maps.Equal(p.data(), damaged[i]) {
				t.Errorf("%s: the fault is %+v, or the files have changed", harms[i].name, fault)
			}
			p.stop()
			for path, text := range whole[i] {
				if text != "" {
					p.check(os.WriteFile(path, []byte(text), 0o600))
				}
			}
			p.remove(recordFile)
			p.start()
			p.awaitKeys(keys)
		}
	})
}

func TestNodeThatLosesItsTableKeepsItsIDAndItsKeys(t *testing.T) {
	t.Parallel()
	allEnginesAtOnce(t, func(t *testing.T, engine harness.Engine) {
		p, _, _ := formCluster(t, engine, logged, 0)
		id := p.observe().ID
		for _, row := range []struct {
			change func([]byte) []byte
			lost   []string
		}{
			{nothing, nil},
			{half, nil},
			{garbled, nil},
			{func(table []byte) []byte { return table[:strings.LastIndex(string(table), "vars")] }, nil},
			// Only the server sees what is wrong with this one.
			{func(table []byte) []byte { return []byte(strings.Replace(string(table), " master", " mister", 1)) }, nil},
			{nothing, []string{tableFile, spareFile}},
		} {
			p.stop()
			p.edit(p.path(tableFile), row.change)
			p.remove(row.lost...)
			p.launch()
			p.awaitNotice(noticeRecovered, tableFile)
			p.await("as it was", func(seen *step.Pod) bool {
				return seen.ID == id && seen.Node.Keys == keys && slices.Equal(seen.Node.Slots, step.Span(0, 5461)) && len(seen.Node.Peers) == 2
			})
			p.applied()
		}
		p.fill(keys, keys+1, 0)
	})
}

func TestStaleReplicaWithoutItsTableNeverClaimsSlots(t *testing.T) {
	t.Parallel()
	primary, replica, _ := formCluster(t, harness.Redis88, logged, 1)
	replica.kill()
	primary.fill(keys, 2*keys, 0)
	replica.edit(replica.path(tableFile), nothing)
	replica.start()
	replica.awaitSynced()
	replica.awaitKeys(2 * keys)

	// With no trace of who it was, it waits until it sees its shard served, and then starts empty.
	replica.stop()
	replica.remove(tableFile, spareFile, recordFile)
	replica.config.Shard = 1 // the one whose primary it can find
	replica.start()
	replica.awaitNotice(noticeSetAside, tableFile)
	if seen := replica.observe().Node; seen.Keys > 0 || len(seen.Slots) > 0 {
		t.Errorf("it has started as %+v", seen)
	}
}

func TestReplicaWhoseTableHasItsPrimaryFollowItStarts(t *testing.T) {
	t.Parallel()
	primary, replica, _ := formCluster(t, harness.Redis88, logged, 1)
	id := replica.observe().ID
	replica.stop()
	replica.edit(replica.path(tableFile), func(table []byte) []byte {
		line := regexp.MustCompile(`(?m)^(` + primary.observe().ID + ` \S+) master -`)
		if !line.Match(table) {
			t.Fatalf("the primary is not in\n%s", table)
		}
		return line.ReplaceAll(table, []byte("$1 slave "+id))
	})
	primary.fill(keys, keys+1, 0)
	replica.start()
	replica.awaitSynced()
	replica.awaitKeys(keys + 1)
}

func TestFilesDamagedUnderTheServerAreWrittenAgain(t *testing.T) {
	p := newPod(t, harness.Redis88, logged)
	p.check(p.client.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	p.fill(0, keys, 0)
	p.stop()
	p.start()
	p.awaitReport("its history", func(r *node.Report) bool {
		return r.Copy.History == p.client.InfoMap(t.Context(), "replication").Item("Replication", "master_replid")
	})
	log := p.newestLog()
	p.edit(log, half)
	p.edit(p.path(tableFile), nothing)
	p.awaitNotice(noticeRewritten, tableFile)
	p.awaitNotice(noticeRewritten, logDir)
	harness.Until(t, "the old log is gone", func() bool { _, err := os.Stat(log); return err != nil })
	p.kill()
	if report := p.start(); report.Notices != nil {
		t.Errorf("the next start reports %+v", report.Notices)
	}
	p.awaitKeys(keys)
}

func TestSettingsAndUsersThatClientsChangeArePutBack(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		p := newPod(t, engine, map[string]string{"appendonly": "yes", "save": "", "databases": "4", "maxmemory-policy": "noeviction"})
		p.check(p.client.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
		want := map[string]string{"appendonly": "yes", "maxmemory": fmt.Sprint(100 << 20), "masterauth": password, "cluster-require-full-coverage": "no", "replica-read-only": "yes"}
		p.check(p.client.Do(t.Context(), "config", "set", "appendonly", "no", "maxmemory", 0, "masterauth", "x",
			"cluster-require-full-coverage", "yes", "replica-read-only", "no", "notify-keyspace-events", "A").Err())
		p.check(p.client.Do(t.Context(), "acl", "setuser", node.ReplicationUser, "-psync").Err())
		p.awaitNotice(noticeRestored, node.ReplicationUser)
		for name, value := range want {
			p.awaitNotice(noticeRestored, "setting "+name+",")
			p.expect(name, value)
		}
		p.expect("notify-keyspace-events", "A")
		if got := p.client.Do(t.Context(), "acl", "dryrun", node.ReplicationUser, "psync", "?", -1); got.Val() != "OK" {
			t.Error(got)
		}

		// Also just before a stop, with writes that no log has.
		p.fill(0, 1, 0)
		if notices := p.applied().Notices; len(notices) != len(want)+1 {
			t.Errorf("the notices are %+v", notices)
		}
		p.check(p.client.ConfigSet(t.Context(), "appendonly", "no").Err())
		p.fill(0, keys, 0)
		p.stop()
		p.start()
		p.awaitKeys(keys)
	})
}
