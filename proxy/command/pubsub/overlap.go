package pubsub

import (
	"hash/maphash"
	"maps"
	"time"
)

const (
	// A copy of a message takes a moment to reach another node, so one that was delivered just before a new link
	// subscribed can still come on that link.
	recentMessages = 64
	copyDelay      = 250 * time.Millisecond
	// countLife is how long a message's copies are counted after the last. A former primary may take a second to catch up.
	countLife = 2 * time.Second
)

var overlapSeed = maphash.MakeSeed()

type messageID struct {
	topic topic
	hash  uint64
}

// sighting is a message that a link has brought.
type sighting struct {
	messageID
	at time.Time
}

// overlap counts each link's copies of a message, while topics may be on two nodes.
type overlap struct {
	messages map[messageID]*copies
	swept    time.Time
}

type copies struct {
	byLink map[*feed]int
	last   time.Time
}

func (o *overlap) of(seen sighting) map[*feed]int {
	if seen.at.Sub(o.swept) > countLife {
		o.swept = seen.at
		maps.DeleteFunc(o.messages, func(_ messageID, c *copies) bool { return seen.at.Sub(c.last) > countLife })
	}
	c := o.messages[seen.messageID]
	if c == nil {
		c = &copies{byLink: map[*feed]int{}}
		o.messages[seen.messageID] = c
	}
	if seen.at.After(c.last) {
		c.last = seen.at
	}
	return c.byLink
}

// firstCopy reports whether no other link has brought the message as often as this one. It needs mu.
func (s *subscriber) firstCopy(l *feed, t topic, message []byte) bool {
	seen := sighting{messageID{t, maphash.Bytes(overlapSeed, message)}, time.Now()}
	l.recent[l.heard%recentMessages] = seen
	l.heard++
	if s.overlap == nil {
		return true
	}
	counts := s.overlap.of(seen)
	counts[l]++
	for other, count := range counts {
		if other != l && count >= counts[l] {
			return false
		}
	}
	return true
}

// expectCopies starts the count anew when a link has subscribed to a topic: it may bring one copy of each message that
// has come since shortly before it asked, and none of the earlier ones. It needs mu.
func (s *subscriber) expectCopies(joined *feed, t topic) {
	if s.overlap == nil {
		return
	}
	since := joined.asked.Add(-copyDelay)
	for id, c := range s.overlap.messages {
		if id.topic != t {
			continue
		}
		if c.last.Before(since) {
			delete(s.overlap.messages, id)
		}
		for l := range c.byLink {
			c.byLink[l] = 1
		}
	}
	for _, l := range s.links {
		for _, seen := range l.recent {
			if seen.topic == t && seen.at.After(since) {
				s.overlap.of(seen)[l] = 1
			}
		}
	}
}
