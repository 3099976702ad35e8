package reactor

import "time"

// A loop that wakes for every packet spends most of its time on waking, and on writes that carry one command each. So
// while many clients wait, it lets their packets gather between two turns.
const (
	// crowd is the fewest clients for which that pays. With fewer it would cost throughput.
	crowd = 24
	// turnEach is less than it takes to serve one client, so a loop that is short of time does not pause.
	turnEach    = 8 * time.Microsecond
	longestTurn = 500 * time.Microsecond
	// clientsPerEvent keeps those that wait for a frozen node from slowing down a few others.
	clientsPerEvent = 8
)

// turnLength is the least time from the start of a turn that had so many events to the start of the next.
func turnLength(waiting, events int) time.Duration {
	clients := min(waiting, events*clientsPerEvent)
	if clients < crowd {
		return 0
	}
	return min(time.Duration(clients)*turnEach, longestTurn)
}

func (l *Loop) keepPace(events int) {
	if length := turnLength(l.Waiting, events); length > 0 && !l.behind {
		if rest := length - time.Since(l.Now); rest > 0 {
			nap(rest)
		}
	}
}
