package bitop

import (
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

// One Redis replicates a BITOP as a short command. The limit here stands for the default, which is 256 MiB.
func TestAResultLargerThanAReplicasBufferForcesNoFullSync(t *testing.T) {
	const length = 48 * mib
	c := harness.StartCluster(t, harness.Options{Config: []string{"client-output-buffer-limit replica 40mb 0 0"}})
	primary := c.OwnerOf(t, "a")
	replica := c.AddNode(t, primary)
	w := newTwins(t, harness.StartPlainProxy(t, c), harness.StartStandalone(t, harness.Options{}))
	g := newGenerator(17)
	for _, key := range []string{"b", "c"} {
		w.do("SETBIT", key, 8*length-1, 1)
		for offset := 0; offset < length-kib; offset += mib - 7 {
			w.do("SETRANGE", key, offset, g.bitmap(kib))
		}
	}
	c.AwaitReplicas(t)
	syncs := func() int64 {
		return harness.InfoInt(t, primary, "sync_full") + harness.InfoInt(t, primary, "sync_partial_ok")
	}
	before := syncs()
	digest := command{"DIGEST", "a"}
	onReplica := harness.Dial(t, replica.Addr())
	onReplica.Must("READONLY")

	for _, commands := range [][]command{
		{{"SET", "a", "old", "EX", 1000}, {"BITOP", "OR", "a", "b", "c"}},
		{{"BITOP", "XOR", "a", "a", "b"}},
		{{"BITOP", "DIFF", "a", "b", "a", "c"}},
		{{"MULTI"}, {"BITOP", "XOR", "a", "b", "c"}, {"EXPIREAT", "a", 1 << 32}, {"EXEC"}},
	} {
		w.alike(append(commands, digest, command{"EXPIRETIME", "a"})...)
		w.sameKeys(c)
		c.AwaitReplicas(t)
		onReplica.Same(w.oracle, digest...)
		if syncs() != before {
			t.Fatalf("%v made the replica sync again", commands)
		}
	}

	t.Run("in a half-migrated slot the result is still stored", func(t *testing.T) {
		migration := c.BeginMigration(t, slotmap.Slot("a"), c.OtherPrimary(t, primary))
		w.alike(command{"BITOP", "OR", "a", "b", "c"}, digest, command{"BITOP", "XOR", "a", "a", "b"}, digest)
		migration.Finish(t)
		w.sameKeys(c)
	})
}

func TestAResultThatIsLostOnItsWayChangesNothing(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	primary := c.OwnerOf(t, "a")
	replica := c.AddNode(t, primary)
	client, direct := harness.StartPlainProxy(t, c).Dial(t), harness.Dial(t, primary.Addr())
	client.Must("SETBIT", "b", 8*48*mib-1, 1)
	client.Must("SET", "a", "old")
	c.AwaitReplicas(t)
	for _, sources := range [][]string{{"b"}, {"a", "b"}} {
		replica.Freeze() // which holds the rest of the result back
		client.Send("BITOP", "OR", "a", sources)
		var temporary []string
		harness.Until(t, "a part of the result has arrived", func() bool {
			temporary = direct.Must("KEYS", "*:tmp:*").Texts()
			return len(temporary) > 0 || direct.Must("STRLEN", "a").Int() > 3
		})
		if len(temporary) == 0 || direct.Must("TTL", temporary[0]).Int() <= 0 {
			replica.Thaw()
			t.Fatalf("the result is not in a key that expires: %q", temporary)
		}
		direct.Must("DEL", temporary) // as eviction would
		replica.Thaw()
		if reply := client.Receive(); !reply.IsError() {
			t.Errorf("BITOP gave %v", reply)
		}
		client.Expect(harness.Bulk("old"), "GET", "a")
		direct.Expect(harness.Int(1), "DBSIZE")
	}
}
