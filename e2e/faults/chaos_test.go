package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

var (
	chaosSeed = flag.Uint64("chaos.seed", 1, "the seed of the chaos test's faults and operations")
	chaosTime = flag.Duration("chaos.time", 4*time.Second, "how long the chaos test runs on each engine, at least")
)

// chaos runs in rounds. Each has new keys in the same slots, a few faults, and
// a history of its own, so that checking stays quick however long the run.
type chaos struct {
	t       *testing.T
	random  *rand.Rand
	cluster *harness.Cluster
	relays  map[*harness.Node]*harness.Relay
	clients []*harness.Client
	tags    []string
	batches atomic.Int64
	// counts has the faults by name, and the operations by outcome.
	counts map[string]int
}

func TestChaosKeepsEachKeyLinearizable(t *testing.T) {
	t.Log("seed", *chaosSeed)
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		c := harness.StartCluster(t, harness.Options{Engine: engine, Replicas: 1, NodeTimeout: harness.ChaosNodeTimeout})
		relays, options := behindRelays(t, c)
		// The clients of two proxies share one history.
		proxies := []*harness.Proxy{harness.StartProxyWith(t, options), harness.StartProxyWith(t, options)}
		run := &chaos{
			t: t, random: rand.New(rand.NewPCG(*chaosSeed, 0)), cluster: c, relays: relays,
			tags: append(tagsOn(t, c, c.Nodes[:3]...), maskKey), counts: map[string]int{},
		}
		for i := range 4 {
			run.clients = append(run.clients, proxies[i%len(proxies)].Dial(t))
		}
		run.clients[0].Must("SET", maskKey, registerBytes(mask))

		faults := run.faults()
		for round, end := 0, time.Now().Add(*chaosTime); round < len(faults) || time.Now().Before(end); round++ {
			run.round(round, faults[round%len(faults)], faults[run.random.IntN(len(faults))])
		}
		t.Log(run.counts)
	})
}

type fault struct {
	name  string
	cause func(slot int, owner *harness.Node)
}

func (c *chaos) faults() []fault {
	t, cluster := c.t, c.cluster
	cut := func(_ int, owner *harness.Node) { c.relays[owner].Cut() }
	faults := []fault{
		{"cut links", cut},
		{"lost reply", func(_ int, owner *harness.Node) {
			harness.Await(t, "a reply is lost", c.relays[owner].CutReply("register", 0))
		}},
		{"legacy move", func(slot int, owner *harness.Node) { cluster.MoveSlot(t, slot, cluster.OtherPrimary(t, owner)) }},
		{"cut during a move", func(slot int, owner *harness.Node) {
			migration := cluster.BeginMigration(t, slot, cluster.OtherPrimary(t, owner))
			c.awaitProgress()
			cut(slot, migration.To)
			migration.Finish(t)
		}},
		{"failover", func(_ int, owner *harness.Node) {
			if cluster.FailoverIfAllowed(t, owner) {
				c.counts["failovers made"]++
			}
		}},
	}
	if cluster.Options.Engine.MovesAtomically() {
		faults = append(faults, fault{"atomic move", func(slot int, owner *harness.Node) {
			cluster.MoveSlotAtomically(t, slot, cluster.OtherPrimary(t, owner))
		}})
	}
	return faults
}

func (c *chaos) awaitProgress() {
	goal := c.batches.Load() + 20
	harness.Until(c.t, "the clients get replies", func() bool { return c.batches.Load() >= goal || c.t.Failed() })
}

func (c *chaos) round(number int, faults ...fault) {
	t := c.t
	var keys []string
	for _, tag := range c.tags {
		keys = append(keys, fmt.Sprintf("{%s}register:%d:a", tag, number), fmt.Sprintf("{%s}register:%d:b", tag, number))
	}

	var over atomic.Bool
	var clients sync.WaitGroup
	histories, began := make([]history, len(c.clients)), time.Now()
	for i, client := range c.clients {
		histories[i].began = began
		random := rand.New(rand.NewPCG(c.random.Uint64(), 0))
		clients.Go(func() {
			for !over.Load() {
				batch := make([]operation, 1+random.IntN(4))
				for j := range batch {
					batch[j] = randomOperation(random, keys)
				}
				if err := histories[i].run(client, batch...); err != nil {
					t.Errorf("round %d: %v", number, err)
					return
				}
				c.batches.Add(1)
				time.Sleep(time.Duration(random.IntN(500)) * time.Microsecond)
			}
		})
	}
	func() {
		defer clients.Wait()
		defer over.Store(true)
		for _, f := range faults {
			c.awaitProgress()
			slot := slotmap.Slot(c.tags[c.random.IntN(len(c.tags))])
			f.cause(slot, c.cluster.Owner(t, slot))
			c.counts[f.name]++
		}
		c.awaitProgress()
	}()
	if t.Failed() {
		t.FailNow()
	}
	for _, key := range keys {
		must(t, histories[0].run(c.clients[0], operation{key: key, kind: read}))
	}
	c.check(histories, fmt.Sprintf("round %d (%s, %s)", number, faults[0].name, faults[1].name))
	c.clients[0].Must("DEL", keys)
}

func (c *chaos) check(histories []history, round string) {
	var all [][]porcupine.Operation
	for _, h := range histories {
		all = append(all, h.entries)
		c.counts["operations"] += len(h.entries)
		c.counts["unknown outcomes"] += h.unknown
		c.counts["refused"] += h.failed
	}
	harness.CheckHistory(c.t, round, registers, all)
}

func TestChaosModelRejectsADoubledOrLostWrite(t *testing.T) {
	for seen, want := range map[uint32]bool{0: false, 1: true, 2: false} {
		entries := []porcupine.Operation{
			{Input: operation{kind: increment}, Output: result{}, Call: 1, Return: 2},
			{Input: operation{kind: read}, Output: result{seen, true}, Call: 3, Return: 4},
		}
		if got := porcupine.CheckOperations(registers, entries); got != want {
			t.Errorf("reading %d after one increment: linearizable = %v", seen, got)
		}
	}
}
