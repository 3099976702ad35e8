//go:build kube && slow

package kube

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

func TestSlowBackupOfValkeysDatabases(t *testing.T) {
	t.Parallel()
	outlivesNamespace(t, []string{"cluster.image=valkey/valkey:9.1.0", "cluster.config.cluster-databases=4"}, 3, 5)
}

func TestSlowBackupsMeetFaults(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	r := installWithBucket(t, &ledger{}, b.destination(), "cluster.agentImage="+releasedImage)
	r.Await(settleTime, store, &v1alpha1.RedisProxy{}, v1alpha1.ProxyReady, metav1.ConditionTrue)
	r.run("OldAgentSaysSoUntilItIsRaised", oldAgentSaysSo)
	r.run("WrongCredential", func(r rig) {
		r.giveCredentials("wrong")
		r.askForBackup("wrong")
		if _, state := r.awaitBackup("wrong", "StoreRefused"); !strings.Contains(state.Message, "SignatureDoesNotMatch") {
			r.T.Error(state.Message)
		}
		r.giveCredentials(harness.StoreSecretKey)
	})
	r.run("ScheduleKeepsTheLastGoodOnes", func(r rig) { scheduleKeepsGoodOnes(r, b) })

	r.patch(`{"config": {"rdb-key-save-delay": "30000"}}`)
	r.awaitSetting("rdb-key-save-delay", "30000")
	survives := func(name string, fault func(rig)) func(rig) {
		return func(r rig) {
			r.askForBackup(name)
			r.awaitBackup(name, "Running")
			fault(r)
			done, _ := r.awaitBackup(name, "Complete")
			if files := b.files(r, done.Status.URL); done.Status.Attempts < 2 || len(files) != 4 {
				r.T.Errorf("after %d attempts, the files are %q", done.Status.Attempts, files)
			}
			r.settle()
		}
	}
	r.run("KilledOperator", survives("operator", rig.killOperator))
	r.run("KilledPod", survives("pod", func(r rig) {
		_, replica := r.shard(1)
		r.harm(replica, "kill -KILL $pid")
	}))
	r.run("StoreThatGoesAway", func(r rig) {
		r.askForBackup("gone")
		r.awaitBackup("gone", "Running")
		b.Kill()
		r.awaitBackup("gone", "AttemptsFailed")
		r.planned(func() {})
	})
}

func oldAgentSaysSo(r rig) {
	if degraded := r.awaitReason(v1alpha1.ClusterDegraded, "AgentTooOld"); !strings.Contains(degraded.Message, "spec.agentImage") {
		r.T.Error(degraded.Message)
	}
	r.askForBackup("old")
	r.awaitBackup("old", "AgentTooOld")
	r.planned(func() {
		r.patch(`{"agentImage": "` + Image() + `"}`)
		r.askForBackup("raised")
		r.awaitBackup("raised", "Complete")
	})
}

func scheduleKeepsGoodOnes(r rig, b bucket) {
	// scheduled waits until the schedule's backups are as wanted, and returns the URLs of the complete ones.
	scheduled := func(want func(complete []string, failed int) bool) (complete []string) {
		r.Eventually(settleTime, func() error {
			var list v1alpha1.RedisBackupList
			r.Check(r.Client.List(r.T.Context(), &list))
			complete = nil
			failed := 0
			for _, item := range list.Items {
				switch {
				case item.Labels[v1alpha1.LabelScheduledBy] == "":
				case item.Status.URL != "":
					complete = append(complete, item.Status.URL)
				case meta.IsStatusConditionTrue(item.Status.Conditions, v1alpha1.BackupFailed):
					failed++
				}
			}
			if !want(complete, failed) {
				return fmt.Errorf("%q are complete, and %d have failed", complete, failed)
			}
			return nil
		})
		return complete
	}
	r.patch(`{"backup": {"schedule": "@every 2s", "keep": 2}}`)
	first := scheduled(func(complete []string, _ int) bool { return len(complete) > 0 })[0]
	scheduled(func(complete []string, _ int) bool { return len(complete) == 2 && !slices.Contains(complete, first) })
	r.giveCredentials("wrong")
	scheduled(func(_ []string, failed int) bool { return failed >= 3 })
	r.patch(`{"backup": {"schedule": null, "keep": 1}}`)
	scheduled(func([]string, int) bool { return r.cluster().Status.Backup == "" })
	r.giveCredentials(harness.StoreSecretKey)
	last := scheduled(func(complete []string, _ int) bool { return len(complete) == 1 })[0]

	byHand, _ := r.awaitBackup("raised", "Complete")
	want := slices.Concat(b.files(r, byHand.Status.URL), b.files(r, last))
	r.Eventually(Patience, func() error {
		if all := b.files(r, "s3://"+bucketName+"/redis"); len(want) != 8 || !slices.Equal(all, want) {
			return fmt.Errorf("the store has %q, want %q", all, want)
		}
		return nil
	})
}

func TestSlowRestoreRefuses(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	source := installWithBucket(t, &ledger{}, b.destination(), "cluster.shards=4", "cluster.replicasPerShard=0")
	source.AwaitReady(store, settleTime)
	source.seed()
	source.planned(func() {})
	asked := time.Now()
	source.askForBackup("first")
	done, _ := source.awaitBackup("first", "Complete")
	url := done.Status.URL

	source.run("VolumesThatHaveData", func(r rig) {
		r.planned(func() {}) // writes that the backup lacks
		r.Helm("uninstall", store, "--wait", "--cascade=foreground")
		r.Install(store, "proxy.replicas=1", "cluster.shards=4", "cluster.replicasPerShard=0", b.at("cluster.restore.from", url))
		r.awaitReason(v1alpha1.ClusterDegraded, "ClusterHasData")
		r.awaitReason(v1alpha1.ClusterRestored, "ClusterHasData")
		r.patch(`{"restore": null}`)
		r.AwaitReady(store, settleTime)
		r.audit(func(entry) bool { return false })
		r.Helm("uninstall", store)
	})

	file := b.files(source, url)[2]
	object, err := b.s3.GetObject(t.Context(), bucketName, file, minio.GetObjectOptions{})
	source.Check(err)
	whole, err := io.ReadAll(object)
	source.Check(err)
	put := func(data []byte) {
		_, err := b.s3.PutObject(t.Context(), bucketName, file, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
		source.Check(err)
	}
	damaged := bytes.Clone(whole)
	damaged[len(damaged)/2] ^= 1
	put(damaged)

	// With no volumes and no fsGroup, under a user that the image does not know.
	r := installWithBucket(t, source.ledger, b.at("cluster.restore.from", "s3://"+bucketName),
		"cluster.storage.ephemeral=true", "cluster.pod.securityContext.runAsUser=1000680000", "cluster.pod.securityContext.runAsGroup=1000680000")
	failsWith := func(text string) func(rig) {
		return func(r rig) {
			r.Eventually(Patience, func() error {
				if failure := r.awaitReason(v1alpha1.ClusterDegraded, "RestoreFailed"); !strings.Contains(failure.Message, text) {
					return errors.New(failure.Message)
				}
				return nil
			})
			if nodes := r.cluster().Status.ReadyNodes; !strings.HasPrefix(nodes, "0/") {
				r.T.Errorf("%s nodes run", nodes)
			}
		}
	}
	r.run("AFolderAboveAndNamesTheBackup", failsWith(url))
	r.patch(`{"restore": {"from": {"url": "` + url + `"}}}`)
	r.run("ADamagedFileAndNamesIt", failsWith(file))
	r.run("NothingOnceThatIsMended", func(r rig) {
		put(whole)
		r.killOperator()
		r.hasAllFrom(asked)
	})
	r.run("ToLetAProxyRunAcrossIt", func(r rig) {
		spec, before := r.cluster().Spec, r.Pods(v1alpha1.LabelProxy, store)[0].UID
		// Its pods are still ending as the next is made, and are no sign of data.
		r.Kubectl("delete", "rediscluster/"+store)
		r.Check(r.Client.Create(r.T.Context(), &v1alpha1.RedisCluster{ObjectMeta: metav1.ObjectMeta{Name: store}, Spec: spec}))
		r.hasAllFrom(asked)
		if r.Pods(v1alpha1.LabelProxy, store)[0].UID == before {
			r.T.Error("the proxy has not started anew, and so has not looked for pending keys")
		}
	})
}
