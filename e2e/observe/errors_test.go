package observe

import (
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestTheNodesErrorsAreCountedByCode(t *testing.T) {
	cluster := harness.StartCluster(t, harness.Options{})
	proxy := harness.StartProxy(t, cluster)
	client := proxy.Dial(t)
	client.Must("SET", "a", "text")
	client.Do("LPUSH", "a", 1)
	client.Do("EVAL", "return redis.error_reply('MADEUP code')", 1, "a")
	cluster.Each(t, "CONFIG", "SET", "maxmemory", 1)
	client.Do("SET", "a", 1)
	client.Do("MSET", "a", 1, "b", 2)
	for code, want := range map[string]float64{"WRONGTYPE": 1, "other": 1, "OOM": 2, "MISCONF": 0} {
		if got := proxy.Metric(t, "bitspan_node_errors_total", `code="`+code+`"`); got != want {
			t.Errorf("%s was counted %v times, want %v", code, got, want)
		}
	}
}
