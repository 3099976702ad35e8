package harness

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Migration is an open legacy migration of one slot.
type Migration struct {
	Slot     int
	From, To *Node
	cluster  *Cluster
}

// MoveSlot moves a slot and its keys by legacy migration.
func (c *Cluster) MoveSlot(t testing.TB, slot int, to *Node) {
	t.Helper()
	c.BeginMigration(t, slot, to).Finish(t)
}

// BeginMigration marks a slot as importing and migrating, and moves no key yet.
func (c *Cluster) BeginMigration(t testing.TB, slot int, to *Node) *Migration {
	t.Helper()
	m := &Migration{Slot: slot, From: c.Owner(t, slot), To: to, cluster: c}
	whenTidy(t, m.To, "CLUSTER", "SETSLOT", slot, "IMPORTING", m.From.ID)
	whenTidy(t, m.From, "CLUSTER", "SETSLOT", slot, "MIGRATING", m.To.ID)
	return m
}

// MoveKeys moves some of the slot's keys in database 0.
func (m *Migration) MoveKeys(t testing.TB, keys ...string) {
	t.Helper()
	On(t, m.From, m.migrate(t, "0", keys...)...)
}

func (m *Migration) migrate(t testing.TB, db string, keys ...string) []any {
	host, port, err := net.SplitHostPort(m.To.Addr())
	must(t, err)
	command := []any{"MIGRATE", host, port, "", db, Patience.Milliseconds()}
	if password := m.cluster.Options.Password; password != "" {
		command = append(command, "AUTH", password)
	}
	command = append(command, "KEYS")
	for _, key := range keys {
		command = append(command, key)
	}
	return command
}

func (m *Migration) drain(t testing.TB, db string) {
	t.Helper()
	ctx, options := context.Background(), *m.From.Client().Options()
	options.DB, _ = strconv.Atoi(db)
	from := m.From.Client()
	if options.DB != 0 {
		from = redis.NewClient(&options)
		defer from.Close()
	}
	for {
		keys, err := from.ClusterGetKeysInSlot(ctx, m.Slot, 100).Result()
		must(t, err)
		if len(keys) == 0 {
			return
		}
		for _, key := range keys {
			must(t, from.Do(ctx, m.migrate(t, db, key)...).Err())
		}
	}
}

// Finish moves the remaining keys one by one, and hands the slot over.
func (m *Migration) Finish(t testing.TB) {
	t.Helper()
	for _, db := range regexp.MustCompile(`(?m)^db(\d+):`).FindAllStringSubmatch(On(t, m.From, "INFO", "keyspace").(string), -1) {
		m.drain(t, db[1])
	}
	m.cluster.awaitEpochs(t)
	whenTidy(t, m.To, "CLUSTER", "SETSLOT", m.Slot, "NODE", m.To.ID)
	whenTidy(t, m.From, "CLUSTER", "SETSLOT", m.Slot, "NODE", m.To.ID)
	// As redis-cli does: gossip alone does not reach a primary that rates the former owner's claim higher.
	for _, n := range m.cluster.Primaries(t) {
		if n != m.To && n != m.From {
			whenTidy(t, n, "CLUSTER", "SETSLOT", m.Slot, "NODE", m.To.ID)
		}
	}
	m.cluster.awaitOwner(t, m.Slot, m.To)
}

// awaitEpochs waits until the slots' owners have distinct epochs, which all primaries know. A node that takes a slot
// picks an epoch above those that it knows of, and if the former owner's turns out higher, neither keeps the slot.
func (c *Cluster) awaitEpochs(t testing.TB) {
	t.Helper()
	Until(t, "the primaries know each other's epochs", func() bool {
		primaries, taken := c.Primaries(t), map[int64]bool{}
		for _, n := range primaries {
			own := entries(t, n)[n.ID]
			if len(own.Ranges) == 0 {
				continue
			}
			if taken[own.Epoch] || slices.ContainsFunc(primaries, func(other *Node) bool { return entries(t, other)[n.ID].Epoch != own.Epoch }) {
				return false
			}
			taken[own.Epoch] = true
		}
		return true
	})
}

// MoveSlotAtomically moves a slot by the engine's atomic migration.
func (c *Cluster) MoveSlotAtomically(t testing.TB, slot int, to *Node) {
	t.Helper()
	from := c.Owner(t, slot)
	if !c.Options.Engine.MovesAtomically() {
		t.Fatalf("%s has no atomic migration", c.Options.Engine)
	}
	c.awaitEpochs(t)
	if c.Options.Engine == Valkey91 {
		whenTidy(t, from, "CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", to.ID)
	} else {
		whenTidy(t, to, "CLUSTER", "MIGRATION", "IMPORT", slot, slot)
	}
	c.awaitOwner(t, slot, to)
}

// whenTidy takes a step of a move, which a node refuses while it still tidies up after an atomic one.
func whenTidy(t testing.TB, n *Node, command ...any) {
	t.Helper()
	Eventually(t, func() error { return n.Client().Do(context.Background(), command...).Err() })
}

// awaitOwner waits until every node knows the slot's owner. A move that began
// sooner could be undone by gossip about the one before.
func (c *Cluster) awaitOwner(t testing.TB, slot int, owner *Node) {
	t.Helper()
	Eventually(t, func() error {
		for _, n := range c.Nodes {
			if n.Up() && !entries(t, n)[owner.ID].Owns(slot) {
				return fmt.Errorf("%s does not know that %s owns slot %d; it sees\n%sand the owner sees\n%s",
					n.Addr(), owner.Addr(), slot, On(t, n, "CLUSTER", "NODES"), On(t, owner, "CLUSTER", "NODES"))
			}
		}
		return nil
	})
}
