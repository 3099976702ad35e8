package bitop

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

// patchLength is that of results which are stored as patches. The days are shorter, except the first.
const patchLength, dayLength = 4*mib + 777, 600 * kib

var days = names("day", 4)

// repeated is a BITOP whose result is stored again and again, while the last day changes.
type repeated struct {
	twins
	p *harness.Proxy
	g generator
}

// newRepeated stores the result until the proxy knows what its destination holds.
func newRepeated(t *testing.T, p *harness.Proxy, oracle *harness.Node) repeated {
	t.Helper()
	r := repeated{newTwins(t, p, oracle), p, newGenerator(31)}
	r.fill(r.g, patchLength, days[0])
	r.fill(r.g, dayLength, days[1:]...)
	r.store()
	r.store()
	return r
}

func (r repeated) change() {
	r.do("BITFIELD", days[3], "INCRBY", "u1", r.g.IntN(8*dayLength), 1, "INCRBY", "u1", r.g.IntN(8*dayLength), 1)
}

// store changes the last day, and reports whether less than the whole result was sent.
func (r repeated) store() (patched bool) {
	r.t.Helper()
	r.change()
	return growth(r.t, r.p, "bitspan_plan_bytes_total", "stored", func() { r.bitop("XOR", "result", days...) }) < patchLength/2
}

func (r repeated) expectPatch() {
	r.t.Helper()
	if !r.store() {
		r.t.Fatal("the whole result was sent")
	}
}

// The cache has all sources but one, which may be the shortest, the longest or missing.
func TestOneChangingSourceGivesRedissResult(t *testing.T) {
	_, w := sharedTwins(t, harness.Redis88)
	g := newGenerator(30)
	for i, size := range []int{600*kib + 7, 300 * kib, 100, 512 * kib} {
		w.do("SET", names("old", 4)[i], g.dense(size))
	}
	sources, today := append(names("old", 4), "today"), g.dense(mib)
	for _, op := range slices.DeleteFunc(slices.Clone(operators), func(op string) bool { return op == "NOT" }) {
		for _, size := range []int{280 * kib, 600*kib + 7, 800 * kib, 20 * kib} {
			w.do("SET", "today", today[:size])
			w.bitop(op, "result", sources...)
			w.do("SETBIT", "today", 8*size+g.IntN(9000), 1)
			w.bitop(op, "result", sources[4], sources[0], sources[1], sources[3])
			w.do("SETBIT", "today", g.IntN(8*size), 0)
			w.count(op, sources...)
		}
	}
}

func TestAPatchLeavesWhatBitopDoes(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		r, direct := newRepeated(t, s.Proxy, s.Oracle), harness.Dial(t, s.Cluster.OwnerOf(t, "result").Addr())
		r.expectPatch()
		for _, meddling := range []command{
			{"SETBIT", "result", 8 * 500 * kib, 1}, {"SET", "result", r.g.bitmap(patchLength)}, {"APPEND", "result", "more"},
			{"EXPIREAT", "result", 1 << 32}, {"DEL", "result"},
		} {
			direct.Must(meddling...)
			r.store()
			r.store()
			r.expectPatch()
		}
		r.do("SETBIT", days[3], 8*(patchLength+5000), 0) // the result grows
		r.expectPatch()
		r.fill(r.g, patchLength, days[3]) // and shrinks
		r.store()
		r.fill(r.g, patchLength, days[3]) // and changes everywhere
		r.store()
		r.store()
		r.expectPatch()

		// The result is in the cache, where it serves as a source too. With an expiry it is read again, and not patched.
		if n := fetched(t, r.p, func() { r.count("OR", "result", "none") }); n > 0 {
			t.Errorf("%d bytes were fetched", n)
		}
		r.do("EXPIREAT", "result", 1<<32)
		for range 2 {
			r.count("OR", "result", "none")
		}
		r.store()
		r.sameKeys(s.Cluster)
	})
}

func TestAPatchThatChangesNoBitIsStillAWrite(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	r, watcher, tracker := newRepeated(t, s.Proxy, s.Oracle), s.Proxy.Dial(t), harness.DialProtocol(t, s.Proxy.Addr, 3)
	tracker.Must("CLIENT", "TRACKING", "ON")
	for range 3 { // in the end, the whole result comes from the cache
		watcher.Must("WATCH", "result")
		tracker.Must("STRLEN", "result")
		if sent := growth(t, r.p, "bitspan_plan_bytes_total", "stored", func() { r.bitop("XOR", "result", days...) }); sent > kib {
			t.Errorf("%d bytes were sent", sent)
		}
		if replies := watcher.Pipeline(command{"MULTI"}, command{"PING"}, command{"EXEC"}); len(replies[2].Elems()) > 0 {
			t.Error("WATCH has not seen the BITOP")
		}
		if push := tracker.Receive().Elems(); push[0].Text() != "invalidate" || push[1].Texts()[0] != "result" {
			t.Errorf("got %v", push)
		}
	}
}

// A write that lands in the middle of a store must not be taken for part of the result, then or later.
func TestAWriteStraightToTheNodeIsNeverPatchedOver(t *testing.T) {
	harness.EachEngine(t, raceDirectWrites)
}

func raceDirectWrites(t *testing.T, engine harness.Engine) {
	s := harness.Shared(t, engine)
	r, direct := newRepeated(t, s.Proxy, s.Oracle), harness.Dial(t, s.Cluster.OwnerOf(t, "result").Addr())
	// span follows how many round trips a BITOP takes, so that the write falls on each of its steps.
	span := 10
	for range 100 {
		r.change()
		done, delay, offset := make(chan struct{}), r.g.IntN(span+1), r.g.IntN(8*patchLength)
		var writer sync.WaitGroup
		writer.Go(func() {
			for range delay {
				_, _ = direct.TryDo("PING")
			}
			select {
			case <-done:
				span = max(span*9/10, 4)
			default:
				span += 1 + span/50
			}
			if _, err := direct.TryDo("BITFIELD", "result", "INCRBY", "u1", offset, 1); err != nil {
				t.Error(err)
			}
		})
		r.proxy.Must("BITOP", "XOR", "result", days)
		close(done)
		writer.Wait()
		r.alike(command{"BITOP", "XOR", "result", days}, command{"BITCOUNT", "result"})
	}
	r.expectPatch()
}

func TestAPatchOnAShardThatChanges(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{Config: []string{"appendonly yes", "appendfsync no"}})
	primary := c.OwnerOf(t, "result")
	replica := c.AddNode(t, primary)
	c.AwaitReplicas(t)
	r := newRepeated(t, harness.StartProxy(t, c), harness.SharedOracle(t))
	direct, onReplica := harness.Dial(t, primary.Addr()), harness.Dial(t, replica.Addr())
	onReplica.Must("READONLY")
	digest := command{"DIGEST", "result"}

	t.Run("no reader sees a part of one, and replicas and the AOF get it all", func(*testing.T) {
		r.do("COPY", days[3], "other")
		for offset := 0; offset < patchLength; offset += 80 * kib {
			r.do("BITFIELD", "other", "INCRBY", "u1", 8*offset, 1)
		}
		var whole []harness.Reply
		both := []command{{"BITOP", "XOR", "result", days}, {"BITOP", "XOR", "result", days[:3], "other"}}
		for _, bitop := range both {
			r.do(bitop...)
			whole = append(whole, r.do(digest...))
		}
		c.AwaitReplicas(t)
		before := calls(t, primary, "setrange")
		stop := meanwhile(t, r.p.Dial(t), func(n int) command { return both[n%2] })
		harness.Until(t, "forty patches have run", func() bool {
			for range 50 {
				if !slices.Contains(whole, direct.Must(digest...)) || !slices.Contains(whole, onReplica.Must(digest...)) {
					t.Fatal("a reader has seen a part of a patch")
				}
			}
			return calls(t, primary, "setrange") > before+40*patchLength/(80*kib)
		})
		stop()
		r.expectPatch()
		c.AwaitReplicas(t)
		onReplica.Same(r.oracle, digest...)
		harness.Until(t, "the AOF is loaded again", func() bool { return !direct.Do("DEBUG", "LOADAOF").IsError() })
		direct.Same(r.oracle, digest...)
	})

	t.Run("a node that tells of strings tells of a set", func(*testing.T) {
		r.store()
		r.expectPatch()
		listener := harness.Dial(t, primary.Addr())
		listener.Must("SUBSCRIBE", "__keyspace@0__:result")
		direct.Must("CONFIG", "SET", "notify-keyspace-events", "KA")
		r.store()
		direct.Must("PUBLISH", "__keyspace@0__:result", "end")
		for _, want := range []string{"set", "end"} {
			if got := listener.Receive().Texts()[2]; got != want {
				t.Errorf("got the event %s, want %s", got, want)
			}
		}
		direct.Must("CONFIG", "SET", "notify-keyspace-events", "KEgx")
		r.store()
		r.expectPatch()
	})

	t.Run("a full node refuses all of it", func(*testing.T) {
		r.change()
		direct.Must("CONFIG", "SET", "maxmemory", 1)
		reply := r.proxy.Do("BITOP", "XOR", "result", days)
		direct.Must("CONFIG", "SET", "maxmemory", 0)
		if !reply.HasError("OOM") {
			t.Errorf("got %v", reply)
		}
		r.do(digest...)
		r.expectPatch()
	})

	t.Run("after a failover and while the slot moves", func(*testing.T) {
		c.AwaitReplicas(t)
		c.Failover(t, replica)
		r.store()
		migration := c.BeginMigration(t, slotmap.Slot("result"), c.OtherPrimary(t, replica))
		r.store()
		migration.MoveKeys(t, "result")
		r.store()
		migration.Finish(t)
		harness.Until(t, "patches are sent again", r.store)
	})
}

func TestAPatchThatIsCutShortChangesNothing(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	node := c.OwnerOf(t, "result")
	r, direct := newRepeated(t, harness.StartProxy(t, c), harness.SharedOracle(t)), harness.Dial(t, node.Addr())
	r.expectPatch()
	r.change()
	direct.Must("CLIENT", "PAUSE", harness.Patience.Milliseconds(), "WRITE")
	r.proxy.Send("BITOP", "XOR", "result", days)
	paused := func() bool { return strings.Contains(direct.Must("CLIENT", "LIST").Text(), "cmd=setrange") }
	harness.Until(t, "the node has begun to read the patch", paused)
	r.p.Kill()
	harness.Until(t, "the node has noticed", func() bool { return !paused() })
	direct.Must("CLIENT", "UNPAUSE")
	direct.Same(r.oracle, "GET", "result")
}
