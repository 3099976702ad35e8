package faults

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
)

func connectionsReceived(t *testing.T, c *harness.Cluster) (sum int64) {
	for _, n := range c.Nodes {
		sum += harness.InfoInt(t, n, "total_connections_received")
	}
	return sum
}

func TestPlansShareTheLinks(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	p := harness.StartPlainProxy(t, c, "--threads", "2")
	clients := make([]*harness.Client, 400)
	for i := range clients {
		clients[i] = p.Dial(t)
		clients[i].Must("SADD", []string{"a", "b"}[i%2], "both", i)
	}
	before := connectionsReceived(t, c)
	var group errgroup.Group
	for _, client := range clients {
		group.Go(func() error {
			for range 20 {
				if reply, err := client.TryDo("SINTER", "a", "b"); reply != harness.Array(harness.Bulk("both")) {
					return fmt.Errorf("got %v: %w", reply, err)
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	if made := connectionsReceived(t, c) - before; made > 20 {
		t.Errorf("8,000 SINTERs made %d connections to nodes", made)
	}
}

func TestClientsInWatchCannotUseUpANodesMaxclients(t *testing.T) {
	const most = 120
	c := harness.StartCluster(t, harness.Options{Config: []string{fmt.Sprint("maxclients ", most)}})
	p := harness.StartPlainProxy(t, c, "--threads", "2", "--timeout", harness.Patience.String())
	clients := make([]*harness.Client, most)
	for i := range clients {
		clients[i] = p.Dial(t)
		clients[i].Must("PING")
	}
	// Nobody ends a WATCH until all have one.
	for _, client := range clients {
		client.Send("WATCH", "k")
	}
	for _, client := range clients {
		if got := client.Receive(); got != harness.OK {
			t.Fatalf("WATCH gave %v", got)
		}
	}
	if got := harness.InfoInt(t, c.OwnerOf(t, "k"), "connected_clients"); got > most/3 {
		t.Errorf("the node has %d clients", got)
	}
	// All have watched the key from before the first write, so only that one may run.
	for _, client := range clients {
		client.Pipeline(harness.Command{"MULTI"}, harness.Command{"INCR", "k"}, harness.Command{"EXEC"})
	}
	clients[0].Expect(harness.Bulk("1"), "GET", "k")
	if refused := harness.InfoInt(t, c.OwnerOf(t, "k"), "rejected_connections"); refused > 0 {
		t.Errorf("the node refused %d connections", refused)
	}
}

func TestAReadThatEndsASharedLinkIsNotSentOnOneAgain(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{Config: []string{"client-output-buffer-limit normal 1mb 0 0"}})
	p := harness.StartPlainProxy(t, c, "--threads", "1")
	client, neighbour := p.Dial(t), p.Dial(t)
	for i := range 8 {
		client.Must("SADD", "large", strings.Repeat(strconv.Itoa(i), mib))
	}
	for _, command := range []string{"SMEMBERS large", "SUNION large other"} {
		stop, unknown := make(chan struct{}), 0
		var writer errgroup.Group
		writer.Go(func() error {
			for {
				select {
				case <-stop:
					return nil
				default:
				}
				if reply, err := neighbour.TryDo("INCR", "{large}count"); err != nil {
					return err
				} else if reply.IsError() {
					unknown++
				}
			}
		})
		got := client.Do(strings.Fields(command))
		close(stop)
		must(t, writer.Wait())
		if !strings.Contains(got.Text(), "client-output-buffer-limit") || unknown > 1 {
			t.Errorf("%s gave %.200v, and cost a neighbour %d writes", command, got, unknown)
		}
	}
}

func TestOneDeadlineCoversCommandsThatWaitForEachOther(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	p := harness.StartPlainProxy(t, c)
	frozen, healthy, to := c.KeyOn(t, c.Nodes[0], "frozen"), c.KeyOn(t, c.Nodes[1], "healthy"), c.KeyOn(t, c.Nodes[2], "to")
	union := []harness.Command{{"SUNIONSTORE", to, frozen, healthy}}
	bitop := []harness.Command{{"MULTI"}, {"BITOP", "OR", to, frozen, healthy}, {"EXPIRE", to, 60}, {"EXEC"}}
	script := func(command string) []harness.Command {
		return slices.Repeat([]harness.Command{{"EVAL", "return redis.call(ARGV[1], ARGV[2])", 1, c.KeyOn(t, c.Nodes[2], "declared"), command, frozen}}, 4)
	}
	batches := [][]harness.Command{union, union, union, union, bitop, bitop, bitop, bitop, slices.Repeat(union, 4), script("GET"), script("INCR")}
	clients := make([]*harness.Client, len(batches)+1)
	for i := range clients {
		clients[i] = p.Dial(t)
		clients[i].Must("EXISTS", frozen, healthy, to)
	}
	c.Nodes[0].Freeze()
	defer c.Nodes[0].Thaw()
	began := time.Now()
	var victims sync.WaitGroup
	for i, batch := range batches {
		victims.Go(func() {
			replies, err := clients[i].TryPipeline(batch...)
			expectWithin(t, "failing", time.Since(began), 10*time.Second)
			if err != nil || !replies[len(replies)-1].HasError("ERR timed out") {
				t.Errorf("%v gave %v (%v)", batch, replies, err)
			}
		})
	}
	// The keys on the other shards stay free meanwhile.
	for neighbour := clients[len(batches)]; time.Since(began) < 3*time.Second; {
		sent := time.Now()
		neighbour.Must("DEL", healthy)
		neighbour.Must("GET", to)
		if took := time.Since(sent); took > slack {
			t.Errorf("a command on the other shards took %v", took)
		}
	}
	victims.Wait()
}

func TestLargeTransactionsStayInsideTheMemoryLimit(t *testing.T) {
	p := harness.StartPlainProxy(t, harness.StartCluster(t, harness.Options{}), "--memory", "128MiB")
	client, value := p.Dial(t), strings.Repeat("x", mib)
	for _, size := range []int{8, 40} {
		commands := []harness.Command{{"MULTI"}}
		for n := range size {
			commands = append(commands, harness.Command{"SET", fmt.Sprint(size, ":", n), value})
		}
		got := client.Pipeline(append(commands, harness.Command{"EXEC"})...)[size+1]
		stored := client.Must("EXISTS", fmt.Sprint(size, ":0")).Int() == 1
		if fits := size == 8; stored != fits || !fits && !strings.Contains(got.Text(), "--memory") {
			t.Errorf("%d values gave %.200v", size, got)
		}
	}
	expectPeakRSSBelow(t, p, 128*mib)
}

func TestAHugeMgetStaysInsideTheMemoryLimit(t *testing.T) {
	p := harness.StartPlainProxy(t, harness.StartCluster(t, harness.Options{}), "--memory", "128MiB")
	client := p.Dial(t)
	keys := make([]string, 1_000_000)
	for i := range keys {
		keys[i] = "key:" + strconv.Itoa(i)
	}
	if got := client.Do("MGET", keys[:250_000]); len(got.Elems()) != 250_000 {
		t.Errorf("got %.200v", got)
	}
	for _, command := range []string{"MGET", "DEL"} {
		if got := client.Do(command, keys); !strings.Contains(got.Text(), "--memory") {
			t.Errorf("%s gave %.200v", command, got)
		}
	}
	client.Expect(harness.Array(harness.Reply("$-1\r\n"), harness.Reply("$-1\r\n")), "MGET", "a", "b")
	expectPeakRSSBelow(t, p, 128*mib)
}

func TestAGreedyScriptStaysInsideTheMemoryLimit(t *testing.T) {
	p := harness.StartPlainProxy(t, harness.StartCluster(t, harness.Options{}), "--memory", "128MiB")
	client := p.Dial(t)
	for _, size := range []int{mib, 8 * mib} {
		client.Must("SET", "large", strings.Repeat("x", size))
		got := client.Do("EVAL", "local t = {} for i = 1, 200 do t[i] = redis.call('GET', ARGV[1]) end return #t", 0, "large")
		if !strings.Contains(got.Text(), "memory limit") {
			t.Errorf("values of %d bytes gave %v", size, got)
		}
	}
	expectPeakRSSBelow(t, p, 128*mib)
}
