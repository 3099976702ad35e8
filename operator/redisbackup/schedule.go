package redisbackup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/step"
)

const (
	// keptFailures is the number of failed backups, since the last good one, that stay to be looked at.
	keptFailures = 3
	// resync is how soon a schedule is looked at again, whatever is due.
	resync = time.Minute
	// whileForming is how soon a backup that is due follows its cluster's first start.
	whileForming = 5 * time.Second
)

// Schedule returns a cluster's schedule, or nil if it has none that can be used.
func Schedule(cluster *v1alpha1.RedisCluster) (cron.Schedule, error) {
	if cluster.Spec.Backup == nil || cluster.Spec.Backup.Schedule == "" {
		return nil, nil
	}
	schedule, err := cron.ParseStandard("TZ=UTC " + cluster.Spec.Backup.Schedule)
	if err == nil && schedule.Next(cluster.CreationTimestamp.Time).IsZero() {
		err = errors.New("that day never comes")
	}
	if err != nil {
		return nil, fmt.Errorf("spec.backup.schedule: %w", err)
	}
	return schedule, nil
}

// scheduled returns the backups that this cluster's schedule has made, newest first.
func scheduled(cluster *v1alpha1.RedisCluster, backups []v1alpha1.RedisBackup) []*v1alpha1.RedisBackup {
	return slices.DeleteFunc(backupsOf(cluster, backups), func(b *v1alpha1.RedisBackup) bool { return b.Labels[v1alpha1.LabelScheduledBy] != string(cluster.UID) })
}

// due is when the schedule makes its next backup, and zero while its last is unfinished. Counting from that one's
// end makes up for any number of missed times with one backup, and leaves the cluster time for planned changes.
func due(schedule cron.Schedule, cluster *v1alpha1.RedisCluster, own []*v1alpha1.RedisBackup) time.Time {
	switch {
	case len(own) == 0:
		return schedule.Next(cluster.CreationTimestamp.Time)
	case own[0].Status.FinishedAt == nil:
		return time.Time{}
	}
	return schedule.Next(own[0].Status.FinishedAt.Time)
}

func isComplete(b *v1alpha1.RedisBackup) bool {
	return meta.IsStatusConditionTrue(b.Status.Conditions, v1alpha1.BackupComplete)
}

// expired picks the backups to delete from the schedule's, and returns the complete ones that stay. Only complete
// ones count toward keep, so no number of failures pushes one out. Those at an earlier destination are left alone.
func expired(cluster *v1alpha1.RedisCluster, own []*v1alpha1.RedisBackup) (kept, old []*v1alpha1.RedisBackup) {
	failures := 0
	for _, b := range own {
		switch {
		case b.Status.FinishedAt == nil || isComplete(b) && b.Status.URL != location(cluster, b).URL:
		case isComplete(b) && len(kept) < max(1, int(cluster.Spec.Backup.Keep)):
			kept = append(kept, b)
		case !isComplete(b) && len(kept) == 0 && failures < keptFailures:
			failures++
		default:
			old = append(old, b)
		}
	}
	return kept, old
}

func (c *controllers) reconcileSchedule(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	cluster, list := &v1alpha1.RedisCluster{}, &v1alpha1.RedisBackupList{}
	if err := c.client.Get(ctx, request.NamespacedName, cluster); err != nil || cluster.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if cluster.Spec.Backup == nil || cluster.Spec.Stopped {
		return reconcile.Result{}, nil
	}
	if err := c.live.List(ctx, list, client.InNamespace(cluster.Namespace), client.MatchingLabels{v1alpha1.LabelScheduledBy: string(cluster.UID)}); err != nil {
		return reconcile.Result{}, err
	}
	own, again := scheduled(cluster, list.Items), resync
	if schedule, _ := Schedule(cluster); schedule != nil { // the cluster's status tells of a bad one
		switch at := due(schedule, cluster, own); {
		case at.IsZero():
		case time.Until(at) > 0:
			again = min(again, time.Until(at))
		case !cluster.Status.Formed:
			again = whileForming
		default:
			return reconcile.Result{}, c.client.Create(ctx, &v1alpha1.RedisBackup{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: cluster.Namespace, Name: cluster.Name + time.Now().UTC().Format("-20060102-150405"),
					Labels: map[string]string{v1alpha1.LabelScheduledBy: string(cluster.UID)},
				},
				Spec: v1alpha1.RedisBackupSpec{ClusterRef: v1alpha1.Reference{Name: cluster.Name}},
			})
		}
	}
	if err := c.prune(ctx, cluster, own); err != nil {
		c.event(cluster, corev1.EventTypeWarning, "BackupsNotPruned", err.Error())
	}
	return reconcile.Result{RequeueAfter: again}, nil
}

// prune deletes a complete backup only after it has seen the newest one whole in the store.
func (c *controllers) prune(ctx context.Context, cluster *v1alpha1.RedisCluster, own []*v1alpha1.RedisBackup) error {
	kept, old := expired(cluster, own)
	if len(old) == 0 {
		return nil
	}
	pods, err := c.listPods(ctx, cluster)
	ready := slices.IndexFunc(pods, func(p *step.Pod) bool { return p.Ready && !p.Terminating })
	if err != nil || ready < 0 {
		return err
	}
	agents, folder, err := Reach(ctx, c.live, cluster, cluster.Spec.Backup.Destination)
	if err != nil {
		return err
	}
	if len(kept) > 0 {
		folder.Url = kept[0].Status.URL
		if _, err := agents.ReadManifest(ctx, pods[ready], folder); err != nil {
			return fmt.Errorf("keeping older backups, since the newest cannot be read: %w", err)
		}
	}
	for _, b := range old {
		if isComplete(b) { // it must not be offered while its files go
			b.Status.URL = ""
			owner.SetCondition(&b.Status.Conditions, b.Generation, v1alpha1.BackupComplete, false, reasonExpired, "it is being deleted, since spec.backup.keep newer ones are complete")
			if err := c.client.Status().Update(ctx, b); err != nil {
				return err
			}
		}
		folder.Url = location(cluster, b).URL
		if b.Status.Attempts > 0 {
			if err := agents.Remove(ctx, pods[ready], folder); err != nil {
				return err
			}
		}
		if err := c.client.Delete(ctx, b, client.Preconditions{UID: &b.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
