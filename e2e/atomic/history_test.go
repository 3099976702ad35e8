package atomic

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

var (
	chaosSeed = flag.Uint64("chaos.seed", 1, "the seed of the chaos test's faults and operations")
	chaosTime = flag.Duration("chaos.time", 0, "how long the chaos test runs on each engine, at least")
)

const clientsPerProxy = 2

// chaos runs in rounds. Each has new keys in the same slots, two faults, and a history of its own, so that checking stays
// quick however long the run.
type chaos struct {
	t       *testing.T
	random  *rand.Rand
	cluster *harness.Cluster
	tags    []string
	proxies [3]member
	// absences is odd while the proxies deal with one that is gone. A migration or a failover takes as long as the nodes do.
	absences atomic.Int64
	// counts has the faults by name, and the operations by outcome.
	counts map[string]int
}

// member is the place of one proxy.
type member struct {
	atomic.Pointer[harness.Proxy]
	// hurt says that its clients may see errors in this round.
	hurt    atomic.Bool
	replies atomic.Int64
}

type fault struct {
	name  string
	cause func(slot int, owner *harness.Node, victim *member)
}

func TestChaosKeepsHistoriesStrictlySerializable(t *testing.T) {
	t.Log("seed", *chaosSeed)
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		cluster := harness.StartCluster(t, harness.Options{Engine: engine, Replicas: 1, NodeTimeout: harness.ChaosNodeTimeout})
		c := &chaos{t: t, random: rand.New(rand.NewPCG(*chaosSeed, 0)), cluster: cluster, counts: map[string]int{}}
		for i := range keyCount {
			c.tags = append(c.tags, cluster.KeyOn(t, cluster.Nodes[i%3], fmt.Sprint(i, ":")))
		}
		for i := range c.proxies {
			c.start(&c.proxies[i])
		}
		faults := c.faults()
		for round, end := 0, time.Now().Add(*chaosTime); round < len(faults) || time.Now().Before(end); round++ {
			c.round(round, faults[round%len(faults)], faults[c.random.IntN(len(faults))])
		}
		t.Log(c.counts)
	})
}

func (c *chaos) start(m *member) {
	m.Store(harness.StartProxy(c.t, c.cluster, "--drain", "100ms", "--timeout", "30s"))
}

func (c *chaos) faults() []fault {
	t, cluster := c.t, c.cluster
	faults := []fault{
		{"legacy move", func(slot int, owner *harness.Node, _ *member) {
			cluster.MoveSlot(t, slot, cluster.OtherPrimary(t, owner))
		}},
		{"failover", func(_ int, owner *harness.Node, _ *member) {
			if cluster.FailoverIfAllowed(t, owner) {
				c.counts["failovers made"]++
			}
		}},
		{"restart", func(_ int, _ *harness.Node, victim *member) {
			c.without(victim, func(p *harness.Proxy) {
				p.Signal(syscall.SIGTERM)
				must(t, p.Wait(t))
			})
			c.start(victim)
		}},
		{"kill", func(_ int, _ *harness.Node, victim *member) {
			c.without(victim, (*harness.Proxy).Kill)
			c.start(victim)
		}},
		// The others make progress only when they have cut it off.
		{"freeze", func(_ int, _ *harness.Node, victim *member) {
			defer victim.Load().Signal(syscall.SIGCONT)
			c.without(victim, func(p *harness.Proxy) { p.Signal(syscall.SIGSTOP) })
		}},
	}
	if cluster.Options.Engine.MovesAtomically() {
		faults = append(faults, fault{"atomic move", func(slot int, owner *harness.Node, _ *member) {
			cluster.MoveSlotAtomically(t, slot, cluster.OtherPrimary(t, owner))
		}})
	}
	return faults
}

// without takes a proxy away, and waits until the others have gone on.
func (c *chaos) without(victim *member, takeAway func(*harness.Proxy)) {
	victim.hurt.Store(true)
	c.absences.Add(1)
	takeAway(victim.Load())
	c.awaitProgress(victim)
	c.absences.Add(1)
}

func (c *chaos) awaitProgress(except *member) {
	for i := range c.proxies {
		if m := &c.proxies[i]; m != except {
			goal := m.replies.Load() + 30
			harness.Until(c.t, "the clients get replies", func() bool { return m.replies.Load() >= goal || c.t.Failed() })
		}
	}
}

func (c *chaos) runClient(m *member, h *history, random *rand.Rand, over *atomic.Bool) {
	for !over.Load() {
		client, err := harness.TryDial(c.t, m.Load().Addr)
		for err == nil && !over.Load() {
			began, absences := time.Now(), c.absences.Load()
			if err = h.run(client, randomOperation(random)); err == nil {
				m.replies.Add(1)
			}
			if took := time.Since(began); took > takeover && !m.hurt.Load() && (absences%2 == 1 || absences != c.absences.Load()) {
				c.t.Errorf("a client of a healthy proxy waited for %v", took)
			}
			time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
		}
		if client != nil {
			_ = client.Close()
		}
		if err != nil && !m.hurt.Load() {
			c.t.Errorf("a client of a healthy proxy got: %v", err)
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *chaos) round(number int, faults ...fault) {
	t := c.t
	var keys []string
	for _, tag := range c.tags {
		keys = append(keys, fmt.Sprintf("{%s}%d", tag, number))
	}
	var (
		over    atomic.Bool
		clients sync.WaitGroup
	)
	histories, began := make([]history, clientsPerProxy*len(c.proxies)), time.Now()
	for i := range histories {
		m, random := &c.proxies[i%len(c.proxies)], rand.New(rand.NewPCG(c.random.Uint64(), 0))
		m.hurt.Store(false)
		histories[i] = history{began: began, keys: keys}
		clients.Go(func() { c.runClient(m, &histories[i], random, &over) })
	}
	func() {
		defer clients.Wait()
		defer over.Store(true)
		for _, f := range faults {
			c.awaitProgress(nil)
			slot := slotmap.Slot(c.tags[c.random.IntN(len(c.tags))])
			f.cause(slot, c.cluster.Owner(t, slot), &c.proxies[c.random.IntN(len(c.proxies))])
			c.counts[f.name]++
		}
		c.awaitProgress(nil)
	}()
	name := fmt.Sprintf("round %d (%s, %s)", number, faults[0].name, faults[1].name)
	if t.Failed() {
		t.Fatal(name)
	}

	client := c.proxies[0].Load().Dial(t)
	defer client.Close()
	for key := range keys {
		must(t, histories[0].run(client, operation{kind: get, a: key}))
	}
	c.check(histories, name)
	client.Must("DEL", keys)
	for i := range c.proxies {
		awaitNoHold(t, c.proxies[i].Load())
	}
	c.cluster.AwaitNoTemporaryKey(t)
}

func (c *chaos) check(histories []history, round string) {
	var all [][]porcupine.Operation
	for _, h := range histories {
		all = append(all, h.entries)
		c.counts["operations"] += len(h.entries)
		c.counts["unknown outcomes"] += h.unknown
	}
	harness.CheckHistory(c.t, round, oneRedis, all)
}
