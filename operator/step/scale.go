package step

import (
	"cmp"
	"slices"

	"github.com/bitspan/bitspan/slotmap"
)

const (
	// atomicBatch and legacyBatch are the slots in one step. A spec that changes is noticed between steps.
	atomicBatch = 1024
	legacyBatch = 128
	// legacyKeys keeps a batch short where slots are full: commands on several keys wait while theirs is open.
	legacyKeys = 20000
	// fullness is the share of maxmemory, in percent, up to which a shard is given slots.
	fullness = 90
)

// quota is the number of slots that the node should own.
func (c *cluster) quota(p *Pod) int {
	if c.leads[p.Shard] != p || p.Shard >= c.want.Shards {
		return 0
	}
	quota := slotmap.Slots / c.want.Shards
	if p.Shard < slotmap.Slots%c.want.Shards {
		quota++
	}
	return quota
}

func (c *cluster) excess(p *Pod) int { return p.Node.Slots.Count() - c.quota(p) }

// form gives a new cluster its slots. It waits for every pod, because any volume may hold an older cluster.
func (c *cluster) form() *Step {
	if c.Formed || len(c.gaps) == 0 || c.gaps[len(c.gaps)-1].Owner != Unowned {
		return nil
	}
	if !c.allRunning() || slices.ContainsFunc(c.running, func(p *Pod) bool { return len(p.Node.Peers) < len(c.running)-1 }) {
		return nil
	}
	taker := find(c.running, func(p *Pod) bool { return c.excess(p) < 0 })
	if taker == nil {
		return nil
	}
	slots := c.gaps[len(c.gaps)-1].Slots.Lowest(-c.excess(taker))
	return Step{Kind: Assign, Pod: taker, Slots: slots}.because(ReasonAssigningSlots, "giving slots %s to %s", slots, taker.Name)
}

// finishMoves ends every migration that was begun. A legacy one always goes forward, since some of its
// keys may already be on the target alone.
func (c *cluster) finishMoves() *Step {
	if c.contested {
		return nil
	}
	if t := c.Unfinished; t != nil {
		if s := c.finish(t.Slots, c.leads[t.To]); s != nil {
			return s
		}
	}
	for _, p := range c.running {
		if len(p.Node.Importing) > 0 {
			if s := c.finishImport(p); s != nil {
				return s
			}
		}
	}
	for _, p := range c.running {
		if len(p.Node.Migrating) > 0 {
			if s := c.finishExport(p); s != nil {
				return s
			}
		}
		switch p.Node.Task {
		case TaskFailing:
			return Step{Kind: Cancel, Pod: p}.because(ReasonClosingSlots, "cancelling a migration that failed on %s", p.Name)
		case TaskRunning:
			c.postpone(wait(ReasonMovingSlots, "waiting for an atomic migration on %s", p.Name))
		case NoTask:
		}
	}
	return nil
}

func (c *cluster) finishImport(p *Pod) *Step {
	slots := slotsOf(p.Node.Importing)
	if own := slots.Within(p.Node.Slots); len(own) > 0 {
		return closeSlots(p, own)
	}
	return c.finish(slots, p)
}

func (c *cluster) finishExport(p *Pod) *Step {
	first := p.Node.Migrating[0]
	slot := Span(first.Slot, first.Slot)
	peer := find(c.pods, func(q *Pod) bool { return q.ID == first.Peer })
	switch {
	case !p.Node.Slots.Overlaps(slot):
		return closeSlots(p, slot)
	case peer != nil && c.leads[peer.Shard] != p:
		return c.finish(slot, c.leads[peer.Shard])
	case c.allRunning() && find(c.pods, c.isHeir) == nil:
		// Any primary with keys of the slot would have shown as importing it.
		return closeSlots(p, slot)
	}
	return c.finish(slot, nil)
}

// finish moves those of the slots that the target does not own yet. The target is nil while it is down.
func (c *cluster) finish(slots Slots, target *Pod) *Step {
	if target != nil {
		slots = slots.Minus(target.Node.Slots)
		if len(slots) == 0 {
			return nil
		}
		source := find(c.running, func(p *Pod) bool { return p.Node.Slots.Overlaps(slots) })
		if source != nil && source.seesAsPrimary(target) && target.seesAsPrimary(source) {
			slots = slots.Within(source.Node.Slots)
			return Step{Kind: Move, Pod: source, Target: target, Others: c.replicasOf(source, target), Slots: slots, Remaining: max(c.surplus(), slots.Count())}.
				because(ReasonClosingSlots, "finishing the move of slots %s from %s to %s", slots, source.Name, target.Name)
		}
	}
	c.postpone(wait(ReasonClosingSlots, "slots %s are half moved; waiting for the primaries at both ends", slots))
	return nil
}

func (c *cluster) replicasOf(a, b *Pod) []*Pod {
	return filter(c.running, func(p *Pod) bool { return p.Node.PrimaryID == a.ID || p.Node.PrimaryID == b.ID })
}

func (p *Pod) seesAsPrimary(q *Pod) bool {
	view := p.Node.Peers[q.ID]
	return view.IP == q.IP && view.PrimaryID == ""
}

// CanOutrank reports whether a target that takes a slot now gets a higher epoch than its source has or is about to get.
// It picks one above those that it knows, and a primary that shares its epoch with another raises it. If the source's
// came out higher, its next ping would take the slot back, and the target would delete the keys.
func CanOutrank(target, source *Node, sourceID string) bool {
	for _, view := range []*Node{source, target} {
		for id, peer := range view.Peers {
			if id != sourceID && peer.PrimaryID == "" && peer.IP != "" && !peer.Failing && peer.Epoch == source.Epoch {
				return false
			}
		}
	}
	return source.PrimaryID == "" && target.Epoch != source.Epoch && target.Peers[sourceID].Epoch == source.Epoch
}

func closeSlots(p *Pod, slots Slots) *Step {
	return Step{Kind: Close, Pod: p, Slots: slots}.because(ReasonClosingSlots, "closing slots %s on %s", slots, p.Name)
}

func slotsOf(open []OpenSlot) Slots {
	slots := make(Slots, len(open))
	for i, o := range open {
		slots[i] = slotmap.Range{First: o.Slot, Last: o.Slot}
	}
	return merged(slots)
}

// surplus counts the slots that have to move.
func (c *cluster) surplus() int {
	total := 0
	for _, p := range c.running {
		total += max(0, c.excess(p))
	}
	return total
}

// rebalance moves slots from a node with too many to one with too few. It stays with one pair until either
// has its share, so that batches join up into long ranges.
func (c *cluster) rebalance() *Step {
	source := find(c.running, func(p *Pod) bool { return c.excess(p) > 0 })
	target := find(c.running, func(p *Pod) bool { return c.excess(p) < 0 })
	if source == nil || target == nil {
		return nil
	}
	if s := c.checkRoom(); s != nil {
		c.noteHold(s)
		return nil
	}
	if source.Node.Version > target.Node.Version {
		c.noteHold(hold(ReasonVersionsDiffer, "%s runs an older server than %s, and could not read its keys", target.Name, source.Name))
		return nil
	}
	s := Step{Kind: Move, Pod: source, Target: target, Others: c.replicasOf(source, target), Remaining: c.surplus()}
	// Valkey's atomic migration stays in the last database of its snapshot, and so puts the writes to database 0
	// that came meanwhile into that one.
	s.Atomic = !c.AtomicRefused && !source.Node.ManyDatabases && source.Node.Atomic != "" && source.Node.Atomic == target.Node.Atomic
	batch := atomicBatch
	if !s.Atomic {
		keysPerSlot := int(source.Node.Keys) / source.Node.Slots.Count()
		batch = min(legacyBatch, 1+legacyKeys/(1+keysPerSlot))
	}
	s.Slots = source.Node.Slots.Lowest(min(batch, c.excess(source), -c.excess(target)))
	return s.because(ReasonMovingSlots, "moving slots from shard %d to shard %d, with %s left to move", source.Shard, target.Shard, counted(s.Remaining, "slot"))
}

// checkRoom holds the moves if a shard could not take its share of what is to move. It takes a node's data
// to be even over its slots, and is asked again before each batch.
func (c *cluster) checkRoom() *Step {
	var moving int64
	for _, p := range c.running {
		if excess := c.excess(p); excess > 0 && p.Node.Keys > 0 {
			moving += p.Node.DataMemory * int64(excess) / int64(p.Node.Slots.Count())
		}
	}
	surplus := int64(c.surplus())
	for _, p := range c.running {
		if c.excess(p) >= 0 || p.Node.MaxMemory == 0 || moving == 0 {
			continue
		}
		if need := p.Node.UsedMemory + moving*int64(-c.excess(p))/surplus; need > p.Node.MaxMemory*fullness/100 {
			return hold(ReasonNoRoom, "with %d shards, shard %d would use about %d MiB, more than %d%% of its maxmemory of %d MiB; give the nodes more memory, or keep more shards",
				c.want.Shards, p.Shard, need>>20, fullness, p.Node.MaxMemory>>20)
		}
	}
	return nil
}

// shrink removes the pods and shards that the spec no longer wants. It needs no healthy cluster, so that
// pods that cannot be scheduled can be taken back, but by now no slot is open.
func (c *cluster) shrink() *Step {
	if c.Formed && len(c.gaps) > 0 {
		return nil
	}
	for _, shard := range slices.Backward(c.Shards) {
		if shard.Index >= c.want.Shards && shard.Size > 0 {
			if s := c.removeShard(shard); s != nil {
				return s
			}
		}
		if shard.Size > c.want.Replicas+1 {
			if s := c.removePods(shard, c.want.Replicas+1); s != nil {
				return s
			}
		}
	}
	return nil
}

// isSpare reports whether the pod is known to hold nothing that only it has. What a pod that is down
// holds is known only when the running primaries serve every slot.
func (c *cluster) isSpare(p *Pod) bool {
	if p.Node == nil {
		return len(c.gaps) == 0
	}
	return p.isEmpty() || p.isReplica() && !c.isHeir(p)
}

func (c *cluster) removeShard(shard Shard) *Step {
	if !c.canSpare(shard, 0) {
		if p := find(shard.Pods, func(p *Pod) bool { return p.isPrimary() && !p.ownsSlots() && !p.isEmpty() }); p != nil {
			c.noteHold(strayKeys(p))
		}
		return nil
	}
	return Step{Kind: Shrink, Shard: shard.Index}.because(ReasonRemovingPods, "removing shard %d, which has no slot and no key", shard.Index)
}

// canSpare reports whether the shard can lose its pods from the ordinal on.
func (c *cluster) canSpare(shard Shard, from int) bool {
	for ordinal := from; ordinal < shard.Size; ordinal++ {
		p := cmp.Or(find(shard.Pods, func(p *Pod) bool { return p.Ordinal == ordinal }), &Pod{HasVolume: ordinal < shard.Volumes})
		// A pod with no volume and no process can go even before the cluster is formed.
		if !c.isSpare(p) && (p.Phase != Stopped || p.HasVolume) {
			return false
		}
	}
	return true
}

func (c *cluster) removePods(shard Shard, size int) *Step {
	lead := c.leads[shard.Index]
	staying := filter(shard.Pods, func(p *Pod) bool { return p.Ordinal < size && !p.Terminating })
	if lead != nil && lead.ownsSlots() {
		ready := filter(staying, func(p *Pod) bool { return p == lead || p.Follows(lead) && p.canWrite() })
		leaving := find(shard.Pods, func(p *Pod) bool { return p.Ordinal >= size && p.Node != nil })
		if leaving != nil && len(ready) < size {
			return nil
		}
		if lead.Ordinal >= size {
			return Step{Kind: Failover, Pod: freshest(ready)}.because(ReasonRemovingPods, "moving the primary off %s, which is to go", lead.Name)
		}
	}
	if !c.canSpare(shard, size) {
		return nil
	}
	return Step{Kind: Shrink, Shard: shard.Index, Size: size}.because(ReasonRemovingPods, "shrinking shard %d to %s", shard.Index, counted(size, "pod"))
}
