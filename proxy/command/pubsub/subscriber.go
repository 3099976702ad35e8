package pubsub

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// topicOverhead is the memory that a subscription takes, besides its name.
	topicOverhead = 256
	// maxHeld bounds the messages that wait for their subscription's confirmation.
	maxHeld = 8 << 20
)

// state is how far a subscription is, as the client sees it.
type state uint8

const (
	joining state = iota + 1
	active
	leaving
)

// subscriber is one client's subscriptions.
type subscriber struct {
	*pubsub
	client *client.Client
	// wake tells follow that a subscription was lost, or may be on the wrong node.
	wake pause.Signal

	// working is held while subscriptions are changed on the nodes.
	working sync.Mutex

	// mu guards the rest and the links' fields. It is held while pushing, which orders messages and confirmations.
	mu       sync.Mutex
	identity link.Identity
	topics   map[topic]state
	counts   map[kind]int
	links    map[linkID]*feed
	// held are messages for topics that are joining.
	held      [][]byte
	heldBytes int
	// overlap is not nil while topics may be on two nodes.
	overlap *overlap
}

func newSubscriber(p *pubsub, c *client.Client) *subscriber {
	return &subscriber{
		pubsub: p, client: c, wake: pause.NewSignal(),
		topics: map[topic]state{}, counts: map[kind]int{}, links: map[linkID]*feed{},
	}
}

// locked calls f with mu held. After a panic in f it is free, so that the subscriber can still be closed.
func (s *subscriber) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (t topic) cost() int64 { return int64(len(t.name)) + topicOverhead }

func (s *subscriber) subscribe(ctx context.Context, topics []topic) error {
	var (
		fresh []topic
		err   error
	)
	s.locked(func() {
		if s.identity != s.client.Login.Identity && len(s.topics) > 0 {
			s.wake.Raise() // its links belong to the user that it was before
		}
		s.identity = s.client.Login.Identity
		for _, t := range topics {
			if s.topics[t] != 0 {
				continue
			}
			if !s.budget.Charge(t.cost()) {
				err = resp.Error("OOM the proxy has no memory for more subscriptions")
				break
			}
			s.topics[t], fresh = joining, append(fresh, t)
		}
	})

	if err == nil {
		err = s.placePatiently(ctx, fresh)
	}
	if err != nil {
		s.withdraw(fresh)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.held
	s.held, s.heldBytes = nil, 0
	if err != nil {
		for _, t := range fresh {
			s.forget(t)
		}
		s.publishCounts()
		return err
	}
	for _, t := range topics {
		if s.topics[t] == joining {
			s.topics[t] = active
			s.counts[t.kind]++
			s.publishCounts()
		}
		s.confirm(t.kind, "subscribe", resp.AppendBulkString(nil, t.name))
	}
	for _, message := range held {
		s.client.Push(message)
	}
	return nil
}

// placePatiently places topics, and waits out a failover to do so.
func (s *subscriber) placePatiently(ctx context.Context, topics []topic) error {
	if len(topics) == 0 {
		return nil
	}
	return s.cluster.OnSlot(ctx, topics[0].slot(), func(context.Context, nodes.Place) error {
		m := s.cluster.Map()
		err := s.place(ctx, m, topics)
		if err == nil && s.cluster.Map() != m {
			s.wake.Raise() // follow may have dealt with the change before these topics were on the old node
		}
		return err
	})
}

// unsubscribe leaves the topics, or all of the kind if there are none.
func (s *subscriber) unsubscribe(k kind, topics []topic) {
	s.locked(func() {
		if len(topics) == 0 {
			for t := range s.topics {
				if t.kind == k {
					topics = append(topics, t)
				}
			}
			slices.SortFunc(topics, func(a, b topic) int { return strings.Compare(a.name, b.name) })
		}
		for _, t := range topics {
			if s.topics[t] != 0 {
				s.topics[t] = leaving
			}
		}
	})

	s.withdraw(topics)

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(topics) == 0 {
		s.confirm(k, "unsubscribe", s.client.Login.Proto.AppendNull(nil))
	}
	for _, t := range topics {
		if s.topics[t] != 0 {
			s.forget(t)
			s.counts[k]--
			s.publishCounts()
		}
		s.confirm(k, "unsubscribe", resp.AppendBulkString(nil, t.name))
	}
}

func (s *subscriber) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for t := range s.topics {
		s.forget(t)
	}
	clear(s.counts)
	s.publishCounts()
}

// forget ends a subscription that no node has any more. It needs mu.
func (s *subscriber) forget(t topic) {
	delete(s.topics, t)
	s.budget.Refund(t.cost())
	if len(s.topics) == 0 {
		for _, l := range s.links {
			s.drop(l)
		}
	}
}

// publishCounts writes the client's own fields, so only its handlers and its reset may call it. It needs mu.
func (s *subscriber) publishCounts() {
	s.client.Subscriptions = s.counts[channel] + s.counts[pattern] + s.counts[sharded]
	s.client.Update(func(d *client.Details) {
		d.Channels, d.Patterns, d.ShardChannels = s.counts[channel], s.counts[pattern], s.counts[sharded]
	})
}

// confirm tells the client of a subscription's start or end. It needs mu.
func (s *subscriber) confirm(k kind, verb string, name resp.Value) {
	count := s.counts[channel] + s.counts[pattern]
	if k == sharded {
		count = s.counts[sharded]
	}
	frame := append(resp.AppendBulkString(resp.AppendArray(nil, 3), string(k)+verb), name...)
	s.client.Push(resp.AppendInt(frame, int64(count)))
}

// receive takes a message from one of the subscriber's links.
func (s *subscriber) receive(l *feed, message resp.Value) {
	parts := message.Elems()
	if len(parts) < 3 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch what, name := parts[0].Text(), parts[1].Text(); what {
	case "message", "pmessage", "smessage":
		t := topic{kind(strings.TrimSuffix(what, "message")), name}
		if s.passes(l, t, parts[len(parts)-2].Text(), parts[len(parts)-1].Bytes()) && s.firstCopy(l, t, message) {
			s.deliver(t, message)
		}
	case "subscribe", "psubscribe", "ssubscribe":
		s.expectCopies(l, topic{kind(strings.TrimSuffix(what, "subscribe")), name})
	case "sunsubscribe": // also unasked, when the slot has moved
		t := topic{sharded, name}
		delete(l.topics, t)
		s.lose(l, t)
		if s.wanted(t) {
			s.wake.Raise()
		}
	}
}

// passes keeps back what the cluster bus has copied to nodes that are only listened to for their events.
func (s *subscriber) passes(l *feed, t topic, name string, payload []byte) bool {
	switch {
	case !l.topics[t] || s.topics[t] == 0:
		return false
	case t.kind == sharded:
		return true
	case isEvent(name):
		return !aboutTemporaryKey(name, payload)
	}
	return l.home
}

func (s *subscriber) deliver(t topic, message []byte) {
	if s.topics[t] != joining {
		s.client.Push(message)
		return
	}
	s.heldBytes += len(message)
	if s.heldBytes <= maxHeld {
		s.held = append(s.held, message)
	} else {
		s.client.Kill()
	}
}
