package compat

import (
	"fmt"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

// Lock libraries read connected_slaves, and WAIT for that many.
func TestInfoCountsTheReplicasThatWaitCanReach(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, harness.Options{Shards: 2, Replicas: 1})
	cluster.AddNode(t, cluster.Nodes[0])
	c := harness.StartProxy(t, cluster).Dial(t)
	c.Must("SET", "lock", 1)
	reached := c.Must("WAIT", 1, 0).Int()
	for _, section := range []string{"replication", "default"} {
		if got := infoField(c, section, "connected_slaves"); got != fmt.Sprint(reached) {
			t.Fatalf("INFO %s has connected_slaves:%s, and WAIT reaches %d", section, got, reached)
		}
	}
	cluster.AddNode(t, cluster.Nodes[1])
	harness.Until(t, "INFO counts the second replicas", func() bool { return infoField(c, "replication", "connected_slaves") == "2" })
	c.Expect(harness.Int(2), "WAIT", 2, 0)
	if role := c.Must("ROLE").Elems(); len(role[2].Elems()) != 2 || len(role[2].Elems()[0].Texts()) != 3 {
		t.Errorf("ROLE gave %v", role)
	}
}
