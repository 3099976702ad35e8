// Package clients runs Python's and Node.js's clients, with their default settings, through the proxy.
// `make test-clients` installs them first.
package clients

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// run runs a script that checks its own results, and gives it the proxy's port.
func run(t *testing.T, proxy *harness.Proxy, program, script string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
	defer cancel()
	_, port, _ := net.SplitHostPort(proxy.Addr)
	cmd := exec.CommandContext(ctx, program, script)
	cmd.Env = append(os.Environ(), "REDIS_PORT="+port, "PYTHONDONTWRITEBYTECODE=1")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
}

func python() string { return filepath.Join(harness.Root(), ".tools", "python", "bin", "python") }

func TestRedisPy(t *testing.T) {
	run(t, harness.Shared(t, harness.Redis88).Proxy, python(), "python/test_redis_py.py")
}

func TestIORedis(t *testing.T) {
	run(t, harness.Shared(t, harness.Redis88).Proxy, "node", "node/ioredis.test.mjs")
}

func TestNodeRedis(t *testing.T) {
	run(t, harness.Shared(t, harness.Redis88).Proxy, "node", "node/node-redis.test.mjs")
}

func TestJobQueuesRunJobsUnderSplit(t *testing.T) {
	proxy := harness.StartProxy(t, harness.SharedCluster(t, harness.Redis88), "--policy", "split.yaml")
	t.Run("rq", func(t *testing.T) { run(t, proxy, python(), "python/test_rq.py") })
	t.Run("Celery", func(t *testing.T) { run(t, proxy, python(), "python/test_celery.py") })
}
