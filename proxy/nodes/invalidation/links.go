package invalidation

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// beatInterval is how soon a link notices that its node has lost or is losing a slot. Such a node says nothing of a
// key that it never had, and that is then written elsewhere.
const beatInterval = 250 * time.Millisecond

var askSelf = resp.Command("CLUSTER", "NODES")

// links holds at most one tracking link to each node. A link ends when its node's role, slots or migrations change.
type links struct {
	cluster *nodes.Cluster
	budget  *memory.Budget
	// track is the command that turns tracking on.
	track [][]byte
	// changed is given the keys of an invalidation, and lost a link that may have missed one.
	changed func(keys []resp.Value)
	lost    func(*link.Push)
	// idle, if not nil, reports whether nobody relies on the links just now.
	idle func() bool
	// quiet links ask their node only when the map changes. Their user reads a key again before it relies on it.
	quiet bool

	dials singleflight.Group
	mu    sync.Mutex
	open  map[string]*link.Push
	// syncs has an entry for each node that a Sync is under way for, with those who wait for the next.
	syncs map[string][]func()
}

func (s *links) get(addr string) *link.Push {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[addr]
}

// to gives the link to a node, which it makes if there is none.
func (s *links) to(ctx context.Context, addr string) (*link.Push, error) {
	if push := s.get(addr); push != nil {
		return push, nil
	}
	push, err, _ := s.dials.Do(addr, func() (any, error) {
		if push := s.get(addr); push != nil {
			return push, nil
		}
		return s.dial(ctx, addr)
	})
	return push.(*link.Push), err
}

func (s *links) dial(ctx context.Context, addr string) (*link.Push, error) {
	push, err := s.cluster.OpenPush(ctx, addr, link.Own(resp.RESP3).Identity)
	if err != nil {
		return nil, err
	}
	go func() {
		_ = push.Listen(s.budget, func(message resp.Value) { s.receive(push, message) }) // any end is a loss
	}()
	replies, err := push.Do(s.track, askSelf)
	for _, reply := range replies {
		if reply.Err() != nil {
			push.Close()
			return nil, fmt.Errorf("node %s does not let the proxy track keys: %s", addr, reply.Text())
		}
	}
	if err != nil {
		return nil, err
	}
	self, err := slotmap.ParseSelf(replies[1].Text())
	if err != nil {
		push.Close()
		return nil, err
	}
	s.mu.Lock()
	s.open[addr] = push
	s.mu.Unlock()
	go func() {
		defer panics.Contain(push.Close)
		_ = panics.Try(func() error { // however it ends, the link is lost
			s.beat(push, self)
			return nil
		})
		push.Close()
		s.mu.Lock()
		delete(s.open, addr)
		s.mu.Unlock()
		s.lost(push)
		s.cluster.Suspect()
	}()
	return push, nil
}

func (s *links) receive(push *link.Push, message resp.Value) {
	switch parts := message.Elems(); {
	case len(parts) != 2 || parts[0].Text() != "invalidate":
	case parts[1].IsNull():
		s.lost(push)
	default:
		s.changed(parts[1].Elems())
	}
}

// beat returns when the link has ended, or its node is no longer as it was.
func (s *links) beat(push *link.Push, was slotmap.NodeLine) {
	for changed := s.cluster.Changed(); ; {
		var due <-chan time.Time
		if !s.quiet {
			due = time.After(beatInterval)
		}
		select {
		case <-push.Ended():
			return
		case <-changed:
		case <-due:
		}
		changed = s.cluster.Changed()
		if s.idle != nil && s.idle() {
			continue // a change meanwhile shows at the first beat after that
		}
		replies, err := push.Do(askSelf)
		if err != nil {
			return
		}
		// A node that is busy with a script answers with an error, and changes nothing meanwhile.
		if self, _ := slotmap.ParseSelf(replies[0].Text()); replies[0].Err() == nil && !self.SameState(was) {
			return
		}
	}
}

func (s *links) closeUnless(keep func(addr string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for addr, push := range s.open {
		if !keep(addr) {
			push.Close()
		}
	}
}
