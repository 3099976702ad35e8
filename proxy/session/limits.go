package session

import "time"

const (
	// A session's window is how many of its commands may be under way. A shared link is always read, so the window is
	// all that bounds the replies that pile up for a client that does not read. It shrinks when replies are large.
	firstWindow = 16
	minWindow   = 2
	maxWindow   = 256
	windowBytes = 8 << 20
	// maxRequests bounds the parts of split commands under way.
	maxRequests = 4096

	// pauseAt is the unread replies at which a client's further commands wait.
	pauseAt      = 16 << 20
	guestPauseAt = 16 << 10
	// readAhead is the input that is kept ready while commands wait for the nodes.
	readAhead = 64 << 10
	// Input is taken from a client that writes on and does not read, or that is blocked, until it holds maxBacklog in
	// all. With much of it waiting the window is backlogWindow, so that a full window does not come on top.
	maxBacklog    = 256 << 20
	backlogWindow = 64
	// maxPushed is the unread messages at which a subscriber is closed, as on Redis.
	maxPushed = 32 << 20

	// chargeStep is the unit in which memory is counted, so that small commands do not touch the shared budget.
	chargeStep = 8 << 10
	// allowance is what a session may hold even when memory has run out.
	allowance = 128 << 10
	// argCost is about what an argument of a plan takes beyond its bytes, and keyCost what a key of a command over several
	// slots does. Neither matters to a command that has fewer than manyArgs.
	argCost, keyCost, manyArgs = 64, 192, 1024
	// stuckAfter is how long a client may sit on more than that while others lack memory.
	stuckAfter = time.Second
)

// accounts is the memory that a session holds.
type accounts struct {
	window    int
	wireBytes int // of commands under way, queued in a transaction or with a handler
	heldBytes int // of replies that wait for their turn
	charged   int64
	// progress is when the client last took replies, or sent something with no replies waiting.
	progress time.Time
}

// accepting reports whether the session takes another command now.
func (s *Session) accepting() bool {
	if s.closing || s.task != nil {
		return false
	}
	if s.head != nil && (s.commands >= s.window || s.requests >= maxRequests || s.wireBytes >= windowBytes) {
		return false
	}
	if s.commands >= backlogWindow && s.backlog.Len() > windowBytes {
		return false
	}
	unread := s.heldBytes
	if !s.deaf {
		unread += s.socket.Out.Len()
	}
	return unread < guestPauseAt || unread < pauseAt && s.client.LoggedIn
}

// wantsInput reports whether to read from the client. One that is not reading may be waiting to finish its writes
// first, and the end of a blocked one has to be noticed, so both are read further ahead.
func (s *Session) wantsInput() bool {
	if s.closing || s.starved || s.buffered() < readAhead {
		return true
	}
	stalled := s.task != nil && s.task.blocking || s.task == nil && s.socket.Blocked() && s.client.LoggedIn
	return stalled && s.holding() < maxBacklog && s.room(readAhead)
}

func (s *Session) adaptWindow(replySize int) {
	if replySize <= windowBytes/maxWindow {
		s.window = min(s.window+1, maxWindow)
	} else {
		s.window = max(min(s.window+1, windowBytes/replySize), minWindow)
	}
}

func (s *Session) holding() int {
	n := s.backlog.Len() + s.wireBytes + s.heldBytes + s.socket.Out.Len()
	if s.front != nil {
		n += cap(s.front.B)
	}
	return n
}

// room reports whether the session may hold n more bytes, and if so counts them until settle.
func (s *Session) room(n int) bool {
	want := int64(s.holding()+n) &^ (chargeStep - 1)
	if want <= max(s.charged, allowance) {
		return true
	}
	if !s.host.Memory.Charge(want - s.charged) {
		return false
	}
	s.charged = want
	return true
}

// settle brings the budget into line with what the session holds.
func (s *Session) settle() {
	want := int64(s.holding()) &^ (chargeStep - 1)
	if want > s.charged {
		s.host.Memory.ForceCharge(want - s.charged)
	} else if want < s.charged {
		s.host.Memory.Refund(s.charged - want)
	}
	s.charged = want
}

// closeIfStuck closes a client that has stopped half way, once it is in the way or can never go on.
func (s *Session) closeIfStuck(tight bool) {
	still, unread := s.host.loop.Now.Sub(s.progress), s.socket.Blocked()
	switch {
	case tight && still > stuckAfter && s.charged > allowance && (unread || s.starved && s.head == nil):
		s.evict("it holds memory that others need, and is neither reading nor finishing its command")
	case unread && still > s.host.Nodes.Timeout() && (s.closing || !s.wantsInput()):
		s.evict("it does not read its replies")
	}
}

func (s *Session) evict(reason string) {
	s.host.Logger.Warn("closing a client", "addr", s.client.Addr, "reason", reason, "bytes", s.holding())
	s.socket.Abort()
	s.close()
}
