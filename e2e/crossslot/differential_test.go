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
	split         bool
	// moving leaves out what counts keys, since one that migrates is on two nodes for an instant.
	moving bool
	// succeeded counts, by name, the commands that gave no error.
	succeeded map[string]int
}

func newComparison(t *testing.T, proxy *harness.Proxy, oracle *harness.Node, proto int, split bool) *comparison {
	c := &comparison{
		generator: generator{Rand: rand.New(rand.NewPCG(*seed, uint64(proto)))}, split: split, succeeded: map[string]int{},
		proxy: harness.DialProtocol(t, proxy.Addr, proto), oracle: harness.DialProtocol(t, oracle.Addr(), proto),
	}
	c.proxy.Must("FLUSHALL")
	c.oracle.Must("FLUSHALL")
	return c
}

func (c *comparison) templates(inTransaction bool) []string {
	all := slices.Concat(oneSlotWrites, oneSlotWrites, gatherWrites, reads)
	if c.split || !inTransaction {
		all = append(all, scatteredWrites...)
		if !c.moving {
			all = append(all, keyspace...)
		}
	}
	if c.split {
		all = slices.Concat(all, moves, moves)
	}
	return append(all, pick(&c.generator, mistakes))
}

// next is a few commands to pipeline, or a transaction.
func (c *comparison) next() (commands [][]string) {
	inTransaction := c.IntN(3) == 0
	if c.writeTo = ""; inTransaction && !c.split {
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
	expectKeys(t, cluster, slices.Sorted(slices.Values(c.oracle.Must("KEYS", "*").Texts()))...)
	for _, key := range allKeys() {
		err := c.step([][]string{
			{"TYPE", key}, {"PEXPIRETIME", key}, {"GET", key}, {"LRANGE", key, "0", "-1"}, {"SMEMBERS", key},
			{"ZRANGE", key, "0", "-1", "WITHSCORES"}, {"HGETALL", key}, {"XRANGE", key, "-", "+"},
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

// expectCoverage fails if a command was only ever compared by its errors.
func (c *comparison) expectCoverage(t *testing.T) {
	for _, template := range append(c.templates(false), "EXEC") {
		for name := range strings.SplitSeq(strings.Fields(template)[0], "|") {
			if c.succeeded[name] == 0 && !c.oracle.Must("COMMAND", "INFO", name).Elems()[0].IsNull() {
				t.Errorf("%s never succeeded", name)
			}
		}
	}
}

func TestRandomCommandsAgreeWithOneRedis(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, oracle := harness.Shared(t, engine), harness.StartStandalone(t, harness.Options{Engine: engine})
		for policy, proxy := range map[string]*harness.Proxy{"Refuse": s.Proxy, "Split": splitProxy(t, s.Cluster)} {
			for _, proto := range []int{2, 3} {
				t.Run(fmt.Sprintf("%s/RESP%d", policy, proto), func(t *testing.T) {
					c := newComparison(t, proxy, oracle, proto, policy == "Split")
					if err := c.run(func(step int) bool { return step < *steps }); err != nil {
						t.Fatal(err)
					}
					c.expectCoverage(t)
					c.expectSameData(t, s.Cluster)
				})
			}
		}
	})
}

func TestRandomCommandsAgreeWhileSlotsMove(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, oracle := harness.Shared(t, engine), harness.StartStandalone(t, harness.Options{Engine: engine})
		c := newComparison(t, splitProxy(t, s.Cluster), oracle, 3, true)
		c.moving = true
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
			// Slots 0, 1024 and so on hold the journals of moves.
			slot := pick(mover, []int{slotmap.Slot(pick(mover, allKeys())), slotmap.Slot(pick(mover, allKeys())), slotmap.Slot("t"), 1024 * mover.IntN(16)})
			to := s.Cluster.OtherPrimary(t, s.Cluster.Owner(t, slot))
			if moved%4 == 3 && engine.MovesAtomically() {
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
