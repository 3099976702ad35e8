package faults

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestSigtermDrainsClientsAndExitsCleanly(t *testing.T) {
	const drain = 3 * time.Second
	c := harness.SharedCluster(t, harness.Redis88)
	p := harness.StartProxy(t, c, "--drain", drain.String(), "--timeout", "1m")
	slow, quick := c.Nodes[0], c.Nodes[1]
	slowKey, quickTag := c.KeyOn(t, slow, "slow"), c.KeyOn(t, quick, "quick")
	harness.On(t, slow, "SET", slowKey, "abc")

	var idle sync.WaitGroup
	closedAt := make([]time.Time, 40)
	for i := range closedAt {
		client := p.Dial(t)
		client.Must("PING")
		idle.Go(func() {
			reply, err := client.TryReceive()
			closedAt[i] = time.Now()
			if ready := p.Ready(); ready || !harness.IsClosed(err) {
				t.Errorf("an idle client got %v (%v) while readiness was %v", reply, err, ready)
			}
		})
	}

	var busy sync.WaitGroup
	answered := make([]int64, 6)
	counter := func(i int) string { return fmt.Sprintf("{%s}%d", quickTag, i) }
	for i := range answered {
		client := p.Dial(t)
		client.Must("SET", counter(i), 0)
		busy.Go(func() { answered[i] = countUntilClosed(t, client, counter(i), 1+i*i) })
	}

	writer, planner, blocked := p.Dial(t), p.Dial(t), p.Dial(t)
	blocked.Send("BLPOP", "{"+quickTag+"}queue", 0)
	harness.Until(t, "BLPOP blocks", func() bool {
		return strings.Contains(writer.Do("INFO", "clients").Text(), "blocked_clients:1")
	})
	slow.Freeze()
	defer slow.Thaw()
	// The reply to the PING shows that the proxy has read the command sent with it.
	for client, command := range map[*harness.Client]harness.Command{
		writer:  {"INCR", "{" + slowKey + "}counter"},
		planner: {"BITOP", "NOT", quickTag, slowKey},
	} {
		client.SendRaw(string(harness.Encode(harness.Command{"PING"}, command)))
		client.Receive()
	}

	p.Signal(syscall.SIGTERM)
	idle.Wait()
	busy.Wait()
	slow.Thaw()
	for client, want := range map[*harness.Client]harness.Reply{writer: harness.Int(1), planner: harness.Int(3)} {
		if got := client.UntilClosed(); !slices.Equal(got, []harness.Reply{want}) {
			t.Errorf("a request in flight got %v, want %v", got, want)
		}
	}
	if got := blocked.UntilClosed(); len(got) > 1 || len(got) == 1 && !got[0].IsNull() {
		t.Errorf("the blocked client got %v", got)
	}
	if err := p.Wait(t); err != nil {
		t.Errorf("exit: %v", err)
	}

	for i, count := range answered {
		if stored := harness.On(t, quick, "GET", counter(i)); stored != fmt.Sprint(count) {
			t.Errorf("%v commands ran, but %d were answered", stored, count)
		}
	}
	slices.SortFunc(closedAt, time.Time.Compare)
	spread := closedAt[len(closedAt)-1].Sub(closedAt[0])
	expectWithin(t, "closing all idle clients", spread, drain)
	if spread < drain/4 {
		t.Errorf("all idle clients were closed within %v", spread)
	}
}

// countUntilClosed keeps a window of INCRs in flight, and returns how many were answered.
func countUntilClosed(t *testing.T, client *harness.Client, key string, window int) (answered int64) {
	for range window - 1 {
		_ = client.TrySend("INCR", key)
	}
	for {
		_ = client.TrySend("INCR", key) // replies may still be waiting after a failed write
		reply, err := client.TryReceive()
		if reply != harness.Int(answered+1) {
			if !harness.IsClosed(err) {
				t.Errorf("a busy client got %v (%v)", reply, err)
			}
			return answered
		}
		answered++
		time.Sleep(100 * time.Microsecond)
	}
}
