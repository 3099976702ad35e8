package compat

import (
	"bytes"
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
	// The proxy closes a client that pauses for a second with so much unread, and making room can take the race detector longer.
	want, room := []byte(harness.Bulk(large)), bytes.Repeat([]byte{' '}, len(large)+100)
	if err := c.SetReadDeadline(time.Now().Add(harness.Patience)); err != nil {
		t.Fatal(err)
	}
	for _, pop := range []string{"LPOP a", "BLPOP a 0", "LMPOP 2 b a LEFT", "BLMOVE a {a}2 LEFT LEFT 0", "WATCH a; MULTI; LPOP a; EXEC"} {
		owner.Must("RPUSH", "a", large)
		lines := strings.Split(pop, ";")
		for _, line := range lines[:len(lines)-1] {
			c.Must(words(line))
		}
		c.Send(words(lines[len(lines)-1]))
		n := 0
		for n < len(large) || !bytes.HasSuffix(room[:n], []byte("\r\n")) {
			more, err := c.Read(room[n:])
			if err != nil || room[0] == '-' {
				t.Fatalf("%s gave %.200q: %v", pop, room[:n+more], err)
			}
			n += more
		}
		if !bytes.HasSuffix(room[:n], want) {
			t.Errorf("%s gave %.200q", pop, room[:n])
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
