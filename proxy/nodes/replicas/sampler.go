package replicas

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// sampleInterval is also about how long a write keeps its key off the replicas.
	sampleInterval = 50 * time.Millisecond
	// samplesPerLag shortens the interval under a short maxLag.
	samplesPerLag = 4
	// hurriedInterval is the least, for when reads wait for a sample.
	hurriedInterval = 2 * time.Millisecond
	sampleTimeout   = time.Second
)

// sampler follows one shard's replication. Each node has its own goroutine, so
// that a frozen replica does not hold up the others.
type sampler struct {
	router   *Router
	primary  string
	replicas []*replica
	hurry    pause.Signal
	stop     context.CancelFunc
	// missed is the latest instant that a read has waited in vain for a replica to reach.
	missed atomic.Int64

	mu      sync.Mutex
	history history
}

// replica is what the sampler knows of one replica.
type replica struct {
	addr string
	due  pause.Signal
	// vouch takes requests for a sample at once, each with room for its verdict.
	vouch chan chan error
	// stopped is closed when the replica is no longer sampled.
	stopped <-chan struct{}
	// fresh is the instant as of which the replica had all its primary's data
	// when it was asked, at sampledAt. Only its goroutine writes those two.
	fresh, sampledAt, failedAt atomic.Int64
}

// freshAsOf is zero for a replica that must not serve reads.
func (r *replica) freshAsOf() instant {
	if r.sampledAt.Load() <= r.failedAt.Load() {
		return 0
	}
	return r.fresh.Load()
}

func (r *Router) startSampler(ctx context.Context, running *sync.WaitGroup, shard slotmap.Shard) *sampler {
	ctx, stop := context.WithCancel(ctx)
	s := &sampler{router: r, primary: shard.Primary.Addr, hurry: pause.NewSignal(), stop: stop}
	for _, node := range shard.Replicas {
		replica := &replica{addr: node.Addr, due: pause.NewSignal(), vouch: make(chan chan error), stopped: ctx.Done()}
		s.replicas = append(s.replicas, replica)
		running.Go(func() { s.followReplica(ctx, replica) })
	}
	if len(s.replicas) > 0 {
		running.Go(func() { s.followPrimary(ctx) })
	}
	return s
}

func (s *sampler) covers(shard slotmap.Shard) bool {
	return slices.EqualFunc(s.replicas, shard.Replicas, func(r *replica, n slotmap.Node) bool { return r.addr == n.Addr })
}

// wanted notes a read that has waited since an instant, and reports whether it
// should give up. Once one has, others do so at once until a replica gets that
// far; otherwise a pipeline would wait out the time for each of its reads.
func (s *sampler) wanted(since instant, expired bool) (giveUp bool) {
	s.hurry.Raise()
	if expired {
		raise(&s.missed, since)
	}
	missed := s.missed.Load()
	return expired || missed != 0 && !slices.ContainsFunc(s.replicas, func(r *replica) bool { return r.freshAsOf() > missed })
}

func (s *sampler) followPrimary(ctx context.Context) {
	for ctx.Err() == nil {
		at := s.router.clock.tick()
		p, err := s.router.position(ctx, s.primary)
		if err == nil && p.primary {
			s.mu.Lock()
			s.history.add(p, at)
			s.mu.Unlock()
		}
		// Asked just after their primary, healthy replicas already have its offset.
		for _, replica := range s.replicas {
			replica.due.Raise()
		}

		interval := min(sampleInterval, s.router.Policy().ShortestLag()/samplesPerLag)
		hurry := s.hurry
		if err != nil {
			hurry = nil
		}
		time.Sleep(hurriedInterval)
		select {
		case <-ctx.Done():
		case <-hurry:
		case <-time.After(interval - hurriedInterval):
		}
	}
}

var (
	errNotLinked = errors.New("it is not linked to its primary")
	errWentBack  = errors.New("it has less data than it had before")
	errNotFresh  = errors.New("it is not known to be in step with its primary")
)

// Vouch samples a replica now, and fails unless it has all the data that reads
// have been sent to it for. Call it between opening a link to the replica and
// using it: the node may have restarted with older data since the last sample.
func (r *Router) Vouch(ctx context.Context, addr string) error {
	replica := r.view.Load().replicas[addr]
	if replica == nil {
		return errNotFresh
	}
	verdict := make(chan error, 1)
	select {
	case replica.vouch <- verdict:
		return <-verdict // within sampleTimeout
	case <-replica.stopped:
		return errNotFresh
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *sampler) followReplica(ctx context.Context, r *replica) {
	logger := s.router.config.Logger.With("replica", r.addr, "primary", s.primary)
	// furthest is the last position at which the replica was fresh.
	var furthest position
	for usable := true; ; {
		var verdict chan error
		select {
		case <-ctx.Done():
			return
		case <-r.due:
		case verdict = <-r.vouch:
		}
		at := s.router.clock.tick()
		p, err := s.router.position(ctx, r.addr)
		var fresh instant
		switch {
		case err != nil:
		case !p.linked:
			err = errNotLinked
		case p.stream == furthest.stream && p.offset < furthest.offset:
			err = errWentBack
		default:
			s.mu.Lock()
			fresh = s.history.reachedBy(p)
			s.mu.Unlock()
		}
		r.fresh.Store(fresh)
		r.sampledAt.Store(at)
		objection := cmp.Or(err, errNotFresh)
		if fresh != 0 {
			furthest, objection = p, nil
		}
		if verdict != nil {
			verdict <- objection
		}

		switch {
		case ctx.Err() != nil:
		case usable && err != nil:
			logger.Warn("a replica cannot serve reads", "error", err)
		case !usable && err == nil:
			logger.Info("a replica is linked to its primary")
		}
		usable = err == nil
		if !usable {
			// Waiting reads must not become a storm of dials.
			time.Sleep(sampleInterval)
		}
	}
}

func (r *Router) position(ctx context.Context, addr string) (position, error) {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	info, err := r.config.Info(ctx, addr)
	if err != nil {
		return position{}, err
	}
	return parsePosition(info)
}
