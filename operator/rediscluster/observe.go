package rediscluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

const (
	// secondLook is the pause before slots that were served are taken to be unserved.
	secondLook = 200 * time.Millisecond
	// schedulingTime is how long a pod may be unschedulable while its volume is being made.
	schedulingTime = 10 * time.Second
)

// objects are a cluster's, as Kubernetes has them.
type objects struct {
	sets map[int]*appsv1.StatefulSet
	// pods and claims are by the name of the pod.
	pods   map[string]*corev1.Pod
	claims map[string]*corev1.PersistentVolumeClaim
	// leaving is set if a StatefulSet has just been deleted, and still has its name.
	leaving bool
}

func (p *pass) listObjects(ctx context.Context) error {
	var (
		sets   appsv1.StatefulSetList
		pods   corev1.PodList
		claims corev1.PersistentVolumeClaimList
	)
	for _, list := range []client.ObjectList{&sets, &pods, &claims} {
		if err := p.live.List(ctx, list, client.InNamespace(p.cluster.Namespace), client.MatchingLabels(selector(p.cluster))); err != nil {
			return err
		}
	}
	p.objects = objects{sets: map[int]*appsv1.StatefulSet{}, pods: map[string]*corev1.Pod{}, claims: map[string]*corev1.PersistentVolumeClaim{}}
	for i := range sets.Items {
		set := &sets.Items[i]
		if shard, _, ok := p.parsePodName(set.Name + "-0"); ok && set.DeletionTimestamp == nil && p.checkOwner(set) == nil {
			p.sets[shard] = set
		}
		p.leaving = p.leaving || set.DeletionTimestamp != nil && p.now.Sub(set.DeletionTimestamp.Time) < longTime
	}
	for i := range pods.Items {
		if _, _, ok := p.parsePodName(pods.Items[i].Name); ok {
			p.pods[pods.Items[i].Name] = &pods.Items[i]
		}
	}
	for i := range claims.Items {
		pod := strings.TrimPrefix(claims.Items[i].Name, dataVolume+"-")
		if _, _, ok := p.parsePodName(pod); ok {
			p.claims[pod] = &claims.Items[i]
		}
	}
	p.pinAgentImage()
	return nil
}

// parsePodName fails for a pod that only carries the cluster's label.
func (p *pass) parsePodName(pod string) (shard, ordinal int, ok bool) {
	parts := strings.Split(pod, "-")
	if len(parts) < 2 {
		return 0, 0, false
	}
	shard, errShard := strconv.Atoi(parts[len(parts)-2])
	ordinal, errOrdinal := strconv.Atoi(parts[len(parts)-1])
	return shard, ordinal, errShard == nil && errOrdinal == nil && pod == fmt.Sprintf("%s-%d", p.cluster.ShardName(shard), ordinal)
}

// observe reads the nodes. They are not read at one instant, so slots that pass from one to another just then
// can seem to have no owner; a second look tells that from an outage.
func (p *pass) observe(ctx context.Context) (err error) {
	if p.network, err = node.NewNetwork(p.cluster.NodesHost(), v1alpha1.NodePort, v1alpha1.NodeAgentPort, *p.secret.settings); err != nil {
		return err
	}
	if err := p.look(ctx); err != nil {
		return err
	}
	if meta.IsStatusConditionTrue(p.saved.Conditions, v1alpha1.ClusterAvailable) && len(step.Summarize(p.seen).Gaps) > 0 {
		time.Sleep(secondLook)
		return p.look(ctx)
	}
	return nil
}

func (p *pass) look(ctx context.Context) error {
	shards := map[int]*step.Shard{}
	shardAt := func(index int) *step.Shard {
		if shards[index] == nil {
			shards[index] = &step.Shard{Index: index}
		}
		return shards[index]
	}
	for index, set := range p.sets {
		shardAt(index).Size = int(*set.Spec.Replicas)
	}
	for name, claim := range p.claims {
		if index, ordinal, _ := p.parsePodName(name); claim.DeletionTimestamp == nil && !p.cluster.Spec.Storage.Ephemeral {
			shardAt(index).Volumes = max(shardAt(index).Volumes, ordinal+1)
		}
	}
	var pods []*step.Pod
	for _, name := range slices.Sorted(maps.Keys(p.pods)) {
		pod, err := p.describe(ctx, p.pods[name])
		if err != nil {
			return err
		}
		shard := shardAt(pod.Shard)
		pod.Terminating = pod.Terminating || pod.Ordinal >= shard.Size
		shard.Pods, pods = append(shard.Pods, pod), append(pods, pod)
	}
	p.readNodes(ctx, pods)

	p.seen = step.Observation{Formed: p.saved.Formed, AtomicRefused: p.saved.AtomicMigrationRefused != ""}
	for _, index := range slices.Sorted(maps.Keys(shards)) {
		p.seen.Shards = append(p.seen.Shards, *shards[index])
	}
	if since := outageStart(p.saved); !since.IsZero() {
		p.seen.DownFor = p.now.Sub(since)
	}
	return errors.Join(p.recallMove(pods), p.network.FindImports(ctx, pods), p.network.FindKeySlots(ctx, pods))
}

func (p *pass) readNodes(ctx context.Context, pods []*step.Pod) {
	reports, silences := make([]*node.Report, len(pods)), make([]error, len(pods))
	var wg sync.WaitGroup
	for i, pod := range pods {
		if pod.IP != "" {
			wg.Go(func() { reports[i], silences[i] = p.network.Observe(ctx, pod) })
		}
	}
	wg.Wait()
	p.reports, p.silences = map[string]*node.Report{}, map[string]error{}
	for i, pod := range pods {
		p.silences[pod.Name] = silences[i]
		if report := reports[i]; report != nil {
			p.reports[pod.Name] = report
			pod.Saves = report.Saves
			pod.SettingsPending = report.Revision != p.secret.revision
			pod.Outdated = pod.Outdated || !pod.SettingsPending && len(report.NeedRestart) > 0
		}
	}
}

// recallMove hands package step the legacy move in status, unless its target has all of its slots.
func (p *pass) recallMove(pods []*step.Pod) error {
	move := p.saved.Move
	if move == nil || move.Method != methodLegacy {
		return nil
	}
	slots, err := step.ParseSlots(move.Slots)
	if !slices.ContainsFunc(pods, func(pod *step.Pod) bool {
		return pod.Shard == int(move.To) && pod.Node != nil && pod.Node.Slots.Covers(slots)
	}) {
		p.seen.Unfinished = &step.Batch{To: int(move.To), Slots: slots}
	}
	return err
}

// describe gives what Kubernetes knows of a pod.
func (p *pass) describe(ctx context.Context, pod *corev1.Pod) (*step.Pod, error) {
	shard, ordinal, _ := p.parsePodName(pod.Name)
	out := &step.Pod{
		Name: pod.Name, Shard: shard, Ordinal: ordinal, IP: pod.Status.PodIP, Host: pod.Spec.NodeName,
		Terminating: pod.DeletionTimestamp != nil,
	}
	if set := p.sets[shard]; set != nil {
		want := set.Spec.Template.Annotations
		out.Outdated = pod.Annotations[annotationTemplate] != want[annotationTemplate] ||
			want[annotationRestarted] != "" && pod.Annotations[annotationRestarted] != want[annotationRestarted]
	}
	if claim := p.claims[pod.Name]; claim != nil {
		out.HasVolume, out.LosesVolume = claim.Spec.VolumeName != "", claim.DeletionTimestamp != nil
		// A claim that is being deleted goes with its pod, so the pod must be replaced before it is relied on.
		out.Outdated = out.Outdated || out.LosesVolume
	}
	if out.Host != "" {
		var host corev1.Node
		if err := p.client.Get(ctx, client.ObjectKey{Name: out.Host}, &host); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		out.Zone, out.Cordoned = host.Labels[corev1.LabelTopologyZone], host.Spec.Unschedulable
	}
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Type == corev1.PodReady:
			out.Ready = condition.Status == corev1.ConditionTrue
		case condition.Reason == corev1.PodReasonUnschedulable && p.now.Sub(condition.LastTransitionTime.Time) > schedulingTime:
			out.Problem = condition.Message
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if container.Name == serverContainer && container.State.Running != nil {
			out.Phase = step.Silent
		}
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing" {
			out.Problem = waiting.Reason + ": " + waiting.Message
		}
	}
	return out, nil
}

// outageStart is when slots were first seen unserved, or zero if all were served.
func outageStart(status *v1alpha1.RedisClusterStatus) time.Time {
	if available := meta.FindStatusCondition(status.Conditions, v1alpha1.ClusterAvailable); available != nil && available.Status == metav1.ConditionFalse {
		return available.LastTransitionTime.Time
	}
	return time.Time{}
}
