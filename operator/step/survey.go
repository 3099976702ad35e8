package step

import (
	"cmp"
	"maps"
	"slices"
)

// Unowned is the Gap.Owner of slots whose last owner no node remembers.
const Unowned = "unowned"

// Gap is the slots of one primary that is not running.
type Gap struct {
	// Owner is that primary's ID, or Unowned.
	Owner string
	Slots Slots
	// Lost is set when every pod that could hold the data runs without it.
	Lost bool
}

// Summary is what an observation says about service.
type Summary struct {
	// Primaries holds the primary of each shard that has one.
	Primaries map[int]*Pod
	Gaps      []Gap
}

// Summarize says who serves each shard, and which slots nobody serves.
func Summarize(seen Observation) Summary {
	c := survey(Spec{}, seen)
	return Summary{Primaries: c.leads, Gaps: c.gaps}
}

// cluster is an observation with the facts that several rules need.
type cluster struct {
	Observation
	nodes
	want Spec
	// leads holds the primary that each shard's other nodes should follow.
	leads map[int]*Pod
	gaps  []Gap

	// delay and held say why the cluster is not Done, if no rule has a step. A delay also keeps the later stages
	// of Next from running.
	delay, held *Step
}

func survey(want Spec, seen Observation) *cluster {
	seen.Shards = withoutLoneClaimants(seen.Shards)
	var pods []*Pod
	for _, shard := range seen.Shards {
		pods = append(pods, shard.Pods...)
	}
	c := &cluster{Observation: seen, nodes: newNodes(pods), want: want, leads: map[int]*Pod{}}
	load := map[string]int{}
	for _, shard := range seen.Shards {
		if lead := c.findLead(shard, load); lead != nil {
			c.leads[shard.Index] = lead
			load[lead.Host]++
		}
	}
	c.findGaps()
	return c
}

// postpone notes why planned changes must wait. What needs a person is shown before what does not.
func (c *cluster) postpone(s *Step) {
	if c.delay == nil || c.delay.Kind == Wait && s.Kind == Hold {
		c.delay = s
	}
}

// noteHold keeps the first reason for which a planned change cannot be made. The others go on.
func (c *cluster) noteHold(s *Step) { c.held = cmp.Or(c.held, s) }

// findLead picks the shard's primary. Where none has slots, it picks only once it can see that no pod of
// the shard has data that the choice would erase.
func (c *cluster) findLead(shard Shard, load map[string]int) *Pod {
	primaries := filter(shard.Pods, (*Pod).isPrimary)
	if len(primaries) == 0 {
		return nil
	}
	followers := func(p *Pod) int {
		return len(filter(shard.Pods, func(r *Pod) bool { return r.isReplica() && r.Node.PrimaryID == p.ID }))
	}
	lead := slices.MaxFunc(primaries, func(a, b *Pod) int {
		return cmp.Or(
			cmp.Compare(a.Node.Slots.Count(), b.Node.Slots.Count()),
			cmp.Compare(a.Node.Keys, b.Node.Keys),
			cmp.Compare(followers(a), followers(b)),
			cmp.Compare(load[b.Host], load[a.Host]))
	})
	if !lead.ownsSlots() && (!shard.reached(Running) || slices.ContainsFunc(shard.Pods, c.isHeir)) {
		return nil
	}
	return lead
}

// findGaps credits each unserved slot to the owner with the highest epoch that any node remembers.
func (c *cluster) findGaps() {
	rest := AllSlots().Minus(c.served)
	if len(rest) == 0 {
		return
	}
	allRunning := c.allRunning()
	lost := func(id string) bool {
		return allRunning && !slices.ContainsFunc(c.pods, func(p *Pod) bool { return c.isHeir(p) && p.Node.PrimaryID == id })
	}
	absent := c.absent()
	ids := slices.SortedFunc(maps.Keys(absent), func(a, b string) int {
		return cmp.Or(cmp.Compare(absent[b].Epoch, absent[a].Epoch), cmp.Compare(a, b))
	})
	for _, id := range ids {
		if slots := rest.Within(absent[id].Slots); len(slots) > 0 {
			c.gaps = append(c.gaps, Gap{Owner: id, Slots: slots, Lost: lost(id)})
			rest = rest.Minus(slots)
		}
	}
	if len(rest) > 0 {
		c.gaps = append(c.gaps, Gap{Owner: Unowned, Slots: rest, Lost: c.Formed && lost(Unowned)})
	}
}

func (c *cluster) allRunning() bool {
	return !slices.ContainsFunc(c.Shards, func(s Shard) bool { return !s.reached(Running) || s.Size < s.Volumes })
}

// reached reports whether each of the shard's pods exists and has come at least as far as the phase.
func (s Shard) reached(phase Phase) bool {
	wanted := 0
	for _, p := range s.Pods {
		if p.Ordinal < s.Size {
			if p.Phase < phase {
				return false
			}
			wanted++
		}
	}
	return wanted == s.Size
}

// nodes holds what the operator and the agent both work out from the pods that they can see.
type nodes struct {
	pods, running []*Pod
	// byID holds the running pods.
	byID map[string]*Pod
	// served holds the slots that a running primary claims. contested is set if two claim the same one.
	served    Slots
	contested bool
}

func newNodes(pods []*Pod) nodes {
	n := nodes{pods: pods, byID: make(map[string]*Pod, len(pods))}
	claims := 0
	for _, p := range pods {
		if p.Node != nil {
			n.running = append(n.running, p)
			n.byID[p.ID] = p
			n.served = append(n.served, p.Node.Slots...)
			claims += p.Node.Slots.Count()
		}
	}
	n.served = merged(n.served)
	n.contested = claims > n.served.Count()
	return n
}

// absent returns the nodes that are known and not running, with all the slots that anyone credits them with.
func (n *nodes) absent() map[string]Peer {
	absent := map[string]Peer{}
	for _, p := range n.running {
		for id, peer := range p.Node.Peers {
			if n.byID[id] != nil {
				continue
			}
			known := absent[id]
			if len(peer.Slots) > 0 {
				known.Slots, known.Epoch = known.Slots.Plus(peer.Slots), max(known.Epoch, peer.Epoch)
			}
			absent[id] = known
		}
	}
	return absent
}

// isHeir reports whether the pod holds a copy that matters, of a primary that is not running: one of slots
// that nobody serves, or of the keys that a shard with no slot yet was importing.
func (n *nodes) isHeir(p *Pod) bool {
	if !p.hasCopy() || n.byID[p.Node.PrimaryID] != nil {
		return false
	}
	if len(p.inherits()) > 0 {
		return !n.served.Covers(p.inherits())
	}
	return p.Node.Keys > 0 && !slices.ContainsFunc(n.running, func(q *Pod) bool {
		return q.Shard == p.Shard && q.isPrimary() && !q.isEmpty()
	})
}

func filter(pods []*Pod, keep func(*Pod) bool) []*Pod {
	var kept []*Pod
	for _, p := range pods {
		if keep(p) {
			kept = append(kept, p)
		}
	}
	return kept
}

func find(pods []*Pod, match func(*Pod) bool) *Pod {
	if i := slices.IndexFunc(pods, match); i >= 0 {
		return pods[i]
	}
	return nil
}
