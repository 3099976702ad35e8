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
	// life ends with Run.
	life context.Context
	stop context.CancelFunc

	keyLinks links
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
	h.keyLinks = links{
		cluster: c, budget: budget, open: map[string]*link.Push{},
		track: resp.Command("CLIENT", "TRACKING", "ON"), changed: h.changed, lost: h.lost, idle: h.idle,
	}
	h.prefixes.links = links{
		cluster: c, budget: budget, open: map[string]*link.Push{},
		track: resp.Command("CLIENT", "TRACKING", "ON", "BCAST"), changed: h.prefixes.changed, lost: func(*link.Push) { h.prefixes.lost() },
	}
	return h
}

// Run keeps the links in step with the primaries until ctx ends.
func (h *Hub) Run(ctx context.Context) {
	defer h.keyLinks.closeUnless(func(string) bool { return false })
	defer h.prefixes.links.closeUnless(func(string) bool { return false })
	defer context.AfterFunc(ctx, h.stop)()
	for {
		changed := h.cluster.Changed()
		h.keyLinks.closeUnless(h.isPrimary)
		h.keepPrefixLinks()
		select {
		case <-ctx.Done():
			h.stop()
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
