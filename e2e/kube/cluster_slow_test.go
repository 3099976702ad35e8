//go:build kube && slow

package kube

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/step"
	"github.com/bitspan/bitspan/slotmap"
)

// TestSlowHostsFail does not run beside other tests: it cordons hosts and cuts their power.
func TestSlowHostsFail(t *testing.T) {
	r := newRig(t)
	r.run("DrainFailsOverFirst", drainFailsOverFirst)
	r.run("ShardRestartsReplicaFirst", shardRestartsReplicaFirst)
	r.run("HostLosesPower", hostLosesPower(false))
	r.run("HostWithMostPrimariesLosesPower", hostLosesPower(true))
	r.run("StorageGrows", storageGrows)
}

func TestSlowSpecChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, "tls.enabled=true", "cluster.rotationOverlapSeconds=20")
	r.run("CertificatesRotate", certificatesRotate)
	r.run("CPURequestAloneKeepsTheMemoryLimit", cpuRequestAloneKeepsMemoryLimit)
	r.run("RolloutRestartRollsAShard", rolloutRestartRollsShard)
	r.run("RollsToNewResources", rollsToNewResources)
	r.run("RollsForSettingThatNeedsRestart", rollsForSettingThatNeedsRestart)
	r.run("ChangesReplicasPerShard", changesReplicasPerShard)
	r.run("ChangedBackHalfWay", specChangedBackHalfWayConverges)
	r.run("UnschedulableThenCorrected", unschedulableSpecConvergesOnceCorrected)
}

func TestSlowValkey(t *testing.T) {
	t.Parallel()
	r := newRig(t, "cluster.image=valkey/valkey:9.1.0")
	r.run("DeletedPrimaryFailsOverFirst", deletedPrimaryFailsOverFirst)
	r.run("ScalesOutAndIn", scalesOutAndIn("Atomic"))
	heals(r)
	survivesDamage(r)
	healsSlowly(r)
}

func TestSlowRedis(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	healsSlowly(r)
	r.run("HoldsScaleInThatWouldNotFit", holdsScaleInThatWouldNotFit)
}

func healsSlowly(r rig) {
	r.run("LogCutAndItsRecordLost", cutLogYieldsToCompleteReplica(false))
	r.run("ThreeQuickFailovers", threeQuickFailoversEndHealthy)
	r.run("KilledPrimaryWithStaleFiles", killedPrimaryWithStaleFilesSparesReplica)
	r.run("PrimaryWithEmptiedVolume", primaryWithEmptiedVolumeRejoins)
	r.run("EveryPodAtNewAddress", everyPodReturnsAtNewAddress)
	r.run("LostShardWaitsForUser", lostShardWaitsForUser)
}

func TestSlowLegacyMigration(t *testing.T) {
	t.Parallel()
	r := newRig(t, "cluster.image=redis:7.2.11")
	r.run("ScalesOutAndIn", scalesOutAndIn("Legacy"))
	r.run("NoFailoverWhileSlotIsOpen", noFailoverWhileSlotIsOpen)
	r.run("SourceFailsOver", failoverCutsMigration(0))
	r.run("TargetFailsOver", failoverCutsMigration(1))
	r.run("SourceCrashes", sourceCrashesDuringScaleOut)
}

// TestSlowLegacyMigrationOfALargeBitmap does not run beside other tests. Moving the key blocks both shards for as
// long as it takes to encode and decode it, and on cores that are shared that is longer than a proxy waits.
func TestSlowLegacyMigrationOfALargeBitmap(t *testing.T) {
	movesLargeBitmap(newRig(t, "cluster.image=redis:7.2.11", "cluster.shards=4"))
}

func TestSlowRollThatWouldEraseIsHeld(t *testing.T) {
	t.Parallel()
	r := newRig(t, "cluster.storage.ephemeral=true", "cluster.replicasPerShard=0", "cluster.image=redis:8.6.2")
	before := r.restarts()
	r.planned(func() {
		r.patch(`{"image":"redis:8.8.0"}`)
		r.awaitReason(v1alpha1.ClusterDegraded, step.ReasonWouldErase)
		if r.restarts() != before {
			t.Error("a server was restarted")
		}
		r.patch(`{"replicasPerShard":1}`)
	})
}

func TestSlowLostShardReturnsFromBackup(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.planned(func() {})
	primary, replica := r.shard(0)
	backup := r.Kubectl("exec", primary.Name, "--", "tar", "-C", "/data", "-c", "nodes.conf", "appendonlydir")
	r.harm(primary, "kill -STOP $pid")
	r.destroy(replica)
	r.Kubectl("delete", "pvc/data-"+primary.Name, "--wait=false")
	r.Kubectl("delete", "pod/"+primary.Name, "--grace-period=1")
	r.awaitReason(v1alpha1.ClusterDegraded, step.ReasonSlotsLost)

	_, err := r.TryKubectl(backup, "exec", "--stdin", primary.Name, "--", "sh", "-c", "cat >/data/backup.tar")
	r.Check(err)
	r.harm(r.pod(primary.Name), "kill -STOP $pid; cd /data; rm -r appendonlydir; tar -xf backup.tar; kill -KILL $pid")
	r.settle()
	r.outage(func() {})
}

// halfMove opens a slot of shard 0 toward shard 1, and moves half of its keys. It returns a check of them all.
func (r rig) halfMove() (check func()) {
	source, _ := r.shard(0)
	target, _ := r.shard(1)
	owned, err := step.ParseSlots(r.cluster().Status.Topology[0].Slots)
	r.Check(err)
	// While the operator is away, a failover hides moved keys, so the ledger must have none in the slot.
	for n := range ledgerKeys {
		slot := slotmap.Slot(entry{n: n}.key())
		owned = owned.Minus(step.Span(slot, slot))
	}
	slot, client := owned[0].First, r.Redis(store)
	keys := make([]string, 100)
	migrate := []any{"migrate", target.Status.PodIP, 6379, "", 0, 5000, "auth", r.nodeOptions(target).Password, "keys"}
	for i := range keys {
		keys[i] = "{" + slotmap.Tag(slot) + "}" + strconv.Itoa(i)
		r.Check(client.Set(r.T.Context(), keys[i], i, 0).Err())
		if i%2 == 0 {
			migrate = append(migrate, keys[i])
		}
	}
	r.do(target, "cluster", "setslot", slot, "importing", r.id(source))
	r.do(source, "cluster", "setslot", slot, "migrating", r.id(target))
	r.do(source, migrate...)
	return func() {
		for i, key := range keys {
			if got := client.GetDel(r.T.Context(), key); got.Val() != strconv.Itoa(i) {
				r.T.Fatalf("%v, want %d", got, i)
			}
		}
	}
}

func noFailoverWhileSlotIsOpen(r rig) {
	r.StopOperator(store)
	primary, replica := r.shard(0)
	check := r.halfMove()
	r.planned(func() {
		r.Kubectl("delete", "pod/"+primary.Name, "--wait=false")
		r.holds(3*time.Second, func() error {
			if _, state, err := r.read(replica); err != nil || state.PrimaryID == "" {
				return errors.Join(err, errors.New("the shard has failed over"))
			}
			return nil
		})
		r.StartOperator(store)
		r.awaitPrimary(replica.Name)
	})
	check()
}

func failoverCutsMigration(shard int) func(rig) {
	return func(r rig) {
		r.StopOperator(store)
		_, replica := r.shard(shard)
		check := r.halfMove()
		r.planned(func() {
			r.failOver(replica)
			r.StartOperator(store)
		})
		check()
	}
}

// sourceCrashesDuringScaleOut fills the first slots to move, so that the kill finds them open.
func sourceCrashesDuringScaleOut(r rig) {
	var keys []string
	pipe := r.Redis(store).Pipeline()
	for _, shard := range r.cluster().Status.Topology {
		owned, err := step.ParseSlots(shard.Slots)
		r.Check(err)
		for i := range 60000 {
			keys = append(keys, "{"+slotmap.Tag(owned[0].First)+"}"+strconv.Itoa(i))
			pipe.Set(r.T.Context(), keys[len(keys)-1], "x", 0)
		}
	}
	_, err := pipe.Exec(r.T.Context())
	r.Check(err)

	r.patch(`{"shards":4}`)
	r.crash(func() {
		r.Eventually(settleTime, func() error {
			if r.cluster().Status.Move == nil {
				return errors.New("no move has begun")
			}
			return nil
		})
		source, _ := r.shard(int(r.cluster().Status.Move.From))
		r.awaitNode(source.Name, "exporting", func(n *step.Node) bool { return len(n.Migrating) > 0 })
		r.harm(source, "kill -KILL $pid")
	}, func() {})
	for batch := range slices.Chunk(keys, 1000) {
		if deleted := r.Redis(store).Del(r.T.Context(), batch...); deleted.Val() != int64(len(batch)) {
			r.T.Fatalf("%d of the %d keys from %s on are left (error: %v)", deleted.Val(), len(batch), batch[0], deleted.Err())
		}
	}
}

func movesLargeBitmap(r rig) {
	const chunk, chunks = 1 << 20, 200
	leaving, err := step.ParseSlots(r.cluster().Status.Topology[3].Slots)
	r.Check(err)
	key, client := "{"+slotmap.Tag(leaving[0].First)+"}large", r.Redis(store)
	// Random bits do not compress, so all of them travel.
	part := func(i int) string {
		data := make([]byte, chunk)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(data)
		return string(data)
	}
	for i := chunks - 1; i >= 0; i-- {
		r.Check(client.SetRange(r.T.Context(), key, int64(i*chunk), part(i)).Err())
	}
	r.planned(func() { r.patch(`{"shards":3}`) })
	for i := range chunks {
		if got := client.GetRange(r.T.Context(), key, int64(i*chunk), int64((i+1)*chunk-1)); got.Val() != part(i) {
			r.T.Fatalf("megabyte %d differs (error: %v)", i, got.Err())
		}
	}
}

func certificatesRotate(r rig) {
	before, old := r.restarts(), r.Secret(store + "-nodes")[v1alpha1.NodesCAKey]
	trust := r.nodeOptions(r.nodePods()[0]).TLSConfig
	r.planned(func() {
		r.Kubectl("delete", "secret", store+"-nodes-ca", store+"-nodes-tls")
		r.awaitReason(v1alpha1.ClusterProgressing, "Rotating")
		r.killOperator()
		if now := r.Secret(store + "-nodes")[v1alpha1.NodesCAKey]; !bytes.Contains(now, old) || len(now) == len(old) {
			r.T.Error("the old and the new authority do not overlap")
		}
		r.Eventually(Patience, func() error {
			if bytes.Contains(r.Secret(store + "-nodes")[v1alpha1.NodesCAKey], old) {
				return errors.New("the old authority is still trusted")
			}
			return nil
		})
		r.settle()
		r.reconnectReplicas()
	})
	for _, pod := range r.nodePods() {
		conn, err := (&tls.Dialer{Config: trust}).DialContext(r.T.Context(), "tcp", r.nodeOptions(pod).Addr)
		if _, refused := errors.AsType[*tls.CertificateVerificationError](err); !refused {
			r.T.Errorf("%s still has the old certificate: %v, %v", pod.Name, conn, err)
		}
	}
	if r.restarts() != before {
		r.T.Error("a server was restarted")
	}
}

// storageGrows stands in for a storage driver, which the test cluster lacks: it reports the new capacity.
func storageGrows(r rig) {
	allow := func(allowed bool) {
		r.Kubectl("patch", "storageclass/standard", "--patch", fmt.Sprintf(`{"allowVolumeExpansion":%t}`, allowed))
	}
	before := r.restarts()
	r.patch(`{"storage":{"size":"200Gi"}}`)
	r.awaitReason(v1alpha1.ClusterDegraded, "VolumeNotExpandable")
	allow(true)
	defer allow(false)
	r.awaitReason(v1alpha1.ClusterProgressing, "ResizingVolumes")
	for _, pod := range r.nodePods() {
		r.Eventually(Patience, func() error {
			var claim corev1.PersistentVolumeClaim
			r.Get("data-"+pod.Name, &claim)
			if !claim.Spec.Resources.Requests.Storage().Equal(resource.MustParse("200Gi")) {
				return fmt.Errorf("%s asks for %v", claim.Name, claim.Spec.Resources.Requests)
			}
			claim.Status.Capacity = claim.Spec.Resources.Requests
			return r.Client.Status().Update(r.T.Context(), &claim)
		})
	}
	r.settle()
	if r.restarts() != before {
		r.T.Error("a server was restarted")
	}
}
