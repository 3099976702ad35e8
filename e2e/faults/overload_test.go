package faults

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
)

// startMeasured starts a proxy with default settings, built as users build it.
func startMeasured(t *testing.T) (*harness.Cluster, *harness.Proxy) {
	c := harness.SharedCluster(t, harness.Redis88)
	return c, harness.StartPlainProxy(t, c)
}

func TestClientThatNeverReadsIsHeldInCheck(t *testing.T) {
	c, p := startMeasured(t)
	hog := p.Dial(t)
	hog.Must("SET", "large", strings.Repeat("x", mib))
	// A history of small replies earns it the proxy's full trust.
	hog.Pipeline(slices.Repeat([]harness.Command{{"STRLEN", "large"}}, 1000)...)
	neighbours := startNeighbours(t, c, p, c.Nodes...)

	gets := bytes.Repeat(harness.Encode(harness.Command{"GET", "large"}), 50_000)
	hog.Timeout = 2 * time.Second
	sent := 0
	for ; sent < 1024*mib && hog.TrySendRaw(gets) == nil; sent += len(gets) {
	}
	t.Logf("the proxy took %d MiB of commands", sent/mib)
	t.Log("the neighbours' slowest reply:", neighbours.finish())
	expectPeakRSSBelow(t, p, 512*mib)
}

func TestSlowSubscriberIsClosedAndHarmsNoOther(t *testing.T) {
	c, p := startMeasured(t)
	slow, quick, publisher := p.Dial(t), p.Dial(t), p.Dial(t)
	slow.Must("SUBSCRIBE", "news")
	quick.Must("SUBSCRIBE", "news")
	neighbours := startNeighbours(t, c, p, c.Nodes...)

	const messages = 2400 // 600 MiB
	message := strings.Repeat("x", 256*kib)
	want := harness.Array(harness.Bulk("message"), harness.Bulk("news"), harness.Bulk(message))
	for n := range messages {
		publisher.Must("PUBLISH", "news", message)
		if got := quick.Receive(); got != want {
			t.Fatalf("message %d: got %v", n, got)
		}
	}
	if got := len(slow.UntilClosed()); got >= messages {
		t.Errorf("the proxy kept all %d messages", got)
	}
	neighbours.finish()
	expectPeakRSSBelow(t, p, 512*mib)
}

func TestClientThatWritesAMillionCommandsBeforeReadingGetsEveryReply(t *testing.T) {
	_, p := startMeasured(t)
	const commands, keys = 1_000_000, 10
	// Large enough for the replies to outgrow both the sockets and the proxy's allowance.
	value := strings.Repeat("v", 100)
	client := p.Dial(t)
	client.Must("SET", "value", value)
	var round []harness.Command
	for key := range keys {
		round = append(round, harness.Command{"INCR", key}, harness.Command{"GET", "value"})
	}
	must(t, client.TrySendRaw(bytes.Repeat(harness.Encode(round...), commands/len(round))))
	constant := harness.Bulk(value)
	for n := range commands / 2 {
		count, errCount := client.TryReceive()
		got, err := client.TryReceive()
		if count.Int() != int64(n/keys+1) || got != constant {
			t.Fatalf("pair %d: got %v (%v) and %v (%v)", n, count, errCount, got, err)
		}
	}
	expectPeakRSSBelow(t, p, 512*mib)
}

func TestCostOfMgetGrowsInLineWithItsKeys(t *testing.T) {
	_, p := startMeasured(t)
	client := p.Dial(t)
	var keys, pairs []string
	for n := range 100_000 {
		key := fmt.Sprint("key:", n)
		keys, pairs = append(keys, key), append(pairs, key, key)
	}
	client.Must("MSET", pairs)
	// Processor time, unlike the clock's, hardly depends on what else runs.
	cost := func(keys []string, times int) float64 {
		before := p.CPU(t)
		for range times {
			if !slices.Equal(client.Do("MGET", keys).Texts(), keys) {
				t.Fatalf("MGET of %d keys is wrong", len(keys))
			}
		}
		return (p.CPU(t) - before).Seconds() / float64(times)
	}
	small, large := cost(keys[:10_000], 30), cost(keys, 5)
	t.Logf("10,000 keys: %.1f ms; 100,000 keys: %.1f ms", small*1000, large*1000)
	if large > 25*small {
		t.Errorf("ten times the keys cost %.0f times as much", large/small)
	}
}

func TestIdleClientsAreCheap(t *testing.T) {
	_, p := startMeasured(t)
	const clients = 5000
	value := strings.Repeat("v", 32*kib)
	p.Dial(t).Must("SET", "key", value)
	before := p.RSS(t)
	for range clients {
		// Neither the large request nor the large reply may leave a buffer behind.
		p.Dial(t).Pipeline(harness.Command{"SET", "key", value}, harness.Command{"GET", "key"})
	}
	var each int64
	harness.Eventually(t, func() error {
		if each = (p.RSS(t) - before) / clients; each >= 16*kib {
			return fmt.Errorf("an idle client costs %d bytes", each)
		}
		return nil
	})
	t.Logf("an idle client costs %d bytes", each)
}

func TestShortWatchTransactionsLeaveFewConnectionsAndNoState(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	node := s.Cluster.Nodes[0]
	tag := "{" + s.Cluster.KeyOn(t, node, "tag") + "}"
	churned := tag + "churned"

	// Each leaves something behind that would break the next user of its link.
	litterers := [][]harness.Command{
		{{"WATCH", churned}},
		{{"WATCH", churned}, {"MULTI"}, {"INCR", tag + "never"}},
		{{"HELLO", 3}, {"WATCH", churned}, {"GET", churned}},
		{{"WATCH", churned}, {"MULTI"}, {"NOSUCHCOMMAND"}},
		{{"CLIENT", "SETNAME", "litterer"}, {"WATCH", churned}, {"SUBSCRIBE", "news"}},
	}
	visit := func(commands ...harness.Command) ([]harness.Reply, error) {
		client, err := harness.TryDial(t, s.Proxy.Addr)
		if err != nil {
			return nil, err
		}
		defer client.Close()
		return client.TryPipeline(commands...)
	}
	const workers, rounds = 150, 14
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() error {
			own := fmt.Sprint(tag, worker)
			for round := range rounds {
				if _, err := visit(litterers[(worker+round)%len(litterers)]...); err != nil {
					return err
				}
				got, err := visit([]harness.Command{
					{"WATCH", own}, {"INCR", churned}, {"MULTI"}, {"INCR", own}, {"GET", tag + "never"}, {"EXEC"},
				}...)
				if err != nil || got[5] != harness.Array(harness.Int(round+1), "$-1\r\n") {
					return fmt.Errorf("a transaction after others had left: %v (%w)", got, err)
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	ended := time.Now()
	harness.Eventually(t, func() error {
		if open := harness.InfoInt(t, node, "connected_clients"); open >= 100 {
			return fmt.Errorf("%d connections stay open on the shard", open)
		}
		return nil
	})
	expectWithin(t, "closing the spare connections", time.Since(ended), 0)
}

func TestMemoryReturnsAfterABurst(t *testing.T) {
	_, p := startMeasured(t)
	before := p.RSS(t)
	value := strings.Repeat("x", 8*mib)
	var clients []*harness.Client
	for n := range 24 {
		client, key := p.Dial(t), fmt.Sprint("key", n)
		clients = append(clients, client)
		client.Must("SET", key, value)
		client.Send("BITOP", "NOT", "inverse:"+key, key)
		client.Send("GET", key)
	}
	harness.Until(t, "the burst shows in the proxy's memory", func() bool { return p.PeakRSS(t) > before+64*mib })
	for _, client := range clients {
		if client.Receive() != harness.Int(len(value)) || client.Receive() != harness.Bulk(value) {
			t.Fatal("a reply is wrong")
		}
	}
	// Deleting the keys empties the cache of sources. The clients stay.
	clients[0].Must("FLUSHALL")
	ended := time.Now()
	harness.Eventually(t, func() error {
		if now := p.RSS(t); now > before+32*mib {
			return fmt.Errorf("RSS was %d MiB before the burst, and stays at %d MiB", before/mib, now/mib)
		}
		return nil
	})
	t.Logf("RSS fell from %d MiB to %d MiB", p.PeakRSS(t)/mib, p.RSS(t)/mib)
	expectWithin(t, "returning the memory", time.Since(ended), 10*time.Second)
}
