// Package routing tests the routing policy on real clusters with replicas.
package routing

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A long maxLag keeps a held replica eligible for all but the written keys.
const (
	preferReplica = "reads: {from: PreferReplica, maxLag: 10m}"
	replicaOnly   = "reads: {from: Replica, maxLag: 10m}"
)

// stack is a proxy with a policy file, and one client of it.
type stack struct {
	*harness.Client
	t       *testing.T
	cluster *harness.Cluster
	proxy   *harness.Proxy
	file    string
}

// A subtest that passes leaves its cluster whole.
type subtest struct {
	name string
	run  func(*testing.T, *harness.Cluster)
}

// runInOrder has the subtests share a cluster. One that fails may have left nodes
// down or slots half moved, so the rest get a new one.
func runInOrder(t *testing.T, options harness.Options, subtests []subtest) {
	cluster := harness.StartCluster(t, options)
	for _, each := range subtests {
		if !t.Run(each.name, func(t *testing.T) { each.run(t, cluster) }) {
			cluster.Stop()
			cluster = harness.StartCluster(t, options)
		}
	}
}

func start(t *testing.T, cluster *harness.Cluster, spec string, flags ...string) *stack {
	cluster.Flush(t)
	cluster.AwaitReplicas(t)
	s := &stack{t: t, cluster: cluster, file: filepath.Join(t.TempDir(), "policy.yaml")}
	s.writePolicy("first", spec)
	s.proxy = harness.StartProxy(t, cluster, append(flags, "--policy", s.file)...)
	s.Client = s.proxy.Dial(t)
	return s
}

func (s *stack) writePolicy(name, spec string) {
	text := fmt.Sprintf("apiVersion: bitspan.dev/v1alpha1\nkind: RoutingPolicy\nmetadata: {name: %s}\nspec: {%s}\n", name, spec)
	must(s.t, os.WriteFile(s.file+".new", []byte(text), 0o600))
	must(s.t, os.Rename(s.file+".new", s.file))
}

func (s *stack) changePolicy(name, spec string) {
	s.writePolicy(name, spec)
	harness.Until(s.t, "the policy is in force", func() bool { return s.proxy.Metric(s.t, "bitspan_policy_info", `name="`+name+`"`) == 1 })
}

func (s *stack) replicasOf(key string) []*harness.Node {
	return s.cluster.Replicas(s.t, s.cluster.OwnerOf(s.t, key))
}

func (s *stack) replicas() (all []*harness.Node) {
	for _, primary := range s.cluster.Primaries(s.t) {
		all = append(all, s.cluster.Replicas(s.t, primary)...)
	}
	return all
}

// awaitStatus waits until BITSPAN.STATUS holds a text so many times.
func (s *stack) awaitStatus(text string, times int) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		if status := strings.Join(s.Must("BITSPAN.STATUS").Texts(), "\n"); strings.Count(status, text) != times {
			return fmt.Errorf("%q is not %d times in:\n%s", text, times, status)
		}
		return nil
	})
}

// calls is how often the nodes have run a command, by their own count.
func (s *stack) calls(command string, nodes ...*harness.Node) (sum int) {
	for _, node := range nodes {
		stats, err := node.Client().Info(s.t.Context(), "commandstats").Result()
		must(s.t, err)
		if _, rest, found := strings.Cut(stats, "cmdstat_"+command+":calls="); found {
			var n int
			_, err := fmt.Sscan(rest[:strings.IndexByte(rest, ',')], &n)
			must(s.t, err)
			sum += n
		}
	}
	return sum
}

// awaitReplicaReads waits until each replica of each key has served it.
func (s *stack) awaitReplicaReads(keys ...string) {
	s.t.Helper()
	for _, key := range keys {
		for _, replica := range s.replicasOf(key) {
			before := s.calls("strlen", replica)
			harness.Until(s.t, "a replica serves "+key, func() bool {
				s.Do("STRLEN", key) // under Replica, it fails while the replicas are more than a second away
				return s.calls("strlen", replica) > before
			})
		}
	}
}

// seed writes n keys, whose value is their name, and waits until replicas serve them.
func (s *stack) seed(prefix string, n int) (keys []string) {
	s.t.Helper()
	last := map[*harness.Node]string{}
	for i := range n {
		key := fmt.Sprint(prefix, i)
		s.Expect(harness.OK, "SET", key, key)
		keys, last[s.cluster.OwnerOf(s.t, key)] = append(keys, key), key
	}
	for _, key := range last {
		s.awaitReplicaReads(key)
	}
	return keys
}

// hold stops replicas from applying their stream. They still serve reads, and
// still report their link up.
func (s *stack) hold(replicas ...*harness.Node) (release func()) {
	for _, replica := range replicas {
		harness.On(s.t, replica, "CLIENT", "PAUSE", 10*harness.Patience.Milliseconds(), "WRITE")
	}
	release = sync.OnceFunc(func() {
		for _, replica := range replicas {
			harness.On(s.t, replica, "CLIENT", "UNPAUSE")
		}
	})
	s.t.Cleanup(release)
	return release
}

// traffic repeats a step on connections of its own, until it is stopped.
type traffic struct {
	t     *testing.T
	steps atomic.Int64
	stop  func()
}

func (s *stack) repeat(clients int, step func(c *harness.Client, client, i int) error) *traffic {
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	tr := &traffic{t: s.t, stop: func() { cancel(); running.Wait() }}
	for client := range clients {
		c := s.proxy.Dial(s.t)
		running.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				if err := step(c, client, i); err != nil {
					s.t.Error(err)
					return
				}
				tr.steps.Add(1)
			}
		})
	}
	s.t.Cleanup(tr.stop)
	return tr
}

// advance waits for n more steps.
func (tr *traffic) advance(n int64) {
	tr.t.Helper()
	goal := tr.steps.Load() + n
	harness.Until(tr.t, "the traffic has gone on", func() bool { return tr.t.Failed() || tr.steps.Load() >= goal })
	if tr.t.Failed() {
		tr.t.FailNow()
	}
}

// check is a command and its right reply.
type check struct {
	want    harness.Reply
	command harness.Command
}

func is(want harness.Reply, command ...any) check { return check{want, command} }

func pipeline(c *harness.Client, checks ...check) error {
	var commands []harness.Command
	for _, each := range checks {
		commands = append(commands, each.command)
	}
	replies, err := c.TryPipeline(commands...)
	if err != nil {
		return err
	}
	for i, each := range checks {
		if replies[i] != each.want {
			return fmt.Errorf("command %d, %v, got %v, want %v", i, each.command, replies[i], each.want)
		}
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
