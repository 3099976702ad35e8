// Package clients runs the clients of Python, Node.js and Ruby, with their default settings, through proxies that have no policy.
// `make test-clients` installs them first, but for Debian's ruby-sidekiq.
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

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// runOn runs a program that checks its own results, and gives it the ports of two ways to the same data.
func runOn(t testing.TB, one, other, program string, args ...string) []byte {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "REDIS_PORT="+port(one), "OTHER_PORT="+port(other), "PYTHONDONTWRITEBYTECODE=1")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
	return output
}

// run is runOn with two proxies. It gives the number of scripts that they ran themselves.
func run(t *testing.T, program string, args ...string) (scripts float64) {
	t.Helper()
	cluster := harness.SharedCluster(t, harness.Redis88)
	one, other := harness.StartProxy(t, cluster), harness.StartProxy(t, cluster)
	runOn(t, one.Addr, other.Addr, program, args...)
	for _, reason := range []string{"keys_span_slots", "undeclared_keys", "keyspace", "other"} {
		for _, proxy := range []*harness.Proxy{one, other} {
			scripts += proxy.Metric(t, "bitspan_scripts_in_proxy_total", `reason="`+reason+`"`)
		}
	}
	return scripts
}

func python() string { return filepath.Join(harness.Root(), ".tools", "python", "bin", "python") }

func TestRedisPyWithItsLockOnTheNode(t *testing.T) {
	if scripts := run(t, python(), "python/test_redis_py.py"); scripts > 0 {
		t.Errorf("%v scripts ran in a proxy", scripts)
	}
}

func TestRQ(t *testing.T)              { run(t, python(), "python/test_rq.py") }
func TestCelery(t *testing.T)          { run(t, python(), "python/test_celery.py") }
func TestSidekiq(t *testing.T)         { run(t, "ruby", "ruby/sidekiq_test.rb") }
func TestIORedis(t *testing.T)         { run(t, "node", "node/ioredis.test.mjs") }
func TestNodeRedis(t *testing.T)       { run(t, "node", "node/node-redis.test.mjs") }
func TestRedlock(t *testing.T)         { run(t, "node", "node/redlock.test.mjs") }
func TestDeleteByPattern(t *testing.T) { run(t, "node", "node/delete-by-pattern.test.mjs") }
func TestBull(t *testing.T)            { run(t, "node", "node/bull.test.mjs") }
func TestBullMQ(t *testing.T)          { run(t, "node", "node/bullmq.test.mjs") }

func TestDjangosCacheOnDatabase1(t *testing.T) {
	cluster := harness.StartCluster(t, harness.Options{Engine: harness.Valkey91, Config: []string{"cluster-databases 16"}})
	runOn(t, harness.StartProxy(t, cluster).Addr, harness.StartProxy(t, cluster).Addr, python(), "python/test_django.py")
}

func TestQueuesWithATagStayOnTheirNode(t *testing.T) {
	for _, program := range []string{"node/bull.test.mjs", "node/bullmq.test.mjs"} {
		if scripts := run(t, "node", program, "{jobs}"); scripts > 0 {
			t.Errorf("%s: %v scripts ran in a proxy", program, scripts)
		}
	}
}
