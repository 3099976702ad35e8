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

func TestPubSubAgreesWithRedisOverTwoProxies(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		other := *s
		other.Proxy = harness.StartProxy(t, s.Cluster)
		eachProtocol(t, func(t *testing.T, protocol int) {
			first, second, publisher := dialPair(t, s, protocol), dialPair(t, &other, protocol), dialPair(t, s, protocol)
			first.same("UNSUBSCRIBE\nPUNSUBSCRIBE x\nSUNSUBSCRIBE")
			first.send("SUBSCRIBE a b a")
			first.receive(t, 3)
			first.send("SSUBSCRIBE a b c")
			first.receive(t, 3)
			second.same("SUBSCRIBE a\nPSUBSCRIBE *\nSSUBSCRIBE b\nPING")

			publisher.same("PUBLISH a 1")
			first.receive(t, 1)
			second.receive(t, 2)
			publisher.same("PUBLISH c 2\nPUBLISH b 3")
			first.receive(t, 1)
			second.receive(t, 2)
			publisher.same("SPUBLISH b 4")
			first.receive(t, 1)
			second.receive(t, 1)
			publisher.same("PUBSUB NUMSUB a b c\nPUBSUB NUMPAT\nPUBSUB CHANNELS a*\nPUBSUB SHARDNUMSUB a b d\nPUBSUB SHARDCHANNELS c\nPUBSUB NUMSUB")

			first.same("GET a\nUNSUBSCRIBE b\nUNSUBSCRIBE\nSUNSUBSCRIBE a\nSUNSUBSCRIBE b\nSUNSUBSCRIBE\nGET a")
			second.same("PUNSUBSCRIBE")
			publisher.same("PUBLISH b 5\nSPUBLISH c 6")
			second.same("RESET\nGET a")
			harness.Until(t, "nobody is subscribed", func() bool {
				return publisher.proxy.Must("PUBLISH", "a", 7).Int()+publisher.proxy.Must("SPUBLISH", "b", 7).Int() == 0
			})
			second.same("PING")
		})
	})
}

func TestKeyspaceEventsComeOnceFromEveryShard(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		writer := dialPair(t, s, 2)
		writer.same("SET source x\nCONFIG SET notify-keyspace-events KEA")
		defer writer.proxy.Same(writer.oracle, "CONFIG", "SET", "notify-keyspace-events", "")
		for _, test := range []struct {
			subscription   string
			eventsPerWrite int
		}{{"PSUBSCRIBE *", 2}, {"PSUBSCRIBE __keyspace@0__:*", 1}, {"SUBSCRIBE __keyevent@0__:set", 1}} {
			listener := dialPair(t, s, 2)
			listener.same(test.subscription)
			// BITOP onto one of its sources goes through a temporary key.
			writer.same("SET a 1\nSET b 1\nSET c 1\nPUBLISH plain x\nBITOP OR a a source\nSET {a}end 1\nSET {b}end 1\nSET {c}end 1")
			var heard [2][]harness.Reply
			for i, c := range []*harness.Client{listener.proxy, listener.oracle} {
				for ends := 0; ends < 3*test.eventsPerWrite; {
					heard[i] = append(heard[i], c.Receive())
					ends += strings.Count(string(heard[i][len(heard[i])-1]), "}end")
				}
				slices.Sort(heard[i])
				c.Must("RESET")
			}
			if !slices.Equal(heard[0], heard[1]) {
				t.Errorf("%s heard\n%v, and on the oracle\n%v", test.subscription, heard[0], heard[1])
			}
			harness.Until(t, "the subscription is gone", func() bool { return writer.proxy.Must("PUBSUB", "NUMPAT").Int() == 0 })
		}
	})
}

func TestSubscriptionsSurviveFailoversAndSlotMoves(t *testing.T) {
	t.Parallel()
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		cluster := harness.StartCluster(t, harness.Options{Engine: engine, Config: []string{"notify-keyspace-events E$"}})
		home := cluster.Owner(t, 0) // b is there too
		replica := cluster.AddNode(t, home)
		proxy := harness.StartProxy(t, cluster)
		c, plain, sharded, events := proxy.Dial(t), proxy.Dial(t), proxy.Dial(t), proxy.Dial(t)
		plain.Must("SUBSCRIBE", "news")
		sharded.Must("SSUBSCRIBE", "b")
		events.Must("SUBSCRIBE", "__keyevent@0__:set")
		round := 0
		allHear := func(publishedOn, owner *harness.Node) {
			t.Helper()
			harness.Eventually(t, func() error {
				count := func(node *harness.Node, kind, name string) int64 {
					return harness.On(t, node, "PUBSUB", kind, name).([]any)[1].(int64)
				}
				counts := [3]int64{count(publishedOn, "NUMSUB", "news"), count(owner, "SHARDNUMSUB", "b"), count(owner, "NUMSUB", "__keyevent@0__:set")}
				if counts != [3]int64{1, 1, 1} {
					return fmt.Errorf("the new nodes have %v subscribers of the channel, the sharded channel and the events", counts)
				}
				return nil
			})
			round++
			key := fmt.Sprint("{b}", round)
			c.Expect(harness.Int(1), "PUBLISH", "news", key)
			c.Expect(harness.Int(1), "SPUBLISH", "b", key)
			c.Must("SET", key, 1)
			expect(t, plain.Receive(), bulks("message", "news", key))
			expect(t, sharded.Receive(), bulks("smessage", "b", key))
			expect(t, events.Receive(), bulks("message", "__keyevent@0__:set", key))
		}
		allHear(home, home)

		// A planned failover neither loses nor repeats a message.
		var (
			publishing errgroup.Group
			stop       atomic.Bool
			published  int
		)
		publisher, listener := proxy.Dial(t), proxy.Dial(t)
		listener.Must("SUBSCRIBE", "steady")
		publishing.Go(func() (err error) {
			for ; err == nil && !stop.Load(); published++ {
				_, err = publisher.TryDo("PUBLISH", "steady", published)
				time.Sleep(time.Millisecond) // a steady rate
			}
			return err
		})
		cluster.Failover(t, replica)
		expectClosed(t, sharded) // both nodes drop a sharded channel when its slot changes hands
		sharded = subscriber(t, proxy, "SSUBSCRIBE b")
		allHear(replica, replica)
		harness.Until(t, "the old node has no subscriber", func() bool { return len(harness.On(t, home, "PUBSUB", "CHANNELS").([]any)) == 0 })
		stop.Store(true)
		if err := publishing.Wait(); err != nil {
			t.Fatal(err)
		}
		heard := map[string]bool{}
		for range published {
			number := listener.Receive().Texts()[2]
			if heard[number] {
				t.Fatalf("message %s came twice", number)
			}
			heard[number] = true
		}

		joiner := cluster.AddNode(t, nil)
		harness.Until(t, "the new node's events are heard", func() bool { return len(harness.On(t, joiner, "PUBSUB", "CHANNELS").([]any)) > 0 })
		cluster.MoveSlot(t, slotmap.Slot("b"), joiner)
		expectClosed(t, sharded)
		sharded = subscriber(t, proxy, "SSUBSCRIBE b")
		allHear(replica, joiner)
		cluster.MoveSlot(t, 0, joiner)
		allHear(joiner, joiner)
	})
}

// The proxy first sees a promoted replica as a primary without slots. It has the former primary's events too.
func TestNoKeyspaceEventComesTwiceDuringAFailover(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, harness.Options{Config: []string{"notify-keyspace-events E$"}})
	primary := cluster.OwnerOf(t, "a")
	replica := cluster.AddNode(t, primary)
	proxy := harness.StartProxy(t, cluster)
	events, writer := proxy.Dial(t), proxy.Dial(t)
	events.Must("SUBSCRIBE", "__keyevent@0__:set")
	var (
		writing errgroup.Group
		stop    atomic.Bool
	)
	writing.Go(func() (err error) {
		for n := 0; err == nil && !stop.Load(); n++ {
			_, err = writer.TryDo("SET", fmt.Sprint("{a}", n), 1)
		}
		return err
	})
	for range 2 {
		cluster.Failover(t, replica)
		harness.Until(t, "the old node has no subscriber", func() bool { return len(harness.On(t, primary, "PUBSUB", "CHANNELS").([]any)) == 0 })
		primary, replica = replica, primary
	}
	stop.Store(true)
	if err := writing.Wait(); err != nil {
		t.Fatal(err)
	}
	writer.Must("SET", "{a}last", 1)
	for heard := map[string]bool{}; !heard["{a}last"]; {
		key := events.Receive().Texts()[2]
		if heard[key] {
			t.Fatalf("the event of %s came twice", key)
		}
		heard[key] = true
	}
}
