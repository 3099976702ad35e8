package step

import (
	"maps"
)

// restartBroken restarts outdated pods that are of no use as they are, with no wait for a healthy cluster:
// the spec that broke them may have been corrected.
func (c *cluster) restartBroken() *Step {
	for _, p := range c.pods {
		if !p.Outdated || p.Terminating {
			continue
		}
		lead := c.leads[p.Shard]
		unsynced := c.delay == nil && lead != nil && !lead.Terminating && p.isReplica() && p.Node.PrimaryID == lead.ID && !p.Node.Synced && !p.Node.Linked
		broken := p.Phase == Stopped || p.Phase == Gated && p.Fault != nil && !p.isNameless() || p.isReplica() && !p.canWrite() && c.isSpare(p)
		erases := p.LosesVolume && (len(c.gaps) > 0 || c.delay != nil)
		if broken && !erases || unsynced {
			return restart(p)
		}
	}
	return nil
}

// roll restarts outdated pods one at a time. All replicas go first, so a bad spec stops before it reaches
// any primary, and so no replica is older than its primary for longer than it takes to restart it.
func (c *cluster) roll() *Step {
	outdated := filter(c.running, func(p *Pod) bool { return p.Outdated })
	if p := find(outdated, c.isSpare); p != nil {
		return restart(p)
	}
	// Settings reach the pods at different times, so a primary may ask for a restart before a replica does.
	if p := find(c.running, func(p *Pod) bool { return p.isReplica() && p.SettingsPending }); p != nil && len(outdated) > 0 {
		return wait(ReasonRolling, "waiting for %s to take the settings, before restarting a primary", p.Name)
	}
	for _, p := range outdated {
		replicas := filter(c.running, func(r *Pod) bool { return r.Follows(p) })
		switch {
		case len(replicas) > 0 && p.ownsSlots():
			heir := freshest(replicas)
			if !fits(p, heir) {
				c.noteHold(hold(ReasonNoRoom, "shard %d uses %d MiB, more than the new maxmemory of %d MiB; give the nodes more memory",
					p.Shard, p.Node.UsedMemory>>20, heir.Node.MaxMemory>>20))
				continue
			}
			return Step{Kind: Failover, Pod: heir}.because(ReasonRolling, "failing over to %s, to restart %s", heir.Name, p.Name)
		case p.Saves && p.HasVolume && !p.LosesVolume:
			return restart(p)
		}
		c.noteHold(hold(ReasonWouldErase, "restarting %s would erase shard %d, which has no replica and keeps nothing on a volume; raise replicasPerShard", p.Name, p.Shard))
	}
	return nil
}

// fits reports whether the replica, as a primary, would take the writes that the primary takes.
func fits(primary, replica *Pod) bool {
	limit := replica.Node.MaxMemory
	return limit == 0 || limit == primary.Node.MaxMemory || primary.Node.UsedMemory < limit
}

func restart(p *Pod) *Step {
	return Step{Kind: Restart, Pod: p}.because(ReasonRolling, "restarting %s with the present spec", p.Name)
}

// spread fails over until the primaries are as even over hosts as the pods' places allow, and then over
// zones, so that one failure leaves a majority to vote.
func (c *cluster) spread() *Step {
	hosts, zones := map[string]int{}, map[string]int{}
	var heirs []*Pod
	for _, p := range c.running {
		if p.ownsSlots() {
			hosts[p.Host]++
			zones[p.Zone]++
		} else if lead := c.leads[p.Shard]; lead.ownsSlots() && p.Follows(lead) && !p.Cordoned && !lead.Outdated && fits(lead, p) {
			heirs = append(heirs, p)
		}
	}
	heir := c.relieveHost(heirs, hosts)
	if heir == nil {
		heir = find(heirs, func(p *Pod) bool {
			lead := c.leads[p.Shard]
			return hosts[p.Host] < hosts[lead.Host] && zones[p.Zone]+1 < zones[lead.Zone]
		})
	}
	if heir == nil {
		return nil
	}
	return Step{Kind: Failover, Pod: heir}.because(ReasonSpreading, "failing over to %s, to spread the primaries", heir.Name)
}

// relieveHost finds the shortest chain of failovers that takes a primary from one host and gives one to
// a host with at least two fewer. It returns the chain's last replica: that failover shortens the chain.
func (c *cluster) relieveHost(heirs []*Pod, load map[string]int) *Pod {
	// busiest[h] is the load of the busiest host with a chain to h of the length tried so far.
	busiest := maps.Clone(load)
	for range c.Shards {
		from := make([]int, len(heirs))
		for i, p := range heirs {
			from[i] = busiest[c.leads[p.Shard].Host]
		}
		for i, p := range heirs {
			if from[i] > load[p.Host]+1 {
				return p
			}
			busiest[p.Host] = max(busiest[p.Host], from[i])
		}
	}
	return nil
}
