package faults

import (
	"fmt"
	"slices"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

// silenced starts a proxy, and gives the means to keep every node from answering it.
func silenced(t *testing.T) (c *harness.Cluster, p *harness.Proxy, hold, release func()) {
	c = harness.StartCluster(t, harness.Options{})
	relays := c.Relay(t)
	p = harness.StartProxyWith(t, harness.ProxyOptions{Seeds: relays[c.Nodes[0]].Addr, Flags: []string{"--timeout", "2s"}})
	each := func(do func(*harness.Relay)) func() {
		return func() {
			for _, relay := range relays {
				do(relay)
			}
		}
	}
	return c, p, each((*harness.Relay).Hold), each((*harness.Relay).Release)
}

func TestAStepThatNoNodeAnswersLetsNothingBehindItRun(t *testing.T) {
	cluster, proxy, hold, release := silenced(t)
	other := proxy.Dial(t)
	cluster.Each(t, "ACL", "SETUSER", "reader", "on", ">secret", "~*", "+@read")
	cluster.Each(t, "ACL", "SETUSER", "nomulti", "on", ">secret", "~*", "+@all", "-multi")

	// run sends step while the nodes are silent, and the rest once they answer again.
	run := func(t *testing.T, c *harness.Client, step harness.Command, rest ...harness.Command) (replies []harness.Reply) {
		other.Must("SET", "bal", 50)
		hold()
		replies = append(replies, c.Do(step...))
		release()
		for _, command := range rest {
			if reply, err := c.TryDo(command...); err == nil {
				replies = append(replies, reply)
			}
		}
		if got := other.Must("GET", "bal").Text(); got != "50" {
			t.Errorf("bal is %s after the replies %v", got, replies)
		}
		return replies
	}
	set, exec := harness.Command{"SET", "bal", 90}, harness.Command{"EXEC"}

	t.Run("MULTI after a WATCH that has tripped", func(t *testing.T) {
		c := proxy.Dial(t)
		c.Must("WATCH", "bal")
		got := run(t, c, harness.Command{"MULTI"}, set, exec)
		if want := []harness.Reply{harness.OK, harness.Queued, "*-1\r\n"}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
	t.Run("MULTI of a user who may not", func(t *testing.T) {
		c := proxy.Dial(t)
		c.Must("AUTH", "nomulti", "secret")
		run(t, c, harness.Command{"MULTI"}, set, exec)
	})
	for _, step := range []harness.Command{{"AUTH", "reader", "secret"}, {"HELLO", 3, "AUTH", "reader", "secret"}, {"SELECT", 1}} {
		t.Run(fmt.Sprint(step[0], " of a new client"), func(t *testing.T) { run(t, proxy.Dial(t), step, set) })
	}
}
