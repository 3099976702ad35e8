//go:build kube

package kube

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

func TestBackupOutlivesItsNamespace(t *testing.T) {
	t.Parallel()
	outlivesNamespace(t, nil, 4)
}

// outlivesNamespace backs up three shards under load, and restores them into each number of shards.
func outlivesNamespace(t *testing.T, values []string, shards ...int) {
	var (
		b     = newBucket(t)
		l     = &ledger{}
		asked time.Time
		url   string
	)
	// The namespace is deleted when this ends.
	if !t.Run("Backup", func(t *testing.T) {
		r := installWithBucket(t, l, append(values, b.destination(), "cluster.backup.schedule=@yearly")...)
		r.AwaitReady(store, settleTime)
		r.seed()
		stop := r.transfer()
		r.planned(func() { asked, url = backUpWhileScalingOut(r) })
		stop()
		expectServed(r.Namespace, scrape(r.Namespace, r.Pods("app.kubernetes.io/component", "operator")[0], 8080), isBackupMetric)
	}) {
		return
	}
	for _, count := range shards {
		t.Run(fmt.Sprint("RestoreInto", count), func(t *testing.T) {
			installWithBucket(t, l, append(values, b.at("cluster.restore.from", url), fmt.Sprint("cluster.shards=", count), "cluster.replicasPerShard=0")...).hasAllFrom(asked)
		})
	}
}

func backUpWhileScalingOut(r rig) (asked time.Time, url string) {
	// The snapshots take seconds, so that the new shard is ready for slots before they end.
	r.patch(`{"config": {"rdb-key-save-delay": "60000"}}`)
	r.awaitSetting("rdb-key-save-delay", "60000")
	asked = time.Now()
	r.askForBackup("first")
	r.awaitBackup("first", "Running")
	r.patch(`{"shards": 4}`)
	r.Eventually(settleTime, func() error {
		status := r.cluster().Status
		var b v1alpha1.RedisBackup
		r.Get("first", &b)
		if b.Status.FinishedAt != nil {
			return nil
		} else if status.Shards != 3 || status.Move != nil {
			r.T.Fatalf("slots move during the backup: %+v", status)
		}
		return fmt.Errorf("the backup is not finished: %+v", b.Status)
	})
	b, _ := r.awaitBackup("first", "Complete")
	r.patch(`{"config": {"rdb-key-save-delay": null}}`)
	if b.Status.Keys < ledgerKeys || b.Status.Size.IsZero() || b.Status.TakenAt == nil {
		r.T.Errorf("the status is %+v", b.Status)
	}
	return asked, b.Status.URL
}

func TestBadBackupOrPodIsRefusedNamingTheField(t *testing.T) {
	t.Parallel()
	n := NewNamespace(t)
	const place = `{url: "s3://bucket/path", endpoint: "http://store"}`
	manifest := func(kind, name, spec string) string {
		return fmt.Sprintf("{apiVersion: bitspan.dev/v1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec)
	}
	n.Apply(manifest("RedisCluster", "old", "paused: true"))
	n.Apply(manifest("RedisBackup", "old", "clusterRef: {name: old}"))
	n.Apply(manifest("RedisProxy", "old", "clusterRef: {name: old}"))
	for _, c := range []struct{ kind, name, spec, want string }{
		{"RedisCluster", "new", `backup: {destination: {url: "s3://bucket"}}`, "spec.backup.destination.endpoint"},
		{"RedisCluster", "new", `backup: {destination: {url: "bucket/path", endpoint: "http://store"}}`, "spec.backup.destination.url"},
		{"RedisCluster", "new", `backup: {destination: {url: "s3://bucket", endpoint: "https://me:secret@store"}}`, "spec.backup.destination.endpoint"},
		{"RedisCluster", "new", `backup: {schedule: "0 3 * *", destination: ` + place + `}`, "spec.backup.schedule"},
		{"RedisCluster", "new", `backup: {keep: -1, destination: ` + place + `}`, "spec.backup.keep"},
		{"RedisCluster", "new", `stopped: true, storage: {ephemeral: true}`, "spec.stopped"},
		{"RedisCluster", "new", `pod: {labels: {bitspan.dev/shard: "1"}}`, "spec.pod.labels"},
		{"RedisCluster", "old", `paused: true, restore: {from: ` + place + `}`, "never overwrites"},
		{"RedisBackup", "old", `clusterRef: {name: other}`, "cannot be changed"},
		{"RedisProxy", "new", `clusterRef: {name: a}, external: {seeds: ["a:6379"]}`, "either clusterRef or external"},
		{"RedisProxy", "old", `external: {seeds: ["a:6379"]}`, "cannot be changed"},
		{"RedisProxy", "new", `external: {seeds: ["redis://me:secret@a"]}`, "spec.external.seeds[0]"},
		{"RedisProxy", "new", `clusterRef: {name: a}, timeout: 0s`, "spec.timeout"},
		{"RedisProxy", "new", `clusterRef: {name: a}, timeout: soon`, "spec.timeout"},
	} {
		if _, err := n.TryKubectl(manifest(c.kind, c.name, c.spec), "apply", "--dry-run=server", "--filename=-"); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s {%s}: want a refusal with %q, have %v", c.kind, c.spec, c.want, err)
		}
	}
}
