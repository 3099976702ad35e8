package discovery

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"
)

const (
	// hedgeDelay is how long a node has to answer before the next is asked too.
	hedgeDelay = 50 * time.Millisecond
	askTimeout = 3 * time.Second
	// confirmWait bounds Refresh's wait for confirmations. Later ones still count.
	confirmWait = 500 * time.Millisecond
)

var errOtherCluster = errors.New("it belongs to another cluster")

// A round asks nodes until one gives a usable view, and then the nodes whose
// own word is needed. Each ask merges its own answer, even after the round is over.
type round struct {
	*Follower
	// These are guarded by the Follower's mu.
	confirmed  map[string]bool
	confirming int
	settled    chan struct{} // signalled when confirming falls to 0
}

type answer struct {
	view *view
	err  error
}

func (f *Follower) newRound() *round {
	return &round{Follower: f, confirmed: map[string]bool{}, settled: make(chan struct{}, 1)}
}

func (r *round) run(ctx context.Context) error {
	r.mu.Lock()
	known := r.topology.askingOrder()
	r.mu.Unlock()

	over := make(chan struct{})
	defer close(over)
	answers := make(chan answer)
	report := func(a answer) {
		select {
		case answers <- a:
		case <-over:
		}
	}

	failure := ErrUnreachable
	var stranger *view
	seedsAsked := false
	for waiting := 0; waiting > 0 || !seedsAsked; {
		var hedge <-chan time.Time
		switch {
		case len(known) > 0:
			addr := known[0]
			known, hedge = known[1:], time.After(hedgeDelay)
			waiting++
			go func() { report(r.ask(ctx, addr, false)) }()
		case !seedsAsked:
			seedsAsked = true
			waiting += len(r.seeds)
			for _, seed := range r.seeds {
				go func() { report(r.askSeed(ctx, seed)) }()
			}
			continue
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", failure, ctx.Err())
		case <-hedge:
		case a := <-answers:
			waiting--
			if a.err == nil {
				return nil
			}
			if a.view != nil && a.view.viaSeed {
				stranger = a.view
			}
			failure = worse(failure, a.err)
		}
	}
	if stranger == nil {
		return failure
	}
	// No known node is left, and a seed leads to a cluster: that is the cluster now.
	r.logger.Warn("the known nodes are gone; following the cluster behind the seed", "seed", stranger.addr)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.topology.forget()
	return r.merge(ctx, stranger)
}

// askSeed returns the best answer from the addresses behind a seed. The name
// itself is dialled too, because a certificate may be valid only for it.
func (r *round) askSeed(ctx context.Context, seed string) answer {
	addrs := resolve(ctx, seed)
	answers := make(chan answer, len(addrs))
	for _, addr := range addrs {
		go func() { answers <- r.ask(ctx, addr, true) }()
	}
	best := answer{err: ErrUnreachable}
	for range addrs {
		a := <-answers
		if a.err == nil {
			return a
		}
		best.err = worse(best.err, a.err)
		if a.view != nil {
			best.view = a.view
		}
	}
	return best
}

func resolve(ctx context.Context, seed string) []string {
	addrs := []string{seed}
	host, port, err := net.SplitHostPort(seed)
	if err != nil {
		return addrs // dialling it reports the error
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if ips, _ := net.DefaultResolver.LookupHost(ctx, host); len(ips) > 1 {
		for _, ip := range ips {
			addrs = append(addrs, net.JoinHostPort(ip, port))
		}
	}
	return addrs
}

// ask merges the view of the node at addr. With an error, the answer has a view
// only if the node belongs to another cluster.
func (r *round) ask(ctx context.Context, addr string, viaSeed bool) answer {
	r.mu.Lock()
	asked := r.topology.asking(addr)
	r.mu.Unlock()

	v, err := r.conns.read(ctx, addr)
	if err != nil {
		return answer{err: classify(addr, err)}
	}
	v.asked, v.viaSeed = asked, viaSeed

	r.mu.Lock()
	defer r.mu.Unlock()
	return answer{v, r.merge(ctx, v)}
}

// merge needs mu.
func (r *round) merge(ctx context.Context, v *view) error {
	if !r.topology.recognises(v) {
		return fmt.Errorf("%w: %s: %w", ErrUnreachable, v.addr, errOtherCluster)
	}
	doubts := r.topology.merge(v)
	r.limits.Store(new(r.topology.limits()))
	r.publish()
	r.conns.keepOnly(r.topology.askingOrder())

	for _, addr := range doubts {
		if !r.confirmed[addr] {
			r.confirmed[addr] = true
			r.confirming++
			go r.confirm(ctx, addr)
		}
	}
	return nil
}

func (r *round) confirm(ctx context.Context, addr string) {
	if a := r.ask(ctx, addr, false); a.err != nil {
		r.logger.Debug("a node did not confirm its slots", "error", a.err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.confirming--
	if r.confirming == 0 {
		signal(r.settled)
	}
}

func (r *round) awaitConfirmations(ctx context.Context) {
	r.mu.Lock()
	pending := r.confirming > 0
	r.mu.Unlock()
	if pending {
		pause(ctx, time.Now().Add(confirmWait), r.settled)
	}
}

// severity ranks errors by how much they tell whoever has to fix the set-up.
func severity(err error) int {
	return slices.IndexFunc([]error{ErrUnreachable, ErrNoSlots, ErrNotCluster, ErrTooOld, ErrAuth},
		func(kind error) bool { return errors.Is(err, kind) })
}

func worse(earlier, later error) error {
	if severity(later) >= severity(earlier) {
		return later
	}
	return earlier
}
