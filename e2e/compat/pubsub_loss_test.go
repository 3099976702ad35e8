package compat

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

func subscriber(t *testing.T, proxy *harness.Proxy, subscription string) *harness.Client {
	c := proxy.Dial(t)
	c.Must(words(subscription))
	return c
}

// expectClosed reads messages until the proxy closes the subscriber.
func expectClosed(t *testing.T, c *harness.Client) {
	t.Helper()
	c.Timeout = 20 * time.Second
	for {
		if _, err := c.TryReceive(); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("a subscriber that may have missed a message is still open")
		} else if err != nil {
			return
		}
	}
}

func TestASubscriberThatItsNodeDropsIsClosed(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	publisher, message := harness.StartProxy(t, s.Cluster).Dial(t), strings.Repeat("x", 1<<20)
	for subscription, publish := range map[string]string{"SUBSCRIBE ch": "PUBLISH", "PSUBSCRIBE c?": "PUBLISH", "SSUBSCRIBE ch": "SPUBLISH"} {
		c, bystander := subscriber(t, s.Proxy, subscription), subscriber(t, s.Proxy, "SUBSCRIBE quiet")
		node := s.Cluster.Owner(t, 0)
		if publish == "SPUBLISH" {
			node = s.Cluster.OwnerOf(t, "ch")
		}
		harness.Dial(t, node.Addr()).Must("EVAL", "for i = 1, 40 do redis.call(ARGV[1], 'ch', ARGV[2]) end return 1", 0, publish, message)
		expectClosed(t, c)
		publisher.Must("PUBLISH", "quiet", "still here")
		expect(t, bystander.Receive(), bulks("message", "quiet", "still here"))
	}
}

func TestSubscribersOfAPrimaryThatFailsAreClosed(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*harness.Node){
		"killed": func(n *harness.Node) { n.Kill() },
		"frozen": func(n *harness.Node) { n.Freeze() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := harness.StartCluster(t, harness.Options{})
			home := cluster.Owner(t, 0) // b is there too, and a is not
			replica := cluster.AddNode(t, home)
			proxy := harness.StartProxy(t, cluster)
			elsewhere := subscriber(t, proxy, "SSUBSCRIBE a")
			affected := []*harness.Client{
				subscriber(t, proxy, "SUBSCRIBE news"), subscriber(t, proxy, "SSUBSCRIBE b"), subscriber(t, proxy, "SUBSCRIBE __keyevent@0__:set"),
			}
			fail(home)
			harness.On(t, replica, "CLUSTER", "FAILOVER", "TAKEOVER")
			for _, c := range affected {
				expectClosed(t, c)
			}
			again, publisher := subscriber(t, proxy, "SUBSCRIBE news"), proxy.Dial(t)
			publisher.Must("PUBLISH", "news", 1)
			publisher.Must("SPUBLISH", "a", 2)
			expect(t, again.Receive(), bulks("message", "news", "1"))
			expect(t, elsewhere.Receive(), bulks("smessage", "a", "2"))
		})
	}
}

// A node takes a sharded channel's subscribers only once it has the slot, and by then it takes messages too.
func TestAShardedSubscriberMissesNothingUnlessItIsClosed(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	slot, from := slotmap.Slot("ch"), s.Cluster.OwnerOf(t, "ch")
	to := s.Cluster.OtherPrimary(t, from)
	c, direct := subscriber(t, s.Proxy, "SSUBSCRIBE ch"), harness.Dial(t, to.Addr())
	defer s.Cluster.MoveSlot(t, slot, from)
	s.Cluster.BeginMigration(t, slot, to)
	direct.Pipeline(command{"CLUSTER", "SETSLOT", slot, "NODE", harness.On(t, to, "CLUSTER", "MYID")}, command{"SPUBLISH", "ch", "first"})
	s.Cluster.Settle(t)
	c.Timeout = 20 * time.Second
	if reply, err := c.TryReceive(); !harness.IsClosed(err) && reply != bulks("smessage", "ch", "first") {
		t.Fatalf("the subscriber got %s, %v", reply, err)
	}
}

func TestAPlannedReplacementOfANodeClosesNoSubscriber(t *testing.T) {
	t.Parallel()
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		cluster := harness.StartCluster(t, harness.Options{Engine: engine, Config: []string{"notify-keyspace-events E$"}})
		home := cluster.Owner(t, 0)
		replica, spare := cluster.AddNode(t, home), cluster.AddNode(t, nil)
		proxy, publisher := harness.StartProxy(t, cluster), harness.StartProxy(t, cluster).Dial(t)
		plain, events := subscriber(t, proxy, "SUBSCRIBE news"), subscriber(t, proxy, "SUBSCRIBE __keyevent@0__:set")
		round := 0
		allHear := func() {
			t.Helper()
			round++
			key := fmt.Sprint("{b}", round)
			publisher.Must("PUBLISH", "news", key)
			publisher.Must("SET", key, 1)
			expect(t, plain.Receive(), bulks("message", "news", key))
			expect(t, events.Receive(), bulks("message", "__keyevent@0__:set", key))
		}
		spare.Kill() // a primary without slots, as after a scale-in
		allHear()
		on := func(node *harness.Node) int { return len(harness.On(t, node, "PUBSUB", "CHANNELS").([]any)) }
		harness.On(t, replica, "CLUSTER", "FAILOVER")
		harness.Until(t, "the old node has no subscriber", func() bool { return on(home) == 0 })
		allHear()
		home.Kill()
		allHear()
	})
}
