//go:build kube

package kube

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/step"
	"github.com/bitspan/bitspan/slotmap"
)

// killsPrimary runs a script that ends a shard's primary, with the operator stopped until the shard has healed.
func (r rig) killsPrimary(shard int, script string) {
	primary, replica := r.shard(shard)
	r.StopOperator(store)
	r.crash(func() { r.harm(primary, script) }, func() {
		r.awaitPrimary(replica.Name)
		r.awaitNode(primary.Name, "back, without its slots", func(n *step.Node) bool { return len(n.Slots) == 0 })
		r.StartOperator(store)
	})
	if now := r.pod(primary.Name); now.UID != primary.UID || now.Status.PodIP != primary.Status.PodIP {
		r.T.Errorf("%s was replaced, and did not restart in place", primary.Name)
	}
}

func killedPrimaryWithoutPersistenceSparesReplica(r rig) {
	r.patch(`{"config":{"appendonly":"no","save":""}}`)
	r.settle()
	r.killsPrimary(0, "rm -f /data/dump.rdb; test ! -e /data/appendonlydir; kill -KILL $pid")
	r.patch(`{"config":null}`)
	r.settle()
}

func killedPrimaryWithStaleFilesSparesReplica(r rig) {
	r.patch(`{"config":{"appendonly":"no","save":"3600 1"}}`)
	r.settle()
	primary, _ := r.shard(1)
	r.do(primary, "save")
	r.planned(func() { time.Sleep(2 * replicationLag) }) // writes that the snapshot lacks, and no crash excuses
	r.killsPrimary(1, "test -e /data/dump.rdb; kill -KILL $pid")
	r.patch(`{"config":null}`)
	r.settle()
}

// forgets checks that no node knows an ID.
func (r rig) forgets(id string) {
	r.T.Helper()
	for _, pod := range r.nodePods() {
		if table := r.node(pod).ClusterNodes(r.T.Context()); table.Err() != nil || strings.Contains(table.Val(), id) {
			r.T.Errorf("%s has not forgotten %s: %v", pod.Name, id, table)
		}
	}
}

func primaryWithEmptiedVolumeRejoins(r rig) {
	primary, _ := r.shard(2)
	id := r.id(primary)
	r.killsPrimary(2, "kill -STOP $pid; rm -r /data/*; kill -KILL $pid")
	r.forgets(id)
}

func lostVolumesRejoinAsReplicas(r rig) {
	primary, heir := r.shard(0)
	_, replica := r.shard(1)
	primaryID, replicaID := r.id(primary), r.id(replica)
	r.crash(func() { r.destroy(primary) }, func() {
		r.destroy(replica)
		r.awaitPrimary(heir.Name)
		r.killOperator()
	})
	r.forgets(primaryID)
	r.forgets(replicaID)
}

func everyPodReturnsAtNewAddress(r rig) {
	before := r.nodePods()
	r.outage(func() { r.Kubectl("delete", "pods", "--selector="+v1alpha1.LabelCluster) })
	for _, old := range before {
		if r.pod(old.Name).Status.PodIP == old.Status.PodIP {
			r.T.Errorf("%s has the same address, so this shows nothing", old.Name)
		}
	}
}

// lostShardWaitsForUser loses a primary's volume while its replica has never synced.
func lostShardWaitsForUser(r rig) {
	primary, replica := r.shard(1)
	slots, err := step.ParseSlots(r.cluster().Status.Topology[1].Slots)
	r.Check(err)
	gone := func(e entry) bool { return slots.Has(slotmap.Slot(e.key())) }
	r.planned(func() {})

	// A primary that puts off a full sync leaves its new replica empty.
	r.patch(`{"config":{"repl-diskless-sync-delay":"3600"}}`)
	r.settle()
	r.destroy(replica)
	r.awaitNode(replica.Name, "a replica that never synced", func(n *step.Node) bool { return n.PrimaryID != "" && !n.Linked })
	r.destroy(primary)
	r.awaitReason(v1alpha1.ClusterDegraded, step.ReasonSlotsLost)

	client := r.Redis(store)
	other := r.acked[slices.IndexFunc(r.acked, func(e entry) bool { return !gone(e) })]
	r.holds(step.ElectionTime+5*time.Second, func() error {
		if unserved := r.cluster().Status.UnservedSlots; len(unserved) != 1 || unserved[0].Slots != slots.String() {
			return fmt.Errorf("the status lists %+v, want slots %s", unserved, slots)
		}
		for _, pod := range r.nodePods() {
			if _, state, err := r.read(pod); err == nil && state.Slots.Overlaps(slots) {
				return fmt.Errorf("%s has taken the lost slots", pod.Name)
			}
		}
		return client.SetBit(r.T.Context(), other.key(), other.offset(), 1).Err()
	})

	r.patch(fmt.Sprintf(`{"config":null,"abandonSlots":[%q]}`, r.cluster().Status.UnservedSlots[0].ID))
	r.settle()
	r.audit(gone)
	r.planned(func() {})
}

// cordon keeps new pods off a host until the test ends or the result is called.
func (r rig) cordon(host string) (uncordon func()) {
	uncordon = func() { r.Kubectl("uncordon", host) }
	r.T.Cleanup(uncordon)
	r.Kubectl("cordon", host)
	return uncordon
}

func shardRestartsReplicaFirst(r rig) {
	primary, replica := r.shard(0)
	r.outage(func() {
		// The primary takes writes that its replica never sees, and only its volume has.
		uncordonReplica, uncordonPrimary := r.cordon(replica.Spec.NodeName), r.cordon(primary.Spec.NodeName)
		r.Kubectl("delete", "pod/"+replica.Name)
		r.awaitWrites()
		r.Kubectl("delete", "pod/"+primary.Name)
		uncordonReplica()
		r.awaitNode(replica.Name, "running", func(*step.Node) bool { return true })
		r.holds(step.ElectionTime+5*time.Second, func() error {
			if _, state, err := r.read(r.pod(replica.Name)); err != nil || state.PrimaryID == "" {
				return errors.Join(err, errors.New("the replica was promoted with old data"))
			}
			return nil
		})
		uncordonPrimary()
	})
}

// primaryHosts counts the primaries on each host.
func (r rig) primaryHosts() map[string]int {
	hosts := map[string]int{}
	for index := range r.cluster().Status.Topology {
		primary, _ := r.shard(index)
		hosts[primary.Spec.NodeName]++
	}
	return hosts
}

// spreadsPrimaries checks that no failover would move a primary to a host with two fewer.
func (r rig) spreadsPrimaries() {
	r.T.Helper()
	hosts := r.primaryHosts()
	for index := range r.cluster().Status.Topology {
		if primary, replica := r.shard(index); hosts[primary.Spec.NodeName] > hosts[replica.Spec.NodeName]+1 {
			r.T.Errorf("the primaries are on %v, and %s could take one to %s", hosts, replica.Name, replica.Spec.NodeName)
		}
	}
}

// busiestHost returns the host, other than the steady one, with most of the cluster's pods, and those pods.
func (r rig) busiestHost() (host string, pods []corev1.Pod) {
	byHost := map[string][]corev1.Pod{}
	for _, pod := range r.nodePods() {
		name := pod.Spec.NodeName
		byHost[name] = append(byHost[name], pod)
		if name != steadyHost && len(byHost[name]) > len(pods) {
			host, pods = name, byHost[name]
		}
	}
	return host, pods
}

// crowd makes each of the pods a primary, and leaves the operator paused so that they stay so.
func (r rig) crowd(pods []corev1.Pod) {
	r.patch(`{"paused":true}`)
	r.awaitReason(v1alpha1.ClusterProgressing, "Paused")
	for _, pod := range pods {
		r.failOver(pod)
	}
	r.Eventually(Patience, func() error { return r.matches(r.cluster()) })
}

func drainFailsOverFirst(r rig) {
	host, pods := r.busiestHost()
	r.crowd(pods)
	r.planned(func() {
		uncordon := r.cordon(host)
		r.Kubectl("drain", host, "--delete-emptydir-data", "--pod-selector="+v1alpha1.LabelCluster+"="+store)
		r.patch(`{"paused":false}`)
		r.awaitWrites()
		uncordon()
	})
	r.spreadsPrimaries()
}

func hostLosesPower(mostPrimaries bool) func(rig) {
	return func(r rig) {
		host, pods := r.busiestHost()
		if !mostPrimaries {
			pods = pods[:1]
		} else if len(pods) < 2 {
			r.T.Fatalf("%s has too few pods to hold most primaries", host)
		}
		r.crowd(pods)
		r.crash(func() { r.Testcluster("stop-node", host) }, func() {
			defer r.Testcluster("start-node", host)
			r.patch(`{"paused":false}`)
			r.Eventually(Patience, func() error {
				for _, shard := range r.cluster().Status.Topology {
					if shard.SlotCount == 0 || r.pod(shard.Primary.Pod).Spec.NodeName == host {
						return fmt.Errorf("shard %d has no primary with power", shard.Shard)
					}
				}
				return nil
			})
			r.awaitWrites()
		})
		r.spreadsPrimaries()
	}
}
