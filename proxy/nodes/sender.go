package nodes

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// checkInterval is how often links and requests are checked for their age.
	checkInterval = 50 * time.Millisecond
	// hedgeAfter is how long a request for any node waits for one before it asks another as well.
	hedgeAfter = 50 * time.Millisecond
	// grace is how long a request stays on a silent link after its deadline. The link usually ends first, and then
	// knows whether the request was sent.
	grace = time.Second
	// responsiveFor is how long an answer vouches for its node.
	responsiveFor = 100 * time.Millisecond
)

// Sender sends requests from one event loop, to which it belongs. It follows redirects and waits out failovers, by the
// rule in Next.
type Sender struct {
	Loop  *reactor.Loop
	Links *link.Pool

	cluster *Cluster
	// ctx ends when the proxy stops.
	ctx     context.Context
	streams sync.WaitGroup
	open    []*Batch
	spare   []*try
	// joinable has the last try of each of this turn's groups, by hash.
	joinable map[uint64]*try
	// home is the shard that a request for any node goes to first.
	home int
}

// NewSender makes the sender of a loop that has not started. loops is how many the proxy has. The first one also
// serves [Cluster.Send].
func (c *Cluster) NewSender(ctx context.Context, loop *reactor.Loop, loops int, events link.Events) *Sender {
	s := &Sender{Loop: loop, Links: link.NewPool(ctx, loop, loops, c.Dialer, events), cluster: c, ctx: ctx, joinable: map[uint64]*try{}}
	if c.background == nil {
		c.background = s
	}
	loop.Every(checkInterval, s.check)
	return s
}

// Cluster is the cluster that it sends to.
func (s *Sender) Cluster() *Cluster { return s.cluster }

// Wait waits for the goroutines of streamed requests, once the loop and the context have ended.
func (s *Sender) Wait() { s.streams.Wait() }

// Batch is requests that do not depend on each other. Those for one node and login are written in their order, but
// one that is sent again may pass another. A Batch may be used again once it is done.
type Batch struct {
	Requests []Request
	// Results has one for each request, when Done is called.
	Results []Result
	// Done is called on the loop, and never before Send returns.
	Done func()

	// Deadline ends the resending, and the wait for a silent node. The zero time is the cluster's timeout from now.
	Deadline time.Time
	// Patience, if not 0, is the time after which reads that are not done fail with ErrStalled.
	Patience time.Duration
	// Memory, if not nil, counts the replies.
	Memory *memory.Account
	// Outage, if not nil, is that of the client.
	Outage *Outage
	// Fence, if not nil, is asked before each try. An error is that try's outcome, so it may be one of Again.
	Fence interface{ Fence(addr string) error }

	sender *Sender
	began  time.Time
	// place is its index among the sender's open batches, and left counts the requests without a result.
	place, left int
	// tries has an entry for each try that is under way or waits, and nil for those that are over.
	tries []*try
	// cancelled ends every request that has not been written.
	cancelled error
}

// Send starts a batch.
func (s *Sender) Send(b *Batch) {
	b.sender, b.began, b.cancelled = s, s.Loop.Now, nil
	if b.Deadline.IsZero() {
		b.Deadline = s.Loop.Now.Add(s.cluster.Timeout())
	}
	b.Results = make([]Result, len(b.Requests))
	b.place, b.left, b.tries = len(s.open), len(b.Requests)+1, b.tries[:0]
	s.open = append(s.open, b)
	for i := range b.Requests {
		if b.Requests[i].Target.Scope >= AllPrimaries {
			newBroadcast(b, i).advance()
		} else {
			b.newTry(i).start()
		}
	}
	b.countDone()
}

// Cancel fails the requests with cause, except writes that are under way. It does nothing to a batch that is done.
func (b *Batch) Cancel(cause error) {
	b.cancelled = cause
	for i := 0; i < len(b.tries); i++ {
		switch t := b.tries[i]; {
		case t == nil:
		case t.stopStream != nil:
			t.stopStream(cause)
		case t.link == nil || !t.Write:
			t.fail(cause)
		}
	}
}

// settle gives a request its result, and ends its tries.
func (b *Batch) settle(t *try, result Result) {
	index := t.index
	b.Results[index] = result
	if t.hedged || t.broadcast != nil {
		for _, other := range b.tries {
			if other != nil && other.index == index {
				other.end()
			}
		}
	} else {
		t.end()
	}
	b.countDone()
}

func (b *Batch) countDone() {
	b.left--
	if b.left > 0 {
		return
	}
	s := b.sender
	last := s.open[len(s.open)-1]
	s.open[b.place], last.place = last, b.place
	s.open[len(s.open)-1] = nil
	s.open = s.open[:len(s.open)-1]
	s.Loop.Schedule((*finished)(b))
}

// finished calls Done outside the link that has brought the last reply.
type finished Batch

func (b *finished) Work() { b.Done() }

func (s *Sender) check() {
	s.Links.Check()
	var old []*Batch
	for _, b := range s.open {
		if s.Loop.Now.Sub(b.began) >= hedgeAfter {
			old = append(old, b)
		}
	}
	for _, b := range old {
		for i := range len(b.tries) {
			if t := b.tries[i]; t != nil && t.stopStream == nil {
				t.check(s.Loop.Now)
			}
		}
	}
}

func (t *try) check(now time.Time) {
	b := t.batch
	overdue := now.Sub(b.Deadline)
	switch {
	case b.Patience > 0 && now.Sub(b.began) > b.Patience && !t.Write:
		t.fail(ErrStalled)
	case t.queued && overdue > 0:
		t.fail(TimedOut(t.request().Target.Slot, errNoPrivateLink))
	case t.link == nil:
	case overdue > grace && t.link.Silence() > grace:
		t.Late = true
		t.replace().conclude(link.Unanswered(t.at.Addr, link.ErrSilent))
	case t.request().Target.Scope == AnyNode && !t.seconded && now.Sub(t.sent) >= hedgeAfter:
		t.hedge()
	}
}

// hedge asks one more node, if there is one that has not been asked.
func (t *try) hedge() {
	b, s := t.batch, t.sender
	t.seconded, t.hedged = true, true
	// Other requests move home on too, so the next node may be one that this request waits for already.
	for range s.cluster.Map().Shards() {
		s.home++
		addr := s.anyNode(b.Outage)
		if !slices.ContainsFunc(b.tries, func(other *try) bool { return other != nil && other.index == t.index && other.at.Addr == addr }) {
			second := b.newTry(t.index)
			second.hedged, second.at.Addr = true, addr
			second.start()
			return
		}
	}
}

// anyNode is a primary that seems well, or else just a primary. It is empty if none is known.
func (s *Sender) anyNode(outage *Outage) (addr string) {
	shards := s.cluster.Map().Shards()
	for range shards {
		primary := shards[s.home%len(shards)].Primary
		addr = primary.Addr
		if !primary.Failing && !outage.At(addr) && !s.Links.Suspects(addr) {
			break
		}
		s.home++
	}
	return addr
}

// Unreachable is the error for a client whose outage leaves no node to ask, or nil.
func (s *Sender) Unreachable(outage *Outage) error {
	if shards := s.cluster.Map().Shards(); len(shards) == 1 {
		if refusal := outage.Refusal(shards[0].Primary.Addr); refusal != nil {
			return TimedOut(noSlot, refusal)
		}
	}
	return nil
}

// Responsive reports whether the slot's primary has just answered on a login's shared link.
func (s *Sender) Responsive(login link.Login, slot int) bool {
	m := s.cluster.Map()
	return m.Owner(slot) >= 0 && s.Links.Group(login).Primary(m, m.Owner(slot)).AnsweredWithin(responsiveFor)
}

// Silent reports whether the slot has no primary, or one that is flagged as failing or has left a request unanswered.
func (s *Sender) Silent(slot int) bool {
	m := s.cluster.Map()
	if m.Owner(slot) < 0 {
		return true
	}
	primary := m.Shards()[m.Owner(slot)].Primary
	return primary.Failing || s.Links.Suspects(primary.Addr)
}
