package rediscluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/backup"
	"github.com/bitspan/bitspan/operator/redisbackup"
	"github.com/bitspan/bitspan/operator/step"
)

// A restore fills the first volume of each of the backup's shards while no server runs. The cluster then starts
// as if it had been stopped, and the usual steps attach the replicas and move the slots to spec.shards.

const (
	reasonRestoring     = "Restoring"
	reasonRestored      = "Restored"
	reasonRestoreFailed = "RestoreFailed"
	reasonHasData       = "ClusterHasData"
)

// restoring reports whether blank nodes must wait to be filled.
func (p *pass) restoring() bool { return p.cluster.RestoreStage() == v1alpha1.RestoreDownloading }

// restoredURL names the backup whose files the nodes are to start with, if any.
func (p *pass) restoredURL() string {
	if p.cluster.RestoreStage() == v1alpha1.RestoreLoading {
		return p.cluster.Status.Restore.URL
	}
	return ""
}

func restoreStep(kind step.Kind, reason, format string, args ...any) step.Step {
	return step.Step{Kind: kind, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// restore is the next step while no server may start.
func (p *pass) restore(ctx context.Context) step.Step {
	if p.cluster.Status.Restore == nil {
		p.cluster.Status.Restore = &v1alpha1.RestoreStatus{Stage: v1alpha1.RestoreDownloading}
	}
	status := p.cluster.Status.Restore
	if old := p.oldAgent(); old != "" {
		return restoreStep(step.Hold, redisbackup.ReasonAgentTooOld,
			"the agent in %s is too old to restore; delete this RedisCluster and its volumes, and make it again without spec.agentImage", old)
	}
	// A pod that an earlier cluster has left says nothing yet: its volume may go with it.
	leftover := ""
	for _, name := range slices.Sorted(maps.Keys(p.reports)) {
		if p.reports[name].AwaitsRestore {
			continue
		}
		shard, _, _ := p.parsePodName(name)
		if pod, set := p.pods[name], p.sets[shard]; set == nil || !metav1.IsControlledBy(pod, set) || pod.DeletionTimestamp != nil {
			leftover = name
		} else {
			p.cluster.Status.Restore = &v1alpha1.RestoreStatus{Stage: v1alpha1.RestoreRefused}
			return restoreStep(step.Wait, reasonHasData, "the volume of %s is not empty", name)
		}
	}
	want := p.wanted()
	want.Shards = max(want.Shards, int(status.Shards))
	if next := step.BeforeRestore(want, p.seen); next.Kind != step.Done {
		return next
	} else if leftover != "" {
		return restoreStep(step.Wait, reasonRestoring, "waiting for %s, a pod of an earlier cluster, to end", leftover)
	} else if p.cluster.Spec.Paused {
		return restoreStep(step.Wait, reasonRestoring, "downloading %s", p.cluster.Spec.Restore.From.URL)
	}
	next, err := p.fillVolumes(ctx, status)
	if errors.Is(err, backup.ErrNotYet) {
		return restoreStep(step.Wait, reasonRestoring, "%v", err)
	} else if err != nil {
		return restoreStep(step.Hold, reasonRestoreFailed, "%v", err)
	}
	return next
}

// fillVolumes asks each agent for its file, which it fetches only once, and moves on when all have theirs.
func (p *pass) fillVolumes(ctx context.Context, status *v1alpha1.RestoreStatus) (step.Step, error) {
	first := map[int]*step.Pod{}
	for _, shard := range p.seen.Shards {
		if i := slices.IndexFunc(shard.Pods, func(pod *step.Pod) bool { return pod.Ordinal == 0 }); i >= 0 {
			first[shard.Index] = shard.Pods[i]
		}
	}
	agents, folder, err := redisbackup.Reach(ctx, p.live, p.cluster, p.cluster.Spec.Restore.From)
	if err != nil {
		return step.Step{}, err
	}
	manifest, err := agents.ReadManifest(ctx, first[0], folder)
	if err != nil {
		return step.Step{}, err
	}
	files := manifest.GetFiles()
	if len(files) > v1alpha1.MaxShards {
		return step.Step{}, fmt.Errorf("the backup has %d shards, and a cluster at most %d", len(files), v1alpha1.MaxShards)
	}
	status.URL, status.TakenAt = folder.GetUrl(), new(metav1.NewTime(manifest.GetTakenAt().AsTime()).Rfc3339Copy())
	if int(status.Shards) != len(files) {
		status.Shards = int32(len(files))
		return restoreStep(step.Wait, reasonRestoring, "making pods for the backup's %d shards", len(files)), nil
	}
	done := 0
	var failure error
	for shard, file := range files {
		state, err := agents.Restore(ctx, first[shard], folder, file)
		switch {
		case err != nil:
			return step.Step{}, err
		case state.GetDone():
			done++
		case state.GetFailure() != "" && failure == nil:
			failure = fmt.Errorf("%s: %s", first[shard].Name, state.GetFailure())
		}
	}
	if done == len(files) {
		var proxies corev1.PodList
		if err := p.live.List(ctx, &proxies, client.InNamespace(p.cluster.Namespace),
			client.MatchingLabels{v1alpha1.LabelClientOf: p.cluster.Name}, client.HasLabels{v1alpha1.LabelProxy}); err != nil {
			return step.Step{}, err
		}
		for i := range proxies.Items {
			if pod := &proxies.Items[i]; pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded {
				return restoreStep(step.Wait, reasonRestoring, "waiting for the proxy %s to stop", pod.Name), nil
			}
		}
		// From here on, slots that no node has count as lost, and are never given out empty.
		status.Stage, p.cluster.Status.Formed = v1alpha1.RestoreLoading, true
	}
	return restoreStep(step.Wait, reasonRestoring, "%d of %d files are downloaded and checked", done, len(files)), failure
}

// reportRestore follows the restore to its end, and keeps a request that was not met from passing for done.
func (p *pass) reportRestore(next step.Step, gaps []step.Gap) {
	spec, status := p.cluster.Spec.Restore, &p.cluster.Status
	if p.cluster.RestoreStage() == v1alpha1.RestoreLoading && p.saved.Formed && !p.cluster.Spec.Stopped {
		if len(gaps) == 0 && step.AllKnowEverySlot(p.seen) {
			status.Restore.Stage = v1alpha1.RestoreDone
		} else if len(gaps) > 0 && gaps[0].Lost {
			status.Restore.Stage = v1alpha1.RestoreLost
		}
	}
	const again = "delete the RedisCluster and its volumes, and make it again"
	var why note
	switch stage := p.cluster.RestoreStage(); {
	case stage == "" || spec == nil && (stage == v1alpha1.RestoreRefused || stage == v1alpha1.RestoreLost):
		status.Restore = nil
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ClusterRestored)
		return
	case stage == v1alpha1.RestoreDownloading:
		why = note{next.Reason, next.Message}
	case stage == v1alpha1.RestoreLoading:
		why = note{reasonRestoring, "the servers are loading " + status.Restore.URL}
	case stage == v1alpha1.RestoreLost:
		why = note{reasonRestoreFailed, "a volume was lost before its server had started; " + again}
		p.problems = append(p.problems, why)
	case stage == v1alpha1.RestoreRefused || spec != nil && spec.From.URL != status.Restore.URL:
		why = note{reasonHasData, "a restore never overwrites data, and this cluster's volumes have some; remove spec.restore to keep that data, or " + again}
		p.problems = append(p.problems, why)
	default:
		why = note{reasonRestored, "the cluster started from " + status.Restore.URL}
	}
	p.setCondition(v1alpha1.ClusterRestored, why.reason == reasonRestored, why)
}
