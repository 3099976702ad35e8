package reactor

import "time"

// A loop that wakes for every packet spends most of its time on waking, and on writes that carry one command each, and so
// do the nodes. So while many clients are active, it rests between two turns and lets their packets gather.
const (
	// crowd is the fewest clients within one window for which that pays. With fewer it would cost throughput.
	crowd  = 32
	window = 3 * time.Millisecond
	// share says how small a part of the crowd a turn must have served, for a rest to follow: less than one in so many.
	share = 3
	// turnEach is about what it takes to serve one client, so a loop that is short of time does not rest.
	turnEach    = 8 * time.Microsecond
	longestTurn = 500 * time.Microsecond
)

// Pace counts a loop's active clients, window by window.
type Pace struct {
	// number is that of the present window, which has counted clients since it began.
	number  Mark
	began   time.Time
	counted int
	// clients is the count of the window just before.
	clients int
}

// Mark is the window in which a client was last counted.
type Mark uint32

// Count notes that a client has sent a command.
func (p *Pace) Count(last *Mark) {
	if *last != p.number {
		*last = p.number
		p.counted++
	}
}

// advance starts a new window if one is due.
func (p *Pace) advance(now time.Time) {
	age := now.Sub(p.began)
	if age >= 2*window {
		p.counted = 0
	}
	if age >= window {
		*p = Pace{number: p.number + 1, began: now, clients: p.counted}
	}
}

// rest is how long to rest after a turn that took busy, and read or wrote so many sockets. Never longer than the turn took,
// whatever the machine's speed.
func (p *Pace) rest(busy time.Duration, served int) time.Duration {
	// After a turn for many of the clients, a rest would have them all move in step: the loop would wait for them and
	// the nodes, and they for the loop.
	if p.clients < crowd || served*share >= p.clients {
		return 0
	}
	return min(min(time.Duration(p.clients)*turnEach, longestTurn)-busy, busy)
}

func (l *Loop) keepPace() {
	if l.behind {
		return
	}
	if rest := l.Pace.rest(time.Since(l.Now), l.served); rest > 0 {
		nap(rest)
	}
}
