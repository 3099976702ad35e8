package invalidation

import (
	"errors"
	"maps"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// prefixes tells of every change under a prefix. Its links ask for all keys, because a node can change a link's
// prefixes only by starting afresh, and allows none that overlap.
type prefixes struct {
	links *links
	// keeping is held while links are opened or closed.
	keeping sync.Mutex

	mu        sync.Mutex
	listeners map[string]map[Listener]struct{}
	// lengths counts the prefixes of each length.
	lengths map[int]int
}

// Follow tells a listener of every change of a key that has one of the prefixes, until Unfollow. A listener's prefixes
// must not overlap.
func (h *Hub) Follow(listener Listener, prefixes []string) error {
	p := &h.prefixes
	p.keeping.Lock()
	defer p.keeping.Unlock()
	if err := h.openPrefixLinks(); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, prefix := range prefixes {
		if p.listeners[prefix] == nil {
			p.listeners[prefix] = map[Listener]struct{}{}
			p.lengths[len(prefix)]++
		}
		p.listeners[prefix][listener] = struct{}{}
	}
	return nil
}

// Unfollow undoes Follow.
func (h *Hub) Unfollow(listener Listener, prefixes []string) {
	p := &h.prefixes
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, prefix := range prefixes {
		delete(p.listeners[prefix], listener)
		if len(p.listeners[prefix]) == 0 {
			delete(p.listeners, prefix)
			p.lengths[len(prefix)]--
			if p.lengths[len(prefix)] == 0 {
				delete(p.lengths, len(prefix))
			}
		}
	}
}

func (h *Hub) keepPrefixLinks() {
	p := &h.prefixes
	p.keeping.Lock()
	defer p.keeping.Unlock()
	p.mu.Lock()
	needed := len(p.listeners) > 0
	p.mu.Unlock()
	p.links.closeUnless(func(addr string) bool { return needed && h.isPrimary(addr) })
	if needed && h.openPrefixLinks() != nil {
		p.lost() // a node that serves, and cannot be followed
	}
}

// openPrefixLinks needs keeping. A node that cannot be reached is no error: nobody reads from it either.
func (h *Hub) openPrefixLinks() error {
	p := &h.prefixes
	var dials errgroup.Group
	for _, shard := range h.cluster.Map().All() {
		if p.links.get(shard.Primary.Addr) != nil || shard.Primary.Failing && len(shard.Ranges) == 0 {
			continue
		}
		dials.Go(func() (err error) {
			defer panics.Catch(&err)
			_, err = p.links.to(shard.Primary.Addr)
			if err == nil {
				p.lost() // what was read from it until now is not covered
			}
			if _, unreachable := errors.AsType[*link.Error](err); unreachable || len(shard.Ranges) == 0 {
				return nil
			}
			return err
		})
	}
	return dials.Wait()
}

func (p *prefixes) changed(keys []resp.Value) {
	changed := map[Listener][]string{}
	p.mu.Lock()
	for _, value := range keys {
		key := value.Text()
		if slotmap.Reserved(key) {
			continue
		}
		for length := range p.lengths {
			if length > len(key) {
				continue
			}
			for listener := range p.listeners[key[:length]] {
				changed[listener] = append(changed[listener], key)
			}
		}
	}
	p.mu.Unlock()
	for listener, keys := range changed {
		listener.Changed(keys)
	}
}

func (p *prefixes) lost() {
	all := map[Listener]struct{}{}
	p.mu.Lock()
	for _, listeners := range p.listeners {
		maps.Copy(all, listeners)
	}
	p.mu.Unlock()
	for listener := range all {
		listener.Lost()
	}
}
