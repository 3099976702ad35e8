package step

import (
	"maps"
	"slices"
)

// grow gives each shard its pods. Each volume gets one too, whatever the spec says: after a new install
// it may hold the only copy of some slots.
func (c *cluster) grow() *Step {
	if c.GrowthRefused != "" {
		c.postpone(hold(ReasonRefused, "%s", c.GrowthRefused))
		return nil
	}
	have, need := map[int]int{}, map[int]int{}
	for _, shard := range c.Shards {
		have[shard.Index], need[shard.Index] = shard.Size, shard.Volumes
	}
	for index := range c.want.Shards {
		need[index] = max(need[index], c.want.Replicas+1)
	}
	for _, index := range slices.Sorted(maps.Keys(need)) {
		if have[index] < need[index] {
			return Step{Kind: Grow, Shard: index, Size: need[index]}.
				because(ReasonCreatingPods, "growing shard %d to %s", index, counted(need[index], "pod"))
		}
	}
	return nil
}

// meet introduces nodes that do not know each other, or only at an old address. A handshake under way is
// left alone, so that two nodes that cannot reach each other do not starve the other repairs.
func (c *cluster) meet() *Step {
	for _, p := range c.running {
		strangers := filter(c.running, func(q *Pod) bool {
			return q != p && !p.Terminating && !q.Terminating && p.Node.Peers[q.ID].IP != q.IP &&
				!slices.Contains(p.Node.Meeting, q.IP) && !slices.Contains(q.Node.Meeting, p.IP)
		})
		if len(strangers) > 0 {
			return Step{Kind: Meet, Pod: p, Others: strangers}.
				because(ReasonJoining, "introducing %s to %s", p.Name, counted(len(strangers), "node"))
		}
	}
	return nil
}

// attachReplicas has each shard's other nodes follow its primary.
func (c *cluster) attachReplicas() *Step {
	if c.contested {
		return nil
	}
	for _, shard := range c.Shards {
		lead := c.leads[shard.Index]
		for _, p := range shard.Pods {
			if p.Node == nil || p == lead || p.Terminating || p.ownsSlots() || c.isHeir(p) {
				continue
			}
			if s := c.attach(shard, p, lead); s != nil {
				return s
			}
		}
	}
	return nil
}

func (c *cluster) attach(shard Shard, p, lead *Pod) *Step {
	if lead == nil {
		if len(c.gaps) == 0 || !c.Formed || c.allRunning() {
			return c.detach(shard, p)
		}
		return nil
	}
	if primary := c.byID[p.Node.PrimaryID]; primary != nil {
		if primary.Shard != p.Shard {
			// Until it had synced, it could be elected with the other shard's data.
			return Step{Kind: Detach, Pod: p}.because(ReasonJoining, "taking %s from shard %d", p.Name, primary.Shard)
		}
		if primary == lead || primary.ownsSlots() {
			return nil
		}
	}
	// Failovers that overlap can leave a primary with no slot, and with the copy that it had as a replica.
	superseded := p.hasKeysOnlyIn(lead.Node.Slots) && lead.Node.Keys > 0
	if p.isPrimary() && !p.isEmpty() && !superseded {
		c.postpone(strayKeys(p))
		return nil
	}
	if view, known := p.Node.Peers[lead.ID]; !known || view.PrimaryID != "" || view.IP != lead.IP || lead.Terminating {
		return nil
	}
	if superseded {
		return Step{Kind: Demote, Pod: p, Target: lead}.because(ReasonSyncing, "making %s, whose keys are an older copy, a replica of %s", p.Name, lead.Name)
	}
	return Step{Kind: Replicate, Pod: p, Target: lead}.because(ReasonSyncing, "making %s a replica of %s", p.Name, lead.Name)
}

// detach finds a primary for a shard that has only replicas, of nodes that are gone or in other shards.
func (c *cluster) detach(shard Shard, p *Pod) *Step {
	if !shard.reached(Running) || slices.ContainsFunc(shard.Pods, func(q *Pod) bool { return q.isPrimary() || c.isHeir(q) }) {
		return nil
	}
	if primary := c.byID[p.Node.PrimaryID]; primary != nil && primary.Shard == p.Shard {
		return nil // a failover was under way as the nodes were read
	}
	return Step{Kind: Detach, Pod: p}.because(ReasonJoining, "making %s the primary of empty shard %d", p.Name, p.Shard)
}

func strayKeys(p *Pod) *Step {
	return hold(ReasonStrayKeys, "%s has %s and no slot; save what you need, then flush it", p.Name, counted(int(p.Node.Keys), "key"))
}

// forget drops the IDs that no pod has any more. An ID with slots stays: it is the record of what was lost.
func (c *cluster) forget() *Step {
	if slices.ContainsFunc(c.Shards, func(s Shard) bool { return !s.reached(Starting) }) || find(c.pods, (*Pod).isNameless) != nil {
		return nil
	}
	absent := c.absent()
	for _, id := range slices.Sorted(maps.Keys(absent)) {
		needed := !c.served.Covers(absent[id].Slots) || slices.ContainsFunc(c.pods, func(p *Pod) bool {
			return p.ID == id || p.Node != nil && p.Node.PrimaryID == id
		})
		if !needed {
			others := filter(c.running, func(p *Pod) bool { return p.knows(id) })
			return Step{Kind: Forget, ID: id, Others: others}.because(ReasonForgetting, "forgetting node %s, which no pod has", id)
		}
	}
	return nil
}

// awaitHealth keeps planned changes waiting until every node runs, is synced, and agrees with the others.
func (c *cluster) awaitHealth() *Step {
	if s := c.findFault(); s != nil {
		return s
	}
	if p := find(c.pods, func(p *Pod) bool { return p.Problem != "" && p.Node == nil }); p != nil {
		return hold(ReasonPodFailing, "%s: %s", p.Name, p.Problem)
	}
	if p := find(c.pods, func(p *Pod) bool { return p.Node == nil || p.Terminating }); p != nil {
		return wait(ReasonWaitingForPods, "waiting for %s", p.Name)
	}
	for _, shard := range c.Shards {
		lead := c.leads[shard.Index]
		if shard.Size > 0 && (lead == nil || !shard.reached(Running)) {
			return wait(ReasonWaitingForPods, "waiting for the pods of shard %d", shard.Index)
		}
		for _, p := range shard.Pods {
			if p != lead && !p.ownsSlots() && (!p.Node.Synced || c.byID[p.Node.PrimaryID] == nil) {
				return wait(ReasonSyncing, "waiting for %s to sync", p.Name)
			}
		}
	}
	for _, p := range c.running {
		if p.isPrimary() && p.Node.Down {
			return wait(ReasonSettling, "waiting for %s to take commands", p.Name)
		}
		for _, q := range c.running {
			view, known := p.Node.Peers[q.ID]
			if p != q && (!known || view.Failing || view.PrimaryID != q.Node.PrimaryID || !slices.Equal(view.Slots, q.Node.Slots)) {
				return wait(ReasonSettling, "waiting for %s to hear from %s", p.Name, q.Name)
			}
		}
	}
	return nil
}
