package harness

import (
	"context"
	"testing"
	"time"
)

// ChaosNodeTimeout suits a cluster that fails over again and again. A replica stands for election at most once in four node
// timeouts, and this one lets it try a second time within Patience.
const ChaosNodeTimeout = 20 * time.Second

// Failover promotes a replica by CLUSTER FAILOVER, and waits until the cluster
// has settled.
func (c *Cluster) Failover(t testing.TB, replica *Node) {
	t.Helper()
	// A node drops an attempt after five seconds, without a word.
	const attemptLasts = 6 * time.Second
	var attempted time.Time
	Until(t, replica.Addr()+" is promoted", func() bool {
		if entries(t, replica)[replica.ID].PrimaryID == "" {
			return true
		}
		if time.Since(attempted) > attemptLasts && replica.Client().ClusterFailover(context.Background()).Err() == nil {
			attempted = time.Now()
		}
		return false
	})
	c.promoted[replica] = time.Now()
	c.Settle(t)
}

// FailoverIfAllowed swaps a primary with its replica, unless it is too soon after their last swap, and says whether it did.
// The nodes vote on a shard only once in two node timeouts.
func (c *Cluster) FailoverIfAllowed(t testing.TB, primary *Node) bool {
	t.Helper()
	if time.Since(c.promoted[primary]) < 2*c.Options.nodeTimeout()+time.Second {
		return false
	}
	c.Failover(t, c.Replicas(t, primary)[0])
	return true
}
