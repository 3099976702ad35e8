package compat

import (
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestAPoppedElementIsDeliveredThoughItIsLargerThanTheProxysMemory(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	defer s.Cluster.Flush(t)
	proxy := harness.StartPlainProxy(t, s.Cluster, "--memory", "64MiB")
	c, owner := proxy.Dial(t), harness.Dial(t, s.Cluster.OwnerOf(t, "a").Addr())
	large := strings.Repeat("x", 65<<20)
	for _, pop := range []string{"LPOP a", "BLPOP a 0", "LMPOP 2 b a LEFT", "BLMOVE a {a}2 LEFT LEFT 0", "WATCH a; MULTI; LPOP a; EXEC"} {
		owner.Must("RPUSH", "a", large)
		var reply harness.Reply
		for line := range strings.SplitSeq(pop, ";") {
			reply = c.Do(words(line))
		}
		if !strings.HasSuffix(string(reply), string(harness.Bulk(large))) {
			t.Errorf("%s gave %.200q", pop, string(reply))
		}
		owner.Must("DEL", "{a}2")
	}
	// A move across slots has to copy the element, and so leaves it where it is.
	owner.Must("RPUSH", "a", large)
	expectError(t, c.Do("BLMOVE", "a", "b", "LEFT", "LEFT", 0), "--memory")
	owner.Expect(harness.Int(1), "LLEN", "a")
}

func TestAPoppedElementWaitsForMemoryThatOthersHold(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	defer s.Cluster.Flush(t)
	proxy := harness.StartPlainProxy(t, s.Cluster, "--memory", "64MiB")
	c, hoarder, owner := proxy.Dial(t), proxy.Dial(t), harness.Dial(t, s.Cluster.OwnerOf(t, "a").Addr())
	large := strings.Repeat("x", 20<<20)
	owner.Must("RPUSH", "a", large)
	hoarder.Must("MULTI")
	for range 20 {
		hoarder.Must("SET", "b", large[:1<<20])
	}
	c.Send("BLPOP", "a", 0)
	harness.Until(t, "the element is popped", func() bool { return owner.Must("LLEN", "a").Int() == 0 })
	time.Sleep(3 * stagger) // for the proxy to find that it has no room
	hoarder.Must("DISCARD")
	expect(t, c.Receive(), bulks("a", large))
}
