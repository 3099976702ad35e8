package step

import (
	"cmp"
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
	}
	for _, gap := range c.gaps {
		if gap.Owner == Unowned && !c.Formed {
			continue
		}
		if s := c.abandon(gap); s != nil {
			return s
		}
		if gap.Lost {
			c.postpone(hold(ReasonSlotsLost, "no node has the data of slots %s; restore a volume, or give them up in spec.abandonSlots", gap.Slots))
		} else {
			c.postpone(wait(ReasonPrimaryDown, "no running primary serves slots %s", gap.Slots))
		}
	}
	return nil
}

func (c *cluster) promoteHeir(shard Shard, heir *Pod) *Step {
	id := heir.Node.PrimaryID
	gone := shard.reached(Starting) && find(shard.Pods, func(p *Pod) bool { return p.ID == id }) == nil
	overdue := c.DownFor >= ElectionTime
	switch {
	case slices.Contains(c.want.Abandoned, id):
	case gone && (heir.Node.Linked || find(shard.Pods, func(p *Pod) bool { return p.Phase == Starting && p.ID != "" }) == nil):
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
	// The replica counts the votes, so its own view says what a majority is.
	owners, voters := 0, 0
	for other, peer := range heir.Node.Peers {
		if len(peer.Slots) > 0 {
			owners++
			if voter := n.byID[other]; voter != nil && voter.ownsSlots() && !peer.Failing {
				voters++
			}
		}
	}
	s := Step{Kind: Promote, Pod: heir}
	switch {
	case stale:
		return wait(ReasonPrimaryDown, "waiting for %s to learn which slots have moved", heir.Name)
	case len(slots) == 0:
		s.Kind = Takeover // nobody votes for a shard without slots
	case voters*2 > owners:
	case overdue:
		s.Kind = Takeover
	default:
		return wait(ReasonPrimaryDown, "too few primaries run to elect %s", heir.Name)
	}
	for _, p := range n.running {
		for _, open := range p.Node.Importing {
			if slots.Overlaps(Span(open.Slot, open.Slot)) {
				s.Reopen = append(s.Reopen, OpenSlot{Slot: open.Slot, Peer: p.ID})
			}
		}
	}
	return s.because(ReasonPromoting, "promoting %s in place of node %s", heir.Name, id)
}

// freshest returns the replica with the newest data. The operator and the agents must pick the same one.
func freshest(replicas []*Pod) *Pod {
	linked := func(p *Pod) int {
		if p.Node.Linked {
			return 1
		}
		return 0
	}
	return slices.MaxFunc(replicas, func(a, b *Pod) int {
		return cmp.Or(
			cmp.Compare(linked(a), linked(b)),
			cmp.Compare(a.Node.Offset, b.Node.Offset),
			cmp.Compare(a.Node.Keys, b.Node.Keys),
			cmp.Compare(b.ID, a.ID))
	})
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
