package blocking

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/feed"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

const redialPause = time.Second

// ReadyLinks keeps a link open to each primary, on which a stream's reader takes its place as it arrives. A busy node
// would run other clients' later commands before it has let a new link log in. Any goroutine may use it.
type ReadyLinks struct {
	cluster *nodes.Cluster
	budget  *memory.Budget
	// Arrivals has the reads that are under way on them.
	Arrivals Arrivals

	mu sync.Mutex
	// open has nil for a link that is being made.
	open map[string]*feed.Link
}

// NewReadyLinks makes ReadyLinks, which need Run.
func NewReadyLinks(c *nodes.Cluster, budget *memory.Budget) *ReadyLinks {
	return &ReadyLinks{cluster: c, budget: budget, open: map[string]*feed.Link{}}
}

// Run keeps the links in step with the primaries until ctx ends.
func (r *ReadyLinks) Run(ctx context.Context) {
	for {
		changed, shards := r.cluster.Changed(), r.cluster.Map().Shards()
		r.mu.Lock()
		for addr, link := range r.open {
			if link != nil && !slices.ContainsFunc(shards, func(shard slotmap.Shard) bool { return shard.Primary.Addr == addr }) {
				link.Close()
			}
		}
		for _, shard := range shards {
			if _, known := r.open[shard.Primary.Addr]; !known {
				r.open[shard.Primary.Addr] = nil
				go r.keep(ctx, shard.Primary.Addr)
			}
		}
		r.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(redialPause):
		}
	}
}

func (r *ReadyLinks) keep(ctx context.Context, addr string) {
	if link, err := feed.Open(ctx, r.cluster, addr, nodes.Own(resp.RESP3).Identity); err == nil {
		r.mu.Lock()
		r.open[addr] = link
		r.mu.Unlock()
		_ = link.Listen(r.budget, func(resp.Value) {}) // Run makes another, whatever has ended it
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, addr)
}

// doAll is [nodes.Cluster.DoAll] for reads whose first argument is their key, and whose replies are no maps.
// What a ready link cannot answer takes the usual way.
func (r *ReadyLinks) doAll(ctx context.Context, requests []nodes.Request) []nodes.Result {
	m, batches := r.cluster.Map(), map[*feed.Link][]int{}
	r.mu.Lock()
	for i, request := range requests {
		var link *feed.Link
		if owner := m.Owner(request.Slot); owner >= 0 {
			link = r.open[m.Shards()[owner].Primary.Addr]
		}
		batches[link] = append(batches[link], i)
	}
	r.mu.Unlock()

	results := make([]nodes.Result, len(requests))
	var shards sync.WaitGroup
	for link, batch := range batches {
		shards.Go(func() {
			keys := make([][]byte, len(batch))
			for n, i := range batch {
				keys[n] = requests[i].Args[1]
			}
			placed := r.Arrivals.arrive(keys)
			defer placed()
			if link != nil {
				batch = answer(link, requests, batch, results)
			}
			rest := make([]nodes.Request, len(batch))
			for n, i := range batch {
				rest[n] = requests[i]
			}
			for n, result := range r.cluster.DoAll(ctx, rest) {
				results[batch[n]] = result
			}
		})
	}
	shards.Wait()
	return results
}

// answer fills in the results of a batch, and returns the requests that have none.
func answer(link *feed.Link, requests []nodes.Request, batch []int, results []nodes.Result) (rest []int) {
	commands := make([][][]byte, len(batch))
	for n, i := range batch {
		commands[n] = requests[i].Args
	}
	replies, err := link.Do(commands...)
	for n, i := range batch {
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			results[i].Err = nodes.Unserved(requests[i].Slot, err)
		case err != nil || replies[n].Err() != nil:
			rest = append(rest, i)
		default:
			results[i].Reply = replies[n]
		}
	}
	return rest
}
