package routing

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestTwoReplicasEach(t *testing.T) {
	runInOrder(t, harness.Options{Engine: harness.Redis88, Replicas: 2}, []subtest{
		{"LoadIsSpreadOverTheReplicas", loadIsSpread},
		{"ReplicaSparesThePrimaryOrFailsClearly", replicaSparesThePrimary},
		{"NearestReadsInTheProxysZone", nearestReadsInZone},
		{"TransactionsScriptsAndSourcesUsePrimaries", someReadsUsePrimaries},
		{"RulesChooseByKeyCommandAndUser", rulesChoose},
		{"CallerWithNarrowRightsStillGetsItsReads", narrowCallerReads},
		{"TrackedReadsAreInvalidated", trackedReadsAreInvalidated},
		{"ChainedReplicaIsShownAndGetsUsersButNoReads", chainedReplica},
		{"BrokenReplicaGivesNoClientError", brokenReplicaGivesNoError},
	})
}

// served reads a key many times, and returns how many of the reads each node ran.
func (s *stack) served(c *harness.Client, key string, nodes ...*harness.Node) []int {
	counts := make([]int, len(nodes))
	for i, node := range nodes {
		counts[i] = -s.calls("get", node)
	}
	for range servedReads {
		c.Expect(harness.Bulk(key), "GET", key)
	}
	for i, node := range nodes {
		counts[i] += s.calls("get", node)
	}
	return counts
}

const servedReads = 200

func loadIsSpread(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica)
	key := s.seed("k", 1)[0]
	if got := s.served(s.Client, key, s.replicasOf(key)...); min(got[0], got[1]) < servedReads/4 {
		t.Errorf("the replicas served %v", got)
	}
}

func replicaSparesThePrimary(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, replicaOnly)
	keys := s.seed("{k}", 2)
	primary := cluster.OwnerOf(t, keys[0])
	before := s.calls("get", primary)
	hot := s.repeat(1, func(c *harness.Client, _, _ int) error { return pipeline(c, is(harness.OK, "SET", "{k}hot", "x")) })
	hot.advance(1)
	for i := range 30 {
		must(t, pipeline(s.Client, is(harness.OK, "SET", keys[0], i), is(harness.Bulk(fmt.Sprint(i)), "GET", keys[0])))
		s.Expect(harness.Bulk("x"), "GET", "{k}hot")
	}
	hot.stop()

	release := s.hold(s.replicasOf(keys[0])...)
	s.Must("SET", keys[0], "new")
	replies := s.Pipeline(harness.Command{"GET", keys[0]}, harness.Command{"GET", keys[1]})
	if !replies[0].HasError("ERR no replica") || !strings.Contains(replies[0].Text(), "reads.from: Replica") || replies[1] != harness.Bulk(keys[1]) {
		t.Errorf("got %v", replies)
	}
	if n := s.proxy.Metric(t, "bitspan_errors_total", "no_fresh_replica"); n != 1 {
		t.Errorf("%v errors were counted", n)
	}
	release()
	harness.Until(t, "a replica has the write", func() bool { return s.Do("GET", keys[0]) == harness.Bulk("new") })
	if n := s.calls("get", primary) - before; n != 0 {
		t.Errorf("the primary served %d reads", n)
	}
}

func nearestReadsInZone(t *testing.T, cluster *harness.Cluster) {
	primary := cluster.OwnerOf(t, "k")
	nodes := append(cluster.Replicas(t, primary), primary)
	zones := fmt.Sprintf("%s=z0,%s=z1,%s=z2", nodes[0].Addr(), nodes[1].ID, nodes[2].Addr())
	for i := range nodes {
		zone := fmt.Sprint("z", i)
		s := start(t, cluster, "reads: {from: Nearest, maxLag: 10m}", "--zone", zone, "--node-zones", zones)
		s.Must("SET", "k", "k")
		harness.Until(t, "all reads stay in "+zone, func() bool { return s.served(s.Client, "k", nodes[i])[0] == servedReads })
		if n := s.proxy.Metric(t, "bitspan_reads_total", `zone="`+zone+`"`); n < servedReads {
			t.Errorf("%v reads were counted in %s", n, zone)
		}
	}
}

func TestNearestUsesValkeysAvailabilityZone(t *testing.T) {
	cluster := harness.StartCluster(t, harness.Options{Engine: harness.Valkey91, Replicas: 1, Config: []string{"availability-zone far"}})
	replica := cluster.Replicas(t, cluster.OwnerOf(t, "k"))[0]
	harness.On(t, replica, "CONFIG", "SET", "availability-zone", "near")
	s := start(t, cluster, "reads: {from: Nearest, maxLag: 10m}", "--zone", "near")
	s.Must("SET", "k", "k")
	harness.Until(t, "all reads stay in the zone", func() bool { return s.served(s.Client, "k", replica)[0] == servedReads })
}

func someReadsUsePrimaries(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, replicaOnly)
	keys := s.seed("k", 3)
	s.hold(s.replicas()...)
	for _, key := range keys {
		harness.On(t, cluster.OwnerOf(t, key), "SET", key, "new")
	}
	fresh := harness.Bulk("new")
	s.Expect(harness.Bulk("k0"), "GET", "k0")
	must(t, pipeline(s.Client, is(harness.OK, "MULTI"), is(harness.Queued, "GET", "k0"), is(harness.Array(fresh), "EXEC")))
	must(t, pipeline(s.Client, is(harness.OK, "WATCH", "k0"), is(fresh, "GET", "k0"), is(harness.OK, "UNWATCH")))
	s.Expect(harness.Int(3), "BITOP", "AND", "result", "k1", "k2")
	if got := harness.On(t, cluster.OwnerOf(t, "result"), "GET", "result"); got != "new" {
		t.Errorf("BITOP stored %q", got)
	}
	s.Expect(harness.Bulk("k0"), "EVAL_RO", "return redis.call('GET', KEYS[1])", 1, "k0")
	s.Expect(fresh, "EVAL", "return redis.call('GET', KEYS[1])", 1, "k0")
}

// login adds a user to every node, and returns a client logged in as it.
func (s *stack) login(user string, rights ...string) *harness.Client {
	s.cluster.Each(s.t, "ACL", "SETUSER", user, "reset", "on", ">secret", "~*")
	for _, right := range rights {
		s.cluster.Each(s.t, "ACL", "SETUSER", user, right)
	}
	c := s.proxy.Dial(s.t)
	c.Expect(harness.OK, "AUTH", user, "secret")
	return c
}

func rulesChoose(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, `rules: [{match: {keys: ["day:*"], commands: [get], users: [reports]}, reads: {from: Replica, maxLag: 10m}}]`)
	reports := s.login("reports", "+@all")
	s.Must("MSET", "day:1", "day:1", "other", "other")
	onReplicas := func(c *harness.Client, key string) int {
		counts := s.served(c, key, s.replicasOf(key)...)
		return counts[0] + counts[1]
	}
	before := s.calls("bitcount", s.replicas()...)
	reports.Must("BITCOUNT", "day:1")
	got := [...]int{onReplicas(reports, "day:1"), onReplicas(reports, "other"), onReplicas(s.Client, "day:1"), s.calls("bitcount", s.replicas()...) - before}
	if got != [...]int{servedReads, 0, 0, 0} {
		t.Errorf("the replicas served %v", got)
	}

	explains := func(c *harness.Client, command string, want ...string) {
		t.Helper()
		text := strings.Join(c.Must("BITSPAN.EXPLAIN", command, "day:1").Texts(), "\n")
		for _, part := range want {
			if !strings.Contains(text, part) {
				t.Errorf("no %q in:\n%s", part, text)
			}
		}
	}
	explains(reports, "GET", "reads.from=Replica (rules[0])", "served by replica 127.0.0.1:", "within maxLag")
	explains(s.Client, "GET", "reads.from=Primary (default)", "served by primary "+cluster.OwnerOf(t, "day:1").Addr())
}

func narrowCallerReads(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica)
	key := s.seed("k", 1)[0]
	for _, rights := range [][]string{{"+@bitmap", "+readonly", "+asking"}, {"+@bitmap"}} {
		c := s.login(fmt.Sprint("narrow", len(rights)), rights...)
		for range 20 {
			c.Expect(harness.Int(0), "GETBIT", key, 0)
			c.Expect(harness.Int(0), "BITCOUNT", "missing")
		}
		if got := c.Do("GET", key); !got.HasError("NOPERM") {
			t.Errorf("GET got %v", got)
		}
	}
	// One caller's lack of rights does not take the replicas from the others.
	if got := s.served(s.Client, key, cluster.OwnerOf(t, key)); got[0] != 0 {
		t.Errorf("the primary served %d reads", got[0])
	}
}

// A value cached from a lagging replica would never be invalidated.
func trackedReadsAreInvalidated(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica)
	key := s.seed("k", 1)[0]
	s.hold(s.replicasOf(key)...)
	harness.On(t, cluster.OwnerOf(t, key), "SET", key, "new")
	c := harness.DialProtocol(t, s.proxy.Addr, 3)
	c.Expect(harness.OK, "CLIENT", "TRACKING", "ON")
	c.Expect(harness.Bulk("new"), "GET", key)
	s.Must("SET", key, "newer")
	if got := c.Receive().Elems(); len(got) != 2 || got[0].Text() != "invalidate" {
		t.Errorf("got %v", got)
	}
}

func brokenReplicaGivesNoError(t *testing.T, cluster *harness.Cluster) {
	for _, spec := range []string{preferReplica, replicaOnly} {
		// Under Replica, reads wait for a frozen replica until the timeout.
		s := start(t, cluster, spec, "--timeout", "4s")
		keys := s.seed("{k}", 10)
		reads := s.repeat(4, func(c *harness.Client, client, i int) error {
			key, own := keys[i%len(keys)], fmt.Sprint("{k}own", client)
			return pipeline(c, is(harness.Bulk(key), "GET", key), is(harness.Int(len(key)), "STRLEN", key),
				is(harness.OK, "SET", own, i), is(harness.Bulk(fmt.Sprint(i)), "GET", own))
		})
		primary, replicas := cluster.OwnerOf(t, keys[0]), s.replicasOf(keys[0])
		victim, survivor := replicas[0], replicas[1]
		recovers := func() {
			reads.advance(20)
			cluster.Settle(t)
			s.awaitReplicaReads(keys[0])
		}

		victim.Kill()
		reads.advance(20)
		if spec == preferReplica {
			survivor.Kill()
			reads.advance(20)
			must(t, survivor.Restart(t.Context()))
		}
		must(t, victim.Restart(t.Context()))
		recovers()

		victim.Freeze()
		reads.advance(20)
		victim.Thaw()
		recovers()

		// Following another primary and coming back takes two full resyncs.
		syncs := harness.InfoInt(t, primary, "sync_full")
		for _, followed := range []*harness.Node{cluster.OtherPrimary(t, primary), primary} {
			harness.On(t, victim, "CLUSTER", "REPLICATE", followed.ID)
			reads.advance(20)
			cluster.Settle(t)
		}
		recovers()
		if harness.InfoInt(t, primary, "sync_full") == syncs {
			t.Error("there was no full resync")
		}

		if spec == preferReplica {
			cluster.Failover(t, victim)
			recovers()
		}
		reads.stop()
	}
}

// failOverUnheard fails a shard over while one replica is down, which then hears of it from the former primary alone.
func failOverUnheard(t *testing.T, cluster *harness.Cluster, former *harness.Node) {
	replicas := cluster.Replicas(t, former)
	heir, absent := replicas[0], replicas[1]
	absent.Kill()
	cluster.Failover(t, heir)
	for _, n := range cluster.Nodes {
		if n != former && n != absent {
			n.Freeze()
		}
	}
	must(t, absent.Restart(t.Context()))
	harness.Until(t, "it has heard", func() bool {
		entries, err := absent.Entries(t.Context())
		return err == nil && entries[former.ID].PrimaryID == heir.ID
	})
	for _, n := range cluster.Nodes {
		n.Thaw()
	}
	must(t, cluster.Cluster.Settle(t.Context())) // this one repairs nothing
}

func chainedReplica(t *testing.T, cluster *harness.Cluster) {
	var former *harness.Node
	// Whether Redis escapes the fault also depends on gossip about the shard's ID.
	harness.Until(t, "a failover leaves a replica chained", func() bool {
		former = cluster.OwnerOf(t, "k0")
		failOverUnheard(t, cluster, former)
		return len(cluster.Replicas(t, former)) > 0
	})
	chained := cluster.Replicas(t, former)[0]

	s := start(t, cluster, replicaOnly)
	key := s.seed("k", 1)[0]
	s.awaitStatus(chained.Addr()+" state=chained", 1)
	if got := s.served(s.Client, key, former); got[0] != servedReads {
		t.Errorf("the other replica served %d reads", got[0])
	}
	s.Must("ACL", "SETUSER", "newcomer")
	harness.On(t, chained, "ACL", "GETUSER", "newcomer")

	cluster.Settle(t)
	s.awaitStatus("state=ok", len(cluster.Nodes))
	s.awaitReplicaReads(key)
}
