package crossslot_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/proxy/engine/gather"
	"github.com/bitspan/bitspan/slotmap"
)

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

func TestADestinationThatIsAlsoASourceLosesNoWrite(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, adder := s.Proxy.Dial(t), s.Proxy.Dial(t)
	c.Must("SADD", "extra", "x")
	const adds = 500
	race := func(prefix string) {
		var group errgroup.Group
		group.Go(func() (err error) {
			for i := 0; i < adds && err == nil; i++ {
				_, err = adder.TryDo("SADD", "acc", prefix+strconv.Itoa(i))
			}
			return err
		})
		for range adds / 2 {
			c.Must("SUNIONSTORE", "acc", "acc", "extra")
		}
		if err := group.Wait(); err != nil {
			t.Fatal(err)
		}
	}
	race("stable")
	defer s.Cluster.BeginMigration(t, slotmap.Slot("acc"), s.Cluster.OtherPrimary(t, s.Cluster.OwnerOf(t, "acc"))).Finish(t)
	race("migrating")
	expect(t, c, "SCARD acc", harness.Int(2*adds+1))
}

func TestGatheringWorksInSlotsThatStayHalfMigrated(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, oracle := harness.Shared(t, engine), harness.StartStandalone(t, harness.Options{Engine: engine})
		c := newComparison(t, s.Proxy, oracle, 3, false)
		c.moving = true
		var migrations []*harness.Migration
		var templates []string
		for _, template := range slices.Concat(gatherWrites, reads, oneSlotWrites) {
			if !strings.Contains(template, "BITOP") && !strings.Contains(template, "XREAD") {
				templates = append(templates, template)
			}
		}
		for step := range 1500 {
			if step == 500 {
				for _, key := range []string{"set:1", "zset:1", "hll:1", "list:1", "geo:1", "str:1"} {
					migrations = append(migrations, s.Cluster.BeginMigration(t, slotmap.Slot(key), s.Cluster.OtherPrimary(t, s.Cluster.OwnerOf(t, key))))
				}
			}
			if err := c.step([][]string{c.command(templates)}); err != nil {
				t.Error(err)
				break
			}
		}
		for _, migration := range migrations {
			migration.Finish(t)
		}
		c.expectSameData(t, s.Cluster)
	})
}

// Valkey 9.1 runs MSETEX on any node, and never redirects it.
func TestMsetexFollowsAKeyThatHasMigrated(t *testing.T) {
	s := harness.Shared(t, harness.Valkey91)
	c := s.Proxy.Dial(t)
	c.Must("SET", "k", "old")
	migration := s.Cluster.BeginMigration(t, slotmap.Slot("k"), s.Cluster.OtherPrimary(t, s.Cluster.OwnerOf(t, "k")))
	migration.MoveKeys(t, "k")
	defer migration.Finish(t)
	expect(t, c, "MSETEX 1 k new XX", harness.Int(1))
	expect(t, c, "MULTI; MSETEX 1 k newer XX; EXEC", harness.Array(harness.Int(1)))
	expectKeys(t, s.Cluster, "k")
}

func TestReadsAcrossSlotsWorkOnFullShards(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		c := s.Proxy.Dial(t)
		run(t, c, "SADD a 1 2; SADD b 2 3; SADD d old")
		for _, node := range s.Cluster.Primaries(t) {
			fill(t, node)
		}
		expect(t, c, "SINTER a b", harness.Array(harness.Bulk("2")))
		expect(t, c, "ZINTER 2 a b", harness.Array(harness.Bulk("2")))
		expectError(t, c, "SINTERSTORE d a b", "OOM")
		expect(t, c, "SMEMBERS d", harness.Array(harness.Bulk("old")))
		expectKeys(t, s.Cluster, "a", "b", "d")
	})
}

// A node turns down the DUMP of a newer version in the same way, during an upgrade.
func TestAFailedImportLeavesTheDestinationAlone(t *testing.T) {
	cluster := harness.SharedCluster(t, harness.Redis88)
	setUser(t, cluster, "norestore", "reset on >own ~* &* +@all")
	options := cluster.ProxyOptions(append(splitPolicy(t), "--cluster-user", "norestore")...)
	options.Env = append(options.Env, "BITSPAN_CLUSTER_PASSWORD=own")
	c := harness.StartProxyWith(t, options).Dial(t)
	run(t, c, "SADD a 1; SADD b 1; SADD d old")
	setUser(t, cluster, "norestore", "-restore")

	expectError(t, c, "SUNIONSTORE d a b", "ERR", "'restore'")
	expectError(t, c, "COPY a d REPLACE", "NOPERM", "'restore'")
	expectError(t, c, "SORT a STORE d", "ERR", "'restore'")
	expectError(t, c, "RENAME a d", "ERR", "'restore'")
	expect(t, c, "SMEMBERS d", harness.Array(harness.Bulk("old")))
	expectKeys(t, cluster, "a", "b", "d")
}

func TestACopyThatTheNodesWouldHangUpOnIsRefused(t *testing.T) {
	cluster := harness.SharedCluster(t, harness.Redis88)
	cluster.Each(t, "CONFIG", "SET", "proto-max-bulk-len", "1mb", "rdbcompression", "no")
	defer cluster.Each(t, "CONFIG", "SET", "proto-max-bulk-len", "512mb", "rdbcompression", "yes")
	c := splitProxy(t, cluster).Dial(t)
	for _, letter := range []string{"x", "y"} {
		c.Must("SADD", "a", strings.Repeat(letter, 600<<10))
	}
	for _, text := range []string{"COPY a d", "ZUNIONSTORE d 1 a", "SINTERSTORE d a", "RENAME a d"} {
		expectError(t, c, text, "ERR", "proto-max-bulk-len", "allow 1 MiB", "{tag}")
	}
	expectKeys(t, cluster, "a")
}

func TestACommandMayGatherUpToTheStatedLimit(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		c := harness.Shared(t, engine).Proxy.Dial(t)
		run(t, c, "SADD k5 x; SADD k7000 y")
		c.Expect(harness.Int(2), "SUNIONSTORE", "d", numbered("k", gather.MaxArgs-2))
		if got := c.Do("SUNIONSTORE", "d", numbered("k", gather.MaxArgs-1)); !got.HasError("ERR SUNIONSTORE takes at most") {
			t.Errorf("got %v", got)
		}
	})
}
