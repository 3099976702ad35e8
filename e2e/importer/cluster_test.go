package importer

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/e2e/importer/rig"
	"github.com/bitspan/bitspan/slotmap"
)

func clusterClient(t *testing.T, c *harness.Cluster) *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), ReadTimeout: harness.Patience})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestAClusterIsFollowedThroughMovesAndFailovers(t *testing.T) {
	t.Parallel()
	source, target := harness.StartCluster(t, harness.Options{Replicas: 1}), standalone(t)
	client := clusterClient(t, source)
	rig.Fill(t, client, keys)
	writer := rig.StartWriter(t, client, keys)
	seed := source.Nodes[0]
	run := rig.Start(t, seed.Addr(), target.Addr(), "--follow")
	run.Await("caught up")

	source.MoveSlot(t, slotmap.Slot(rig.Key(1)), source.OtherPrimary(t, source.OwnerOf(t, rig.Key(1))))
	source.MoveSlotAtomically(t, slotmap.Slot(rig.Key(2)), source.OtherPrimary(t, source.OwnerOf(t, rig.Key(2))))
	source.Failover(t, source.Replicas(t, source.Nodes[1])[0])
	writer.Await()

	// The node that the import was given dies, with writes that its replica never gets.
	heir := source.Replicas(t, seed)[0]
	lost := source.KeyOn(t, seed, "lost")
	harness.On(t, seed, "ACL", "SETUSER", "default", "-psync", "-sync")
	harness.On(t, seed, "CLIENT", "KILL", "TYPE", "replica")
	harness.On(t, seed, "SET", lost, 1)
	awaitReply(t, harness.Dial(t, target.Addr()), harness.Int(1), "EXISTS", lost)
	seed.Kill()
	harness.On(t, heir, "CLUSTER", "FAILOVER", "TAKEOVER")
	client.ReloadState(t.Context())
	writer.Await()
	writer.Stop()
	run.Finish()
	rig.Equal(t, 0, source.Primaries(t), nodes(target))
}

func TestKeysThatMoveBetweenNodesAreNotMissed(t *testing.T) {
	t.Parallel()
	source := harness.StartCluster(t, harness.Options{})
	client := clusterClient(t, source)
	rig.Fill(t, client, 600)

	// The nodes are scanned in the order of their addresses, so this key leaves the last for the first.
	inOrder := slices.SortedFunc(slices.Values(source.Nodes), func(a, b *harness.Node) int { return strings.Compare(a.Addr(), b.Addr()) })
	first, middle, last := inOrder[0], inOrder[1], inOrder[2]
	moved := source.KeyOn(t, last, "moved")
	harness.On(t, last, "SET", moved, 1)
	relays, target := source.Relay(t), standalone(t)
	held := relays[middle].HoldReply("scan", 0)
	// The rate makes pages so small that the first checks sample only the first node.
	run := rig.Start(t, relays[first].Addr, target.Addr(), "--rate=400")
	harness.Await(t, "the first node has been scanned", held)
	source.MoveSlot(t, slotmap.Slot(moved), first)
	relays[middle].Release()
	run.Succeeds("has moved slots")
	rig.Equal(t, 0, source.Nodes, nodes(target))

	// A slot stays half way to a node that owns none yet.
	rig.FillLarge(t, client, "{half}large", 5_000_000)
	client.MSet(t.Context(), "{half}gone", 1, "{half}stays", 2)
	source.AnnounceHostname(t, "localhost")
	source.Each(t, "CONFIG", "SET", "cluster-preferred-endpoint-type", "ip")
	source.BeginMigration(t, slotmap.Slot("half"), source.AddNode(t, nil)).MoveKeys(t, "{half}large", "{half}gone")
	target = standalone(t)
	rig.Start(t, first.Addr(), target.Addr()).Succeeds()
	rig.Equal(t, 0, source.Nodes, nodes(target))
	rig.Start(t, first.Addr(), target.Addr(), "--verify").Succeeds("both sides are equal: 604 keys")
}

func TestAClusterIsATargetAndAProxyIsASource(t *testing.T) {
	source, stack := filled(t), harness.Shared(t, harness.Redis88)
	rig.FillLarge(t, source.Client(), "large", 5_000_000)
	harness.On(t, source, "FUNCTION", "LOAD", library)
	proxy := stack.Proxy.Dial(t)
	t.Cleanup(func() { proxy.Must("FUNCTION", "FLUSH") })
	rig.Start(t, source.Addr(), stack.Cluster.Nodes[1].Addr()).Succeeds()
	rig.Equal(t, 0, nodes(source), stack.Cluster.Nodes)
	rig.Start(t, source.Addr(), stack.Cluster.Nodes[1].Addr(), "--verify").Succeeds("both sides are equal")

	back := standalone(t)
	run := rig.Start(t, stack.Proxy.Addr, back.Addr(), "--follow")
	run.Await("caught up")
	proxy.Must("DEL", rig.Key(1), rig.Key(2))
	proxy.Must("SET", "later", 1, "EX", int(time.Hour.Seconds()))
	run.Finish()
	rig.Equal(t, 0, stack.Cluster.Nodes, nodes(back))
}

func TestTheProxiesBookkeepingOnASourcesNodesIsLeftOut(t *testing.T) {
	source, target := harness.Shared(t, harness.Redis88), standalone(t)
	const own = "{a}bitspan:tmp:x"
	harness.On(t, source.Cluster.OwnerOf(t, own), "SET", own, 1)
	run := rig.Start(t, source.Cluster.Nodes[0].Addr(), target.Addr(), "--follow", "--verify")
	run.Await("caught up")
	harness.On(t, source.Cluster.OwnerOf(t, own), "SET", own, 2)
	source.Proxy.Dial(t).Must("MSET", "a", 1, "b", 2)
	run.Finish()
	harness.Dial(t, target.Addr()).Expect(harness.Int(2), "DBSIZE")
}

func TestAValkeyClustersDatabasesAreCopied(t *testing.T) {
	t.Parallel()
	source := harness.StartCluster(t, harness.Options{Engine: harness.Valkey91, Shards: 2, Config: []string{"cluster-databases 4"}})
	target := harness.StartStandalone(t, harness.Options{Engine: harness.Valkey91})
	for _, n := range source.Nodes {
		rig.FillLarge(t, database(t, n, 3), source.KeyOn(t, n, "large"), 5_000_000)
		rig.FillLarge(t, database(t, n, 3), source.KeyOn(t, n, "small"), 5)
	}
	source.AddNode(t, nil).Kill() // a dead node without slots is no obstacle
	rig.Start(t, source.Nodes[0].Addr(), target.Addr()).Succeeds("copied 4 keys")
	rig.Equal(t, 3, source.Primaries(t), nodes(target))
}
