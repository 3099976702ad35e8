// Package discovery finds a cluster from its seeds and follows its slots. It
// only reads from the nodes, and carries none of the clients' commands.
package discovery

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/slotmap"
)

const (
	calmInterval    = time.Second
	formingInterval = 250 * time.Millisecond // while some slot has no owner
	hurriedInterval = 100 * time.Millisecond
	hurryFor        = 2 * time.Second
	// leastInterval keeps a storm of redirects from becoming a storm of refreshes.
	leastInterval = 20 * time.Millisecond
)

// defaultLimits are Redis's defaults for proto-max-bulk-len, client-query-buffer-limit and maxclients.
var defaultLimits = Limits{Bulk: 512 << 20, Request: 1 << 30, Clients: 10_000, Databases: 1}

// Refresh wraps one of these errors. The first and last may pass with time.
var (
	ErrUnreachable = errors.New("no node of the cluster answers")
	ErrNotCluster  = errors.New("the server is not a Redis Cluster node")
	ErrTooOld      = errors.New("the server lacks CLUSTER SHARDS")
	ErrAuth        = errors.New("the cluster refused the proxy's user or password")
	ErrNoSlots     = errors.New("the cluster has no slots assigned yet")
)

// Config says how to reach a cluster. Only Seeds is required.
type Config struct {
	// Seeds are host:port pairs. A name may stand for many addresses.
	Seeds []string
	// Dial opens a connection, with TLS if the cluster needs it.
	Dial func(ctx context.Context, addr string) (net.Conn, error)
	// Credentials is called for each new connection.
	Credentials func() (user, password string)
	Logger      *slog.Logger
}

// Limits are the largest argument and the largest request, in bytes, that
// every node accepts, and the most clients and databases that it has.
type Limits = struct {
	Bulk, Request, Clients, Databases int64
	// EvictsAny says that some node may evict a key that has no expiry.
	EvictsAny bool
}

// Follower keeps the current map of one cluster. Any goroutine may use it.
type Follower struct {
	seeds  []string
	logger *slog.Logger
	conns  connections

	current atomic.Pointer[slotmap.Map]
	limits  atomic.Pointer[Limits]

	wake      chan struct{}
	suspected atomic.Bool

	// mu is never held across I/O.
	mu       sync.Mutex
	topology *topology
	changed  chan struct{}
}

// New returns a Follower with an empty map. It does not connect.
func New(config Config) *Follower {
	if config.Dial == nil {
		config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		}
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	f := &Follower{
		seeds:    config.Seeds,
		logger:   config.Logger,
		conns:    connections{dial: config.Dial, credentials: config.Credentials},
		wake:     make(chan struct{}, 1),
		topology: newTopology(),
		changed:  make(chan struct{}),
	}
	f.current.Store(f.topology.slots)
	f.limits.Store(new(f.topology.limits()))
	return f
}

// Map returns the current map, which is empty before the first discovery. The
// pointer changes only when the map does.
func (f *Follower) Map() *slotmap.Map { return f.current.Load() }

// Limits returns the least limits among the nodes. A node that denies CONFIG
// counts as having Redis's defaults.
func (f *Follower) Limits() Limits { return *f.limits.Load() }

// Changed returns a channel that is closed when the map next changes. Call it
// before Map, so as to miss no change.
func (f *Follower) Changed() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.changed
}

// Moved applies a MOVED redirect before it returns, and asks for a refresh.
// addr must be a whole host:port.
func (f *Follower) Moved(slot int, addr string) {
	f.mu.Lock()
	f.topology.moved(slot, addr)
	f.publish()
	f.mu.Unlock()
	signal(f.wake)
}

// Suspect reports that a node failed. Run refreshes at once, and often for a
// short while.
func (f *Follower) Suspect() {
	f.suspected.Store(true)
	signal(f.wake)
}

// signal wakes the reader of a channel that has room for one, and never blocks.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// publish needs mu.
func (f *Follower) publish() {
	next := f.topology.slots
	if current := f.Map(); next != current && !next.Equal(current) {
		f.current.Store(next)
		close(f.changed)
		f.changed = make(chan struct{})
	}
}

// Refresh runs one round now, and gives the nodes that it names as new owners
// a moment to confirm.
func (f *Follower) Refresh(ctx context.Context) error {
	r := f.newRound()
	if err := r.run(ctx); err != nil {
		return err
	}
	r.awaitConfirmations(ctx)
	return nil
}

// Run refreshes the map until ctx ends, and then closes its connections.
func (f *Follower) Run(ctx context.Context) {
	f.conns.startKeeping()
	defer f.conns.stopKeeping()
	var hurryUntil time.Time
	var lastErr error
	for {
		began := time.Now()
		if f.suspected.Swap(false) {
			hurryUntil = began.Add(hurryFor)
		}
		err := f.newRound().run(ctx)
		if ctx.Err() != nil {
			return
		}
		f.logOutcome(err, lastErr)
		lastErr = err

		least, most := leastInterval, calmInterval
		if began.Before(hurryUntil) {
			least, most = hurriedInterval, hurriedInterval
		} else if !f.Map().Complete() {
			most = formingInterval
		}
		pause(ctx, began.Add(least), nil)
		pause(ctx, began.Add(most), f.wake)
	}
}

func pause(ctx context.Context, until time.Time, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(time.Until(until)):
	}
}

// logOutcome logs only a change of state, since rounds can fail ten times a second.
func (f *Follower) logOutcome(err, last error) {
	switch {
	case err != nil && (last == nil || severity(err) != severity(last)):
		f.logger.Warn("cannot read the cluster's slots", "error", err)
	case err == nil && last != nil:
		f.logger.Info("the cluster answers", "shards", len(f.Map().Shards()))
	}
}
