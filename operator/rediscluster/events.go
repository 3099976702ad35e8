package rediscluster

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/step"
)

// event needs an action of its own for each message between two writes of the status. The recorder takes
// events that differ only in their message for repeats, and drops all but the first message.
func (p *pass) event(kind, reason, action, message string) {
	p.events.Eventf(p.cluster, nil, kind, reason, action, "%s", owner.Note(message))
}

// expectedOutages are the reasons for which a cluster that is not Available gives no warning.
var expectedOutages = []string{reasonForming, reasonRestoring, step.ReasonStopping, step.ReasonStopped}

// announceConditions tells of those that differ from the saved status.
func (p *pass) announceConditions() {
	for kind, bad := range map[string]metav1.ConditionStatus{
		v1alpha1.ClusterAvailable: metav1.ConditionFalse, v1alpha1.ClusterDegraded: metav1.ConditionTrue, v1alpha1.ClusterReady: "",
		v1alpha1.ClusterVolumeNearlyFull: metav1.ConditionTrue,
	} {
		before, after := meta.FindStatusCondition(p.saved.Conditions, kind), meta.FindStatusCondition(p.cluster.Status.Conditions, kind)
		switch {
		case before != nil && before.Status == after.Status && before.Reason == after.Reason:
		case after.Status == bad && !slices.Contains(expectedOutages, after.Reason):
			p.event(corev1.EventTypeWarning, after.Reason, kind, after.Message)
		case after.Status == metav1.ConditionTrue:
			p.event(corev1.EventTypeNormal, after.Reason, kind, after.Message)
		}
	}
}

// announceShards tells of what the nodes and their agents did by themselves, since they cannot call Kubernetes.
func (p *pass) announceShards() {
	for _, after := range p.cluster.Status.Topology {
		before, action := p.savedShard(after.Shard), fmt.Sprint("ObserveShard", after.Shard)
		if !after.EmptiedAt.Equal(before.EmptiedAt) {
			p.event(corev1.EventTypeWarning, reasonEmptied, action,
				fmt.Sprintf("shard %d has lost its keys: its primary restarted, and no file and no replica had them", after.Shard))
		}
		if after.SlotCount == 0 || !p.saved.Formed || before.Primary != nil && before.Primary.ID == after.Primary.ID {
			continue
		}
		message := fmt.Sprintf("%s is now the primary of shard %d", after.Primary.Pod, after.Shard)
		if before.Primary != nil {
			message += ", in place of " + before.Primary.Pod
			if pod := p.pods[before.Primary.Pod]; pod != nil && pod.DeletionTimestamp != nil {
				message += ", which is stopping"
			}
		}
		p.event(corev1.EventTypeNormal, reasonNewPrimary, action, message)
	}
}

// noticeLife is how long Kubernetes keeps an event. An operator that starts tells of no older notice.
const noticeLife = time.Hour

// announceNotices tells of what the agents did about their own files and settings.
func (p *pass) announceNotices() {
	told := map[string]time.Time{}
	for pod := range p.pods {
		told[pod] = p.told[pod]
		if p.reports[pod] == nil {
			continue
		}
		for _, notice := range p.reports[pod].Notices {
			if notice.At.After(told[pod]) && p.now.Sub(notice.At) < noticeLife {
				p.event(corev1.EventTypeWarning, notice.Reason, fmt.Sprint("Observe-", pod, "-", notice.At.UnixNano()), pod+": "+notice.Message)
				told[pod] = notice.At
			}
		}
	}
	p.told = told
}
