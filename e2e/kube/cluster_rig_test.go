//go:build kube

package kube

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
	"github.com/bitspan/bitspan/operator/workload"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// store names the release of a rig.
	store = "store"
	// settleTime bounds an operation that restarts every pod in turn.
	settleTime = 2 * Patience
	// steadyHost runs the operator and the proxy, and keeps its power.
	steadyHost = "node3"
)

// rig is a release, and a ledger of the writes that its proxy has acknowledged.
type rig struct {
	*Namespace
	*ledger
}

// newRig installs a release, and kills its operator while that forms the cluster.
func newRig(t *testing.T, values ...string) rig { return newRigIn(NewNamespace(t), values...) }

func newRigIn(n *Namespace, values ...string) rig {
	logging.Disable() // go-redis would log each dial of a pod that is down
	r := rig{n, &ledger{}}
	r.Install(store, append([]string{
		"proxy.replicas=1",
		`proxy.placement.nodeSelector.kubernetes\.io/hostname=` + steadyHost,
		`operator.nodeSelector.kubernetes\.io/hostname=` + steadyHost,
	}, values...)...)
	r.Eventually(settleTime, func() error {
		if !slices.ContainsFunc(r.cluster().Status.Topology, func(s v1alpha1.ShardStatus) bool { return s.Primary != nil }) {
			return errors.New("the cluster has not begun to form")
		}
		return nil
	})
	r.killOperator()
	r.AwaitReady(store, settleTime)
	return r
}

// run runs one case. None runs after one has failed, since each starts from a Ready cluster.
func (r rig) run(name string, test func(rig)) {
	if !r.T.(*testing.T).Run(name, func(t *testing.T) { test(rig{r.For(t), r.ledger}) }) {
		r.T.FailNow()
	}
}

func (r rig) cluster() *v1alpha1.RedisCluster {
	var c v1alpha1.RedisCluster
	r.Get(store, &c)
	return &c
}

func (r rig) patch(spec string) {
	r.T.Helper()
	r.Kubectl("patch", "rediscluster/"+store, "--type=merge", "--patch", `{"spec":`+spec+`}`)
}

// awaitReason waits until a condition has this reason for the present spec.
func (r rig) awaitReason(condition, reason string) metav1.Condition {
	r.T.Helper()
	var found *metav1.Condition
	r.Eventually(settleTime, func() error {
		c := r.cluster()
		found = meta.FindStatusCondition(c.Status.Conditions, condition)
		if found == nil || found.Reason != reason || found.ObservedGeneration != c.Generation {
			return fmt.Errorf("want %s for the reason %s, have %+v", condition, reason, found)
		}
		return nil
	})
	return *found
}

// settle waits until the cluster is Ready, and its nodes bear that out. Each batch of slots that moves renews the time.
func (r rig) settle() {
	r.T.Helper()
	for settled, least := false, slotmap.Slots; !settled; {
		r.Eventually(settleTime, func() error {
			c := r.cluster()
			if move := c.Status.Move; move != nil && int(move.Remaining) < least {
				least = int(move.Remaining)
				return nil
			}
			if ready := meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ClusterReady); ready == nil ||
				ready.Status != metav1.ConditionTrue || ready.ObservedGeneration != c.Generation {
				return fmt.Errorf("not Ready: %+v", ready)
			}
			err := r.matches(c)
			settled = err == nil
			return err
		})
	}
}

// matches asks each node whether the cluster is as its spec and status say.
func (r rig) matches(c *v1alpha1.RedisCluster) error {
	pods, want := r.nodePods(), int(c.Spec.Shards*(*c.Spec.ReplicasPerShard+1))
	if len(pods) != want || len(c.Status.Topology) != int(c.Spec.Shards) {
		return fmt.Errorf("%d pods in %d shards, want %d in %d", len(pods), len(c.Status.Topology), want, c.Spec.Shards)
	}
	for _, pod := range pods {
		id, state, err := r.read(pod)
		if err != nil {
			return fmt.Errorf("%s: %w", pod.Name, err)
		}
		primary := slices.ContainsFunc(c.Status.Topology, func(s v1alpha1.ShardStatus) bool { return s.Primary != nil && s.Primary.ID == id })
		extra := state.Slots.Count() - slotmap.Slots/int(c.Spec.Shards)
		if len(state.Peers) != want-1 || len(state.Migrating)+len(state.Importing) > 0 || serverOf(pod).Image != c.Spec.Image ||
			primary && (extra < 0 || extra > 1) || !primary && !state.Synced {
			return fmt.Errorf("%s, on %s, does not match: %+v", pod.Name, serverOf(pod).Image, state)
		}
	}
	return nil
}

func serverOf(pod corev1.Pod) *corev1.Container {
	return workload.Container(pod.Spec.Containers, "redis")
}

func (r rig) nodePods() []corev1.Pod { return r.Pods(v1alpha1.LabelCluster, store) }

func (r rig) pod(name string) corev1.Pod {
	var pod corev1.Pod
	r.Get(name, &pod)
	return pod
}

// shard returns a shard's primary and first replica, as the status has them.
func (r rig) shard(index int) (primary, replica corev1.Pod) {
	var s v1alpha1.ShardStatus
	// On a busy machine, the operator may just have missed a node's answer.
	r.Eventually(Patience, func() error {
		s = r.cluster().Status.Topology[index]
		if s.Primary == nil || len(s.Replicas) < int(*r.cluster().Spec.ReplicasPerShard) {
			return fmt.Errorf("shard %d is %+v", index, s)
		}
		return nil
	})
	if len(s.Replicas) > 0 {
		replica = r.pod(s.Replicas[0].Pod)
	}
	return r.pod(s.Primary.Pod), replica
}

func (r rig) nodeOptions(pod corev1.Pod) redis.Options {
	options := redis.Options{Addr: net.JoinHostPort(pod.Status.PodIP, "6379"), Password: string(r.Secret(store + "-auth")[v1alpha1.AuthPasswordKey])}
	if ca := r.Secret(store + "-nodes")[v1alpha1.NodesCAKey]; ca != nil {
		network, err := node.NewNetwork(store+"-nodes."+r.Name+".svc", 0, 0, node.Settings{TLS: &node.Certificate{CA: ca}})
		r.Check(err)
		options.TLSConfig = network.TLS
	}
	return options
}

// node connects to a pod's server as the user default.
func (r rig) node(pod corev1.Pod) *redis.Client {
	client := node.NewClient(r.nodeOptions(pod))
	r.T.Cleanup(func() { _ = client.Close() })
	return client
}

func (r rig) do(pod corev1.Pod, command ...any) {
	r.T.Helper()
	r.Check(r.node(pod).Do(r.T.Context(), command...).Err())
}

func (r rig) read(pod corev1.Pod) (string, *step.Node, error) {
	if pod.Status.PodIP == "" {
		return "", nil, fmt.Errorf("%s has no address", pod.Name)
	}
	client := node.NewClient(r.nodeOptions(pod))
	defer client.Close()
	return node.Read(r.T.Context(), client)
}

func (r rig) id(pod corev1.Pod) string {
	r.T.Helper()
	id, _, err := r.read(pod)
	r.Check(err)
	return id
}

// awaitNode waits until the server in the pod of this name is as wanted.
func (r rig) awaitNode(name, what string, is func(*step.Node) bool) {
	r.T.Helper()
	r.Eventually(Patience, func() error {
		for _, pod := range r.nodePods() {
			if pod.Name == name {
				_, state, err := r.read(pod)
				if err == nil && !is(state) {
					return fmt.Errorf("%s is not %s: %+v", name, what, state)
				}
				return err
			}
		}
		return fmt.Errorf("there is no pod %s", name)
	})
}

func (r rig) awaitPrimary(name string) {
	r.T.Helper()
	r.awaitNode(name, "a primary", func(n *step.Node) bool { return len(n.Slots) > 0 })
}

// failOver makes a pod its shard's primary. Nodes refuse to vote on the same primary twice in a short time.
func (r rig) failOver(pod corev1.Pod) {
	r.T.Helper()
	var asked time.Time
	r.awaitNode(pod.Name, "a primary", func(n *step.Node) bool {
		if n.PrimaryID != "" && time.Since(asked) > 12*time.Second {
			asked = time.Now()
			r.do(pod, "cluster", "failover")
		}
		return n.PrimaryID == ""
	})
}

func (r rig) awaitSynced(name string) {
	r.T.Helper()
	r.awaitNode(name, "a synced replica", func(n *step.Node) bool { return n.Synced })
}

// awaitSetting waits until every server has this value.
func (r rig) awaitSetting(name, want string) {
	r.T.Helper()
	for _, pod := range r.nodePods() {
		client := r.node(pod)
		r.Eventually(Patience, func() error {
			if got, err := client.ConfigGet(r.T.Context(), name).Result(); err != nil || got[name] != want {
				return fmt.Errorf("%s has %v (error: %v), want %q", pod.Name, got, err, want)
			}
			return nil
		})
	}
}

// harm runs a script in a pod, with $pid for its server.
func (r rig) harm(pod corev1.Pod, script string) {
	r.T.Helper()
	pid := r.node(pod).InfoMap(r.T.Context(), "server").Item("Server", "process_id")
	r.shell(pod, "pid="+pid+"; "+script)
}

func (r rig) shell(pod corev1.Pod, script string) {
	r.T.Helper()
	// The container may end before the script has reported.
	if _, err := r.TryKubectl("", "exec", pod.Name, "--", "sh", "-c", "set -e; "+script); err != nil && !strings.Contains(err.Error(), "exit code 137") {
		r.T.Fatal(err)
	}
}

// destroy takes a pod and its volume away, with no chance of a handover.
func (r rig) destroy(pod corev1.Pod) {
	r.T.Helper()
	r.harm(pod, "kill -STOP $pid")
	r.Kubectl("delete", "pvc/data-"+pod.Name, "--wait=false")
	r.Kubectl("delete", "pod/"+pod.Name, "--grace-period=1")
}

// restarts names every server process, so that it changes when any is replaced.
func (r rig) restarts() string {
	var runs []string
	for _, pod := range r.nodePods() {
		for _, container := range pod.Status.ContainerStatuses {
			runs = append(runs, fmt.Sprint(pod.UID, container.RestartCount))
		}
	}
	return strings.Join(runs, " ")
}

// killOperator ends the operator in whatever it is doing. Its Deployment replaces it.
func (r rig) killOperator() {
	r.Kubectl("delete", "pods", "--selector=app.kubernetes.io/component=operator", "--force", "--grace-period=0")
}

// holds checks something again and again, for longer than the operator would take to act.
func (r rig) holds(limit time.Duration, check func() error) {
	r.T.Helper()
	for end := time.Now().Add(limit); time.Now().Before(end); time.Sleep(5 * pollInterval) {
		r.Check(check())
	}
}
