package rediscluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/step"
)

// Reasons beside those of steps.
const (
	reasonServing          = "AllSlotsServed"
	reasonForming          = "Forming"
	reasonHealthy          = "Healthy"
	reasonPaused           = "Paused"
	reasonApplyingSettings = "ApplyingSettings"
	reasonRotating         = "Rotating"
	reasonResizing         = "ResizingVolumes"
	reasonNotExpandable    = "VolumeNotExpandable"
	reasonRejected         = "SettingRejected"
	reasonBadSecret        = "SecretUnusable"
	reasonRefused          = step.ReasonRefused
	reasonStepFailing      = "StepFailing"
	reasonKeyConflict      = "KeyConflict"
	reasonNewPrimary       = "NewPrimary"
	reasonEmptied          = "RestartedEmpty"
	reasonShardDown        = "ShardDown"
	reasonAtomicRefused    = "AtomicMigrationRefused"
	reasonNearlyFull       = "VolumeNearlyFull"
	reasonRoom             = "VolumesHaveRoom"
)

const (
	methodAtomic = "Atomic"
	methodLegacy = "Legacy"
)

// report writes the status, before the step is taken: it is the only record of a legacy move that survives
// failovers, and its write fails if the spec has changed since it was read.
func (p *pass) report(ctx context.Context, next step.Step) error {
	status := &p.cluster.Status
	summary := step.Summarize(p.seen)
	status.ObservedGeneration = p.cluster.Generation
	status.Selector = labels.FormatLabels(selector(p.cluster))
	status.Formed = status.Formed || len(summary.Gaps) == 0
	p.reportTopology(summary)
	if !p.reportStopped(next) {
		p.reportGaps(summary.Gaps)
	}
	p.reportRestore(next, summary.Gaps)
	p.reportMove(next)
	p.reportVolumes()
	p.reportProgress(next)
	return p.saveStatus(ctx)
}

func (p *pass) saveStatus(ctx context.Context) error {
	if equality.Semantic.DeepEqual(p.saved, &p.cluster.Status) {
		return nil
	}
	if err := p.client.Status().Update(ctx, p.cluster); err != nil {
		return err
	}
	p.announceConditions()
	p.announceShards()
	p.saved = p.cluster.Status.DeepCopy()
	return nil
}

func (p *pass) reportTopology(summary step.Summary) {
	status := &p.cluster.Status
	status.Shards, status.Topology = 0, nil
	healthy, all := 0, 0
	for _, shard := range p.seen.Shards {
		out := v1alpha1.ShardStatus{Shard: int32(shard.Index), EmptiedAt: p.emptiedAt(shard)}
		primary := summary.Primaries[shard.Index]
		if primary != nil {
			out.Primary = new(nodeStatus(primary))
			out.Slots, out.SlotCount = primary.Node.Slots.String(), int32(primary.Node.Slots.Count())
			healthy++
		}
		for _, pod := range shard.Pods {
			if pod.Node == nil || pod.Node.PrimaryID == "" {
				continue
			}
			replica := v1alpha1.ReplicaStatus{NodeStatus: nodeStatus(pod)}
			if primary != nil && pod.Follows(primary) {
				// Acknowledgements come once a second, so 0 and 1 mean the same.
				replica.Synced, replica.LagSeconds = true, int32(max(0, primary.Node.Lag[pod.IP]-1))
				healthy++
			}
			out.Replicas = append(out.Replicas, replica)
		}
		if out.SlotCount > 0 {
			status.Shards++
		}
		all += max(shard.Size, len(shard.Pods))
		status.Topology = append(status.Topology, out)
	}
	status.ReadyNodes = fmt.Sprintf("%d/%d", healthy, all)
}

// savedShard is empty for a shard that the saved status lacks.
func (p *pass) savedShard(index int32) v1alpha1.ShardStatus {
	if i := slices.IndexFunc(p.saved.Topology, func(s v1alpha1.ShardStatus) bool { return s.Shard == index }); i >= 0 {
		return p.saved.Topology[i]
	}
	return v1alpha1.ShardStatus{}
}

// emptiedAt keeps the saved time, since an agent forgets its own when it restarts.
func (p *pass) emptiedAt(shard step.Shard) *metav1.Time {
	last := p.savedShard(int32(shard.Index)).EmptiedAt
	for _, pod := range shard.Pods {
		if report := p.reports[pod.Name]; report != nil && !report.EmptiedAt.IsZero() {
			if at := metav1.NewTime(report.EmptiedAt).Rfc3339Copy(); last == nil || last.Before(&at) {
				last = &at
			}
		}
	}
	return last
}

func nodeStatus(pod *step.Pod) v1alpha1.NodeStatus {
	return v1alpha1.NodeStatus{Pod: pod.Name, ID: pod.ID, Zone: pod.Zone}
}

func (p *pass) reportGaps(gaps []step.Gap) {
	status := &p.cluster.Status
	var unserved step.Slots
	reason := step.ReasonPrimaryDown
	for _, gap := range gaps {
		unserved = unserved.Plus(gap.Slots)
		if gap.Lost {
			reason = step.ReasonSlotsLost
		}
	}
	switch {
	case len(gaps) == 0:
		p.setCondition(v1alpha1.ClusterAvailable, true, note{reasonServing, "every slot is served"})
	case p.cluster.IsBeingRestored() && reason != step.ReasonSlotsLost:
		p.setCondition(v1alpha1.ClusterAvailable, false, note{reasonRestoring, "the backup is not loaded yet"})
		gaps = nil
	case !status.Formed && reason != step.ReasonSlotsLost:
		p.setCondition(v1alpha1.ClusterAvailable, false, note{reasonForming, "not every slot is served yet"})
	default:
		p.setCondition(v1alpha1.ClusterAvailable, false, note{reason, fmt.Sprintf("slots %s are not served", unserved)})
	}
	status.UnservedSlots = nil
	for _, gap := range gaps {
		if status.Formed || gap.Owner != step.Unowned {
			status.UnservedSlots = append(status.UnservedSlots, v1alpha1.UnservedSlots{ID: gapID(status, gap), Slots: gap.Slots.String(), Lost: gap.Lost})
		}
	}
}

// gapID names an owner in one outage, so that consent to one loss is no consent to the next.
func gapID(status *v1alpha1.RedisClusterStatus, gap step.Gap) string {
	return fmt.Sprintf("%.8s-%d", gap.Owner, outageStart(status).Unix())
}

func (p *pass) reportMove(next step.Step) {
	status := &p.cluster.Status
	if next.Kind == step.Done {
		status.AtomicMigrationRefused = "" // the next image may allow it
	}
	switch {
	case p.seen.Unfinished != nil: // stays until its target has every slot of it
	case next.Kind == step.Move && !p.cluster.Spec.Paused:
		status.Move = &v1alpha1.SlotMove{
			From: int32(next.Pod.Shard), To: int32(next.Target.Shard), Slots: next.Slots.String(),
			Method: methodLegacy, Remaining: int32(next.Remaining),
		}
		if next.Atomic {
			status.Move.Method = methodAtomic
		}
	case next.Reason != step.ReasonMovingSlots && next.Reason != step.ReasonSettling:
		status.Move = nil
	}
}

func (p *pass) reportProgress(next step.Step) {
	now := note{next.Reason, next.Message}
	if next.Kind == step.Wait || next.Kind == step.Hold {
		now.message += p.explainSilence(next)
	}
	problems := p.problems
	if p.failure != nil && p.now.Sub(p.failingSince) > longTime {
		problems = append([]note{{reasonStepFailing, p.failure.Error()}}, problems...)
	}
	if p.isDownForLong() {
		problems = append(slices.Clip(problems), note{reasonShardDown, "slots have long gone unserved: " + now.message})
	}
	working := true
	switch {
	case next.Kind == step.Hold:
		problems, working = append([]note{now}, problems...), false
	case next.Kind == step.Done && len(p.pending) > 0:
		now = p.pending[0]
	case (next.Kind == step.Done || p.secret.settings == nil) && len(problems) > 0:
		now, working = problems[0], false
	case next.Kind == step.Done:
		working = false
	}
	ready := !working && len(problems) == 0 && !p.cluster.Spec.Stopped
	if p.cluster.Spec.Paused && (ready || working) {
		if working {
			now = note{reasonPaused, "spec.paused is set; next would be: " + now.message}
		}
		p.setCondition(v1alpha1.ClusterProgressing, false, note{reasonPaused, "spec.paused is set"})
	} else {
		p.setCondition(v1alpha1.ClusterProgressing, working, now)
	}
	p.setCondition(v1alpha1.ClusterReady, ready, now)
	if len(problems) > 0 {
		p.setCondition(v1alpha1.ClusterDegraded, true, problems[0])
	} else {
		p.setCondition(v1alpha1.ClusterDegraded, false, note{reasonHealthy, "nothing needs a person"})
	}
}

func (p *pass) isDownForLong() bool {
	status := &p.cluster.Status
	since, limit := outageStart(status), outageTime
	if !status.Formed && len(status.UnservedSlots) == 0 {
		limit = formingTime
	}
	return !since.IsZero() && p.now.Sub(since) >= limit && !p.cluster.Spec.Stopped && !p.cluster.IsBeingRestored()
}

// explainSilence adds, to a wait for pods, what keeps the first of them from answering.
func (p *pass) explainSilence(next step.Step) string {
	if next.Reason != step.ReasonWaitingForPods && next.Reason != step.ReasonPrimaryDown {
		return ""
	}
	for _, shard := range p.seen.Shards {
		for _, pod := range shard.Pods {
			if pod.Node == nil && pod.Problem != "" {
				return fmt.Sprintf(" (%s: %s)", pod.Name, pod.Problem)
			} else if err := p.silences[pod.Name]; err != nil && pod.Phase != step.Stopped {
				// The end of a network error is its cause; its start names ports that change at each attempt.
				text := err.Error()
				return fmt.Sprintf(" (%s: %s)", pod.Name, strings.TrimSpace(text[strings.LastIndex(text, ": ")+1:]))
			}
		}
	}
	return ""
}

func (p *pass) setCondition(kind string, holds bool, why note) {
	owner.SetCondition(&p.cluster.Status.Conditions, p.cluster.Generation, kind, holds, why.reason, why.message)
}
