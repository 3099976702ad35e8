package nodemetrics

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func scrape(t *testing.T, n *harness.Node) string {
	page := httptest.NewRecorder()
	Handler(n.Client(), n.Dir).ServeHTTP(page, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	return page.Body.String()
}

func expect(t *testing.T, page string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !regexp.MustCompile(`(?m)^` + line + `$`).MatchString(page) {
			t.Errorf("no line is %s", line)
		}
	}
}

func TestEveryMetricComesFromARealServer(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		cluster := harness.StartCluster(t, harness.Options{Engine: engine, Shards: 1, Replicas: 1, Config: []string{"appendonly yes", "maxmemory 100mb"}})
		primary, replica := cluster.Nodes[0], cluster.Nodes[1]
		expect(t, scrape(t, primary), `redis_db_keys{db="db0"} 0`)
		harness.On(t, primary, "set", "a", 1)
		harness.On(t, primary, "set", "b", 2, "ex", 1000)
		primary.Client().LPush(t.Context(), "a", "x")
		primary.Client().Eval(t.Context(), `return redis.error_reply("\255BAD\" bytes")`, nil)

		page := scrape(t, primary)
		for _, name := range plain {
			expect(t, page, "redis_"+name+` \S+`)
		}
		for _, names := range renamed {
			expect(t, page, "redis_"+names[0]+` \S+`)
		}
		expect(t, page, `redis_up 1`, `redis_db_keys{db="db0"} 2`, `redis_db_keys_expiring{db="db0"} 1`, `redis_commands_total{cmd="set"} 2`,
			`redis_errors_total{err="WRONGTYPE"} 1`, `redis_memory_max_bytes 1.048576e\+08`, `redis_aof_last_write_status 1`, `redis_cluster_state 1`,
			`redis_instance_info{.*role="master".*} 1`, `# TYPE redis_commands_processed_total counter`, `redis_slowlog_length \d+`,
			`redis_connected_slave_lag_seconds{slave_ip="127.0.0.1",slave_port="`+strconv.Itoa(replica.Port())+`",slave_state="online"} \d+`,
			`bitspan_volume_size_bytes [1-9]\S+`, `bitspan_volume_available_bytes \S+`)
		expect(t, scrape(t, replica), `redis_master_link_up{.*} 1`, `redis_instance_info{.*role="slave".*} 1`)

		primary.Kill()
		expect(t, scrape(t, primary), `redis_up 0`, `bitspan_volume_size_bytes \S+`)
		harness.Until(t, "the replica has lost its link", func() bool { return harness.Info(t, replica, "master_link_status") == "down" })
		expect(t, scrape(t, replica), `redis_master_link_up{.*} 0`)
	})
}
