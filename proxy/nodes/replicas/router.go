// Package replicas holds the policy in force, and chooses the node that serves
// a read. It carries none of the clients' commands.
//
// One rule keeps replica reads honest. The router samples a primary's offset at
// time T; a replica that has applied that offset is fresh as of T. It may serve
// a read only if T is within maxLag, later than this proxy's last write of the
// read's keys, and later than the shard's last change of slots or nodes.
package replicas

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/slotmap"
)

// unknownOutcomeHold is how long a write whose outcome is unknown may still be
// on its way to the primary. If it lands later, it is seen within maxLag.
const unknownOutcomeHold = time.Second

// Config connects a Router to its cluster. Map and Info are required.
type Config struct {
	// Map returns the current slot map, and the same pointer while it holds.
	Map func() *slotmap.Map
	// Info returns a node's reply to INFO replication. It must end with ctx.
	Info func(ctx context.Context, addr string) (string, error)
	// Zones holds what the flags say. A Snapshot's zones take precedence.
	Zones  Zones
	Logger *slog.Logger
}

// Zones says where the proxy and the nodes are.
type Zones struct {
	Proxy string
	// Nodes is keyed by a node's ID, its host:port, or its host.
	Nodes map[string]string
}

func (z Zones) of(node slotmap.Node) string {
	host, _, _ := net.SplitHostPort(node.Addr)
	for _, name := range []string{node.ID, node.Addr, host} {
		if zone := z.Nodes[name]; zone != "" {
			return zone
		}
	}
	return ""
}

// Snapshot is everything that a policy file or the operator puts in force.
type Snapshot struct {
	// Policy is nil for the default policy.
	Policy *policy.Policy
	// Name and Version identify the policy in logs, metrics and BITSPAN.STATUS.
	Name, Version string
	Zones         Zones
}

// Router is safe for concurrent use. Only Apply, Run, Vouch and Status block.
type Router struct {
	config Config
	clock  clock

	// mu orders the writers of state.
	mu    sync.Mutex
	state atomic.Pointer[state]
	// view is written only by Run, which outdated wakes.
	view     atomic.Pointer[view]
	outdated pause.Signal
}

// state is immutable.
type state struct {
	Snapshot
	// writes is nil while the policy uses no replica.
	writes *writeStamps
}

// New returns a Router with the default policy. It chooses replicas only while
// Run runs.
func New(config Config) *Router {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	r := &Router{config: config, clock: clock{start: time.Now()}, outdated: pause.NewSignal()}
	r.state.Store(&state{Snapshot: Snapshot{Policy: policy.Default()}})
	r.view.Store(&view{})
	return r
}

// Policy returns the policy in force.
func (r *Router) Policy() *policy.Policy { return r.state.Load().Policy }

// InForce returns the last Snapshot applied.
func (r *Router) InForce() Snapshot { return r.state.Load().Snapshot }

// Apply puts s in force for every later command. The caller must not change
// its zones afterwards.
func (r *Router) Apply(s Snapshot) {
	if s.Policy == nil {
		s.Policy = policy.Default()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	old, next := r.state.Load(), &state{Snapshot: s}
	if s.Policy.UsesReplicas() {
		next.writes = old.writes
		if next.writes == nil {
			next.writes = new(writeStamps)
		}
	}
	r.state.Store(next)
	r.outdated.Raise()
	if s.Name != old.Name || s.Version != old.Version {
		r.config.Logger.Info("policy in force", "name", s.Name, "version", s.Version,
			"reads", s.Policy.Base().From, "rules", s.Policy.Rules())
	}
}

// Wrote records a write of the keys with these hashes, or of any key if there
// are none. Call it once the node has answered, before the client can see that.
func (r *Router) Wrote(hashes []uint64) {
	if writes := r.state.Load().writes; writes != nil {
		writes.raise(hashes, r.clock.lastTick())
	}
}

// MayHaveWritten is Wrote for a write whose outcome is unknown.
func (r *Router) MayHaveWritten(hashes []uint64) {
	if writes := r.state.Load().writes; writes != nil {
		writes.raise(hashes, r.clock.now()+instant(unknownOutcomeHold))
	}
}

// ReplicaFailed stops the choice of a replica until it has been sampled again.
func (r *Router) ReplicaFailed(addr string) {
	if replica := r.view.Load().replicas[addr]; replica != nil {
		replica.failedAt.Store(r.clock.tick())
	}
}
