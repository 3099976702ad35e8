package bitop

import (
	"bytes"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

// keepsWrites runs BITOPs that change no bit of acc beside a client that sets
// one bit after another, while during runs. Every one of those must stay set.
func keepsWrites(t *testing.T, p *harness.Proxy, bitops int, during func()) {
	t.Helper()
	c := p.Dial(t)
	c.Must("SET", "zeros", make([]byte, 100))
	stopSetting := meanwhile(t, p.Dial(t), func(n int) command { return command{"SETBIT", "acc", n, 1} })
	var started atomic.Int64
	stopCombining := meanwhile(t, p.Dial(t), func(n int) command {
		started.Add(1)
		return []command{
			{"BITOP", "OR", "acc", "acc", "zeros"}, {"BITOP", "XOR", "acc", "zeros", "acc"}, {"BITOP", "DIFF", "acc", "acc", "zeros"},
			{"BITOP", "DIFF1", "acc", "zeros", "acc"}, {"BITOP", "ONE", "acc", "acc", "zeros"}, {"BITOP", "ANDOR", "acc", "acc", "acc", "zeros"},
		}[n%6]
	})
	during()
	harness.Until(t, "the BITOPs have run", func() bool { return started.Load() > int64(bitops) || t.Failed() })
	stopCombining()
	c.Expect(harness.Int(stopSetting()), "BITCOUNT", "acc")
}

func TestBitopKeepsConcurrentWritesToDestination(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		keepsWrites(t, harness.Shared(t, engine).Proxy, 300, func() {})
	})
}

func TestBitopKeepsConcurrentWritesInAHalfMigratedSlot(t *testing.T) {
	for name, moved := range map[string][]string{"before the key moves": nil, "after the key moves": {"acc"}} {
		t.Run(name, func(t *testing.T) {
			s := harness.Shared(t, harness.Redis88)
			s.Proxy.Dial(t).Must("SET", "acc", "")
			migration := s.Cluster.BeginMigration(t, slotmap.Slot("acc"), s.Cluster.OtherPrimary(t, s.Cluster.OwnerOf(t, "acc")))
			defer migration.Finish(t)
			if moved != nil {
				migration.MoveKeys(t, moved...)
			}
			keepsWrites(t, s.Proxy, 100, func() {})
		})
	}
}

func TestBitopStaysRightWhileItsSlotsMove(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, g := harness.Shared(t, engine), newGenerator(7)
		w, sources := newTwins(t, s.Proxy, s.Oracle), []string{"{t}1", "{t}2", "a", "b", "small"}
		w.fill(g, mib+kib, sources[:2]...)
		w.fill(g, 40*kib, sources[2:4]...)
		w.fill(g, 40, sources[4])
		want := w.oracleCount("XOR", sources...)
		checker := s.Proxy.Dial(t)
		stop := meanwhile(t, s.Proxy.Dial(t), func(n int) command {
			if got, err := checker.TryDo("BITCOUNT", "result"); n > 0 && got != want {
				t.Errorf("the result has %v bits (%v), want %v", got, err, want)
			}
			return command{"BITOP", "XOR", "result", sources}
		})
		keepsWrites(t, s.Proxy, 50, func() {
			for i, key := range []string{"t", "acc", "result", "a", "small", "zeros", "t", "acc", "acc", "result"} {
				move := s.Cluster.MoveSlot
				if engine.MovesAtomically() && i >= 6 && i != 8 {
					move = s.Cluster.MoveSlotAtomically
				}
				move(t, slotmap.Slot(key), s.Cluster.OtherPrimary(t, s.Cluster.OwnerOf(t, key)))
			}
		})
		if stop() < 2 {
			t.Error("no result was checked")
		}
		w.proxy.Must("DEL", "acc", "zeros", "result")
		w.sameKeys(s.Cluster)
	})
}

// The source also changes between small and large, so that plans find it grown.
func TestASourceIsNeverSeenHalfOldHalfNew(t *testing.T) {
	p := harness.Shared(t, harness.Redis88).Proxy
	values := [][]byte{
		bytes.Repeat([]byte{0x0f}, 2*mib), bytes.Repeat([]byte{0xf1}, 2*mib), bytes.Repeat([]byte{0x01}, 100),
		bytes.Repeat([]byte{0x3f}, 600*kib), bytes.Repeat([]byte{0x07}, 3*mib),
	}
	c := p.Dial(t)
	c.Must("SET", "source", values[0])
	meanwhile(t, p.Dial(t), func(n int) command { return command{"SET", "source", values[n%len(values)]} })
	seen := map[int]bool{}
	for round := 0; round < 50 || len(seen) < 3; round++ {
		c.Must("BITOP", "OR", "result", "source", "missing")
		result, whole := c.Must("GET", "result").Text(), false
		for i, value := range values {
			if result == string(value) {
				whole, seen[i] = true, true
			}
		}
		if !whole {
			t.Fatalf("a result of %d bytes is none of the source's values", len(result))
		}
		c.Expect(harness.Int(0), "BITSPAN.COUNT", "XOR", "source", "missing", "source")
	}
}

func TestAPipelineAroundBitopRunsInOrder(t *testing.T) {
	_, w := sharedTwins(t, harness.Redis88)
	var pipeline []command
	for i := range 200 {
		pipeline = append(pipeline, command{"SETBIT", "a", i, 1}, command{"SETBIT", "b", 2 * i, 1}, command{"BITOP", "XOR", "result", "a", "b"},
			command{"BITCOUNT", "result"}, command{"DEL", "result", "a"})
	}
	w.alike(pipeline...)
}

// Clients that read one source at the same moment share a read, which must not be older than any one's own write.
func TestEachOfManyClientsCountsItsOwnWrites(t *testing.T) {
	p := harness.Shared(t, harness.Redis88).Proxy
	var clients sync.WaitGroup
	for i := range 20 {
		c, mask := p.Dial(t), fmt.Sprint("mask:", i)
		c.Must("SETBIT", mask, i, 1)
		clients.Go(func() {
			for round := range 100 {
				replies, err := c.TryPipeline(command{"SETBIT", "common", i, round % 2}, command{"BITSPAN.COUNT", "AND", "common", mask})
				if err != nil || replies[1] != harness.Int(round%2) {
					t.Errorf("client %d got %v, %v in round %d", i, replies, err, round)
					return
				}
			}
		})
	}
	clients.Wait()
}
