package replicas

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/slotmap"
)

// world is one scripted shard under a fake clock, which lets a test stop at
// instants that real servers pass too quickly.
type world struct {
	*Router
	t     *testing.T
	slots atomic.Pointer[slotmap.Map]
	asked atomic.Int64

	mu    sync.Mutex
	nodes map[string]position
}

const primary, east, west = "p:1", "east:1", "west:1"

var hot, quiet = []uint64{1<<slotShift | 1}, []uint64{2<<slotShift | 2}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, nodes: map[string]position{}}
		w.own(slotmap.Slots - 2)
		w.reach(0, primary, east, west)
		w.Router = New(Config{Map: w.slots.Load, Info: w.info, Zones: Zones{Nodes: map[string]string{"east": "e"}}})
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { w.Run(ctx) })
		defer running.Wait()
		defer stop()
		w.use(policy.PreferReplica, Zones{})
		w.pass(sampleInterval / 2)
		test(w)
	})
}

func (w *world) info(ctx context.Context, addr string) (string, error) {
	w.asked.Add(1)
	w.mu.Lock()
	p, answers := w.nodes[addr]
	w.mu.Unlock()
	switch {
	case !answers:
		<-ctx.Done()
		return "", ctx.Err()
	case p.primary:
		return fmt.Sprintf("# Replication\r\nrole:master\r\nmaster_replid:%s\r\nmaster_repl_offset:%d\r\n", p.stream, p.offset), nil
	}
	return fmt.Sprintf("# Replication\r\nrole:slave\r\nmaster_link_status:%s\r\nmaster_sync_in_progress:0\r\n"+
		"slave_read_repl_offset:999999\r\nslave_repl_offset:%d\r\nmaster_replid:%s\r\n",
		map[bool]string{true: "up", false: "down"}[p.linked], p.offset, p.stream), nil
}

func (w *world) own(last int) {
	w.slots.Store(slotmap.New([]slotmap.Shard{{
		Primary:  slotmap.Node{Addr: primary, Zone: "p"},
		Replicas: []slotmap.Node{{Addr: east}, {ID: "west-id", Addr: west}},
		Ranges:   []slotmap.Range{{First: 0, Last: last}},
	}}))
}

func (w *world) set(addr string, p position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodes[addr] = p
}

func (w *world) reach(offset int64, addrs ...string) {
	for _, addr := range addrs {
		w.set(addr, position{stream: "a", offset: offset, primary: addr == primary, linked: true})
	}
}

func (w *world) use(from policy.ReadFrom, zones Zones) {
	p, err := policy.Compile(policy.Spec{Reads: &policy.Reads{From: &from}})
	if err != nil {
		w.t.Fatal(err)
	}
	w.Apply(Snapshot{Policy: p, Zones: zones})
	synctest.Wait()
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// expect checks the whole set of nodes that serve a read.
func (w *world) expect(when string, hashes []uint64, want ...string) {
	w.t.Helper()
	const draws = 600
	got := map[string]int{}
	for range draws {
		addr, _ := w.Choose(w.slots.Load(), 0, hashes, w.Policy().Base(), time.Time{})
		got[addr]++
	}
	for _, addr := range want {
		if len(got) != len(want) || got[addr] < draws/len(want)/2 {
			w.t.Fatalf("%s: reads went to %v, want them spread over %v", when, got, want)
		}
	}
}

func TestWrittenKeyStaysOnPrimaryUntilAReplicaHasIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.expect("at first", hot, east, west)
		w.reach(10, primary)
		w.Wrote(hot)
		w.expect("just written", hot, primary)
		w.expect("a read of any key", nil, primary)
		w.pass(500 * time.Millisecond)
		w.expect("replicas held", hot, primary)
		w.expect("another key", quiet, east, west)
		w.reach(10, west)
		w.pass(sampleInterval)
		w.expect("one caught up", hot, west)
		w.pass(time.Second)
		w.expect("the other past maxLag", quiet, west)
	})
}

func TestWideAndDoubtfulWritesCount(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Wrote([]uint64{HashSlot(slotmap.Slot("{a}"))})
		w.expect("script's slot", []uint64{Hash([]byte("{a}undeclared"))}, primary)
		w.expect("another slot", quiet, east, west)
		w.Wrote(nil)
		w.expect("keyless", quiet, primary)
		w.MayHaveWritten(hot)
		w.pass(unknownOutcomeHold / 2)
		w.expect("unknown outcome", hot, primary)
		w.pass(unknownOutcomeHold)
		w.expect("later", hot, east, west)
	})
}

func TestSamplesAreVoided(t *testing.T) {
	inWorld(t, func(w *world) {
		w.reach(10, primary)
		w.pass(sampleInterval)
		w.own(slotmap.Slots - 1)
		w.expect("new map, not yet seen", quiet, primary)
		w.pass(2 * sampleInterval)
		w.expect("new slot, replicas behind", quiet, primary)
		w.reach(10, east, west)
		w.pass(sampleInterval)
		w.expect("caught up", quiet, east, west)

		w.use(policy.Primary, Zones{})
		w.reach(20, primary)
		w.Wrote(hot)
		w.use(policy.PreferReplica, Zones{})
		w.pass(sampleInterval)
		w.expect("written before the switch", hot, primary)

		w.reach(20, east, west)
		w.pass(sampleInterval)
		w.set(primary, position{stream: "b", offset: 20, primary: true})
		w.pass(sampleInterval)
		w.expect("new replication ID", quiet, primary)
	})
}

func TestBrokenReplicaIsLeftOut(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ReplicaFailed(east)
		w.expect("failed", quiet, west)
		w.pass(sampleInterval)
		w.expect("sampled again", quiet, east, west)
		w.set(east, position{stream: "a"})
		w.pass(sampleInterval)
		w.expect("unlinked", quiet, west)
		w.mu.Lock()
		delete(w.nodes, east)
		w.mu.Unlock()
		w.pass(5 * time.Second)
		w.expect("frozen", quiet, west)
		if status := strings.Join(w.Status(w.t.Context()), "\n"); !strings.Contains(status, `east:1 zone=e state=unreachable`) ||
			!strings.Contains(status, `west:1 state=ok behind_bytes=0 lag=`) {
			w.t.Error(status)
		}
	})
}

func TestNewLinkIsRefusedWhileItsReplicaHasLessThanItHad(t *testing.T) {
	inWorld(t, func(w *world) {
		expect := func(when, addr string, want error) {
			w.t.Helper()
			if err := w.Vouch(w.t.Context(), addr); !errors.Is(err, want) {
				w.t.Fatalf("%s: got %v, want %v", when, err, want)
			}
		}
		w.reach(10, primary, east, west)
		w.pass(sampleInterval)
		expect("in step", east, nil)
		w.reach(5, east)
		expect("restarted between two samples, and linked again", east, errWentBack)
		w.expect("behind its own past", quiet, west)
		w.set(east, position{stream: "other", offset: 10, linked: true})
		expect("another primary's", east, errNotFresh)
		w.reach(10, east)
		expect("caught up", east, nil)
		expect("no replica", primary, errNotFresh)
	})
}

func TestNearestPrefersTheProxysZone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(policy.Nearest, Zones{})
		w.expect("no zone", quiet, primary, east, west)
		w.use(policy.Nearest, Zones{Proxy: "p"})
		w.expect("the node's own zone", quiet, primary)
		w.use(policy.Nearest, Zones{Proxy: "p", Nodes: map[string]string{"west-id": "p"}})
		w.expect("the operator's zone", quiet, primary, west)
		w.use(policy.Nearest, Zones{Proxy: "e"})
		w.expect("the flag's zone", quiet, east)
		w.Wrote(hot)
		w.expect("near but stale", hot, primary)
	})
}

func TestReplicaWaitsAndIsNotStarvedByLaterWrites(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(policy.Replica, Zones{})
		w.Wrote(hot)
		since := time.Now()
		for verdict := Wait; verdict != UseReplica; w.pass(time.Millisecond) {
			w.Wrote(hot)
			if _, verdict = w.Choose(w.slots.Load(), 0, hot, w.Policy().Base(), since); time.Since(since) > 5*hurriedInterval {
				w.t.Fatalf("verdict %d after %v", verdict, time.Since(since))
			}
		}
		w.reach(10, primary)
		w.Wrote(hot)
		w.pass(time.Millisecond)
		since = time.Now()
		for _, want := range []Verdict{Wait, Wait, Unavailable} {
			if _, verdict := w.Choose(w.slots.Load(), 0, hot, w.Policy().Base(), since); verdict != want {
				w.t.Fatalf("verdict %d after %v", verdict, time.Since(since))
			}
			w.pass(max(replicaWait-AskAgainAfter-time.Since(since), AskAgainAfter))
		}
		if _, verdict := w.Choose(w.slots.Load(), 0, hot, w.Policy().Base(), time.Now()); verdict != Unavailable {
			w.t.Fatalf("the next read got verdict %d", verdict)
		}
		w.reach(10, east)
		w.pass(sampleInterval)
		w.Wrote(hot)
		if _, verdict := w.Choose(w.slots.Load(), 0, hot, w.Policy().Base(), time.Now()); verdict != Wait {
			w.t.Fatalf("once a replica had caught up, a read got verdict %d", verdict)
		}
	})
}

func TestPrimaryPolicySamplesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(policy.Primary, Zones{})
		before := w.asked.Load()
		if w.pass(time.Minute); w.asked.Load() != before {
			w.t.Error("the nodes were sampled")
		}
	})
}

func TestFastPathDoesNotAllocate(t *testing.T) {
	inWorld(t, func(w *world) {
		key := []byte("key")
		if n := testing.AllocsPerRun(100, func() {
			w.Wrote([]uint64{Hash(key)})
			w.Choose(w.slots.Load(), 0, []uint64{Hash(key)}, w.Policy().Base(), time.Time{})
			w.Choose(w.slots.Load(), 0, quiet, w.Policy().Base(), time.Time{})
		}); n != 0 {
			w.t.Errorf("%v allocations", n)
		}
	})
}

func TestLongHistoryNeverUnderstatesLagAndOverstatesItLittle(t *testing.T) {
	const samples = 20000
	var h history
	for i := int64(1); i <= samples; i++ {
		h.add(position{stream: "a", offset: i}, i)
	}
	if len(h.marks) > maxMarks {
		t.Fatalf("%d marks", len(h.marks))
	}
	for offset := int64(1); offset <= samples; offset++ {
		got, lag := samples-h.reachedBy(position{stream: "a", offset: offset}), samples-offset
		if got < lag || got > lag+lag/10 {
			t.Fatalf("a lag of %d is judged to be %d", lag, got)
		}
	}
}
