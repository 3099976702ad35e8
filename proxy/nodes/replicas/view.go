package replicas

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/slotmap"
)

// viewCheckInterval bounds how long an idle proxy samples an outdated map. A
// read that meets one wakes Run at once.
const viewCheckInterval = 100 * time.Millisecond

// view joins one slot map and one state to the samplers. It is immutable.
type view struct {
	slots *slotmap.Map
	state *state
	// shards runs parallel to slots.Shards. It is empty while no replica is used.
	shards   []shardView
	replicas map[string]*replica
}

type shardView struct {
	ranges   []slotmap.Range
	primary  member
	replicas []member
	sampler  *sampler
	// since is when the shard last got or lost a slot. An earlier sample says
	// nothing about the keys that came with it.
	since instant
}

// member is a node with its zone worked out.
type member struct {
	slotmap.Node
	near    bool
	replica *replica
}

// Run samples the shards while the policy uses replicas, until ctx ends.
func (r *Router) Run(ctx context.Context) {
	var samplers sync.WaitGroup
	defer samplers.Wait()
	ticker := time.NewTicker(viewCheckInterval)
	defer ticker.Stop()
	for {
		if v, m, st := r.view.Load(), r.config.Map(), r.state.Load(); v.slots != m || v.state != st {
			r.renew(ctx, &samplers, v, m, st)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.outdated:
		case <-ticker.C:
		}
	}
}

// renew publishes the view of m and st. A shard keeps its sampler while its
// nodes stay the same and writes have been recorded without a break.
func (r *Router) renew(ctx context.Context, samplers *sync.WaitGroup, old *view, m *slotmap.Map, st *state) {
	unused := make(map[string]*shardView, len(old.shards))
	for i := range old.shards {
		unused[old.shards[i].primary.Addr] = &old.shards[i]
	}
	next := &view{slots: m, state: st, replicas: map[string]*replica{}}
	for _, shard := range m.Shards() {
		if st.writes == nil {
			break
		}
		shard.Replicas = slices.DeleteFunc(slices.Clone(shard.Replicas), func(n slotmap.Node) bool { return n.Chained })
		s := shardView{ranges: shard.Ranges, primary: r.member(st, shard.Primary), since: r.clock.tick()}
		if was := unused[shard.Primary.Addr]; was != nil && old.state.writes == st.writes && was.sampler.covers(shard) {
			delete(unused, shard.Primary.Addr)
			s.sampler = was.sampler
			if slices.Equal(was.ranges, shard.Ranges) {
				s.since = was.since
			} else {
				s.sampler.hurry.Raise()
			}
		} else {
			s.sampler = r.startSampler(ctx, samplers, shard)
		}
		for i, node := range shard.Replicas {
			s.replicas = append(s.replicas, r.member(st, node))
			s.replicas[i].replica = s.sampler.replicas[i]
			next.replicas[node.Addr] = s.sampler.replicas[i]
		}
		next.shards = append(next.shards, s)
	}
	r.view.Store(next)
	for _, s := range unused {
		s.sampler.stop()
	}
}

func (r *Router) member(st *state, node slotmap.Node) member {
	node.Zone = r.zoneOf(st, node)
	return member{Node: node, near: node.Zone != "" && node.Zone == r.ownZone(st)}
}

// ZoneOf returns the zone of the node at addr, or "" if that is not known.
func (r *Router) ZoneOf(addr string) string {
	node, _ := r.config.Map().Find(addr)
	node.Addr = addr // also for a node that the map lacks
	return r.zoneOf(r.state.Load(), node)
}

func (r *Router) zoneOf(st *state, node slotmap.Node) string {
	return cmp.Or(st.Zones.of(node), r.config.Zones.of(node), node.Zone)
}

func (r *Router) ownZone(st *state) string { return cmp.Or(st.Zones.Proxy, r.config.Zones.Proxy) }
