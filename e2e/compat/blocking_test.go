package compat

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

// The keys a, b and c are on three shards.

func TestBlockingCommandsThatDoNotWaitAgreeWithRedis(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol int) {
		for _, tag := range []string{"", "{t}"} {
			dialPair(t, harness.Shared(t, harness.Redis88), protocol).same(strings.ReplaceAll(`
				BLPOP @a @b 0.01
				BZPOPMIN @a @b 0.01
				BLMPOP 0.01 2 @a @b LEFT
				BLMOVE {a}1 {a}2 LEFT LEFT 0.01
				BRPOPLPUSH {a}1 {a}2 0.01
				BLPOP @a @b -1
				BLPOP @a @b soon
				BLPOP @a @b 1e30
				BLMPOP 0 0 @a LEFT
				BLMPOP 0 2 @a @b UP
				BLMPOP 0 3 @a @b
				BLMPOP 0 9 @a LEFT
				BZMPOP 0 2 @a @b MIN COUNT 0
				RPUSH @b 1 2 3 4 5
				RPUSH @c 6
				BLPOP @a @b @c 0
				BRPOP @c @b 0
				BLMPOP 0 3 @a @c @b RIGHT COUNT 2
				BZPOPMAX @a @b 0
				ZADD @z 1.5 x 2 y 3 z
				BZPOPMAX @a @z 0
				BZMPOP 0 2 @a @z MIN COUNT 5
				XADD @s 1-1 f v
				XADD @s 2-1 f v
				XADD @t 3-1 f v
				XREAD STREAMS @t @a @s 0 0 1-1
				XREAD COUNT 1 BLOCK 0 STREAMS @s @t + 0
				XREAD BLOCK 10 STREAMS @s @t $ $
				XREAD STREAMS @s @t $ $
				XREAD BLOCK x STREAMS @s @t $ $
				XREAD BLOCK -1 STREAMS @s @t $ $
				XREAD BLOCK 0 STREAMS @s @t $
				XREAD STREAMS @t @s $
				XREAD BLOCK 0 STREAMS @t
				XREAD BLOCK 0 COUNT 1
				XREADGROUP GROUP g me BLOCK 0 STREAMS @t @s @a > >
				XREAD BLOCK 0 STREAMS @s @b 0 $
				XREAD STREAMS @s @t 0 x
				XREAD STREAMS @s @t 0 >
				XGROUP CREATE @s g 0
				XREADGROUP GROUP g me STREAMS @s @t > >
				XGROUP CREATE @t g 0
				XREADGROUP GROUP g me STREAMS @s @t > x
				XREADGROUP GROUP g me STREAMS @s @t > $
				XREADGROUP GROUP g me COUNT 1 STREAMS @s @t > >
				XREADGROUP GROUP g me BLOCK 0 STREAMS @s @t > 0
				XREADGROUP GROUP g me BLOCK 10 STREAMS @s @t > >
				MULTI
				XREAD BLOCK 0 STREAMS @s @t $ $
				BLPOP @a @b 0
				BLMOVE @a @b LEFT LEFT 0
				BLMOVE @a @b LEFT UP 0
				RPUSH @b 1 2
				BRPOPLPUSH @b @c 0
				BRPOP @a @c 0
				BLMPOP 0 2 @a @b LEFT COUNT 0
				ZADD @z 1.5 x
				BZPOPMIN @a @z 0
				EXEC`, "@", tag))
		}
	})
}

func TestWaitersAreWokenAsOnRedis(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol int) {
		for _, test := range []struct{ before, wait, then string }{
			{"", "BLPOP a 0", "RPUSH a 1 2"},
			{"", "BRPOP a b c 0", "RPUSH c 1 2"},
			{"", "BLPOP {t}a {t}b 0", "SET {t}b other\nRPUSH {t}a 1"},
			{"", "BLMPOP 0 2 a b LEFT COUNT 2", "RPUSH b 1 2 3"},
			{"", "BZPOPMIN a b 0", "RPUSH b other\nZADD a 1.5 x"},
			{"", "BZMPOP 0 2 a b MAX", "ZADD a 1 x 2 y"},
			{"", "BLMOVE {t}a {t}b LEFT RIGHT 0", "SET {t}a other\nDEL {t}a\nRPUSH {t}a 1"},
			{"SET {t}b other", "BRPOPLPUSH {t}a {t}b 0", "RPUSH {t}a 1"},
			{"XADD a 1-1 f old", "XREAD BLOCK 0 STREAMS a b $ $", "XADD a 2-1 f new"},
			{"", "XREAD BLOCK 0 STREAMS {t}a {t}b + 5-0", "XADD {t}b 1-1 f early\nXADD {t}a 2-1 f new"},
			{"XGROUP CREATE a g $ MKSTREAM\nXGROUP CREATE b g $ MKSTREAM", "XREADGROUP GROUP g me BLOCK 0 STREAMS a b > >", "XADD b 1-1 f v"},
			{"XGROUP CREATE a g $ MKSTREAM", "XREADGROUP GROUP g me BLOCK 0 STREAMS a >", "XGROUP DESTROY a g"},
		} {
			s := harness.Shared(t, harness.Redis88)
			waiter, other := dialPair(t, s, protocol), dialPair(t, s, protocol)
			other.same(test.before)
			waiter.send(test.wait)
			awaitBlocked(t, other.proxy, 1)
			awaitBlocked(t, other.oracle, 1)
			other.same(test.then)
			waiter.receive(t, 1)
			other.same("DBSIZE")
		}
	})
}

func TestWaitersOnOneKeyAreServedInOrderOverOneLink(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c := s.Proxy.Dial(t)
	var waiters, readers []*harness.Client
	elements := command{"RPUSH", "a"}
	for i := range 50 {
		waiters, readers, elements = append(waiters, s.Proxy.Dial(t)), append(readers, s.Proxy.Dial(t)), append(elements, i)
		waiters[i].Send("BLPOP", "a", 0)
		readers[i].Send("XREAD", "BLOCK", 0, "STREAMS", "{a}s", "$")
		awaitBlocked(t, c, 2*(i+1))
	}
	owner := s.Cluster.OwnerOf(t, "a")
	if tracking, blocked := harness.InfoInt(t, owner, "tracking_clients"), harness.InfoInt(t, owner, "blocked_clients"); tracking > 2 || blocked > 0 {
		t.Errorf("the node has %d tracking and %d blocked links", tracking, blocked)
	}
	c.Must(elements...)
	c.Must("XADD", "{a}s", "1-1", "f", "v")
	for i := range waiters {
		expect(t, waiters[i].Receive(), bulks("a", fmt.Sprint(i)))
		expect(t, readers[i].Receive(), c.Must("XREAD", "STREAMS", "{a}s", 0))
	}
}

func TestAClientThatGoesAwayTakesNoElement(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, leaver, stayer := s.Proxy.Dial(t), s.Proxy.Dial(t), s.Proxy.Dial(t)
	c.Must("RPUSH", "c", "kept")
	leaver.SendRaw(string(harness.Encode(command{"BLPOP", "a", "b", 0}, command{"BLPOP", "c", 0})))
	awaitBlocked(t, c, 1)
	stayer.Send("BLPOP", "b", 0)
	awaitBlocked(t, c, 2)
	if err := leaver.Close(); err != nil {
		t.Fatal(err)
	}
	awaitBlocked(t, c, 1)
	c.Must("RPUSH", "a", "kept")
	c.Must("RPUSH", "b", "served")
	expect(t, stayer.Receive(), bulks("b", "served"))
	c.Expect(harness.Int(2), "EXISTS", "a", "c")
}

func TestAPopOnThreeSlotsDeliversEachElementOnce(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		proxies := []*harness.Proxy{s.Proxy, harness.StartProxy(t, s.Cluster)}
		const producers, each, consumers = 3, 400, 8
		keys := words("a b c")
		var (
			pushing, popping errgroup.Group
			got              [consumers][]string
			count            atomic.Int64
			want             []string
		)
		for n := range consumers {
			c := proxies[n%2].Dial(t)
			popping.Go(func() error {
				for {
					// Half of them keep timing out, which must lose nothing either.
					reply, err := c.TryDo("BLPOP", keys, []string{"0", "0.003"}[n/2%2])
					switch {
					case err != nil || reply.IsError():
						return fmt.Errorf("BLPOP gave %s, %v", reply, err)
					case reply.IsNull():
					case reply.Texts()[1] == "stop":
						return nil
					default:
						got[n] = append(got[n], reply.Texts()[1])
						count.Add(1)
					}
				}
			})
		}
		for n := range producers {
			c := proxies[n%2].Dial(t)
			for i := range each {
				want = append(want, fmt.Sprint(n, ":", i))
			}
			pushing.Go(func() error {
				for i := range each {
					if reply, err := c.TryDo("RPUSH", keys[(n+i)%3], fmt.Sprint(n, ":", i)); err != nil || reply.IsError() {
						return fmt.Errorf("RPUSH gave %s, %v", reply, err)
					}
					// Letting the lists run dry makes consumers block, and a missed wake-up hang the test.
					for deadline := time.Now().Add(harness.Patience); i%4 == 0 && count.Load() <= int64(i) && time.Now().Before(deadline); {
						time.Sleep(time.Millisecond)
					}
				}
				return nil
			})
		}
		if err := pushing.Wait(); err != nil {
			t.Fatal(err)
		}
		harness.Until(t, "all elements are popped", func() bool { return count.Load() >= producers*each })
		s.Proxy.Dial(t).Must("RPUSH", "b", slices.Repeat([]string{"stop"}, consumers))
		if err := popping.Wait(); err != nil {
			t.Fatal(err)
		}
		all := slices.Concat(got[:]...)
		slices.Sort(all)
		if slices.Sort(want); !slices.Equal(all, want) {
			t.Errorf("%d elements were pushed, and %d popped, of which %d are distinct", len(want), len(all), len(slices.Compact(all)))
		}
	})
}

func TestABlockingMoveCrossesSlots(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	proxy := s.Proxy
	c, mover, next := proxy.Dial(t), proxy.Dial(t), proxy.Dial(t)
	c.Expect("*-1\r\n", "BLMOVE", "a", "b", "LEFT", "LEFT", 0.01)
	mover.Send("BLMOVE", "a", "b", "LEFT", "LEFT", 0)
	next.Send("BRPOPLPUSH", "b", "c", 0)
	awaitBlocked(t, c, 2)
	c.Must("RPUSH", "a", "job")
	expect(t, mover.Receive(), harness.Bulk("job"))
	expect(t, next.Receive(), harness.Bulk("job"))
	c.Expect(bulks("c"), "KEYS", "*")
}

func TestWaitersSurviveSlotMovesAndFailovers(t *testing.T) {
	t.Parallel()
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		cluster := harness.StartCluster(t, harness.Options{Engine: engine})
		home, slot := cluster.OwnerOf(t, "a"), slotmap.Slot("a")
		replica, away := cluster.AddNode(t, home), cluster.OwnerOf(t, "b")
		proxy := harness.StartProxy(t, cluster)
		c, popper, reader := proxy.Dial(t), proxy.Dial(t), proxy.Dial(t)
		across := func(event func()) {
			t.Helper()
			popper.Send("BLPOP", "{a}other", "a", 0)
			reader.Send("XREAD", "BLOCK", 0, "STREAMS", "{a}s", "c", "$", "$")
			awaitBlocked(t, c, 2)
			event()
			c.Must("RPUSH", "a", "x")
			id := c.Must("XADD", "{a}s", "*", "f", "v").Text()
			expect(t, popper.Receive(), bulks("a", "x"))
			expect(t, reader.Receive(), harness.Array(harness.Array(harness.Bulk("{a}s"), c.Must("XRANGE", "{a}s", id, id))))
		}

		var migration *harness.Migration
		across(func() { migration = cluster.BeginMigration(t, slot, away) })
		across(func() {}) // begins and ends with the slot half migrated
		across(func() { migration.Finish(t) })
		if engine.MovesAtomically() {
			across(func() { cluster.MoveSlotAtomically(t, slot, home) })
		} else {
			across(func() { cluster.MoveSlot(t, slot, home) })
		}
		across(func() { cluster.Failover(t, replica) })
		across(func() {
			replica.Kill()
			harness.On(t, home, "CLUSTER", "FAILOVER", "TAKEOVER")
		})
	})
}

func TestAWaiterOutlastsAnOutageAndKeepsItsTimeout(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, harness.Options{})
	primary := cluster.OwnerOf(t, "a")
	replica := cluster.AddNode(t, primary)
	proxy := harness.StartProxy(t, cluster, "--timeout", "2s")
	c, patient, hasty, elsewhere := proxy.Dial(t), proxy.Dial(t), proxy.Dial(t), proxy.Dial(t)
	patient.Send("BLPOP", "a", 0)
	elsewhere.Send("BLPOP", "{a}2", "b", 0)
	hasty.Send("BLPOP", "{a}3", 6)
	awaitBlocked(t, c, 3)
	primary.Kill()

	c.Must("RPUSH", "b", "x")
	expect(t, elsewhere.Receive(), bulks("b", "x"))
	expect(t, hasty.Receive(), "*-1\r\n")
	harness.On(t, replica, "CLUSTER", "FAILOVER", "TAKEOVER")
	harness.Until(t, "the new primary takes writes", func() bool { return !c.Do("RPUSH", "a", "x").IsError() })
	expect(t, patient.Receive(), bulks("a", "x"))
}
