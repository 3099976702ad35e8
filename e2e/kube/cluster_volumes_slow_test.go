//go:build kube && slow

package kube

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/step"
)

// TestSlowVolumeFills first asks for a size that no volume has.
func TestSlowVolumeFills(t *testing.T) {
	t.Parallel()
	r := rig{NewNamespace(t), &ledger{}}
	values := []string{"proxy.replicas=1", "cluster.storage.storageClassName=small"}
	r.Install(store, append(values, "cluster.storage.size=1Ti")...)
	r.awaitReason(v1alpha1.ClusterDegraded, step.ReasonPodFailing)
	r.Upgrade(store, append(values, "cluster.storage.size=32Mi")...)
	r.AwaitReady(store, settleTime)

	primary, replica := r.shard(0)
	r.planned(func() {
		r.shell(primary, "dd if=/dev/zero of=/data/filler bs=1M count=28")
		if c := r.awaitReason(v1alpha1.ClusterVolumeNearlyFull, "VolumeNearlyFull"); !strings.Contains(c.Message, primary.Name) {
			t.Errorf("the condition is %+v", c)
		}
		r.awaitEvent("the volume of " + primary.Name)
	})
	r.outage(func() {
		r.shell(primary, "! cat /dev/zero >>/data/filler")
		r.awaitPrimary(replica.Name)
		r.awaitEvent(primary.Name + " cannot write to its volume; failing over to " + replica.Name)
		if c := r.awaitReason(v1alpha1.ClusterDegraded, step.ReasonVolumeFull); !strings.Contains(c.Message, primary.Name) {
			t.Errorf("the condition is %+v", c)
		}
		// The full node's server may end, and its agent then holds the start.
		r.holds(15*time.Second, func() error { r.awaitWrites(); return nil })
		if restarts := r.pod(primary.Name).Status.ContainerStatuses[0].RestartCount; restarts > 1 {
			t.Errorf("%s has restarted %d times", primary.Name, restarts)
		}
		r.Eventually(Patience, func() error {
			_, err := r.TryKubectl("", "exec", primary.Name, "--", "rm", "/data/filler")
			return err
		})
	})
	r.Await(Patience, store, &v1alpha1.RedisCluster{}, v1alpha1.ClusterVolumeNearlyFull, metav1.ConditionFalse)
}

func TestSlowOnlyCopy(t *testing.T) {
	t.Parallel()
	r := newRig(t, "cluster.replicasPerShard=0")
	r.run("EmptiedTablesLoseNothing", emptiedTablesLoseNothing)
	r.run("WritesAfterAppendonlyNoSurviveARestart", writesAfterAppendonlyNoSurvive)
	r.run("CorruptLogIsKeptAndNamed", corruptOnlyLogIsKeptAndNamed)
	r.run("DeletedResourceComesBack", deletedResourceComesBack)
	r.run("ShardThatStaysDownIsDegraded", shardThatStaysDownIsDegraded)
}

func emptiedTablesLoseNothing(r rig) {
	r.neverDegraded(func() {
		first, _ := r.shard(0)
		r.outage(func() {
			r.shell(first, freeze+": >/data/nodes.conf; rm /data/bitspan-*; "+kill)
			r.awaitEvent(first.Name + ": nodes.conf was missing or damaged, and has been written again from what")
		})
		r.outage(func() {
			pods := r.nodePods()
			for _, pod := range pods {
				r.shell(pod, freeze)
			}
			for _, pod := range pods {
				r.shell(pod, ": >/data/nodes.conf; "+kill)
			}
			for _, pod := range pods {
				r.awaitEvent(pod.Name + ": nodes.conf was missing or damaged, and has been written again from the agent's spare")
			}
		})
	})
}

func writesAfterAppendonlyNoSurvive(r rig) {
	changedSettingIsPutBack(r)
	r.outage(func() { r.Kubectl("delete", "pods", "--selector="+v1alpha1.LabelCluster) })
}

// corruptOnlyLogIsKeptAndNamed follows the cure, which drops the writes that follow the damage.
func corruptOnlyLogIsKeptAndNamed(r rig) {
	const sum = "cat /data/appendonlydir/* | md5sum"
	r.planned(func() {})
	since := time.Now()
	r.planned(func() {})
	pod, _ := r.shard(1)
	r.shell(pod, freeze+`log=$(ls -t /data/appendonlydir/*.incr.aof | head -1); `+
		`yes garbage | head -c 200 | dd of=$log bs=1 seek=$(($(wc -c <$log) - 1000)) conv=notrunc; `+sum+" >/data/sum; "+kill)
	message := r.awaitReason(v1alpha1.ClusterDegraded, step.ReasonFilesDamaged).Message
	const fix = "redis-check-aof --fix /data/appendonlydir/appendonly.aof.manifest"
	if !strings.Contains(message, ".incr.aof") || !strings.Contains(message, fix) {
		r.T.Errorf("the message is %s", message)
	}
	r.shell(pod, `[ "$(`+sum+`)" = "$(cat /data/sum)" ]; echo y | `+fix+"; rm /data/bitspan-record")
	r.Kubectl("delete", "pod/"+pod.Name)
	r.settle()
	r.writing(func() {})
	r.audit(func(e entry) bool { return e.at.After(since) })
}

func deletedResourceComesBack(r rig) {
	r.planned(func() {})
	manifest := r.Helm("get", "manifest", store)
	r.Kubectl("delete", "rediscluster/"+store)
	r.awaitNoNodePods()
	r.Apply(manifest)
	r.AwaitReady(store, settleTime)
	r.outage(func() {})
}

// shardThatStaysDownIsDegraded freezes a server, which gives neither Kubernetes nor its agent a reason to tell.
func shardThatStaysDownIsDegraded(r rig) {
	pod, _ := r.shard(2)
	r.outage(func() {
		r.shell(pod, freeze)
		if c := r.awaitReason(v1alpha1.ClusterDegraded, "ShardDown"); !strings.Contains(c.Message, pod.Name) {
			r.T.Errorf("the condition is %+v", c)
		}
		r.shell(pod, "kill -CONT $(pidof redis-server)")
	})
}

func cpuRequestAloneKeepsMemoryLimit(r rig) {
	r.rolls(`{"resources":{"requests":{"cpu":"120m"}}}`, func() {})
	r.awaitSetting("maxmemory", fmt.Sprint((1<<30)*70/100))
	for _, pod := range r.nodePods() {
		if have := serverOf(pod).Resources; have.Limits.Memory().String() != "1Gi" || have.Requests.Cpu().String() != "120m" {
			r.T.Errorf("%s has %v", pod.Name, have)
		}
	}
}

func rolloutRestartRollsShard(r rig) {
	before := r.nodePods()
	replaced := func(pod corev1.Pod) bool {
		uid, _ := r.TryKubectl("", "get", "pod/"+pod.Name, "--output=jsonpath={.metadata.uid}")
		return uid != string(pod.UID)
	}
	primary, _ := r.shard(1)
	r.planned(func() {
		r.Kubectl("rollout", "restart", "statefulset/"+store+"-shard-1")
		r.Eventually(settleTime, func() error {
			if !replaced(primary) {
				return errors.New("the primary has not been replaced")
			}
			return nil
		})
	})
	for _, pod := range before {
		if replaced(pod) != (pod.Labels[v1alpha1.LabelShard] == "1") {
			r.T.Errorf("%s was replaced: %t", pod.Name, replaced(pod))
		}
	}
}
