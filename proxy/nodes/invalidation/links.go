package invalidation

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/fanout"
	"github.com/bitspan/bitspan/proxy/feed"
	"github.com/bitspan/bitspan/proxy/nodes"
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
	lost    func(*feed.Link)

	dials singleflight.Group
	mu    sync.Mutex
	open  map[string]*feed.Link
	// syncs has an entry for each node that a Sync is under way for, with those who wait for the next.
	syncs map[string][]func()
}

func (s *links) get(addr string) *feed.Link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[addr]
}

// to gives the link to a node, which it makes if there is none.
func (s *links) to(ctx context.Context, addr string) (*feed.Link, error) {
	if link := s.get(addr); link != nil {
		return link, nil
	}
	link, err, _ := s.dials.Do(addr, func() (any, error) {
		if link := s.get(addr); link != nil {
			return link, nil
		}
		return s.dial(ctx, addr)
	})
	return link.(*feed.Link), err
}

func (s *links) dial(ctx context.Context, addr string) (*feed.Link, error) {
	link, err := feed.Open(ctx, s.cluster, addr, nodes.Own(resp.RESP3).Identity)
	if err != nil {
		return nil, err
	}
	go func() {
		_ = link.Listen(s.budget, func(message resp.Value) { s.receive(link, message) }) // any end is a loss
	}()
	replies, err := link.Do(s.track, askSelf)
	for _, reply := range replies {
		if reply.Err() != nil {
			link.Close()
			return nil, fmt.Errorf("node %s does not let the proxy track keys: %s", addr, reply.Text())
		}
	}
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.open[addr] = link
	s.mu.Unlock()
	go func() {
		s.beat(link, fanout.ReadSelf(replies[1].Text()).State)
		link.Close()
		s.mu.Lock()
		delete(s.open, addr)
		s.mu.Unlock()
		s.lost(link)
		s.cluster.Suspect()
	}()
	return link, nil
}

func (s *links) receive(link *feed.Link, message resp.Value) {
	switch parts := message.Elems(); {
	case len(parts) != 2 || parts[0].Text() != "invalidate":
	case parts[1].IsNull():
		s.lost(link)
	default:
		s.changed(parts[1].Elems())
	}
}

// beat returns when the link has ended, or its node is no longer as it was.
func (s *links) beat(link *feed.Link, state string) {
	for {
		select {
		case <-link.Ended():
			return
		case <-s.cluster.Changed():
		case <-time.After(beatInterval):
		}
		replies, err := link.Do(askSelf)
		// A node that is busy with a script answers with an error, and changes nothing meanwhile.
		if err != nil || replies[0].Err() == nil && fanout.ReadSelf(replies[0].Text()).State != state {
			return
		}
	}
}

func (s *links) closeUnless(keep func(addr string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for addr, link := range s.open {
		if !keep(addr) {
			link.Close()
		}
	}
}
