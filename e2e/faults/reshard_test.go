package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

type move func(t testing.TB, slot int, to *harness.Node)

func moves(c *harness.Cluster) map[string]move {
	ways := map[string]move{"legacy": c.MoveSlot}
	if c.Options.Engine.MovesAtomically() {
		ways["atomic"] = c.MoveSlotAtomically
	}
	return ways
}

// moveAbout moves each tag's slot away and back, under a workload.
func moveAbout(t *testing.T, c *harness.Cluster, w *workload, move move, rounds int, tags ...string) {
	t.Helper()
	for range rounds {
		for _, tag := range tags {
			home := c.OwnerOf(t, tag)
			for _, to := range []*harness.Node{c.OtherPrimary(t, home), home} {
				move(t, slotmap.Slot(tag), to)
				w.awaitProgress()
			}
		}
	}
}

func expectNoLitter(t *testing.T, c *harness.Cluster, own func(key string) bool) {
	t.Helper()
	if litter := slices.DeleteFunc(c.Keys(t), own); len(litter) > 0 {
		t.Errorf("keys left behind: %q", litter)
	}
}

func TestWritesKeepTheirOrderWhileSlotsMove(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		for way, move := range inOrder(moves(harness.SharedCluster(t, engine))) {
			t.Run(way, func(t *testing.T) {
				s := harness.Shared(t, engine)
				tags := tagsOn(t, s.Cluster, s.Cluster.Nodes...)
				w := startWorkload(t, s.Proxy, 64, newSequence(1, tags[0]), newSequence(2, tags[:2]...), newSequence(3, tags...))
				moveAbout(t, s.Cluster, w, move, 3, tags[:2]...)
				w.finish()
			})
		}
	})
}

func TestBitopStaysRightWhileItsKeysMove(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		for way, move := range inOrder(moves(harness.SharedCluster(t, engine))) {
			t.Run(way, func(t *testing.T) {
				s := harness.Shared(t, engine)
				nodes := s.Cluster.Nodes
				tags := tagsOn(t, s.Cluster, nodes[0], nodes[1], nodes[2], nodes[1])
				w := startWorkload(t, s.Proxy, 16, newParity(1, [4]string(tags)), newParity(2, [4]string(tags)))
				moveAbout(t, s.Cluster, w, move, 1, tags...)
				w.finish()
				expectNoLitter(t, s.Cluster, func(key string) bool { return strings.Contains(key, ":bits") })
			})
		}
	})
}

func TestBitopWorksInSlotsThatStayHalfMigrated(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		c, client, oracle := s.Cluster, s.Proxy.Dial(t), harness.Dial(t, s.Oracle.Addr())
		tags := tagsOn(t, c, c.Nodes[0], c.Nodes[1])
		places := []string{"moved", "unmoved", "missing"}
		key := func(tag int, place string, n int) string { return fmt.Sprintf("{%s}%s:%d", tags[tag], place, n) }

		var commands []harness.Command
		for _, destination := range places {
			for _, source := range places {
				for _, shape := range []string{"OR d s o", "XOR d d s o", "AND d s d", "DIFF d s d", "ONE d d s o", "NOT d s"} {
					n := len(commands)
					names := map[string]string{"d": key(0, destination, n), "s": key(1, source, n), "o": key(1, "unmoved", -1)}
					words := strings.Fields(shape)
					command := harness.Command{"BITOP", words[0]}
					for _, word := range words[1:] {
						command = append(command, names[word])
					}
					commands = append(commands, command)
				}
			}
		}
		for tag := range tags {
			var moved []string
			for n := -1; n < len(commands); n++ {
				client.Same(oracle, "SET", key(tag, "moved", n), fmt.Sprint("moved", tag, n))
				client.Same(oracle, "SET", key(tag, "unmoved", n), fmt.Sprint(n, tag, "stays behind"))
				moved = append(moved, key(tag, "moved", n))
			}
			migration := c.BeginMigration(t, slotmap.Slot(tags[tag]), c.Nodes[2])
			defer migration.Finish(t)
			migration.MoveKeys(t, moved...)
		}

		for _, command := range commands {
			client.Same(oracle, command...)
			client.Same(oracle, "GET", command[2])
		}
		want := oracle.Do("KEYS", "*").Texts()
		if slices.Sort(want); !slices.Equal(c.Keys(t), want) {
			t.Errorf("the nodes hold %q, want %q", c.Keys(t), want)
		}
	})
}
