package crossslot_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the differential tests")
	steps = flag.Int("steps", 1000, "commands and transactions in each differential run")
)

// comparison sends the same generated commands through the proxy and to one standalone server of the same engine.
type comparison struct {
	generator
	proxy, oracle *harness.Client
	spans         bool
	// moving leaves out what counts keys, since one that migrates is on two nodes for an instant.
	moving bool
	// selects says to go back and forth between databases.
	selects bool
	// succeeded counts, by name, the commands that gave no error.
	succeeded map[string]int
}

func newComparison(t *testing.T, proxy *harness.Proxy, oracle *harness.Node, proto int, spans bool) *comparison {
	c := &comparison{
		generator: generator{Rand: rand.New(rand.NewPCG(*seed, uint64(proto)))}, spans: spans, succeeded: map[string]int{},
		proxy: harness.DialProtocol(t, proxy.Addr, proto), oracle: harness.DialProtocol(t, oracle.Addr(), proto),
	}
	c.proxy.Must("FLUSHALL")
	c.oracle.Must("FLUSHALL")
	return c
}

func (c *comparison) templates(inTransaction bool) []string {
	all := slices.Concat(oneSlotWrites, oneSlotWrites, gatherWrites, reads)
	if c.spans || !inTransaction {
		all = append(all, scatteredWrites...)
		if !c.moving {
			all = append(all, keyspace...)
		}
	}
	if c.spans {
		all = slices.Concat(all, moves, moves)
	}
	return append(all, pick(&c.generator, mistakes))
}

// next is a few commands to pipeline, or a transaction.
func (c *comparison) next() (commands [][]string) {
	if c.selects && c.IntN(8) == 0 {
		db := pick(&c.generator, []string{"0", "1", "15"})
		return [][]string{c.command([]string{"SELECT " + db, "SELECT " + db, "SELECT 16", "MOVE >any " + db, "COPY <any >any DB " + db + " _|REPLACE"})}
	}
	inTransaction := c.IntN(3) == 0
	if c.writeTo = ""; inTransaction && !c.spans {
		c.writeTo = pick(&c.generator, []string{"{t}%", strings.ReplaceAll(pick(&c.generator, keyForms), "%", pick(&c.generator, types))})
	}
	watched := inTransaction && c.IntN(3) == 0 && !c.moving
	if watched {
		key := c.key("any", true)
		commands = append(commands, c.command([]string{"WATCH " + key + " _|>any"}))
		commands = append(commands, c.command([]string{"GET " + key, "DEL " + key, "UNWATCH", "SADD >set $v"}))
	}
	if inTransaction {
		commands = append(commands, []string{"MULTI"})
	}
	for range 1 + c.IntN(6) {
		command := c.command(c.templates(inTransaction))
		// Reads in other slots run even if WATCH then aborts, and this one leaves a cached count in the value's bytes.
		if watched && command[0] == "PFCOUNT" && len(command) == 2 {
			command = append(command, command[1])
		}
		commands = append(commands, command)
	}
	if inTransaction {
		commands = append(commands, c.command([]string{strings.Repeat("EXEC|", 15) + "DISCARD"}))
	}
	return commands
}

func (c *comparison) step(commands [][]string) error {
	pipeline := make([]harness.Command, len(commands))
	for i, command := range commands {
		pipeline[i] = harness.Command{command}
	}
	got, err := c.proxy.TryPipeline(pipeline...)
	if err != nil {
		return fmt.Errorf("%q: %w", commands, err)
	}
	want, err := c.oracle.TryPipeline(pipeline...)
	if err != nil {
		return err
	}
	names := commands
	if last := len(commands) - 1; commands[last][0] == "EXEC" && len(want[last].Elems()) > 0 && len(got[last].Elems()) == len(want[last].Elems()) {
		c.succeeded["EXEC"]++
		names = slices.Concat(commands[:last], commands[last-len(want[last].Elems()):last])
		got, want = slices.Concat(got[:last], got[last].Elems()), slices.Concat(want[:last], want[last].Elems())
	}
	for i, command := range names {
		if c.normal(command[0], got[i]) != c.normal(command[0], want[i]) {
			return fmt.Errorf("%q\n got %q\nwant %q\n  in %q", command, string(got[i]), string(want[i]), commands)
		}
		if !want[i].IsError() && want[i] != harness.Queued {
			c.succeeded[command[0]]++
		}
	}
	return nil
}

// normal sorts a reply whose order Redis leaves open.
func (c *comparison) normal(name string, reply harness.Reply) harness.Reply {
	// MIGRATE sends the time to live, so that each migration puts the expiry off a little.
	if name == "PEXPIRETIME" && c.moving && reply.Int() > 0 {
		return harness.Int(reply.Int() / 1e9)
	}
	if slices.Contains([]string{"SMEMBERS", "SINTER", "SUNION", "SDIFF", "KEYS"}, name) || reply.Kind() == '%' {
		return reply.Sorted()
	}
	return reply
}

func (c *comparison) run(more func(step int) bool) error {
	for n := 0; more(n); n++ {
		if err := c.step(c.next()); err != nil {
			return fmt.Errorf("seed %d, step %d: %w", *seed, n, err)
		}
	}
	return nil
}

func (c *comparison) expectSameData(t *testing.T, cluster *harness.Cluster) {
	databases := []string{"0"}
	if c.selects {
		databases = []string{"15", "1", "0"}
	}
	for _, db := range databases {
		for _, key := range allKeys() {
			err := c.step([][]string{
				{"SELECT", db}, {"TYPE", key}, {"PEXPIRETIME", key}, {"GET", key}, {"LRANGE", key, "0", "-1"}, {"SMEMBERS", key},
				{"ZRANGE", key, "0", "-1", "WITHSCORES"}, {"HGETALL", key}, {"XRANGE", key, "-", "+"}, {"DBSIZE"},
			})
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	expectKeys(t, cluster, slices.Sorted(slices.Values(c.oracle.Must("KEYS", "*").Texts()))...)
}

// uncovered lists the commands that were only ever compared by their errors.
func (c *comparison) uncovered() (names []string) {
	for _, template := range append(c.templates(false), "EXEC") {
		for name := range strings.SplitSeq(strings.Fields(template)[0], "|") {
			if c.succeeded[name] == 0 && !c.oracle.Must("COMMAND", "INFO", name).Elems()[0].IsNull() {
				names = append(names, name)
			}
		}
	}
	return names
}

func TestRandomCommandsAgreeWithOneRedis(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, oracle := harness.Shared(t, engine), harness.StartStandalone(t, harness.Options{Engine: engine})
		for _, test := range []struct {
			policy string
			proto  int
		}{{"Atomic", 2}, {"Atomic", 3}, {"Split", 2}, {"Refuse", 3}} {
			t.Run(fmt.Sprintf("%s/RESP%d", test.policy, test.proto), func(t *testing.T) {
				proxy := harness.StartProxy(t, s.Cluster, transactionsPolicy(t, test.policy)...)
				c := newComparison(t, proxy, oracle, test.proto, test.policy != "Refuse")
				c.selects = engine == harness.Valkey91
				if err := c.run(func(step int) bool { return step < *steps || step < 5**steps && c.uncovered() != nil }); err != nil {
					t.Fatal(err)
				}
				if names := c.uncovered(); names != nil {
					t.Errorf("%q never succeeded", names)
				}
				c.expectSameData(t, s.Cluster)
			})
		}
	})
}

func TestRandomCommandsAgreeWhileSlotsMove(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, oracle := harness.Shared(t, engine), harness.StartStandalone(t, harness.Options{Engine: engine})
		c := newComparison(t, s.Proxy, oracle, 3, true)
		c.moving, c.selects = true, engine == harness.Valkey91
		var stop atomic.Bool
		var stepped atomic.Int64
		defer stop.Store(true)
		result := make(chan error, 1)
		go func() {
			result <- c.run(func(step int) bool {
				stepped.Store(int64(step))
				return !stop.Load()
			})
		}()
		mover := &generator{Rand: rand.New(rand.NewPCG(*seed, 0))}
		for moved := 0; len(result) == 0 && (moved < 24 || stepped.Load() < int64(*steps/4)); moved++ {
			slot := pick(mover, []int{slotmap.Slot(pick(mover, allKeys())), slotmap.Slot(pick(mover, allKeys())), slotmap.Slot("t")})
			to := s.Cluster.OtherPrimary(t, s.Cluster.Owner(t, slot))
			// Valkey's atomic migration puts writes into the wrong database, so the operator does not use it with several.
			if moved%4 == 3 && engine.MovesAtomically() && !c.selects {
				s.Cluster.MoveSlotAtomically(t, slot, to)
			} else {
				s.Cluster.MoveSlot(t, slot, to)
			}
		}
		stop.Store(true)
		if err := <-result; err != nil {
			t.Fatal(err)
		}
		c.expectSameData(t, s.Cluster)
	})
}
