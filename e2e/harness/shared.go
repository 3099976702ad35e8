package harness

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/bitspan/bitspan/internal/localcluster"
)

// Stack is a cluster of three primaries, a proxy with default settings, and a
// standalone Redis 8.8 to compare it with.
type Stack struct {
	Cluster *Cluster
	Proxy   *Proxy
	Oracle  *Node
}

// shared lasts until Main ends.
var shared = struct {
	sync.Mutex
	clusters map[Engine]*Cluster
	proxies  map[Engine]*Proxy
	oracle   *Node
}{clusters: map[Engine]*Cluster{}, proxies: map[Engine]*Proxy{}}

// Shared returns the package's stack for an engine, with all keys deleted. The
// tests that use it must not run in parallel. They may move slots, but must
// leave no migration open, no node down and no setting changed.
func Shared(t testing.TB, engine Engine) *Stack {
	t.Helper()
	stack := &Stack{Cluster: SharedCluster(t, engine), Oracle: SharedOracle(t)}
	shared.Lock()
	defer shared.Unlock()
	if shared.proxies[engine] == nil {
		shared.proxies[engine] = spawnProxy(t, stack.Cluster.ProxyOptions())
	}
	stack.Proxy = shared.proxies[engine]
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		// A broken proxy is replaced, so that only the test that broke it fails.
		if stack.Proxy.fault() != nil && shared.proxies[engine] == stack.Proxy {
			delete(shared.proxies, engine)
			t.Error(stack.Proxy.stop())
		}
	})
	stack.Proxy.AwaitReady(t)
	return stack
}

// SharedCluster is Shared's cluster alone, for a test that starts its own proxy.
func SharedCluster(t testing.TB, engine Engine) *Cluster {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.clusters[engine] == nil {
		shared.clusters[engine] = startCluster(t, Options{Engine: engine})
	}
	shared.clusters[engine].Flush(t)
	return shared.clusters[engine]
}

// SharedOracle is Shared's standalone server alone.
func SharedOracle(t testing.TB) *Node {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.oracle == nil {
		oracle, err := localcluster.StartStandalone(context.Background(), Options{}.local(t))
		must(t, err)
		shared.oracle = oracle
	}
	On(t, shared.oracle, "FLUSHALL")
	return shared.oracle
}

func stopShared() (err error) {
	for _, p := range shared.proxies {
		err = errors.Join(err, p.stop())
	}
	for _, c := range shared.clusters {
		c.Stop()
	}
	if shared.oracle != nil {
		shared.oracle.Stop()
	}
	return err
}
