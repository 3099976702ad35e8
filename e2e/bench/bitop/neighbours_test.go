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

// neighbour sends GETBITs at a steady pace, whether or not the earlier ones have
// been answered: a client that waited would sample each stall only once.
func neighbour(b *testing.B, c *harness.Client, key string, stop <-chan struct{}) (latencies []time.Duration) {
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
			if c.TrySend("GETBIT", key, 7) != nil {
				return
			}
		}
	}()
	for start := range sent {
		if reply, err := c.TryReceive(); reply != harness.Int(0) {
			b.Errorf("GETBIT gave %v, %v", reply, err)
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
			latencies := neighbour(r.b, c, fmt.Sprint("neighbour:", i), stop)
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
