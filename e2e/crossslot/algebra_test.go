package crossslot_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

// againstItsEngine runs a test on each engine and protocol, with a standalone server of that engine.
func againstItsEngine(t *testing.T, test func(t *testing.T, c, oracle *harness.Client)) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		standalone := harness.StartStandalone(t, harness.Options{Engine: engine})
		for _, proto := range []int{2, 3} {
			oracle := harness.DialProtocol(t, standalone.Addr(), proto)
			oracle.Must("FLUSHALL")
			test(t, harness.DialProtocol(t, harness.Shared(t, engine).Proxy.Addr, proto), oracle)
		}
	})
}

// scored gives ZADD's arguments for some members.
func scored(names []string, score func(i int) any) (words []string) {
	for i, name := range names {
		words = append(words, fmt.Sprint(score(i)), name)
	}
	return words
}

func TestScoresAndRefusalsAreRedisOwn(t *testing.T) {
	againstItsEngine(t, func(t *testing.T, c, oracle *harness.Client) {
		random := rand.New(rand.NewPCG(*seed, 0))
		odd := strings.Fields("inf -inf 0 -0 1e23 5e-324 1.7976931348623157e308 4503599627370497 1e19 0.1")
		for key, size := range map[string]int{"a": 300, "b": 3000, "c": 300, "few": 40} {
			c.Same(oracle, "ZADD", key, scored(numbered("m", size), func(i int) any {
				if i < 30 {
					return odd[random.IntN(len(odd))]
				}
				return random.NormFloat64() * 1000
			}))
		}
		c.Same(oracle, "SADD", "set", numbered("m", 1000))
		same(t, c, oracle, "SET text x")
		for _, sources := range []string{"3 b a c", "4 c set few a", "2 few b", "2 b few", "3 a a none", "2 a text", "2x a b"} {
			weights := strings.Fields("0.1 -3 0 7")[:len(strings.Fields(sources))-1]
			rest := strings.Join(weights[1:], " ")
			for _, options := range []string{
				"", "AGGREGATE MIN", "AGGREGATE COUNT", "AGGREGATE", "WEIGHTS 1", "LIMIT 5", "LIMIT -1", "WEIGHTS 0.3 " + rest,
				"WEIGHTS inf " + rest + " AGGREGATE max", "WEIGHTS 0x10 " + rest, "WEIGHTS 1e-999 " + rest, "WEIGHTS nan " + rest,
				"WEIGHTS 1e2 " + rest + " AGGREGATE COUNT",
			} {
				for _, name := range []string{"ZUNION", "ZINTER", "ZDIFF"} {
					c.Same(oracle, name, strings.Fields(sources+" "+options), "WITHSCORES")
					c.Same(oracle, name+"STORE", "d", strings.Fields(sources+" "+options))
					c.Same(oracle, "ZRANGE", "d", 0, -1, "WITHSCORES")
				}
				c.Same(oracle, "ZINTERCARD", strings.Fields(sources+" "+options))
			}
		}
		same(t, c, oracle, "ZINTERCARD 2 b set LIMIT 10; ZINTERCARD 2 b set LIMIT 5000; ZDIFF 2 few a; ZINTER 2 few a")
	})
}

func TestCountsAndSubsequencesAreRedisOwn(t *testing.T) {
	againstItsEngine(t, func(t *testing.T, c, oracle *harness.Client) {
		for i, size := range []int{1, 20, 500, 3000, 40_000} {
			c.Same(oracle, "PFADD", fmt.Sprint("h", i), numbered(fmt.Sprint(i%2, "m"), size))
			c.Same(oracle, "PFCOUNT", "none", numbered("h", i+1))
		}
		same(t, c, oracle, "PFCOUNT none nothing; APPEND h1 x; PFCOUNT h0 h1; APPEND h4 x; PFCOUNT h0 h4; RPUSH l x; PFCOUNT h0 l; LCS h0 l")

		random := rand.New(rand.NewPCG(*seed, 0))
		for _, size := range []int{0, 1, 5, 9, 30, 30, 600, 12_000} {
			for _, key := range []string{"a", "b"} {
				text := make([]byte, size+random.IntN(3))
				for i := range text {
					text[i] = "abc"[random.IntN(3)]
				}
				c.Same(oracle, "SET", key, text)
			}
			same(t, c, oracle, "LCS a b; LCS b a LEN; LCS a none IDX; LCS a b IDX; LCS a b IDX MINMATCHLEN 2 WITHMATCHLEN; "+
				"LCS a b IDX LEN; LCS a b MINMATCHLEN x; LCS a b MINMATCHLEN")
		}
	})
}

func TestStoresHaveTheirOwnEventsAndAllTheirMembers(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, standalone := harness.Shared(t, engine), harness.StartStandalone(t, harness.Options{Engine: engine})
		s.Cluster.Each(t, "CONFIG", "SET", "notify-keyspace-events", "KA")
		defer s.Cluster.Each(t, "CONFIG", "SET", "notify-keyspace-events", "")
		harness.On(t, standalone, "CONFIG", "SET", "notify-keyspace-events", "KA")
		c, oracle := s.Proxy.Dial(t), harness.Dial(t, standalone.Addr())
		events, expected := harness.Dial(t, s.Cluster.OwnerOf(t, "d").Addr()), harness.Dial(t, standalone.Addr())
		events.Same(expected, "SUBSCRIBE", "__keyspace@0__:d")
		same(t, c, oracle, "SADD a 1 2 3; SADD b 2; ZADD y 1 1 2.5 2; ZADD z 1 2; RPUSH l 3 1 2; GEOADD edge 180 0 x 179.9 0 y; "+
			"GEOADD g 0 0 zero 179 85 ne -179 85 nw 179 -85 se -180 -85 sw 13 52 berlin -0.1 -0.1 near")
		for _, command := range strings.Split("SINTERSTORE d a b; SDIFFSTORE d a b; SUNIONSTORE d a b; SINTERSTORE d a none; "+
			"ZINTERSTORE d 2 y z; ZDIFFSTORE d 2 y z; ZUNIONSTORE d 2 y z; ZRANGESTORE d y 0 0 REV; ZRANGESTORE d y 5 6; SORT l DESC STORE d; "+
			"GEOSEARCHSTORE d g FROMMEMBER berlin BYRADIUS 30000 km; GEOSEARCHSTORE d g FROMMEMBER zero BYRADIUS 30000000 m DESC COUNT 4 STOREDIST; "+
			"GEORADIUS g 0 0 30000 km STORE d; GEORADIUSBYMEMBER g berlin 30000 km STOREDIST d", ";") {
			same(t, c, oracle, command+"; TYPE d; ZRANGE d 0 -1 WITHSCORES; LRANGE d 0 -1; SMEMBERS d")
			if got, want := events.Receive(), expected.Receive(); got != want {
				t.Errorf("%s gave the event %v, want %v", command, got, want)
			}
		}
		same(t, c, oracle, "GEOSEARCHSTORE d edge FROMLONLAT 180 0 BYRADIUS 50 km; ZRANGE d 0 -1 WITHSCORES")
		s.Cluster.AwaitNoTemporaryKey(t)
	})
}

func summed(t *testing.T, cluster *harness.Cluster, fields ...string) (sum int64) {
	for _, node := range cluster.Nodes {
		for _, field := range fields {
			sum += harness.InfoInt(t, node, field)
		}
	}
	return sum
}

func TestASmallResultOfALargeSourceMovesLittle(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, oracle := s.Proxy.Dial(t), harness.Dial(t, s.Oracle.Addr())
	names := numbered("member", 50_000)
	c.Same(oracle, "SADD", "set", names)
	c.Same(oracle, "SADD", "twin", names)
	c.Same(oracle, "ZADD", "zset", scored(names, func(i int) any { return i }))
	same(t, c, oracle, "SADD few member7 member8 stranger; GEOADD zset 13 52 berlin; PFADD h1 a; PFADD h2 b; SET s1 abc; SET s2 bcd")
	measure := func(commands string, writes bool) {
		for command := range strings.SplitSeq(commands, ";") {
			bytes, changes := summed(t, s.Cluster, "total_net_input_bytes", "total_net_output_bytes"), summed(t, s.Cluster, "rdb_changes_since_last_save")
			same(t, c, oracle, command)
			if made := summed(t, s.Cluster, "rdb_changes_since_last_save") - changes; made > 0 && !writes {
				t.Errorf("%s made %d changes", command, made)
			}
			// The measuring INFOs are a third of this, and a dump of a source is twice as much.
			if moved := summed(t, s.Cluster, "total_net_input_bytes", "total_net_output_bytes") - bytes; moved > 350_000 {
				t.Errorf("%s moved %d bytes", command, moved)
			}
		}
	}
	if got, want := c.Must("SDIFF", "set", "few"), oracle.Must("SDIFF", "set", "few"); got.Sorted() != want.Sorted() {
		t.Errorf("SDIFF gave %d members, want %d", len(got.Elems()), len(want.Elems()))
	}
	measure("SINTER set few twin none; SDIFF few set; SINTERCARD 2 set few; SINTERCARD 2 set twin LIMIT 5; ZINTER 2 zset few WEIGHTS 0.1 1 WITHSCORES; "+
		"ZDIFF 2 few zset; ZINTERCARD 2 zset set LIMIT 5; ZUNION 2 few none; PFCOUNT h1 h2; LCS s1 s2; COPY set few; RENAMENX set few", false)
	measure("SINTERSTORE d set few; SDIFFSTORE d few set; ZINTERSTORE d 3 zset few set; ZDIFFSTORE d 2 few zset; ZRANGESTORE d zset 0 2; "+
		"GEOSEARCHSTORE d zset FROMMEMBER berlin BYRADIUS 1 km; GEORADIUS zset 13 52 1 km STOREDIST d; SORT set ALPHA LIMIT 0 3 STORE d; "+
		"SUNIONSTORE twin twin few; SDIFFSTORE twin twin few", true)
}

func TestALargeUnionStaysInsideTheMemoryLimit(t *testing.T) {
	const members, limit = 500_000, 128 << 20
	cluster := harness.SharedCluster(t, harness.Redis88)
	defer cluster.Flush(t)
	proxy := harness.StartPlainProxy(t, cluster, "--memory", "128MiB")
	c := proxy.Dial(t)
	for i, key := range []string{"a", "b"} {
		for names := range slices.Chunk(numbered("member:", members)[i*members/2:], 50_000) {
			c.Must("SADD", key, names)
		}
	}
	for range 3 {
		if got := len(c.Must("SUNION", "a", "b").Elems()); got != members {
			t.Fatalf("SUNION gave %d members, want %d", got, members)
		}
	}
	peak := proxy.PeakRSS(t)
	t.Logf("the proxy's peak was %d MiB", peak>>20)
	if peak > limit {
		t.Error("that is over --memory")
	}
}
