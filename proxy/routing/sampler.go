package routing

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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
	hurry    signal
	stop     context.CancelFunc
	// missed is the latest instant that a read has waited in vain for a replica to reach.
	missed atomic.Int64

	mu      sync.Mutex
	history history
}

// replica is what the sampler knows of one replica.
type replica struct {
	addr string
	due  signal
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
	s := &sampler{router: r, primary: shard.Primary.Addr, hurry: newSignal(), stop: stop}
	for _, node := range shard.Replicas {
		replica := &replica{addr: node.Addr, due: newSignal()}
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
	s.hurry.raise()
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
		s.mu.Lock()
		if err == nil && p.primary {
			s.history.add(p, at)
		}
		s.mu.Unlock()
		// Asked just after their primary, healthy replicas already have its offset.
		for _, replica := range s.replicas {
			replica.due.raise()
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

var errNotLinked = errors.New("it is not linked to its primary")

func (s *sampler) followReplica(ctx context.Context, r *replica) {
	logger := s.router.config.Logger.With("replica", r.addr, "primary", s.primary)
	for usable := true; ; {
		select {
		case <-ctx.Done():
			return
		case <-r.due:
		}
		at := s.router.clock.tick()
		p, err := s.router.position(ctx, r.addr)
		if err == nil && !p.linked {
			err = errNotLinked
		}
		// Each answer is judged anew: a restarted replica may have lost data.
		var fresh instant
		if err == nil {
			s.mu.Lock()
			fresh = s.history.reachedBy(p)
			s.mu.Unlock()
		}
		r.fresh.Store(fresh)
		r.sampledAt.Store(at)

		switch {
		case ctx.Err() != nil:
		case usable && err != nil:
			logger.Warn("a replica cannot serve reads", "error", err)
		case !usable && err == nil:
			logger.Info("a replica is linked to its primary")
		}
		if usable = err == nil; !usable {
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
