package faults

import (
	"fmt"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

func TestDifferentKeysOfAHalfMigratedSlotAreNeverTakenForOne(t *testing.T) {
	const keys = 200_000
	cluster := harness.StartCluster(t, harness.Options{})
	c := harness.StartPlainProxy(t, cluster).Dial(t)
	var all, half []harness.Command
	for i := range keys {
		if all = append(all, harness.Command{"SET", fmt.Sprint("{a}", i), i}); i%2 == 0 {
			half = append(half, all[i])
		}
	}
	c.Pipeline(half...)
	cluster.BeginMigration(t, slotmap.Slot([]byte("a")), cluster.OtherPrimary(t, cluster.OwnerOf(t, "a")))
	for i, reply := range c.Pipeline(all...) {
		if reply != harness.OK {
			t.Fatalf("%v gives %v", all[i], reply)
		}
	}
}
