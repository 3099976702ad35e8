package redisbackup

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

const listTimeout = 5 * time.Second

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"resource_namespace", "name"}, nil)
}

var (
	lastTaken  = describe("bitspan_backup_last_success_timestamp_seconds", "The instant that a cluster's newest complete backup shows.")
	lastSize   = describe("bitspan_backup_size_bytes", "The size of that backup.")
	lastFailed = describe("bitspan_backup_failed", "1 if the last of a cluster's backups to finish has failed, and else 0.")
	nextDue    = describe("bitspan_backup_due_timestamp_seconds", "The schedule's first time after the newest complete backup.")
)

// collector reads the resources at each scrape, so an operator that restarts forgets nothing.
type collector struct{ reader client.Reader }

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{lastTaken, lastSize, lastFailed, nextDue} {
		descs <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
	defer cancel()
	var (
		clusters v1alpha1.RedisClusterList
		backups  v1alpha1.RedisBackupList
	)
	if err := errors.Join(c.reader.List(ctx, &clusters), c.reader.List(ctx, &backups)); err != nil {
		out <- prometheus.NewInvalidMetric(lastFailed, err)
		return
	}
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		for desc, value := range measure(cluster, backups.Items) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), cluster.Namespace, cluster.Name)
		}
	}
}

func measure(cluster *v1alpha1.RedisCluster, backups []v1alpha1.RedisBackup) map[*prometheus.Desc]int64 {
	if cluster.Spec.Backup == nil {
		return nil
	}
	// Backups from before the cluster are those of another, which had its name.
	finished := slices.DeleteFunc(backupsOf(cluster, backups), func(b *v1alpha1.RedisBackup) bool {
		return b.Status.FinishedAt == nil || b.Status.FinishedAt.Before(&cluster.CreationTimestamp)
	})
	values, since := map[*prometheus.Desc]int64{lastFailed: 0}, cluster.CreationTimestamp.Time
	if len(finished) > 0 && !isComplete(finished[0]) {
		values[lastFailed] = 1
	}
	if i := slices.IndexFunc(finished, isComplete); i >= 0 {
		good := finished[i].Status
		values[lastTaken], values[lastSize], since = good.TakenAt.Unix(), good.Size.Value(), good.FinishedAt.Time
	}
	if schedule, _ := Schedule(cluster); schedule != nil && !cluster.Spec.Stopped {
		values[nextDue] = schedule.Next(since).Unix()
	}
	return values
}
