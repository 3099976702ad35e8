package redisbackup

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/step"
)

var epoch = time.Date(2027, 1, 1, 0, 30, 0, 0, time.UTC)

func hour(n int) metav1.Time { return metav1.NewTime(epoch.Add(time.Duration(n) * time.Hour)) }

func newCluster() *v1alpha1.RedisCluster {
	return &v1alpha1.RedisCluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "demo", UID: "this", CreationTimestamp: hour(0)},
		Spec: v1alpha1.RedisClusterSpec{Backup: &v1alpha1.ClusterBackup{
			Schedule: "0 * * * *", Keep: 2, Destination: v1alpha1.BackupLocation{URL: "s3://bucket/path/"},
		}},
	}
}

// history makes one backup an hour, named by its place and its letter: Complete, Failed, Unfinished, by Hand,
// of an Earlier cluster with this name, or complete at anOther destination.
func history(letters string) (backups []v1alpha1.RedisBackup) {
	for i, letter := range letters {
		at := hour(i + 1)
		b := v1alpha1.RedisBackup{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "shop", Name: fmt.Sprintf("%d%c", i, letter), UID: types.UID(fmt.Sprint(i)), CreationTimestamp: at,
				Labels: map[string]string{v1alpha1.LabelScheduledBy: map[rune]string{'C': "this", 'F': "this", 'U': "this", 'O': "this", 'E': "earlier"}[letter]},
			},
			Spec: v1alpha1.RedisBackupSpec{ClusterRef: v1alpha1.Reference{Name: "demo"}},
		}
		if letter != 'U' {
			b.Status.FinishedAt = &at
		}
		if letter != 'U' && letter != 'F' {
			b.Status.Conditions = []metav1.Condition{{Type: v1alpha1.BackupComplete, Status: metav1.ConditionTrue}}
			b.Status.URL, b.Status.TakenAt, b.Status.Size = location(newCluster(), &b).URL, &at, new(resource.MustParse("1Ki"))
		}
		if letter == 'O' {
			b.Status.URL = "s3://elsewhere"
		}
		backups = append(backups, b)
	}
	return backups
}

func TestRetentionNeverRemovesTheLastGoodBackups(t *testing.T) {
	for letters, want := range map[string]string{
		"CC": "", "CCC": "0C", "CCCU": "0C", "CCFFFFF": "3F 2F", "FFFF": "0F", "CFC": "1F", "HHCCHH": "", "EEECC": "", "OOOCC": "", "CCOO": "",
	} {
		cluster := newCluster()
		_, old := expired(cluster, scheduled(cluster, history(letters)))
		var names []string
		for _, b := range old {
			names = append(names, b.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("of %s, %q go, want %q", letters, got, want)
		}
	}
}

func TestScheduleCountsFromItsLastBackupAndOverdueFromTheLastGoodOne(t *testing.T) {
	for _, c := range []struct {
		letters               string
		due, overdue, failure int
	}{{"", 1, 1, 0}, {"CC", 3, 3, 0}, {"CFF", 4, 2, 1}, {"CFH", 3, 4, 0}, {"CU", 0, 2, 0}} {
		cluster, backups := newCluster(), history(c.letters)
		schedule, _ := Schedule(cluster)
		if got := due(schedule, cluster, scheduled(cluster, backups)); got.Hour() != c.due || got.Minute() != 0 {
			t.Errorf("after %s, the next is due at %s, want hour %d", c.letters, got, c.due)
		}
		if got := measure(cluster, backups); time.Unix(got[nextDue], 0).UTC().Hour() != c.overdue || got[lastFailed] != int64(c.failure) {
			t.Errorf("after %s, the metrics are %v", c.letters, got)
		}
	}
	for _, line := range []string{"61 * * * *", "0 0 30 2 *", "@sometimes"} {
		cluster := newCluster()
		cluster.Spec.Backup.Schedule = line
		if _, err := Schedule(cluster); err == nil {
			t.Errorf("%q is taken for a schedule", line)
		}
	}
}

func TestBackupsTakeTurns(t *testing.T) {
	for _, c := range []struct {
		letters, has string
		stopped      bool
		want         string
	}{{"CUU", "", false, "1U"}, {"CUU", "2U", false, "2U"}, {"CCU", "1C", false, "2U"}, {"CC", "1C", false, ""}, {"UU", "1U", true, "1U"}, {"UU", "", true, ""}} {
		cluster := newCluster()
		cluster.Status.Backup, cluster.Spec.Stopped = c.has, c.stopped
		if got := Turn(cluster, history(c.letters)); got != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}

func TestNext(t *testing.T) {
	was := func(reason string, lasted time.Duration, attempts int32) func(*observation) {
		return func(o *observation) {
			o.backup.Status.Attempts = attempts
			o.backup.Status.Conditions = []metav1.Condition{{Type: v1alpha1.BackupComplete, Reason: reason, LastTransitionTime: metav1.NewTime(epoch.Add(-lasted))}}
		}
	}
	type changes = []func(*observation)
	down := func(o *observation) { o.pods[0].Node = nil }
	old := func(o *observation) { o.tooOld, o.cluster.Status.Backup = "a0", "" }
	queued := func(o *observation) { o.cluster.Status.Backup = "other" }
	for name, c := range map[string]struct {
		changes changes
		action  action
		want    string
	}{
		"healthy":              {nil, attempt, "a1 a0 | b1 b0"},
		"unsynced replica":     {changes{func(o *observation) { o.pods[1].Node.Synced = false }}, attempt, "a0 | b1 b0"},
		"stopping replica":     {changes{func(o *observation) { o.pods[3].Terminating = true }}, attempt, "a1 a0 | b0"},
		"operator restarted":   {changes{was(reasonRunning, 0, 1)}, attempt, "a1 a0 | b1 b0"},
		"pause is over":        {changes{was(reasonRetrying, 2*retryPause, 2)}, attempt, "a1 a0 | b1 b0"},
		"pause is not over":    {changes{was(reasonRetrying, retryPause, 2)}, wait, reasonRetrying},
		"out of attempts":      {changes{was(reasonRetrying, 0, maxAttempts)}, fail, reasonGaveUp},
		"primary down":         {changes{down}, wait, reasonWaiting},
		"down for too long":    {changes{down, was(reasonWaiting, patience, 0)}, fail, reasonTimedOut},
		"down after the queue": {changes{down, was(reasonQueued, patience, 0)}, wait, reasonWaiting},
		"long queue":           {changes{queued, was(reasonQueued, 9*patience, 0)}, wait, reasonQueued},
		"not yet admitted":     {changes{func(o *observation) { o.cluster.Status.Backup = "" }}, wait, reasonWaiting},
		"open slot":            {changes{func(o *observation) { o.pods[2].Node.Importing = []step.OpenSlot{{}} }}, wait, reasonWaiting},
		"atomic migration":     {changes{func(o *observation) { o.pods[2].Node.Task = step.TaskRunning }}, wait, reasonWaiting},
		"contested slots":      {changes{func(o *observation) { o.pods[2].Node.Slots = step.AllSlots() }}, wait, reasonWaiting},
		"no cluster yet":       {changes{func(o *observation) { o.cluster = nil }}, wait, reasonWaiting},
		"no destination":       {changes{func(o *observation) { o.cluster.Spec.Backup = nil }}, fail, reasonNotConfigured},
		"stopped":              {changes{queued, func(o *observation) { o.cluster.Spec.Stopped = true }}, fail, reasonStopped},
		"old agent":            {changes{old}, fail, ReasonAgentTooOld},
		"old agent, to go":     {changes{old, func(o *observation) { o.cluster.Generation++ }}, wait, reasonWaiting},
	} {
		seen := observation{now: epoch, backup: &history("U")[0], cluster: newCluster(), pods: []*step.Pod{
			{Name: "a0", ID: "a", Node: &step.Node{Slots: step.Span(0, 99)}}, {Name: "a1", Node: &step.Node{PrimaryID: "a", Synced: true}},
			{Name: "b0", ID: "b", Node: &step.Node{Slots: step.Span(100, 16383)}}, {Name: "b1", Node: &step.Node{PrimaryID: "b", Synced: true}},
		}}
		seen.cluster.Status.Backup = seen.backup.Name
		for _, change := range c.changes {
			change(&seen)
		}
		d := next(seen)
		words := []string{d.reason}
		for i, shard := range d.shards {
			words = append(words, "|")
			if i == 0 {
				words = nil
			}
			for _, pod := range shard.Sources {
				words = append(words, pod.Name)
			}
		}
		if got := strings.Join(words, " "); d.action != c.action || got != c.want {
			t.Errorf("%s: got %q (%+v), want %q", name, got, d, c.want)
		}
	}
}
