//go:build kube

package kube

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/step"
)

// Parts of scripts that run in a pod. A frozen server keeps its agent from mending the files before the kill.
const (
	freeze = "kill -STOP $(pidof redis-server valkey-server); "
	kill   = "kill -KILL $(pidof redis-server valkey-server); "
	// corruptLog overwrites the middle of the file that the server appends to.
	corruptLog = `log=$(ls -t /data/appendonlydir/*.incr.aof | head -1); ` +
		`yes garbage | head -c 200 | dd of=$log bs=1 seek=$(($(wc -c <$log) / 2)) conv=notrunc; `
)

func (r rig) awaitEvent(text string) {
	r.T.Helper()
	r.AwaitEvent("rediscluster/"+store, text)
}

// neverDegraded checks that a fault needs no person. The events keep a Degraded that has ended.
func (r rig) neverDegraded(fault func()) {
	r.T.Helper()
	degraded := func() string {
		return r.Kubectl("get", "events", "--output=jsonpath={.items[?(@.action==\"Degraded\")].metadata.name}")
	}
	before := degraded()
	fault()
	if degraded() != before {
		r.T.Errorf("it was Degraded:\n%s", r.Kubectl("events", "--for=rediscluster/"+store, "--types=Warning"))
	}
}

func staleReplicasWithEmptiedTablesClaimNothing(r rig) {
	var replicas []corev1.Pod
	for index := range 3 {
		_, replica := r.shard(index)
		replicas = append(replicas, replica)
	}
	r.outage(func() {
		for _, replica := range replicas {
			r.shell(replica, freeze)
		}
		r.holds(15*time.Second, func() error { r.awaitWrites(); return nil })
		r.shell(replicas[0], ": >/data/nodes.conf; "+kill)
		r.shell(replicas[1], ": >/data/nodes.conf; "+kill)
		// This one also loses all that its agent keeps, as if an older agent had run it.
		r.shell(replicas[2], ": >/data/nodes.conf; rm -r /data/bitspan-*; "+kill)
		r.awaitEvent(replicas[0].Name + ": nodes.conf was missing or damaged, and has been written again")
		r.awaitEvent(replicas[2].Name + ": nodes.conf is missing or damaged; the node joins as a new one")
	})
}

// volumeOf returns the folder of a pod's volume on this machine.
func (r rig) volumeOf(pod corev1.Pod) string {
	var claim corev1.PersistentVolumeClaim
	r.Get("data-"+pod.Name, &claim)
	return filepath.Join(filepath.Dir(r.kubeconfig), pod.Spec.NodeName, "lib/volumes", claim.Spec.VolumeName)
}

func (r rig) awaitNoNodePods() {
	r.T.Helper()
	r.Eventually(Patience, func() error {
		if left := r.Kubectl("get", "pods", "--output=name", "--selector="+v1alpha1.LabelCluster); left != "" {
			return fmt.Errorf("still there: %s", left)
		}
		return nil
	})
}

func cutLogYieldsToCompleteReplica(keepRecord bool) func(rig) {
	return func(r rig) { cutLog(r, keepRecord) }
}

func cutLog(r rig, keepRecord bool) {
	r.planned(func() {})
	primary, replica := r.shard(0)
	volumes := map[string]string{primary.Name: r.volumeOf(primary), replica.Name: r.volumeOf(replica)}
	r.StopOperator(store)
	r.Kubectl("scale", "statefulsets", "--all", "--replicas=0")
	r.awaitNoNodePods()

	cut := ""
	for name, volume := range volumes {
		// The primary may have handed over as they stopped.
		if table, _ := os.ReadFile(filepath.Join(volume, "nodes.conf")); strings.Contains(string(table), "myself,master") {
			logs, _ := filepath.Glob(filepath.Join(volume, "appendonlydir/*.incr.aof"))
			log, err := os.Stat(logs[len(logs)-1])
			r.Check(err)
			r.Check(os.Truncate(logs[len(logs)-1], log.Size()/2))
			cut = name
			if !keepRecord {
				r.Check(os.Truncate(filepath.Join(volume, "bitspan-record"), 0))
			}
		}
	}
	r.StartOperator(store)
	if keepRecord {
		r.awaitEvent(cut + ": the log has lost")
	} else {
		r.awaitEvent(cut + ": the log in /data/appendonlydir lacks the last writes")
	}
	r.settle()
	r.outage(func() {})
}

func corruptFilesAreSetAside(r rig) {
	r.planned(func() {}) // so that each log has a middle
	primary, _ := r.shard(1)
	_, replica := r.shard(2)
	_, other := r.shard(0)
	r.neverDegraded(func() {
		r.crash(func() {
			r.shell(primary, freeze+corruptLog+kill)
			r.shell(replica, freeze+corruptLog+"truncate -s 150 /data/nodes.conf; "+kill)
			r.shell(other, freeze+"head -c 900 /dev/urandom >/data/nodes.conf; "+kill)
		}, func() {
			r.awaitEvent(primary.Name + ": the server cannot load /data/appendonlydir/appendonly.aof.")
			r.awaitEvent(replica.Name + ": the server cannot load /data/appendonlydir/appendonly.aof.")
		})
	})
	r.shell(primary, "grep -q garbage /data/bitspan-set-aside/*/appendonlydir/*")
}

func changedSettingIsPutBack(r rig) {
	r.planned(func() {
		start := time.Now()
		r.Check(r.Redis(store).ConfigSet(r.T.Context(), "appendonly", "no").Err())
		r.awaitSetting("appendonly", "yes")
		if took := time.Since(start); took > 10*time.Second {
			r.T.Errorf("that took %s", took)
		}
	})
	primary, _ := r.shard(0)
	r.awaitEvent(primary.Name + ": put back the setting appendonly")
}

func refusesMaxMemoryAboveLimit(r rig) {
	r.patch(`{"config":{"maxmemory":"2gb"}}`)
	if message := r.awaitReason(v1alpha1.ClusterDegraded, "SettingRejected").Message; !strings.Contains(message, "above the memory limit of 1Gi") {
		r.T.Errorf("the message is %s", message)
	}
	r.awaitSetting("maxmemory", fmt.Sprint((1<<30)*70/100))
	r.patch(`{"config":null}`)
	r.settle()
}

func sizeThatTookNoEffectIsTakenBack(r rig) {
	r.patch(`{"storage":{"size":"500Gi"}}`)
	r.awaitReason(v1alpha1.ClusterDegraded, "VolumeNotExpandable")
	_, err := r.TryKubectl("", "patch", "rediscluster/"+store, "--type=merge", "--patch", `{"spec":{"storage":{"size":"3Gi"}}}`)
	if err == nil || !strings.Contains(err.Error(), "size cannot shrink") {
		r.T.Errorf("a size below that of the volumes gave %v", err)
	}
	r.patch(`{"storage":{"size":"4Gi"}}`)
	r.settle()
}

// threeQuickFailoversEndHealthy asks for each as soon as the last has ended, and for the third without a vote,
// which the nodes would refuse so soon. That one may lose the writes in flight, as a crash does.
func threeQuickFailoversEndHealthy(r rig) {
	r.crash(func() {
		for _, mode := range [][]any{nil, nil, {"takeover"}} {
			var heir corev1.Pod
			r.Eventually(Patience, func() error {
				for _, pod := range r.nodePods() {
					if _, state, err := r.read(pod); err == nil && pod.Labels[v1alpha1.LabelShard] == "0" && state.Synced {
						heir = pod
						return nil
					}
				}
				return errors.New("shard 0 has no synced replica")
			})
			if mode == nil {
				r.failOver(heir)
			} else {
				r.Check(r.node(heir).Do(r.T.Context(), append([]any{"cluster", "failover"}, mode...)...).Err())
				r.awaitNode(heir.Name, "a primary", func(n *step.Node) bool { return n.PrimaryID == "" })
			}
		}
	}, func() {})
	if conditions := r.cluster().Status.Conditions; meta.IsStatusConditionTrue(conditions, v1alpha1.ClusterDegraded) {
		r.T.Errorf("the conditions are %+v", conditions)
	}
}
