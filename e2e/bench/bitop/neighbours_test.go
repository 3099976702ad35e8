package bitop

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

const (
	// Both sides get the same queries at the same pace, which the slowest can keep up.
	queries, queryEvery = 24, 250 * time.Millisecond
	neighbours          = 8
	getbitEvery         = 4 * time.Millisecond
)

// neighbour sends a command at a steady pace, whether or not the earlier ones have
// been answered: a client that waited would sample each stall only once.
func neighbour(b *testing.B, c *harness.Client, command harness.Command, stop <-chan struct{}) (latencies []time.Duration) {
	sent := make(chan time.Time, 1<<16)
	go func() {
		defer close(sent)
		for tick := time.Tick(getbitEvery); ; {
			select {
			case <-stop:
				return
			case <-tick:
			}
			sent <- time.Now()
			if c.TrySend(command...) != nil {
				return
			}
		}
	}()
	for start := range sent {
		if reply, err := c.TryReceive(); err != nil || reply.IsError() {
			b.Errorf("%v gave %v, %v", command, reply, err)
		}
		latencies = append(latencies, time.Since(start))
	}
	return latencies
}

// disturb returns a table's row for the GETBITs at addr while the query runs there.
func (r *rig) disturb(name, addr string, changed int, query func()) string {
	for range warmUps {
		r.change(changed)
		query()
	}
	var (
		clients sync.WaitGroup
		mu      sync.Mutex
		all     []time.Duration
	)
	stop := make(chan struct{})
	for i := range neighbours {
		c := harness.Dial(r.b, addr)
		clients.Go(func() {
			latencies := neighbour(r.b, c, harness.Command{"GETBIT", fmt.Sprint("neighbour:", i), 7}, stop)
			mu.Lock()
			defer mu.Unlock()
			all = append(all, latencies...)
		})
	}
	tick := time.Tick(queryEvery)
	for range queries {
		r.change(changed)
		query()
		<-tick
	}
	close(stop)
	clients.Wait()
	return latencyRow(name, all)
}

func latencyRow(name string, all []time.Duration) string {
	return fmt.Sprintf("| %s | %s | %s | %s |\n", name, milliseconds(quantile(all, 0.5)), milliseconds(quantile(all, 0.99)), milliseconds(quantile(all, 0.999)))
}

func BenchmarkNeighbours(b *testing.B) {
	r := newRig(b)
	r.load(month)
	throughProxy := func() { r.or(r.proxy) }
	fmt.Printf("\nOther clients' GETBITs, while a query over %s runs every %v.\n\n| Query | p50 | p99 | p99.9 |\n|---|--:|--:|--:|\n%s\n", month, queryEvery,
		r.disturb("BITOP OR on one Redis", r.standalone.Addr(), 1, func() { r.or(r.native) })+
			r.disturb("BITOP OR through bitspan, one changed", r.front.Addr, 1, throughProxy)+
			r.disturb("BITSPAN.COUNT, one changed", r.front.Addr, 1, func() { r.proxy.Must("BITSPAN.COUNT", "OR", r.keys) })+
			r.disturb("BITOP OR through bitspan, all changed", r.front.Addr, month.sources, throughProxy))
}

// BenchmarkTodaysWriter times the SETBITs on a source of a BITOP that runs without pause.
func BenchmarkTodaysWriter(b *testing.B) {
	const lasting = 3 * time.Second
	r := newRig(b)
	r.load(month)
	row := func(name string, querier *harness.Client, writeTo string) string {
		for range warmUps {
			r.change(1)
			r.or(querier)
		}
		writer, stop, latencies := harness.Dial(b, writeTo), make(chan struct{}), make(chan []time.Duration)
		go func() {
			latencies <- neighbour(b, writer, harness.Command{"BITFIELD", r.keys[len(r.keys)-1], "INCRBY", "u1", 7, 1}, stop)
		}()
		for start := time.Now(); time.Since(start) < lasting; {
			r.or(querier)
		}
		close(stop)
		return latencyRow(name, <-latencies)
	}
	fmt.Printf("\nWrites of one bit of today's bitmap, while BITOP OR of %s runs without pause.\n\n| Through | p50 | p99 | p99.9 |\n|---|--:|--:|--:|\n%s\n", month,
		row("One Redis", r.native, r.standalone.Addr())+row("The same proxy", r.proxy, r.front.Addr)+row("Another proxy", r.proxy, startProxy(b, r.cluster).Addr))
}
