package step

import (
	"fmt"
	"slices"
)

// relieveFull takes the primary's role from a node that cannot write its files. Its clients get only errors,
// so this does not wait for open slots to close.
func (c *cluster) relieveFull() *Step {
	for _, p := range c.running {
		if c.contested || !p.ownsSlots() || p.canWrite() {
			continue
		}
		heirs := filter(c.running, func(r *Pod) bool { return r.Follows(p) && r.canWrite() && !r.Terminating && c.hasMajority(r) })
		if len(heirs) == 0 {
			c.postpone(cannotWrite(p))
			continue
		}
		heir := freshest(heirs)
		return Step{Kind: Failover, Pod: heir, Reopen: c.imports(p.Node.Slots)}.
			because(ReasonVolumeFull, "%s cannot write to its volume; failing over to %s, which has room", p.Name, heir.Name)
	}
	return nil
}

// findFault tells of a volume that needs a person.
func (c *cluster) findFault() *Step {
	if p := find(c.pods, func(p *Pod) bool { return p.Fault != nil }); p != nil {
		return hold(p.Fault.Reason, "%s: %s", p.Name, p.Fault.Message)
	}
	if p := find(c.running, func(p *Pod) bool { return !p.canWrite() }); p != nil {
		return cannotWrite(p)
	}
	return nil
}

const cureForFull = "raise storage.size, or remove other files from the volume"

func cannotWrite(p *Pod) *Step {
	if p.Full {
		return hold(ReasonVolumeFull, "%s: its volume is full; %s", p.Name, cureForFull)
	}
	return hold(ReasonVolumeFull, "%s: it cannot write its files, and its log says why; if its volume is full, %s", p.Name, cureForFull)
}

// withoutLoneClaimants shows as not running each server that knows no other, and claims slots of a cluster that does
// not know it. A server does that when it starts with data and no table, which an older agent allows. If it met
// the cluster, one side would delete its keys.
func withoutLoneClaimants(shards []Shard) []Shard {
	var claimed Slots
	for _, shard := range shards {
		for _, p := range shard.Pods {
			if p.Node != nil && len(p.Node.Peers) > 0 {
				claimed = append(claimed, p.Node.Slots...)
				for _, peer := range p.Node.Peers {
					claimed = append(claimed, peer.Slots...)
				}
			}
		}
	}
	claimed = merged(claimed)
	shards = slices.Clone(shards)
	for i := range shards {
		shards[i].Pods = slices.Clone(shards[i].Pods)
		for j, p := range shards[i].Pods {
			if p.Node != nil && len(p.Node.Peers) == 0 && p.Node.Slots.Overlaps(claimed) && !isKnown(shards, p.ID) {
				claimant := *p
				claimant.Node, claimant.ID, claimant.Phase, claimant.Damaged = nil, "", Gated, true
				claimant.Fault = &Fault{ReasonFilesDamaged, fmt.Sprintf(
					"it started with %s and no nodes.conf, and is kept from the cluster; restore that file, or replace the volume if another node has the shard",
					counted(int(p.Node.Keys), "key"))}
				shards[i].Pods[j] = &claimant
			}
		}
	}
	return shards
}

func isKnown(shards []Shard, id string) bool {
	return slices.ContainsFunc(shards, func(s Shard) bool {
		return find(s.Pods, func(p *Pod) bool { return p.knows(id) }) != nil
	})
}
