package bitop

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

// Every value has this length, so that no length gives a change away.
const sourceSize = 20 * kib

// changer has every way to give a key a new value, or to take it away.
type changer struct {
	twins
	g       generator
	cluster *harness.Cluster
	other   *harness.Client
}

// direct runs a command on the key's node, and on the oracle.
func (c changer) direct(key string, words ...any) {
	harness.On(c.t, c.cluster.OwnerOf(c.t, key), words...)
	c.oracle.Must(words...)
}

func (c changer) overwrite(key string) { c.direct(key, "SET", key, c.g.bitmap(sourceSize)) }

func (c changer) ways() map[string]func(key string) {
	t, g := c.t, c.g
	failOver := func(key string) { c.cluster.Failover(t, c.cluster.Replicas(t, c.cluster.OwnerOf(t, key))[0]) }
	awayAndBack := func(move func(testing.TB, int, *harness.Node), change func(string)) func(string) {
		return func(key string) {
			home := c.cluster.OwnerOf(t, key)
			move(t, slotmap.Slot(key), c.cluster.OtherPrimary(t, home))
			change(key)
			move(t, slotmap.Slot(key), home)
		}
	}
	remove := func(key string) { c.direct(key, "DEL", key) }
	expire := func(key string, active int) {
		owner := c.cluster.OwnerOf(t, key)
		harness.On(t, owner, "DEBUG", "SET-ACTIVE-EXPIRE", active)
		harness.On(t, owner, "PEXPIRE", key, 250)
		c.count("OR", key) // PEXPIRE is a write, so the key is cached again before it expires
		harness.On(t, owner, "DEBUG", "SLEEP", 0.26)
		c.oracle.Must("DEL", key)
	}
	ways := map[string]func(string){
		"this proxy":    func(key string) { c.do("SETRANGE", key, g.IntN(kib), g.bitmap(kib)) },
		"another proxy": func(key string) { c.other.Same(c.oracle, "SET", key, g.bitmap(sourceSize)) },
		"the node":      c.overwrite,
		"BITOP":         func(key string) { c.other.Same(c.oracle, "BITOP", "NOT", key, key) },
		"BITFIELD":      func(key string) { c.direct(key, "BITFIELD", key, "INCRBY", "u8", 8*g.IntN(kib), 1) },
		"a script": func(key string) {
			c.direct(key, "EVAL", "return redis.call('SET', KEYS[1], ARGV[1])", 1, key, g.bitmap(sourceSize))
		},
		"RENAME onto it": func(key string) {
			c.overwrite("{" + key + "}new")
			c.direct(key, "RENAME", "{"+key+"}new", key)
		},
		"RENAME of it": func(key string) { c.direct(key, "RENAME", key, "{"+key+"}old") },
		"another type": func(key string) {
			remove(key)
			c.direct(key, "RPUSH", key, "x")
		},
		"lazy expiry":   func(key string) { expire(key, 0) },
		"active expiry": func(key string) { expire(key, 1) },
		"expiry and a new value": func(key string) {
			expire(key, 0)
			c.overwrite(key)
		},
		"eviction": func(key string) {
			owner := c.cluster.OwnerOf(t, key)
			harness.On(t, owner, "EXPIRE", key, 1000)
			c.count("OR", key)
			harness.On(t, owner, "CONFIG", "SET", "maxmemory-policy", "volatile-random", "maxmemory", 1)
			harness.Until(t, "it is evicted", func() bool { return harness.On(t, owner, "EXISTS", key) == int64(0) })
			harness.On(t, owner, "CONFIG", "SET", "maxmemory", 0)
			c.overwrite(key)
		},
		"FLUSHALL": func(key string) {
			c.cluster.Flush(t)
			c.oracle.Must("FLUSHALL")
			c.overwrite(key)
		},
		"a cut link": func(key string) {
			owner := c.cluster.OwnerOf(t, key)
			for client := range strings.Lines(fmt.Sprint(harness.On(t, owner, "CLIENT", "LIST"))) {
				if strings.Contains(client, " flags=t ") {
					harness.On(t, owner, "CLIENT", "KILL", "ID", strings.TrimPrefix(strings.Fields(client)[0], "id="))
				}
			}
			c.overwrite(key)
		},
		"a full tracking table": func(key string) {
			owner := c.cluster.OwnerOf(t, key)
			harness.On(t, owner, "CONFIG", "SET", "tracking-table-max-keys", 1)
			harness.Until(t, "the node forgets keys", func() bool { return harness.InfoInt(t, owner, "tracking_total_keys") <= 1 })
			harness.On(t, owner, "CONFIG", "SET", "tracking-table-max-keys", 0)
			c.overwrite(key)
		},
		"failover": func(key string) {
			failOver(key)
			c.overwrite(key)
		},
		"failover and back": func(key string) {
			failOver(key)
			c.overwrite(key)
			failOver(key)
		},
		"migration away and back":   awayAndBack(c.cluster.MoveSlot, c.overwrite),
		"migration with a deletion": awayAndBack(c.cluster.MoveSlot, remove),
	}
	if c.cluster.Options.Engine.MovesAtomically() {
		ways["atomic migration away and back"] = awayAndBack(c.cluster.MoveSlotAtomically, c.overwrite)
		ways["atomic migration with a deletion"] = awayAndBack(c.cluster.MoveSlotAtomically, remove)
	}
	return ways
}

func TestCachedResultsAreNeverStale(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		cluster := harness.StartCluster(t, harness.Options{Engine: engine, Replicas: 1})
		p, g, days := harness.StartProxy(t, cluster), newGenerator(10), names("day:", 6)
		c := changer{newTwins(t, p, harness.SharedOracle(t)), g, cluster, harness.StartProxy(t, cluster).Dial(t)}
		ways := c.ways()
		order := slices.Sorted(maps.Keys(ways))
		g.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		for _, way := range order {
			t.Log("changed by", way)
			key, op := pick(g, days...), pick(g, "OR", "XOR", "ONE", "DIFF1")
			for _, day := range days {
				if c.oracle.Do("STRLEN", day).Int() != sourceSize {
					c.overwrite(day)
				}
			}
			queries := []func(){
				func() { c.bitop(op, "result", days...) },
				func() { c.count("XOR", days...) },
				func() { c.retention(key, days...) },
				func() { c.scan(key, 100_000) },
			}
			harness.Until(t, "every query is served from the cache", func() bool {
				return fetched(t, p, func() {
					for _, query := range queries {
						query()
					}
				}) == 0
			})
			ways[way](key)
			for _, i := range g.Perm(len(queries)) {
				queries[i]()
			}
		}
	})
}

func TestOnlyWhatHasChangedIsFetched(t *testing.T) {
	s, w := sharedTwins(t, harness.Redis88)
	const size = 200 * kib
	g, days := newGenerator(11), names("active:", 12)
	w.fill(g, size, days...)
	window := days[:10]
	query := func() { w.bitop("OR", "month", window...) }
	query()
	for round := range 3 {
		w.fill(g, size, window[9])
		if moved := fetched(t, s.Proxy, query); moved != size {
			t.Errorf("round %d fetched %d bytes, and one source has %d", round, moved, size)
		}
	}
	plan := explanation(w.proxy, "BITOP", "OR", "month", window)
	for _, want := range []string{"Cached OR  sources=9 bytes=200 KiB", "Fetch active:9", "moves=400 KiB"} {
		if !strings.Contains(plan, want) {
			t.Errorf("the plan lacks %q:\n%s", want, plan)
		}
	}

	// A window that slides fetches its new day, and the day that has come to rest.
	for _, window = range [][]string{days[1:11], days[2:12]} {
		if moved := fetched(t, s.Proxy, query); moved > 2*size+32*kib {
			t.Errorf("the window from %s fetched %d bytes", window[0], moved)
		}
	}
	s.Cluster.Flush(t)
	harness.Until(t, "the cache is empty", func() bool { return s.Proxy.Metric(t, "bitspan_memory_bytes", "cache") == 0 })
}

func TestSourcesOfOneSlotAreCombinedOnTheirShard(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, w := sharedTwins(t, engine)
		g, zone := newGenerator(12), names("active:{zone1}:", 5)
		shard := s.Cluster.OwnerOf(t, "zone1")
		result := s.Cluster.KeyOn(t, s.Cluster.OtherPrimary(t, shard), "result")
		query := func() { w.bitop("XOR", result, zone...) }

		w.fill(g, mib, zone...)
		if plan := explanation(w.proxy, "BITOP", "XOR", result, zone); !strings.Contains(plan, "Pushdown XOR") || !strings.Contains(plan, "moves=2 MiB") {
			t.Errorf("the plan is:\n%s", plan)
		}
		for round, most := range []int{mib + 100*kib, mib, 0} {
			if moved := fetched(t, s.Proxy, query); moved > most {
				t.Errorf("round %d fetched %d bytes", round, moved)
			}
		}

		for _, setting := range []string{"maxmemory", "min-replicas-to-write"} {
			w.fill(g, mib, zone...)
			harness.On(t, shard, "CONFIG", "SET", setting, 1)
			declined := growth(t, s.Proxy, "bitspan_pushdowns_total", "declined", query)
			harness.On(t, shard, "CONFIG", "SET", setting, 0)
			if declined != 1 {
				t.Errorf("under %s, %d pushdowns were declined", setting, declined)
			}
		}

		w.fill(g, mib, zone...)
		writes := calls(t, shard, "bitop")
		if w.count("XOR", zone...); calls(t, shard, "bitop") != writes {
			t.Error("BITSPAN.COUNT wrote a temporary key")
		}
		w.sameKeys(s.Cluster)
	})
}
