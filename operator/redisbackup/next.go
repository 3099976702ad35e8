package redisbackup

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/backup"
	"github.com/bitspan/bitspan/operator/step"
)

// The reasons in a RedisBackup's conditions.
const (
	reasonWaiting  = "Waiting"
	reasonQueued   = "Queued"
	reasonRunning  = "Running"
	reasonRetrying = "Retrying"
	reasonComplete = "Complete"
	reasonExpired  = "Expired"

	reasonNotConfigured = "NotConfigured"
	reasonStopped       = "ClusterStopped"
	reasonStoreRefused  = "StoreRefused"
	reasonTimedOut      = "TimedOut"
	reasonGaveUp        = "AttemptsFailed"
	// ReasonAgentTooOld is also a RedisCluster's.
	ReasonAgentTooOld = "AgentTooOld"
)

// A backup keeps its cluster from scaling and rolling, so it neither waits nor tries for long.
const (
	patience    = 10 * time.Minute
	maxAttempts = 4
	// retryPause is multiplied by the number of attempts so far.
	retryPause = 10 * time.Second
)

// observation is all that bears on one unfinished backup.
type observation struct {
	now    time.Time
	backup *v1alpha1.RedisBackup
	// cluster is nil if it does not exist.
	cluster *v1alpha1.RedisCluster
	pods    []*step.Pod
	// tooOld names a pod whose agent cannot back up, if there is one.
	tooOld string
}

type action int

const (
	wait action = iota
	attempt
	done
	fail
)

// decision is what to do with a backup, and what its status then says.
type decision struct {
	action          action
	reason, message string
	// shards is set for an attempt.
	shards []backup.Shard
}

func decide(a action, reason, format string, args ...any) decision {
	return decision{action: a, reason: reason, message: fmt.Sprintf(format, args...)}
}

// AgentTooOld is the message that goes with ReasonAgentTooOld.
func AgentTooOld(cluster *v1alpha1.RedisCluster, pod string) string {
	return fmt.Sprintf("the agent in %s is too old to back up or restore; raise spec.agentImage of RedisCluster %s from %s to the operator's image, which rolls the pods",
		pod, cluster.Name, cluster.Status.AgentImage)
}

// next does no I/O, and remembers nothing but what is in the backup's status. A backup that it finds Running
// was cut off by the operator's end, since an attempt takes one pass.
func next(seen observation) decision {
	status, cluster, name := seen.backup.Status, seen.cluster, seen.backup.Spec.ClusterRef.Name
	reason, message, lasted := seen.state()
	switch {
	case status.Attempts >= maxAttempts && reason == reasonRunning:
		return decide(fail, reasonGaveUp, "the operator stopped during the last of %d attempts", status.Attempts)
	case status.Attempts >= maxAttempts:
		return decide(fail, reasonGaveUp, "%s", message)
	case cluster == nil:
		return seen.await("there is no RedisCluster %s in this namespace", name)
	case cluster.Spec.Backup == nil:
		return decide(fail, reasonNotConfigured, "RedisCluster %s has no spec.backup.destination; give it one, and make another RedisBackup", name)
	case cluster.Spec.Stopped && cluster.Status.Backup != seen.backup.Name:
		return decide(fail, reasonStopped, "RedisCluster %s has spec.stopped", name)
	case seen.tooOld != "" && isChanging(cluster):
		return seen.await("%s", AgentTooOld(cluster, seen.tooOld))
	case seen.tooOld != "":
		return decide(fail, ReasonAgentTooOld, "%s", AgentTooOld(cluster, seen.tooOld))
	case cluster.Status.Backup == "":
		return seen.await("waiting for RedisCluster %s to form, or to end a move of slots", name)
	case cluster.Status.Backup != seen.backup.Name:
		return decide(wait, reasonQueued, "waiting for the backup %s", cluster.Status.Backup)
	case reason == reasonRetrying && lasted < retryPause*time.Duration(status.Attempts):
		return decide(wait, reason, "%s", message)
	}
	shards, obstacle := chooseSources(seen.pods)
	if obstacle != "" {
		return seen.await("%s", obstacle)
	}
	d := decide(attempt, reasonRunning, "storing %d shards", len(shards))
	d.shards = shards
	return d
}

func isChanging(cluster *v1alpha1.RedisCluster) bool {
	return cluster.Status.ObservedGeneration != cluster.Generation || meta.IsStatusConditionTrue(cluster.Status.Conditions, v1alpha1.ClusterProgressing)
}

// state is what the status says, and for how long it has had that reason.
func (seen observation) state() (reason, message string, lasted time.Duration) {
	if c := meta.FindStatusCondition(seen.backup.Status.Conditions, v1alpha1.BackupComplete); c != nil {
		return c.Reason, c.Message, seen.now.Sub(c.LastTransitionTime.Time)
	}
	return "", "", 0
}

// await waits for something that may never come.
func (seen observation) await(format string, args ...any) decision {
	d := decide(wait, reasonWaiting, format, args...)
	if reason, _, lasted := seen.state(); reason == reasonWaiting && lasted >= patience {
		return decide(fail, reasonTimedOut, "after %s: %s", patience, d.message)
	}
	return d
}

// chooseSources prefers replicas, which spares the primaries a fork. Whether one is close enough behind its
// primary is found out later, and the primary is the last resort.
func chooseSources(pods []*step.Pod) (shards []backup.Shard, obstacle string) {
	var served step.Slots
	for _, pod := range pods {
		switch n := pod.Node; {
		case n == nil:
			continue
		case n.HasOpenSlots() || n.Task != step.NoTask || n.Slots.Overlaps(served):
			return nil, fmt.Sprintf("waiting for the slots of %s to settle", pod.Name)
		case len(n.Slots) == 0:
			continue
		case pod.Terminating:
			return nil, fmt.Sprintf("waiting for the primary %s, which is stopping", pod.Name)
		}
		served = served.Plus(pod.Node.Slots)
		replicas := slices.DeleteFunc(slices.Clone(pods), func(r *step.Pod) bool { return !r.Follows(pod) || r.Terminating })
		shards = append(shards, backup.Shard{Primary: pod, Sources: append(replicas, pod)})
	}
	if missing := step.AllSlots().Minus(served); len(missing) > 0 {
		return nil, fmt.Sprintf("waiting for slots %s to be served", missing)
	}
	slices.SortStableFunc(shards, func(a, b backup.Shard) int { return cmp.Compare(a.Primary.Shard, b.Primary.Shard) })
	return shards, ""
}

// Turn names the backup that the cluster should hold still for, if any: the one that has its turn, until that
// is finished, and else the oldest that waits.
func Turn(cluster *v1alpha1.RedisCluster, backups []v1alpha1.RedisBackup) string {
	turn := ""
	for _, b := range backupsOf(cluster, backups) {
		switch {
		case b.Status.FinishedAt != nil:
		case b.Name == cluster.Status.Backup:
			return b.Name
		case !cluster.Spec.Stopped:
			turn = b.Name
		}
	}
	return turn
}

// backupsOf returns the cluster's backups, newest first.
func backupsOf(cluster *v1alpha1.RedisCluster, backups []v1alpha1.RedisBackup) (own []*v1alpha1.RedisBackup) {
	for i := range backups {
		if b := &backups[i]; b.Namespace == cluster.Namespace && b.Spec.ClusterRef.Name == cluster.Name && b.DeletionTimestamp == nil {
			own = append(own, b)
		}
	}
	slices.SortFunc(own, func(a, b *v1alpha1.RedisBackup) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(b.Name, a.Name))
	})
	return own
}
