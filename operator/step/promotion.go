package step

import (
	"slices"
	"time"
)

// ElectionTime is how long the nodes get to replace a primary by themselves, or to regain a majority.
const ElectionTime = 15 * time.Second

// replacePrimaries gets each unserved slot a primary: a replica if one has its data, and an empty node
// only if the user has given that data up.
func (c *cluster) replacePrimaries() *Step {
	if c.contested {
		c.postpone(wait(ReasonSettling, "two primaries claim the same slots; waiting for the older claim to yield"))
		return nil
	}
	for _, shard := range c.Shards {
		if heirs := filter(shard.Pods, c.isHeir); len(heirs) > 0 {
			if s := c.promoteHeir(shard, freshest(heirs)); s != nil {
				return s
			}
		}
		if s := c.breakCircle(shard); s != nil {
			return s
		}
	}
	if s := c.reclaim(); s != nil {
		return s
	}
	for _, gap := range c.gaps {
		if gap.Owner == Unowned && !c.Formed {
			continue
		}
		if s := c.abandon(gap); s != nil {
			return s
		}
		if s := c.findFault(); s != nil {
			c.postpone(s)
		} else if gap.Lost {
			c.postpone(hold(ReasonSlotsLost, "no node has the data of slots %s; restore a volume, or give them up in spec.abandonSlots", gap.Slots))
		} else {
			c.postpone(wait(ReasonPrimaryDown, "no running primary serves slots %s", gap.Slots))
		}
	}
	return nil
}

func (c *cluster) promoteHeir(shard Shard, heir *Pod) *Step {
	id := heir.Node.PrimaryID
	overdue := c.DownFor >= ElectionTime
	// A pod that has lost its ID may yet turn out to be the primary.
	gone := shard.reached(Starting) && find(shard.Pods, func(p *Pod) bool { return p.ID == id || p.isNameless() && p.Fault == nil }) == nil
	switch {
	case slices.Contains(c.want.Abandoned, id):
		// The user has given the primary's data up.
	case gone && (heir.Node.Linked || find(shard.Pods, func(p *Pod) bool { return p.Phase == Starting && p.ID != "" }) == nil):
		// No pod has the primary's ID any more, and none that is starting can have a newer copy than the heir.
	case heir.Node.Linked && heir.Node.Peers[id].Failing && overdue &&
		// A pod that the kubelet finds ready may be serving on the far side of a partition.
		find(shard.Pods, func(p *Pod) bool { return p.Phase == Silent && p.Ready }) == nil:
	default:
		// The primary's volume may come back, with writes that a restarted replica lacks.
		return nil
	}
	if s := c.promotion(heir, overdue); s.Kind != Wait {
		return s
	}
	return nil
}

// breakCircle promotes a node of a shard whose nodes all follow each other, as when word of one failover arrives
// after that of the next. No election ends that, since no primary has failed.
func (c *cluster) breakCircle(shard Shard) *Step {
	if c.DownFor < ElectionTime || !shard.reached(Running) || len(shard.Pods) == 0 || slices.ContainsFunc(shard.Pods, func(p *Pod) bool {
		return !p.isReplica() || p.Terminating || find(shard.Pods, func(q *Pod) bool { return q.ID == p.Node.PrimaryID }) == nil
	}) {
		return nil
	}
	heir := freshest(shard.Pods)
	if heir.inherits().Overlaps(c.served) {
		return nil
	}
	return Step{Kind: Takeover, Pod: heir}.because(ReasonPromoting, "promoting %s, since the nodes of shard %d follow each other", heir.Name, shard.Index)
}

// reclaim gives slots whose owner no node remembers to the one shard that has no slot, if its keys are in them.
func (c *cluster) reclaim() *Step {
	if !c.Formed || len(c.gaps) != 1 || c.gaps[0].Owner != Unowned || !c.allRunning() {
		return nil
	}
	var idle []*Pod
	for _, shard := range c.Shards {
		if lead := c.leads[shard.Index]; lead == nil || !lead.ownsSlots() {
			idle = append(idle, lead)
		}
	}
	if slots := c.gaps[0].Slots; len(idle) == 1 && idle[0] != nil && idle[0].hasKeysOnlyIn(slots) {
		return Step{Kind: Assign, Pod: idle[0], Slots: slots}.because(ReasonPromoting, "giving slots %s back to %s, which has their keys", slots, idle[0].Name)
	}
	return nil
}

// promotion returns the step that makes the heir a primary, or says why it must wait.
func (n *nodes) promotion(heir *Pod, overdue bool) *Step {
	id, slots := heir.Node.PrimaryID, heir.inherits()
	if heir.Terminating {
		return wait(ReasonPrimaryDown, "%s has the data and is stopping", heir.Name)
	}
	// A replica claims all that it credits its primary with, and a node that loses a slot deletes its keys.
	stale := slots.Overlaps(n.served)
	for other, peer := range n.absent() {
		stale = stale || other != id && peer.Epoch > heir.Node.Peers[id].Epoch && peer.Slots.Overlaps(slots)
	}
	s := Step{Kind: Promote, Pod: heir, Reopen: n.imports(slots)}
	switch {
	case stale:
		return wait(ReasonPrimaryDown, "waiting for %s to learn which slots have moved", heir.Name)
	case len(slots) == 0:
		s.Kind = Takeover // nobody votes for a shard without slots
	case n.hasMajority(heir):
	case overdue:
		s.Kind = Takeover
	default:
		return wait(ReasonPrimaryDown, "too few primaries run to elect %s", heir.Name)
	}
	return s.because(ReasonPromoting, "promoting %s in place of node %s", heir.Name, id)
}

// hasMajority reports whether enough primaries run to elect the replica. It counts the votes, so its own view
// says what a majority is.
func (n *nodes) hasMajority(heir *Pod) bool {
	owners, voters := 0, 0
	for other, peer := range heir.Node.Peers {
		if len(peer.Slots) > 0 {
			owners++
			if voter := n.byID[other]; voter != nil && voter.ownsSlots() && !peer.Failing {
				voters++
			}
		}
	}
	return voters*2 > owners
}

// imports returns those of the slots that a node is importing.
func (n *nodes) imports(slots Slots) (imported []OpenSlot) {
	for _, p := range n.running {
		for _, open := range p.Node.Importing {
			if slots.Has(open.Slot) {
				imported = append(imported, OpenSlot{Slot: open.Slot, Peer: p.ID})
			}
		}
	}
	return imported
}

// abandon gives a gap that the user has given up to the primary with the fewest slots.
func (c *cluster) abandon(gap Gap) *Step {
	if !slices.Contains(c.want.Abandoned, gap.Owner) ||
		find(c.running, func(p *Pod) bool { return c.isHeir(p) && p.inherits().Overlaps(gap.Slots) }) != nil {
		return nil
	}
	leads := filter(c.running, func(p *Pod) bool { return c.leads[p.Shard] == p && !p.Terminating })
	if len(leads) == 0 {
		return nil
	}
	taker := slices.MinFunc(leads, func(a, b *Pod) int { return a.Node.Slots.Count() - b.Node.Slots.Count() })
	return Step{Kind: Assign, Pod: taker, Slots: gap.Slots}.
		because(ReasonAbandoningSlots, "giving slots %s, without their data, to %s, as the spec asks", gap.Slots, taker.Name)
}
