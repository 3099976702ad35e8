package agent

import (
	"bytes"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

// awaitLogged waits until both logs end with the same writes.
func awaitLogged(primary, replica *pod) {
	primary.Helper()
	harness.Until(primary, "the logs end alike", func() bool {
		ours, theirs := (&agent{Config: primary.config}).readLog(true), (&agent{Config: replica.config}).readLog(false)
		return len(theirs.Writes) > 0 && bytes.HasSuffix(ours.Writes, theirs.Writes)
	})
}

func TestLogWithNoRecordIsComparedWithTheReplicas(t *testing.T) {
	t.Parallel()
	for i, row := range harms[:2] {
		t.Run(row.name, func(t *testing.T) {
			t.Parallel()
			primary, replica, _ := formCluster(t, harness.Engines[i], logged, 1)
			// A log does not say when within a second it began.
			harness.Until(t, "a second has passed", func() bool { return time.Since((&agent{Config: primary.config}).readLog(false).Began) > 2*time.Second })
			primary.fill(keys, 2*keys, 1)
			replica.stop()
			primary.stop()
			row.harm(primary)
			primary.edit(primary.path(recordFile), nothing)
			if i > 0 {
				replica.remove(recordFile)
			}
			primary.launch()
			replica.launch()
			primary.awaitNotice(noticeSetAside, "lacks the last writes of "+replica.config.Pod)
			replica.awaitPrimary()
			primary.awaitSynced()
			primary.awaitKeys(2 * keys)
		})
	}
}

// The replica has more keys, and commands that servers respell as they log them.
func TestWholeVolumesOfTheFirstReleaseKeepTheirPrimary(t *testing.T) {
	t.Parallel()
	allEnginesAtOnce(t, func(t *testing.T, engine harness.Engine) {
		primary, replica, _ := formCluster(t, engine, logged, 1)
		key := func(name string) string { return "{" + slotmap.Tag(0) + "}" + name }
		for _, command := range [][]any{
			{"set", key("s"), 1, "ex", 999}, {"expire", key("s"), 999, "gt"}, {"pexpireat", key("s"), time.Now().Add(time.Hour).UnixMilli()},
			{"setex", key("s"), 999, 1}, {"incrbyfloat", key("s"), 0.5}, {"getex", key("s"), "persist"}, {"getdel", key("s")},
			{"sadd", key("set"), 1, 2}, {"spop", key("set")}, {"spop", key("set"), 5},
			{"xadd", key("x"), "maxlen", "~", 5, "*", "f", "*3\r\n"}, {"xgroup", "create", key("x"), "g", 0},
			{"xreadgroup", "group", "g", "c", "streams", key("x"), ">"}, {"hincrbyfloat", key("h"), "f", 0.5},
			{"eval", "redis.call('rpush', KEYS[1], 1) return redis.call('lpop', KEYS[1])", 1, key("l")}, {"del", key("x"), key("h")},
		} {
			primary.check(primary.client.Do(t.Context(), command...).Err())
		}
		primary.fill(0, 1, 1)
		awaitLogged(primary, replica)
		replica.stop()
		primary.check(primary.client.Del(t.Context(), key("0")).Err())
		primary.stop()
		for _, p := range []*pod{primary, replica} {
			p.remove(recordFile, spareFile)
			p.launch()
		}
		replica.awaitSynced()
		replica.awaitKeys(keys - 1)
	})
}

func TestOlderSnapshotWithNoRecordYieldsToTheReplica(t *testing.T) {
	t.Parallel()
	primary, replica, _ := formCluster(t, harness.Redis88, snapshots, 1)
	primary.check(primary.client.Save(t.Context()).Err())
	older, err := os.ReadFile(primary.path(snapshotFile))
	primary.check(err)
	primary.fill(keys, 2*keys, 1)
	replica.stop()
	primary.stop()
	primary.edit(primary.path(snapshotFile), func([]byte) []byte { return older })
	for _, p := range []*pod{primary, replica} {
		p.remove(recordFile)
		p.launch()
	}
	replica.awaitPrimary()
	primary.awaitSynced()
	primary.awaitKeys(2 * keys)
}

// The files are put back as a kill would have left them, before the agent's next look.
func TestWriteThatOnlyTheReplicaLoggedSurvivesTheShardsCrash(t *testing.T) {
	t.Parallel()
	primary, replica, _ := formCluster(t, harness.Redis88, logged, 1)
	history := replica.observe().Copy.History
	harness.Until(t, "both records name the history, and the logs are a second old", func() bool {
		return !slices.ContainsFunc([]*pod{primary, replica}, func(p *pod) bool {
			a := &agent{Config: p.config}
			return a.readRecord().History != history || time.Since(a.readLog(false).Began) < 2*time.Second
		})
	})
	record, err := os.ReadFile(primary.path(recordFile))
	primary.check(err)
	left := primary.data()
	left[primary.path(recordFile)] = string(record)
	primary.fill(keys, keys+1, 1)
	replica.stop()
	primary.kill()
	for path, text := range left {
		if text != "" {
			primary.check(os.WriteFile(path, []byte(text), 0o600))
		}
	}
	primary.launch()
	replica.launch()
	replica.awaitPrimary()
	primary.awaitSynced()
	primary.awaitKeys(keys + 1)
}
