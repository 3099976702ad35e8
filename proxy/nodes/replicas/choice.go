package replicas

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// AskAgainAfter is the pause that suits the verdict Wait.
	AskAgainAfter = 2 * time.Millisecond
	// replicaWait is how long a read waits for a fresh replica under Replica.
	replicaWait = time.Second
)

// ErrUnavailable is the reply for the verdict Unavailable.
const ErrUnavailable = resp.Error("ERR no replica of this key's shard is fresh enough, and the policy has reads.from: Replica; " +
	"see BITSPAN.STATUS, or use PreferReplica to fall back to the primary")

var unavailableReads = metrics.Errors.WithLabelValues("no_fresh_replica")

// Verdict says what to do with a read.
type Verdict uint8

const (
	// UsePrimary comes with the primary's address.
	UsePrimary Verdict = iota
	// UseReplica comes with a fresh replica's address. While a slot moves, a
	// replica can take a key for missing, so the caller must confirm a miss.
	UseReplica
	// Wait means that no replica is fresh yet. Ask again after AskAgainAfter.
	Wait
	// Unavailable means that the wait is over. Reply with ErrUnavailable.
	Unavailable
)

// choice is a Verdict with its grounds.
type choice struct {
	verdict Verdict
	node    *member
	// why is set when no replica is fresh for the read.
	why metrics.Fallback
}

// Choose says where a read of one of m's shards goes. waitingSince is when the
// read first got Wait, or else zero or the present. It must not be earlier than
// the answer to any write that the read has to see; later writes then cannot
// starve it. Choose neither blocks nor allocates.
func (r *Router) Choose(m *slotmap.Map, shard int, hashes []uint64, s policy.Settings, waitingSince time.Time) (addr string, v Verdict) {
	if s.From == policy.Primary {
		return m.Shards()[shard].Primary.Addr, UsePrimary
	}
	c := r.choose(m, shard, hashes, s, waitingSince)
	switch {
	case c.verdict == Wait:
		return "", Wait
	case c.verdict == Unavailable:
		unavailableReads.Inc()
		return "", Unavailable
	case c.why != metrics.NoFallback:
		c.why.Count()
	case c.verdict == UseReplica:
		return c.node.Addr, UseReplica
	}
	return m.Shards()[shard].Primary.Addr, UsePrimary
}

func (r *Router) choose(m *slotmap.Map, shard int, hashes []uint64, s policy.Settings, waitingSince time.Time) choice {
	st, v, now := r.state.Load(), r.view.Load(), r.clock.now()
	if st.writes == nil {
		// The policy has changed since it gave these settings.
		return choice{verdict: UsePrimary}
	}
	strict := s.From == policy.Replica
	since := now
	if strict && !waitingSince.IsZero() {
		since = r.clock.at(waitingSince)
	}
	expired := now-since >= instant(replicaWait)

	c := choice{why: metrics.FallbackTopology}
	if v.slots != m || v.state.writes != st.writes {
		r.outdated.Raise()
	} else {
		written := st.writes.last(hashes)
		if strict {
			written = min(written, since)
		}
		c = v.shards[shard].choose(s.From, now-instant(s.MaxLag), written)
		if strict && c.why != metrics.NoFallback {
			expired = v.shards[shard].sampler.wanted(since, expired)
		}
	}
	if strict && c.why != metrics.NoFallback {
		c.verdict = Wait
		if expired {
			c.verdict = Unavailable
		}
	}
	return c
}

// choose draws among the replicas that are fresh as of a time after both oldest
// and written, and under Nearest the primary too.
func (s *shardView) choose(from policy.ReadFrom, oldest, written instant) choice {
	var all, near draw
	why := metrics.FallbackNoReplica
	for i := range s.replicas {
		node := &s.replicas[i]
		switch fresh := node.replica.freshAsOf(); {
		case fresh == 0 || node.Failing:
		case fresh < oldest:
			why = max(why, metrics.FallbackLag)
		case fresh <= s.since:
			why = max(why, metrics.FallbackTopology)
		case fresh <= written:
			why = max(why, metrics.FallbackRecentWrite)
		default:
			all.offer(node)
			if node.near {
				near.offer(node)
			}
		}
	}
	if from == policy.Nearest {
		if !s.primary.Failing && s.primary.near {
			near.offer(&s.primary)
		} else if !s.primary.Failing && all.winner != nil {
			all.offer(&s.primary)
		}
		if near.winner != nil {
			all = near
		}
	}
	switch all.winner {
	case nil:
		return choice{verdict: UsePrimary, why: why}
	case &s.primary:
		return choice{verdict: UsePrimary, node: all.winner}
	}
	return choice{verdict: UseReplica, node: all.winner}
}

// draw gives each node that it is offered the same chance. Taking turns
// instead would make all loops write one counter.
type draw struct {
	winner  *member
	offered uint32
}

func (d *draw) offer(node *member) {
	d.offered++
	if d.offered == 1 || rand.Uint32N(d.offered) == 0 {
		d.winner = node
	}
}

// Explain says which node would serve a read now, and why. It counts nothing.
func (r *Router) Explain(m *slotmap.Map, shard int, hashes []uint64, s policy.Settings) string {
	primary := m.Shards()[shard].Primary.Addr
	if s.From == policy.Primary {
		return fmt.Sprintf("primary %s: the policy reads from primaries", primary)
	}
	c := r.choose(m, shard, hashes, s, time.Time{})
	switch {
	case c.verdict == Wait:
		return fmt.Sprintf("a replica, after a wait of up to %v: %s", replicaWait, c.why.Text())
	case c.verdict == Unavailable:
		return "no node, since a read has already waited in vain: " + c.why.Text()
	case c.node == nil:
		return fmt.Sprintf("primary %s: %s", primary, c.why.Text())
	}
	where := ""
	if s.From == policy.Nearest {
		where = "; no fresh node is known to share the proxy's zone"
		if c.node.near {
			where = "; in the proxy's zone, " + c.node.Zone
		}
	}
	if c.verdict == UsePrimary {
		return fmt.Sprintf("primary %s: always fresh%s", primary, where)
	}
	return fmt.Sprintf("replica %s: within maxLag, and has this proxy's writes of the keys%s", c.node.Addr, where)
}
