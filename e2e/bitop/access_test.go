package bitop

import (
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestTheACLDecidesAlsoForCachedValues(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, admin := sharedTwins(t, engine)
		open := []string{"open:1", "open:2", "open:3"}
		all := append(open[:3:3], "secret")
		admin.fill(newGenerator(13), sourceSize, all...)
		admin.do("RPUSH", "secret:list", "x")
		for range 3 {
			admin.count("OR", all...)
		}
		grant := func(rules ...any) {
			rules = append(command{"ACL", "SETUSER", "analyst", "reset", "on", ">pw", "+@connection"}, rules...)
			s.Cluster.Each(t, rules...)
			admin.oracle.Must(rules...)
		}
		grant()
		defer s.Cluster.Each(t, "ACL", "DELUSER", "analyst")
		w := newTwins(t, s.Proxy, s.Oracle)
		w.do("AUTH", "analyst", "pw")
		denied := func(words ...any) {
			t.Helper()
			for _, words := range []command{words, append(command{"BITSPAN.EXPLAIN"}, words...)} {
				if reply := w.proxy.Do(words...); !reply.HasError("NOPERM") {
					t.Errorf("%q gave %v", words, reply)
				}
			}
		}
		deniedAnalytics := func(keys ...string) {
			t.Helper()
			denied("BITSPAN.COUNT", "OR", keys)
			denied("BITSPAN.RETENTION", open[0], keys)
			denied("BITSPAN.SCAN", keys[len(keys)-1], 0)
		}

		// This user has no GET, SET or MULTI.
		grant("+@bitmap", "~open:*", "~{open}*")
		w.do("BITOP", "OR", "open:result", open)
		w.do("BITOP", "DIFF", "open:result", "open:result", open[0])
		w.do("BITOP", "ONE", "{open}result", "{open}a", "{open}b")
		w.do("BITOP", "OR", "open:result", all)
		w.do("BITOP", "OR", "open:result", open[0], "secret:list")
		w.do("BITOP", "NAND", "secret", open)
		w.do("BITOP", "ONE", "{secret}result", "secret")
		denied("BITOP", "OR", "open:result", all)
		deniedAnalytics(all...)
		deniedAnalytics("secret:list")

		grant("+@read", "%R~*")
		w.proxy.Expect(admin.oracleCount("OR", all...), "BITSPAN.COUNT", "OR", all)
		w.proxy.Must("BITSPAN.RETENTION", all)
		w.proxy.Must("BITSPAN.SCAN", "secret", 0)
		denied("BITOP", "OR", "open:result", open)

		grant("+@all", "%W~*")
		deniedAnalytics(all...)
		grant("+@write", "~*")
		deniedAnalytics(all...)
		admin.do("GET", "open:result")
		admin.sameKeys(s.Cluster)
	})
}

func TestAnalyticsFollowThePolicyAndBitopReadsPrimaries(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{Replicas: 1})
	p := harness.StartProxy(t, c, "--policy", policyFile(t, "{reads: {from: PreferReplica, maxLag: 30s}}"))
	w, g, days := newTwins(t, p, harness.SharedOracle(t)), newGenerator(14), names("day:", 6)
	w.fill(g, sourceSize, days...)
	reads := func(nodes []*harness.Node) (total int) {
		for _, n := range nodes {
			total += calls(t, n, "get") + calls(t, n, "getrange") + calls(t, n, "strlen")
		}
		return total
	}
	primaries, replicas := c.Nodes[:3], c.Nodes[3:]
	analytics := func() {
		w.count("XOR", days...)
		w.retention(days[0], days[1:]...)
		w.scan(days[0], 100_000)
	}
	harness.Until(t, "replicas serve them from the cache", func() bool {
		before := reads(primaries)
		return fetched(t, p, analytics) == 0 && reads(primaries) == before
	})

	before := reads(replicas)
	if w.do("BITOP", "XOR", "result", days); reads(replicas) != before {
		t.Error("BITOP read a replica")
	}
	for range 30 {
		w.fill(g, sourceSize, pick(g, days...))
		w.do("BITOP", "XOR", "result", days)
		w.count("OR", "result")
		analytics()
	}

	harness.Until(t, "a replica's miss is confirmed", func() bool {
		return growth(t, p, "bitspan_read_fallbacks_total", `"miss"`, func() { w.count("OR", "missing", days[0]) }) > 0
	})
	for _, replica := range replicas {
		replica.Kill()
	}
	analytics()
}
