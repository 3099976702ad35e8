//go:build kube

package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/step"
)

// scale runs kubectl scale, and checks every status until the cluster is Ready. It kills the operator during a move.
func (r rig) scale(shards int, method string) {
	r.T.Helper()
	ctx, cancel := context.WithTimeout(r.T.Context(), settleTime)
	defer cancel()
	c := r.cluster()
	// A poll could miss a move that is soon over.
	changes, err := r.watcher.Watch(ctx, &v1alpha1.RedisClusterList{}, client.InNamespace(r.Name),
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: c.ResourceVersion}})
	r.Check(err)
	defer changes.Stop()
	r.Kubectl("scale", "rediscluster/"+store, "--replicas="+strconv.Itoa(shards))
	moved := false
	for change := range changes.ResultChan() {
		var ok bool
		if c, ok = change.Object.(*v1alpha1.RedisCluster); !ok {
			r.T.Fatalf("the watch gives %+v", change.Object)
		}
		if int(c.Spec.Shards) != shards || c.Status.ObservedGeneration != c.Generation {
			continue
		}
		is := func(condition string) bool { return meta.IsStatusConditionTrue(c.Status.Conditions, condition) }
		if !is(v1alpha1.ClusterAvailable) || is(v1alpha1.ClusterReady) == is(v1alpha1.ClusterProgressing) {
			r.T.Fatalf("want Available, and either Ready or Progressing, have %+v", c.Status.Conditions)
		}
		if move := c.Status.Move; move != nil && !moved {
			moved = true
			if move.Method != method || move.Remaining == 0 {
				r.T.Fatalf("the move is %+v, want one by the method %s", move, method)
			}
			r.killOperator()
		}
		if is(v1alpha1.ClusterReady) {
			r.Check(r.matches(c))
			if !moved {
				r.T.Error("the status never showed a move")
			}
			return
		}
	}
	r.T.Fatalf("not Ready after %s: %+v", settleTime, c.Status.Conditions)
}

func scalesOutAndIn(method string) func(rig) {
	return func(r rig) {
		r.planned(func() { r.scale(5, method) })
		r.planned(func() { r.scale(3, method) })
		r.Eventually(Patience, func() error {
			left := r.Kubectl("get", "statefulsets,pdb,pvc", "--output=name", "--selector="+v1alpha1.LabelShard+" in (3,4)")
			if left != "" {
				return fmt.Errorf("left behind: %s", left)
			}
			return nil
		})
	}
}

func holdsScaleInThatWouldNotFit(r rig) {
	r.patch(`{"shards":4,"config":{"maxmemory":"60mb"}}`)
	r.settle()
	// 150 MB fit in four shards, and not in three.
	client, keys := r.Redis(store), make([]string, 1500)
	for i := range keys {
		keys[i] = "ballast:" + strconv.Itoa(i)
		r.Check(client.Set(r.T.Context(), keys[i], strings.Repeat("x", 98000), 0).Err())
	}
	before := r.cluster().Status.Topology[3].Slots
	r.patch(`{"shards":3}`)
	r.awaitReason(v1alpha1.ClusterDegraded, step.ReasonNoRoom)
	if after := r.cluster().Status.Topology[3].Slots; after != before {
		r.T.Errorf("shard 3 has slots %s, and had %s", after, before)
	}
	r.planned(func() { r.patch(`{"config":{"maxmemory":null}}`) })
	if deleted := client.Del(r.T.Context(), keys...); deleted.Val() != int64(len(keys)) {
		r.T.Errorf("%v, want %d keys", deleted, len(keys))
	}
}

func takesLiveSettingsWithoutRestart(r rig) {
	before := r.restarts()
	r.patch(`{"config":{"hz":"25","maxmemory-policy":"volatile-lru","notify-keyspace-events":"Ex"}}`)
	r.settle()
	r.awaitSetting("hz", "25")
	r.awaitSetting("maxmemory-policy", "volatile-lru")

	r.patch(`{"config":{"hz":"fast","no-such-setting":"1"}}`)
	if message := r.awaitReason(v1alpha1.ClusterDegraded, "SettingRejected").Message; !strings.Contains(message, "config.hz") || !strings.Contains(message, "config.no-such-setting") {
		r.T.Errorf("the message does not name both settings: %s", message)
	}
	r.awaitSetting("hz", "25")

	r.patch(`{"config":null}`)
	r.settle()
	r.awaitSetting("hz", "10")
	r.awaitSetting("maxmemory-policy", "noeviction")
	if r.restarts() != before {
		r.T.Error("a server was restarted")
	}
}

// rolls checks that a change replaces every replica before any primary, and no pod twice.
func (r rig) rolls(spec string, midway func()) {
	r.T.Helper()
	old := map[string]types.UID{}
	for _, pod := range r.nodePods() {
		old[pod.Name] = pod.UID
	}
	var primaries []string
	for _, shard := range r.cluster().Status.Topology {
		primaries = append(primaries, shard.Primary.Pod)
	}
	r.planned(func() {
		r.patch(spec)
		var order []string
		r.Eventually(settleTime, func() error {
			for _, pod := range r.nodePods() {
				if pod.UID != old[pod.Name] {
					old[pod.Name], order = pod.UID, append(order, pod.Name)
					if len(order) == 2 {
						midway()
					}
				}
			}
			if len(order) < len(old) {
				return fmt.Errorf("only %v have been replaced", order)
			}
			return nil
		})
		if last := slices.Sorted(slices.Values(order[len(order)-len(primaries):])); !slices.Equal(last, primaries) {
			r.T.Errorf("the pods were replaced in the order %v, and the primaries were %v", order, primaries)
		}
	})
}

func rollsToNewImage(r rig) { r.rolls(`{"image":"redis:8.8.0"}`, r.killOperator) }

func rollsToNewResources(r rig) {
	r.rolls(`{"resources":{"requests":{"cpu":"150m","memory":"100Mi"},"limits":{"memory":"1000Mi"}}}`, func() {})
	r.awaitSetting("maxmemory", strconv.Itoa(700<<20))
}

func rollsForSettingThatNeedsRestart(r rig) {
	r.rolls(`{"config":{"tcp-backlog":"256"}}`, func() {})
	r.awaitSetting("tcp-backlog", "256")
}

func deletedPrimaryFailsOverFirst(r rig) {
	primary, replica := r.shard(0)
	r.planned(func() {
		r.Kubectl("delete", "pod/"+primary.Name)
		if _, state, err := r.read(replica); err != nil || len(state.Slots) == 0 {
			r.T.Errorf("the primary has gone, and its replica is %+v (error: %v)", state, err)
		}
	})
	r.AwaitEvent("rediscluster/"+store, replica.Name+" is now the primary of shard 0")
}

func (r rig) setSecret(name, key, value string) {
	r.Kubectl("patch", "secret/"+name, "--type=merge", "--patch", fmt.Sprintf(`{"stringData":{%q:%q}}`, key, value))
}

// logsIn tries a login on every node.
func (r rig) logsIn(user, password string) error {
	var errs []error
	for _, pod := range r.nodePods() {
		options := r.nodeOptions(pod)
		options.Username, options.Password = user, password
		client := redis.NewClient(&options)
		errs = append(errs, client.Do(r.T.Context(), "asking").Err())
		client.Close()
	}
	return errors.Join(errs...)
}

func (r rig) awaitRefused(user, password string) {
	r.T.Helper()
	r.Eventually(Patience, func() error {
		if err := r.logsIn(user, password); err == nil || strings.Count(err.Error(), "WRONGPASS") != len(r.nodePods()) {
			return fmt.Errorf("some node still takes the old password of %s: %v", user, err)
		}
		return nil
	})
}

func passwordsRotate(r rig) {
	before, system := r.restarts(), r.Secret(store+"-system")
	old := string(r.Secret(store + "-auth")[v1alpha1.AuthPasswordKey])
	fresh := `a "new" password\` + strconv.FormatInt(time.Now().Unix(), 10)
	r.planned(func() {
		r.setSecret(store+"-auth", v1alpha1.AuthPasswordKey, fresh)
		r.Kubectl("delete", "secret/"+store+"-system")
		r.Eventually(Patience, func() error { return r.logsIn("default", fresh) })
		r.killOperator()
		r.Check(r.logsIn("default", old))
		r.Eventually(Patience, func() error {
			if string(r.Secret(store + "-nodes")[v1alpha1.ProxyPasswordKey]) == string(system[v1alpha1.ProxyUser]) {
				return errors.New("the proxies still have the old password")
			}
			return nil
		})
	})
	r.planned(func() {
		r.patch(`{"rotationOverlapSeconds":10}`)
		r.awaitRefused("default", old)
		for user, password := range system {
			r.awaitRefused(user, string(password))
		}
		r.reconnectReplicas()
		// A plan's steps run as the proxy's own user.
		r.Check(r.Redis(store).BitOpOr(r.T.Context(), "union", "ledger:1", "ledger:2", "ledger:3").Err())
	})
	r.patch(`{"rotationOverlapSeconds":null}`)
	if r.restarts() != before {
		r.T.Error("a server was restarted")
	}
}

// reconnectReplicas shows that replication can still log in.
func (r rig) reconnectReplicas() {
	for index := range r.cluster().Status.Topology {
		_, replica := r.shard(index)
		r.do(replica, "client", "kill", "type", "master")
		r.awaitSynced(replica.Name)
	}
}

func usersComeAndGo(r rig) {
	r.patch(`{"users":[{"name":"reports","rules":"~ledger:* +@read","passwordSecretRef":{"name":"reports"}}]}`)
	r.awaitReason(v1alpha1.ClusterDegraded, "SecretUnusable")
	r.Kubectl("create", "secret", "generic", "reports", "--from-literal=password=from a file\r\n")
	r.settle()
	options := r.RedisOptions(store)
	options.Username, options.Password = "reports", "from a file"
	reports := r.Connect(options)
	r.Check(reports.BitCount(r.T.Context(), "ledger:1", nil).Err())
	if err := reports.Set(r.T.Context(), "ledger:1", "", 0).Err(); !redis.HasErrorPrefix(err, "NOPERM") {
		r.T.Errorf("a write by a reader gave %v", err)
	}
	r.patch(`{"users":null}`)
	r.awaitRefused("reports", "from a file")
	r.settle()
}

func changesReplicasPerShard(r rig) {
	r.planned(func() {
		r.patch(`{"replicasPerShard":2}`)
		r.awaitReason(v1alpha1.ClusterProgressing, step.ReasonWaitingForPods)
		r.killOperator()
	})
	r.planned(func() {
		// With the operator away, one of the pods that must go becomes a primary.
		r.patch(`{"paused":true}`)
		r.awaitReason(v1alpha1.ClusterProgressing, "Paused")
		r.failOver(r.pod(store + "-shard-0-2"))
		r.patch(`{"replicasPerShard":1,"paused":false}`)
	})
}

func unschedulableSpecConvergesOnceCorrected(r rig) {
	r.planned(func() {
		r.patch(`{"shards":4,"placement":{"nodeSelector":{"no-such":"host"}}}`)
		r.awaitReason(v1alpha1.ClusterDegraded, step.ReasonPodFailing)
		r.patch(`{"shards":3}`)
		r.Eventually(Patience, func() error {
			if !slices.ContainsFunc(r.nodePods(), func(p corev1.Pod) bool {
				return p.Labels[v1alpha1.LabelShard] != "3" && len(p.Spec.NodeSelector) > 0
			}) {
				return errors.New("the roll has not begun")
			}
			return nil
		})
		r.awaitReason(v1alpha1.ClusterDegraded, step.ReasonPodFailing)
		r.patch(`{"placement":null}`)
	})
}

func specChangedBackHalfWayConverges(r rig) {
	r.planned(func() {
		r.patch(`{"shards":5}`)
		r.Eventually(settleTime, func() error {
			if r.cluster().Status.Shards == 3 {
				return errors.New("no new shard has a slot yet")
			}
			return nil
		})
		r.patch(`{"shards":3}`)
	})
}
