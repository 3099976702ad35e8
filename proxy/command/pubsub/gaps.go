package pubsub

import (
	"fmt"

	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// A subscriber that may have missed a message is closed, which is how a client learns that from Redis. So each topic
// relies on some links, and stops relying on one only when another has taken over while the first was still well.

// rely notes the links on which placed topics get their messages. It needs mu.
func (s *subscriber) rely(m *slotmap.Map, topics []topic) error {
	for _, t := range topics {
		for addr, owner := range t.nodes(m) {
			switch l := s.links[linkID{addr, s.identity}]; {
			case !owner || !s.wanted(t):
			case l == nil || !l.topics[t]:
				return nodes.Again(fmt.Errorf("a new subscription on node %s has ended", addr))
			default:
				l.relied[t] = true
			}
		}
	}
	return nil
}

// wanted needs mu.
func (s *subscriber) wanted(t topic) bool { return s.topics[t] == joining || s.topics[t] == active }

// lose notes that a link no longer brings a topic's messages. It needs mu.
func (s *subscriber) lose(l *feed, t topic) {
	if l.relied[t] && s.wanted(t) {
		s.client.Kill()
	}
	delete(l.relied, t)
}

// relieve stops relying on the nodes that topics have left, once they are placed under m. Such a node has brought all
// that came before the new subscription, unless it has failed or is silent.
func (s *subscriber) relieve(m *slotmap.Map) {
	left := map[*feed][]topic{}
	s.locked(func() {
		for _, l := range s.links {
			for t := range l.relied {
				if !t.nodes(m)[l.id.addr] || l.id.identity != s.identity {
					left[l] = append(left[l], t)
				}
			}
		}
	})
	for l, topics := range left {
		node, _ := m.Find(l.id.addr)
		well := !node.Failing
		if well {
			_, err := l.Do()
			well = err == nil
		}
		s.locked(func() {
			for _, t := range topics {
				if !well {
					s.lose(l, t)
				}
				delete(l.relied, t)
			}
		})
	}
}

// lateForEvents reports whether a primary has slots already, and no link has brought its events. A replica that has
// been promoted since before does not count: its former primary tells of the same events. It needs mu.
func (s *subscriber) lateForEvents(before, m *slotmap.Map) bool {
	for _, shard := range m.Shards() {
		if _, replica := before.Find(shard.Primary.Addr); replica {
			continue
		}
		for t, state := range s.topics {
			if state == active && t.mayGetEvents() && !s.hears(shard, t) {
				return true
			}
		}
	}
	return false
}

// hears reports whether some node of a shard has a topic. It needs mu.
func (s *subscriber) hears(shard slotmap.Shard, t topic) bool {
	for id, l := range s.links {
		if l.topics[t] && (id.addr == shard.Primary.Addr || shard.ReplicaAt(id.addr) >= 0) {
			return true
		}
	}
	return false
}
