// Package invalidation tells who asks when keys change. It learns that from Redis's key tracking, on at most two links to
// each primary however many ask. It may tell of a change that did not happen, and never keeps quiet about one that did.
package invalidation

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// Listener hears of changes. It is called from any goroutine, with no lock held, and must not block.
type Listener interface {
	Changed(keys []string)
	// Lost says that any key may have changed.
	Lost()
}

// Hub is the one place of a proxy that watches keys. Any goroutine may use it.
type Hub struct {
	cluster *nodes.Cluster
	budget  *memory.Budget
	// life ends with Run, and every link with it.
	life context.Context
	stop context.CancelFunc

	keyLinks *links
	mu       sync.Mutex
	entries  map[string]*entry
	// bytes is what the watches that are not pinned hold.
	bytes int64

	prefixes prefixes
}

// New makes a Hub, which needs Run.
func New(c *nodes.Cluster, budget *memory.Budget) *Hub {
	h := &Hub{cluster: c, budget: budget, entries: map[string]*entry{}}
	h.life, h.stop = context.WithCancel(context.Background())
	h.keyLinks = h.newLinks(h.changed, h.lost)
	h.keyLinks.idle = h.idle
	h.prefixes.listeners, h.prefixes.lengths = map[string]map[Listener]struct{}{}, map[int]int{}
	h.prefixes.links = h.newLinks(h.prefixes.changed, func(*link.Push) { h.prefixes.lost() })
	h.prefixes.links.track = resp.Command("CLIENT", "TRACKING", "ON", "BCAST")
	return h
}

// Run keeps the links in step with the primaries until ctx ends.
func (h *Hub) Run(ctx context.Context) {
	defer h.stop()
	context.AfterFunc(ctx, h.stop) // which also ends a dial
	for {
		changed := h.cluster.Changed()
		h.keyLinks.closeUnless(h.isPrimary)
		h.keepPrefixLinks()
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(beatInterval):
		}
	}
}

func (h *Hub) idle() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.entries) == 0
}

func (h *Hub) isPrimary(addr string) bool {
	return slices.ContainsFunc(h.cluster.Map().All(), func(shard slotmap.Shard) bool { return shard.Primary.Addr == addr })
}
