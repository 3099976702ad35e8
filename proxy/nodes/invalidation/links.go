package invalidation

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// beatInterval is how soon a link notices that its node has lost or is losing a slot. Such a node says nothing of a
// key that it never had, and that is then written elsewhere.
const beatInterval = 250 * time.Millisecond

var askSelf = resp.Command("CLUSTER", "NODES")

// links holds at most one tracking link to each node. A link ends when its node's role, slots or migrations change.
type links struct {
	hub *Hub
	// track is the command that turns tracking on.
	track resp.Args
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

func (h *Hub) newLinks(changed func(keys []resp.Value), lost func(*link.Push)) *links {
	return &links{
		hub: h, track: resp.Command("CLIENT", "TRACKING", "ON"), changed: changed, lost: lost,
		open: map[string]*link.Push{}, syncs: map[string][]func(){},
	}
}

func (s *links) get(addr string) *link.Push {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[addr]
}

// to gives the link to a node, which it makes if there is none.
func (s *links) to(addr string) (*link.Push, error) {
	if push := s.get(addr); push != nil {
		return push, nil
	}
	push, err, _ := s.dials.Do(addr, func() (any, error) {
		if push := s.get(addr); push != nil {
			return push, nil
		}
		return s.dial(addr)
	})
	return push.(*link.Push), err
}

func (s *links) dial(addr string) (*link.Push, error) {
	push, err := s.hub.cluster.OpenPush(s.hub.life, addr, link.Own(resp.RESP3))
	if err != nil {
		return nil, err
	}
	go func() {
		defer context.AfterFunc(s.hub.life, push.Close)()
		_ = push.Listen(s.hub.budget, func(message resp.Value) { s.receive(push, message) }) // any end is a loss
	}()
	self, err := s.startTracking(push, addr)
	if err != nil {
		push.Close()
		return nil, err
	}
	s.mu.Lock()
	s.open[addr] = push
	s.mu.Unlock()
	go func() {
		defer panics.Contain(push.Close)
		s.beat(push, self)
		push.Close()
		s.mu.Lock()
		delete(s.open, addr)
		s.mu.Unlock()
		s.lost(push)
		s.hub.cluster.Suspect()
	}()
	return push, nil
}

// startTracking gives what the node says of itself once it tracks.
func (s *links) startTracking(push *link.Push, addr string) (self slotmap.NodeLine, err error) {
	replies, err := push.Do(s.track, askSelf)
	if err != nil {
		return self, err
	}
	if refusal := cmp.Or(replies[0].Err(), replies[1].Err()); refusal != nil {
		return self, fmt.Errorf("node %s does not let the proxy track keys: %v", addr, refusal)
	}
	return slotmap.ParseSelf(replies[1].Text())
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
	defer panics.Contain(push.Close)
	for changed := s.hub.cluster.Changed(); ; {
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
		changed = s.hub.cluster.Changed()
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
