package compat

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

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

// The clients of one turn share their questions to the nodes.
func TestManyClientsAtOnceSeeEveryKeyWhileSlotsMove(t *testing.T) {
	cluster := harness.StartCluster(t, harness.Options{})
	proxy := harness.StartProxy(t, cluster)
	keys := fill(proxy.Dial(t), "key:", 300)
	var (
		clients errgroup.Group
		stop    atomic.Bool
		rounds  atomic.Int64
	)
	round := func(c *harness.Client) error {
		seen := map[string]bool{}
		for cursor, first := "0", true; first || cursor != "0"; first = false {
			reply, err := c.TryDo("SCAN", cursor, "COUNT", 50)
			if err != nil || reply.IsError() {
				return fmt.Errorf("SCAN gave %v and %v", reply, err)
			}
			cursor = reply.Elems()[0].Text()
			for _, key := range reply.Elems()[1].Texts() {
				seen[key] = true
			}
		}
		replies, err := c.TryPipeline(command{"KEYS", "*"}, command{"WAIT", 0, 100}, command{"INFO", "stats"})
		if err != nil || len(seen) != len(keys) || len(replies[0].Elems()) != len(keys) || replies[1] != harness.Int(0) || replies[2].IsError() {
			return fmt.Errorf("SCAN gave %d of %d keys, and the rest %v and %v", len(seen), len(keys), replies, err)
		}
		return nil
	}
	for range 8 {
		c := proxy.Dial(t)
		clients.Go(func() (err error) {
			defer stop.Store(true)
			for ; err == nil && !stop.Load(); rounds.Add(1) {
				err = round(c)
			}
			return err
		})
	}
	defer stop.Store(true)
	for moved := 0; !stop.Load() && (moved < 10 || rounds.Load() < 100); moved++ {
		key := keys[moved%len(keys)]
		cluster.MoveSlot(t, slotmap.Slot(key), cluster.OtherPrimary(t, cluster.OwnerOf(t, key)))
	}
	stop.Store(true)
	if err := clients.Wait(); err != nil {
		t.Fatal(err)
	}
}
