package pubsub

import (
	"hash/maphash"
	"time"
)

// A copy of a message takes a moment to reach another node, so one that was delivered just before a new link subscribed
// can still come on that link.
const (
	recentMessages = 64
	copyDelay      = 250 * time.Millisecond
)

var overlapSeed = maphash.MakeSeed()

// sighting is a message that a link has brought.
type sighting struct {
	topic topic
	hash  uint64
	at    time.Time
}

// firstCopy reports whether no other link has brought the message as often as this one. It needs mu.
func (s *subscriber) firstCopy(l *link, t topic, message []byte) bool {
	hash := maphash.Bytes(overlapSeed, message)
	l.recent[l.heard%recentMessages] = sighting{t, hash, time.Now()}
	l.heard++
	if s.overlap == nil {
		return true
	}
	copies := s.copies(t, hash)
	copies[l]++
	for other, count := range copies {
		if other != l && count >= copies[l] {
			return false
		}
	}
	return true
}

// expectCopies starts the count anew when a link has subscribed to a topic. It needs mu.
func (s *subscriber) expectCopies(t topic) {
	if s.overlap == nil {
		return
	}
	delete(s.overlap, t)
	for _, l := range s.links {
		for _, seen := range l.recent {
			if seen.topic == t && time.Since(seen.at) < copyDelay {
				s.copies(t, seen.hash)[l] = 1
			}
		}
	}
}

func (s *subscriber) copies(t topic, hash uint64) map[*link]int {
	if s.overlap[t] == nil {
		s.overlap[t] = map[uint64]map[*link]int{}
	}
	if s.overlap[t][hash] == nil {
		s.overlap[t][hash] = map[*link]int{}
	}
	return s.overlap[t][hash]
}
