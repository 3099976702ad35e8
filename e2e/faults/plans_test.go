package faults

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

const sourceSize = 4 * mib

func randomBytes(seed byte, size int) []byte {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(value)
	return value
}

func fetchOf(key string) string { return string(harness.Encode(harness.Command{"GET", key})) }

func TestBitopSurvivesALinkThatDiesInTheMiddleOfASource(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	relays, options := behindRelays(t, c)
	client, oracle := harness.StartProxyWith(t, options).Dial(t), harness.Dial(t, harness.SharedOracle(t).Addr())
	node := c.Nodes[1]
	destination, steady, broken := c.KeyOn(t, c.Nodes[0], "destination"), c.KeyOn(t, c.Nodes[2], "steady"), c.KeyOn(t, node, "broken")

	for i, command := range []harness.Command{
		{"BITOP", "XOR", destination, steady, broken},
		{"BITOP", "OR", destination, steady, broken},
		{"BITOP", "ONE", destination, destination, steady, broken},
		{"BITOP", "DIFF", destination, broken, steady},
	} {
		seed := byte(4 * i)
		client.Same(oracle, "SET", steady, randomBytes(seed, sourceSize))
		client.Must("SET", broken, randomBytes(seed+1, sourceSize))
		held := relays[node].HoldReply(fetchOf(broken), sourceSize/2)
		client.Send(command...)
		harness.Await(t, "half the source has come", held)

		// What has come is now wrong, too: nothing of it may stay in the result.
		replaced := randomBytes(seed+2, sourceSize-kib)
		harness.On(t, node, "SET", broken, replaced)
		oracle.Must("SET", broken, replaced)
		relays[node].Cut()
		relays[node].Release()

		if got, want := client.Receive(), oracle.Do(command...); got != want {
			t.Fatalf("%v: got %v, want %v", command, got, want)
		}
		client.Same(oracle, "GET", destination)
	}
}

func TestKilledProxyLeavesTheDestinationOldOrNew(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	relays, options := behindRelays(t, c)
	home, away := c.Nodes[0], c.Nodes[1]
	destination, source := c.KeyOn(t, home, "destination"), c.KeyOn(t, away, "source")
	old, mask := randomBytes(1, sourceSize), randomBytes(2, sourceSize)
	flipped := slices.Clone(old)
	for i := range flipped {
		flipped[i] ^= mask[i]
	}
	harness.On(t, away, "SET", source, mask)
	flip := harness.Command{"BITOP", "XOR", destination, destination, source}

	// killed runs BITOPs until a moment comes, kills the proxy, and returns the destination.
	killed := func(t *testing.T, count int, moment func() <-chan struct{}) string {
		harness.On(t, home, "SET", destination, old)
		p := harness.StartProxyWith(t, options)
		client, come := p.Dial(t), moment()
		must(t, client.TrySendRaw(harness.Encode(slices.Repeat([]harness.Command{flip}, count)...)))
		harness.Await(t, "the moment to kill has come", come)
		p.Kill()
		for _, relay := range relays {
			relay.Release()
		}
		harness.Until(t, "the node has dealt with all that was sent", func() bool { return relays[home].Connections() == 0 })
		expectNoLitter(t, c, func(key string) bool { return key == destination || key == source })
		return harness.On(t, home, "GET", destination).(string)
	}

	t.Run("while fetching", func(t *testing.T) {
		if killed(t, 1, func() <-chan struct{} { return relays[away].HoldReply(fetchOf(source), sourceSize/2) }) != string(old) {
			t.Error("the destination has changed")
		}
	})
	t.Run("after storing", func(t *testing.T) {
		if killed(t, 1, func() <-chan struct{} { return relays[home].HoldReply("EXEC", 0) }) != string(flipped) {
			t.Error("the destination is not the result")
		}
	})
	t.Run("at any moment", func(t *testing.T) {
		for round := range 10 {
			got := killed(t, 1000, func() <-chan struct{} {
				come := make(chan struct{})
				time.AfterFunc(time.Duration(20+7*round)*time.Millisecond, func() { close(come) })
				return come
			})
			if got != string(old) && got != string(flipped) {
				t.Fatal("the destination is neither old nor new")
			}
		}
	})
}
