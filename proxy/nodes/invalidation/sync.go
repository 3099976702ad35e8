package invalidation

import (
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// Sync calls done, from any goroutine, once listeners have been told of every change that a node had made before the
// call. broadcast says whether they are those of Follow or of a Watch. It does not block.
func (h *Hub) Sync(addr string, broadcast bool, done func()) {
	s := h.keyLinks
	if broadcast {
		s = h.prefixes.links
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting, running := s.syncs[addr]
	s.syncs[addr] = append(waiting, done)
	if !running {
		go s.sync(addr)
	}
}

// sync makes one round trip for all who have asked by then, until nobody has. A node answers a link in order.
func (s *links) sync(addr string) {
	for {
		s.mu.Lock()
		waiting, push := s.syncs[addr], s.open[addr]
		if len(waiting) == 0 {
			delete(s.syncs, addr)
			s.mu.Unlock()
			return
		}
		s.syncs[addr] = nil
		s.mu.Unlock()
		if push != nil {
			s.drain(push)
		}
		for _, done := range waiting {
			done()
		}
	}
}

// drain returns once the invalidations that the node has sent on a link have been passed on.
func (s *links) drain(push *link.Push) {
	defer panics.Contain(push.Close)
	if _, err := push.Do(); err != nil {
		s.lost(push)
	}
}
