package pubsub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// handover is how long a topic stays on its old node once it is on the new one, for messages that are on their way.
	handover = 500 * time.Millisecond
	// mapDelay is how long the map may give slots to both a promoted replica and its former primary.
	mapDelay   = 10 * time.Second
	retryPause = 100 * time.Millisecond
)

type linkID struct {
	addr     string
	identity link.Identity
}

// feed is a subscriber's link to one node.
type feed struct {
	*link.Push
	id     linkID
	topics map[topic]bool
	// relied has the topics that would miss messages without it.
	relied map[topic]bool
	// home says that its node is the home, or was until a moment ago.
	home bool
	// recent is a ring of its last messages, of which heard is the count.
	recent [recentMessages]sighting
	heard  int
	// asked is when it last sent a subscription.
	asked time.Time
}

// follow keeps the subscriptions on the right nodes until ctx ends. It subscribes on a new node before it leaves the
// old one, which as a replica still gets the messages; so a planned failover loses none. m is the map under which the topics
// were last placed, and changed tells of the next. Both are from before the first subscription, or a change could slip by.
func (s *subscriber) follow(ctx context.Context, changed <-chan struct{}, m *slotmap.Map) {
	defer panics.Contain(s.client.Kill)
	var retry, leave, calm <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-leave:
			s.leaveOldNodes(m)
			leave, calm = nil, time.After(handover)
			continue
		case <-calm:
			s.locked(func() {
				if s.doubtful(m) {
					calm = time.After(handover)
				} else {
					s.overlap = nil
				}
			})
			continue
		case <-changed:
		case <-s.wake:
		case <-retry:
		}
		changed, retry = s.cluster.Changed(), nil

		before := m
		m = s.cluster.Map()
		var (
			topics            []topic
			moving, spreading bool
		)
		s.locked(func() {
			if s.lateForEvents(before, m) {
				s.client.Kill()
			}
			topics, moving, spreading = slices.Collect(maps.Keys(s.topics)), s.misplaced(m), s.spreading(m)
			if (moving || spreading) && s.overlap == nil {
				s.overlap = &overlap{messages: map[messageID]*copies{}}
			}
		})
		err := s.place(ctx, m, topics)
		if err != nil && nodes.Next(&nodes.Attempt{}, "", err).Action == nodes.ResendLater {
			retry = time.After(retryPause)
		} else if err != nil && ctx.Err() == nil {
			s.client.Kill() // as Redis does with a subscriber that has lost its rights
		}
		if err != nil {
			leave = nil // the old nodes are still needed
			continue
		}
		s.relieve(m)
		switch {
		case leave != nil:
		case moving:
			leave, calm = time.After(handover), nil
		case spreading:
			calm = time.After(mapDelay)
		}
	}
}

// belongs, misplaced, spreading and doubtful need mu.
func (s *subscriber) belongs(t topic, l *feed, m *slotmap.Map) bool {
	_, there := t.nodes(m)[l.id.addr]
	return there && l.id.identity == s.identity
}

func (s *subscriber) misplaced(m *slotmap.Map) bool {
	for _, l := range s.links {
		if l.home && l.id.addr != home(m) {
			return true
		}
		for t := range l.topics {
			if !s.belongs(t, l, m) {
				return true
			}
		}
	}
	return false
}

// spreading reports whether a topic is about to be on one more node. A promoted replica shows up as another primary
// before the former one is seen to follow it, and by then both tell of the same events.
func (s *subscriber) spreading(m *slotmap.Map) bool {
	for t, state := range s.topics {
		for addr := range t.nodes(m) {
			if l := s.links[linkID{addr, s.identity}]; state == active && l == nil {
				return true
			}
		}
	}
	return false
}

// doubtful reports whether a topic is on a primary without slots, which may be a former one that is a replica by now.
func (s *subscriber) doubtful(m *slotmap.Map) bool {
	for t := range s.topics {
		if slices.Contains(slices.Collect(maps.Values(t.nodes(m))), false) {
			return true
		}
	}
	return false
}

// place subscribes to the topics wherever they belong and are missing. Its error is an outcome for [nodes.Next].
func (s *subscriber) place(ctx context.Context, m *slotmap.Map, topics []topic) error {
	s.working.Lock()
	defer s.working.Unlock()
	missing, owners := map[linkID][]topic{}, map[string]bool{}
	s.locked(func() {
		if l := s.links[linkID{home(m), s.identity}]; l != nil {
			l.home = true
		}
		for _, t := range topics {
			for addr, owner := range t.nodes(m) {
				id := linkID{addr, s.identity}
				if l := s.links[id]; s.wanted(t) && (l == nil || !l.topics[t]) {
					missing[id], owners[addr] = append(missing[id], t), owner
				}
			}
		}
	})

	var placing errgroup.Group
	for id, topics := range missing {
		placing.Go(func() error {
			defer panics.Contain(s.client.Kill)
			// A primary without slots has next to no events. It is tried again when it gets a slot.
			if err := s.placeOn(ctx, id, id.addr == home(m), topics); err != nil && owners[id.addr] {
				s.cluster.Suspect()
				return err
			}
			return nil
		})
	}
	failure := placing.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(failure, s.rely(m, topics))
}

func (s *subscriber) placeOn(ctx context.Context, id linkID, isHome bool, topics []topic) error {
	l, err := s.linkTo(ctx, id)
	if err != nil {
		return err
	}
	commands := make([]resp.Args, len(topics))
	s.locked(func() {
		l.home, l.asked = l.home || isHome, time.Now()
		for i, t := range topics {
			l.topics[t], commands[i] = true, t.command("subscribe")
		}
	})
	refusals, err := l.Do(commands...)
	if len(refusals) == 0 {
		return err
	}

	// Nothing says which topics were refused.
	s.leave(l, topics)
	refusal := resp.Error(refusals[0].Bytes())
	if redirect := nodes.ParseRedirect(refusal, id.addr); redirect.Kind != nodes.NoRedirect {
		s.cluster.Follow(nodes.Verdict{Action: nodes.Resend, Redirect: redirect}, false)
		return nodes.Again(fmt.Errorf("node %s does not serve the channel's slot", id.addr))
	}
	return refusal
}

func (s *subscriber) linkTo(ctx context.Context, id linkID) (*feed, error) {
	var l *feed
	s.locked(func() { l = s.links[id] })
	switch {
	case l != nil:
		return l, nil
	case id.addr == "":
		return nil, nodes.ErrNoOwner
	}
	opened, err := s.open(ctx, id)
	if err != nil {
		return nil, err
	}
	l = &feed{Push: opened, id: id, topics: map[topic]bool{}, relied: map[topic]bool{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.links[id] = l
	if len(s.topics) == 0 {
		s.drop(l) // the client has gone meanwhile
	}
	go func() {
		defer panics.Contain(s.client.Kill)
		err := l.Listen(s.budget, func(message resp.Value) { s.receive(l, message) })
		if errors.Is(err, link.ErrNoMemory) || errors.Is(err, panics.Err) {
			s.client.Kill() // or it would never know what it has missed
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.links[id] == l {
			for t := range l.relied {
				s.lose(l, t)
			}
			s.drop(l)
			s.wake.Raise()
		}
	}()
	return l, nil
}

// drop needs mu.
func (s *subscriber) drop(l *feed) {
	l.Close()
	if s.links[l.id] == l {
		delete(s.links, l.id)
	}
}

// withdraw takes topics off all nodes. What those sent before is delivered by then.
func (s *subscriber) withdraw(topics []topic) {
	s.sweep(func(l *feed) []topic {
		return slices.DeleteFunc(slices.Clone(topics), func(t topic) bool { return !l.topics[t] })
	})
}

func (s *subscriber) leaveOldNodes(m *slotmap.Map) {
	s.sweep(func(l *feed) []topic {
		l.home = l.home && l.id.addr == home(m)
		topics := slices.DeleteFunc(slices.Collect(maps.Keys(l.topics)), func(t topic) bool { return s.belongs(t, l, m) })
		if len(topics) == len(l.topics) {
			s.drop(l)
			return nil
		}
		return topics
	})
}

// sweep takes the topics that choose gives, under mu, off each link.
func (s *subscriber) sweep(choose func(*feed) []topic) {
	s.working.Lock()
	defer s.working.Unlock()
	var links sync.WaitGroup
	s.locked(func() {
		for _, l := range s.links {
			if topics := choose(l); len(topics) > 0 {
				links.Go(func() {
					defer panics.Contain(s.client.Kill)
					s.leave(l, topics)
				})
			}
		}
	})
	links.Wait()
}

func (s *subscriber) leave(l *feed, topics []topic) {
	commands := make([]resp.Args, len(topics))
	for i, t := range topics {
		commands[i] = t.command("unsubscribe")
	}
	_, _ = l.Do(commands...) // a link that fails is closed, and a node that redirects has dropped the topic itself
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range topics {
		delete(l.topics, t)
		delete(l.relied, t)
	}
}
