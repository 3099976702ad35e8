package routing

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestFreshness(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		runInOrder(t, harness.Options{Engine: engine, Replicas: 1}, []subtest{
			{"QuietKeysStayOnReplicasWhileOthersAreWritten", quietKeysStayOnReplicas},
			{"NoConnectionReadsBehindAnAcknowledgedWrite", noReadBehindAnAcknowledgedWrite},
			{"PipelinedReadSeesTheWriteBeforeAndNotTheNext", pipelinedReadsKeepTheirPlace},
			{"WritePastTheProxyIsSeenWithinMaxLag", writePastTheProxyIsSeen},
			{"KeyNeverReadsAsMissingWhileItsSlotMoves", keyIsNeverMissing},
			{"ReplicaThatRestartsBetweenSamplesServesNoOldData", restartedReplicaServesNoOldData},
		})
	})
}

func quietKeysStayOnReplicas(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica)
	keys := s.seed("quiet:", 100)
	writes := s.repeat(4, func(c *harness.Client, client, i int) error {
		checks := make([]check, 64)
		for n := range checks {
			checks[n] = is(harness.OK, "SET", fmt.Sprint("busy:", client, ":", (i*len(checks)+n)%50000), i)
		}
		return pipeline(c, checks...)
	})
	writes.advance(20)

	const reads = 2000
	before, steps := s.calls("get", s.replicas()...), writes.steps.Load()
	for round := range reads / 20 {
		var checks []check
		for _, key := range keys[round*20%len(keys):][:20] {
			checks = append(checks, is(harness.Bulk(key), "GET", key))
		}
		must(t, pipeline(s.Client, checks...))
		writes.advance(1)
	}
	served := s.calls("get", s.replicas()...) - before
	t.Logf("replicas served %d of %d reads, beside %d writes", served, reads, 64*(writes.steps.Load()-steps))
	if served < reads*9/10 {
		t.Error("that is under 90%")
	}
}

func noReadBehindAnAcknowledgedWrite(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica)
	other := harness.DialProtocol(t, s.proxy.Addr, 3)
	keys := s.seed("k", 60)
	s.Must("MSET", "{s}declared", "old", "{s}undeclared", "old", "source", "new", "{m}a", "old")
	s.Must("RPUSH", "{l}list", "a", "b")
	s.Must("MSET", "{l}sorted", "old")
	s.awaitReplicaReads("{s}undeclared", "{m}a", "source", "{l}sorted")
	s.hold(s.replicas()...)

	// Each way of writing gets keys of its own, so that none covers for another.
	for i, write := range []func(key string){
		func(key string) { s.Must("SET", key, "new") },
		func(key string) { s.Must("MSET", key, "new", "elsewhere", 1) },
		func(key string) { s.Must("BITOP", "OR", key, "source") },
		func(key string) { s.Must("COPY", "source", key, "REPLACE") },
		func(key string) { s.Must("EVAL", "return redis.call('SET', KEYS[1], 'new')", 1, key) },
		func(key string) { s.Must("MULTI"); s.Must("SET", key, "new"); s.Must("EXEC") },
		func(key string) { s.Must("WATCH", key); s.Must("MULTI"); s.Must("SET", key, "new"); s.Must("EXEC") },
		func(key string) { s.Must("MULTI"); s.Must("BITOP", "OR", key, "source"); s.Must("EXEC") },
		func(key string) {
			must(t, pipeline(s.Client, is(harness.OK, "SET", key, "new"), is(harness.Bulk("new"), "GET", key)))
		},
	} {
		for _, key := range keys[5*i : 5*i+5] {
			write(key)
			other.Expect(harness.Bulk("new"), "GET", key)
			other.Expect(harness.Array(harness.Bulk("new"), harness.Bulk(keys[59])), "MGET", key, keys[59])
		}
	}
	s.Must("EVAL", "return redis.call('SET', '{s}undeclared', 'new')", 1, "{s}declared")
	other.Expect(harness.Bulk("new"), "GET", "{s}undeclared")
	s.Must("SORT", "{l}list", "ALPHA", "STORE", "{l}sorted")
	other.Expect(harness.Int(2), "LLEN", "{l}sorted")
	s.Must("RENAME", "{m}a", "{m}b")
	other.Expect(harness.Int(0), "EXISTS", "{m}a")
	s.Must("DEL", keys[50], keys[51])
	other.Expect(harness.Int(0), "EXISTS", keys[50], keys[51])

	// The replicas were eligible all along, and really are behind.
	s.Must("PUBLISH", "news", "this writes no key")
	s.awaitReplicaReads(keys[59], "source")
	behind := harness.Dial(t, s.replicasOf(keys[0])[0].Addr())
	must(t, pipeline(behind, is(harness.OK, "READONLY"), is(harness.Bulk(keys[0]), "GET", keys[0])))

	s.Must("FLUSHALL")
	other.Expect(harness.Int(0), "EXISTS", keys[59])
}

func pipelinedReadsKeepTheirPlace(t *testing.T, cluster *harness.Cluster) {
	for _, spec := range []string{preferReplica, replicaOnly, "reads: {from: Nearest, maxLag: 10m}"} {
		s := start(t, cluster, spec)
		keys := s.seed("k", 40)
		// A slow read ahead of it gives the write time to overtake the read.
		s.Must("SETBIT", "{k0}big", 64<<20, 1)
		s.awaitReplicaReads("{k0}big")
		checks := make([]check, 50, 53)
		for i := range checks {
			checks[i] = is(harness.Int(1), "BITCOUNT", "{k0}big")
		}
		must(t, pipeline(s.Client, append(checks, is(harness.Bulk("k0"), "GET", "k0"), is(harness.OK, "SET", "k0", "x"), is(harness.Bulk("x"), "GET", "k0"))...))

		before := s.calls("get", s.replicas()...)
		for _, key := range keys[2:] {
			checks, value := checks[:0], key
			for i := range 3 {
				next := strconv.Itoa(i)
				checks = append(checks, is(harness.Bulk(value), "GET", key),
					is(harness.Array(harness.Bulk(value), harness.Bulk("k1")), "MGET", key, "k1"), is(harness.OK, "SET", key, next))
				value = next
			}
			must(t, pipeline(s.Client, checks...))
		}
		if s.calls("get", s.replicas()...) == before {
			t.Errorf("%s: no replica served a read", spec)
		}
	}
}

func writePastTheProxyIsSeen(t *testing.T, cluster *harness.Cluster) {
	const maxLag = 500 * time.Millisecond
	s := start(t, cluster, "reads: {from: PreferReplica, maxLag: 500ms}")
	key := s.seed("k", 1)[0]
	replica := s.replicasOf(key)[0]
	release := s.hold(replica)
	harness.On(t, cluster.OwnerOf(t, key), "SET", key, "new")
	for written := time.Now(); time.Since(written) < 2*maxLag; {
		age := time.Since(written)
		if got := s.Must("GET", key); age > maxLag && got != harness.Bulk("new") {
			t.Fatalf("a read sent %v after the write got %v", age, got)
		}
	}
	s.Expect(harness.Bulk("new"), "GET", key)
	if link := harness.Info(t, replica, "master_link_status"); link != "up" {
		t.Errorf("the held replica's link is %s", link)
	}
	if s.proxy.Metric(t, "bitspan_read_fallbacks_total", `reason="lag"`) == 0 ||
		s.proxy.Metric(t, "bitspan_replica_lag_seconds", replica.Addr()) < maxLag.Seconds() {
		t.Error("the metrics do not show the lag")
	}
	release()
	s.awaitReplicaReads(key)
}

func keyIsNeverMissing(t *testing.T, cluster *harness.Cluster) {
	for i, spec := range []string{preferReplica, replicaOnly} {
		s := start(t, cluster, spec)
		tag := fmt.Sprintf("{move%d}", i)
		s.Must("HSET", tag+"hash", "f", "v")
		outside := s.seed("outside", 1)[0]
		keys := s.seed(tag, 20)
		readAll := func(c *harness.Client, _, i int) error {
			key, next := keys[i%len(keys)], keys[(i+1)%len(keys)]
			return pipeline(c,
				is(harness.Bulk(key), "GET", key),
				is(harness.Int(len(key)), "STRLEN", key),
				is(harness.Int(1), "GETBIT", key, 1),
				is(harness.Int(1), "BITPOS", key, 1),
				is(harness.Int(-1), "TTL", key),
				is(harness.Array(harness.Bulk("f"), harness.Bulk("v")), "HGETALL", tag+"hash"),
				is(harness.Array(harness.Bulk(next), harness.Bulk(outside)), "MGET", next, outside),
				is(harness.Array(harness.Int(1)), "BITFIELD_RO", key, "GET", "u1", 1),
				is(harness.Int(2), "EXISTS", key, key))
		}
		reads := s.repeat(3, readAll)
		slot := int(harness.On(t, cluster.Nodes[0], "CLUSTER", "KEYSLOT", tag).(int64))
		home := cluster.Owner(t, slot)
		away := cluster.OtherPrimary(t, home)

		// Half moved, the source's replica is fresh and lacks the moved keys. Only Valkey's knows why.
		valkey, sign := cluster.Options.Engine == harness.Valkey91, `reason="miss"`
		if valkey {
			sign = `reason="replica_error"`
		}
		migration := cluster.BeginMigration(t, slot, away)
		migration.MoveKeys(t, keys[:10]...)
		reads.advance(60)
		harness.Until(t, "a replica has missed a key", func() bool {
			return t.Failed() || s.proxy.Metric(t, "bitspan_read_fallbacks_total", sign) > 0
		})
		migration.Finish(t)
		reads.advance(20)

		if cluster.Options.Engine.MovesAtomically() {
			cluster.MoveSlotAtomically(t, slot, home)
			reads.advance(20)
			cluster.MoveSlotAtomically(t, slot, away)
			reads.advance(20)
		}
		if spec == preferReplica {
			// The target's replica hears that it has the slot, but gets no keys.
			release := s.hold(cluster.Replicas(t, home)...)
			if valkey { // Its legacy migration waits for the replicas.
				cluster.MoveSlotAtomically(t, slot, home)
			} else {
				cluster.MoveSlot(t, slot, home)
			}
			reads.advance(60)
			release()
		}
		reads.stop()
		s.awaitReplicaReads(keys[0])
		s.awaitStatus("state=ok", len(cluster.Nodes))
	}
}

func restartedReplicaServesNoOldData(t *testing.T, cluster *harness.Cluster) {
	s := start(t, cluster, preferReplica)
	primary, replica := cluster.OwnerOf(t, "k"), s.replicasOf("k")[0]
	s.Must("SET", "k", "old")
	cluster.AwaitReplicas(t)
	harness.On(t, replica, "SAVE")
	s.Must("SET", "k", "new")
	// EXPLAIN opens no link to the replica, whose end would give the restart away.
	harness.Until(t, "the replica is fresh", func() bool {
		return strings.Contains(strings.Join(s.Must("BITSPAN.EXPLAIN", "GET", "k").Texts(), "\n"), "served by replica")
	})

	// While the primary is silent, samples are a second apart and the replica cannot catch up.
	primary.Freeze()
	must(t, replica.Restart(t.Context()))
	s.Send("GET", "k")
	harness.Until(t, "a node has the read", func() bool { return s.proxy.Metric(t, "bitspan_reads_total") > 0 })
	primary.Thaw()
	if got := s.Receive(); got != harness.Bulk("new") {
		t.Errorf("got %v", got)
	}
	cluster.Settle(t)
	s.awaitReplicaReads("k")
}
