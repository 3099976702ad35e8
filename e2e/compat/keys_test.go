package compat

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

// interleave gives each slot of an empty cluster another owner than its neighbours have.
func interleave(t *testing.T, cluster *harness.Cluster) {
	// A node's old claims may undo some of it on the others, until it has been told as well.
	harness.Until(t, "the slots are interleaved", func() (done bool) {
		done = true
		for _, node := range cluster.Nodes {
			lines, err := slotmap.ParseNodes(harness.On(t, node, "CLUSTER", "NODES").(string))
			if err != nil {
				t.Fatal(err)
			}
			var owners [slotmap.Slots]string
			for _, line := range lines {
				for _, r := range line.Ranges {
					for slot := r.First; slot <= r.Last; slot++ {
						owners[slot] = line.ID
					}
				}
			}
			var moves []harness.Command
			for slot, owner := range owners {
				if id := cluster.Nodes[slot%len(cluster.Nodes)].ID; owner != id {
					moves, done = append(moves, harness.Command{"CLUSTER", "SETSLOT", slot, "NODE", id}), false
				}
			}
			harness.Dial(t, node.Addr()).Pipeline(moves...)
		}
		return done
	})
}

func TestKeysCostsNoMoreWhenEachSlotIsARangeOfItsOwn(t *testing.T) {
	for _, engine := range []harness.Engine{harness.Redis88, harness.Redis72} {
		t.Run(string(engine), func(t *testing.T) {
			cluster := harness.StartCluster(t, harness.Options{Engine: engine})
			interleave(t, cluster)
			c := harness.StartProxy(t, cluster).Dial(t)
			var keys []string
			for i := range 1000 {
				keys = append(keys, fmt.Sprint("key:", i))
				c.Must("SET", keys[i], "x")
			}
			start := time.Now()
			expect(t, c.Must("KEYS", "*").Sorted(), bulks(keys...).Sorted())
			t.Log("KEYS took", time.Since(start))
			for _, node := range cluster.Nodes {
				if scans := harness.Info(t, node, "cmdstat_scan"); !strings.HasPrefix(scans, "calls=1,") {
					t.Errorf("a node's SCAN has %s, want one call", scans)
				}
			}
		})
	}
}
