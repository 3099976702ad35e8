package step

// BeforeRestore returns the step toward a cluster that can be filled from a backup: each pod's agent answers,
// with the present spec. It is then Done. No server has started yet, so a restart loses nothing.
func BeforeRestore(want Spec, seen Observation) Step {
	c := survey(want, seen)
	if s := c.grow(); s != nil {
		return *s
	}
	if c.delay != nil {
		return *c.delay
	}
	// Pods that cannot be scheduled can be taken back.
	if s := c.shrink(); s != nil {
		return *s
	}
	if p := find(c.pods, func(p *Pod) bool { return p.Outdated && !p.Terminating }); p != nil {
		return *restart(p)
	}
	if p := find(c.pods, func(p *Pod) bool { return p.Problem != "" && p.Phase < Starting }); p != nil {
		return *hold(ReasonPodFailing, "%s: %s", p.Name, p.Problem)
	}
	for _, shard := range c.Shards {
		if !shard.reached(Starting) || find(shard.Pods, func(p *Pod) bool { return p.Terminating }) != nil {
			return *wait(ReasonWaitingForPods, "waiting for the pods of shard %d", shard.Index)
		}
	}
	return Step{Kind: Done}
}

// AllKnowEverySlot reports whether each running node could tell a client who serves each slot. Restored nodes
// have their slots before they have met.
func AllKnowEverySlot(seen Observation) bool {
	return find(survey(Spec{}, seen).running, func(p *Pod) bool {
		known := p.Node.Slots
		for _, peer := range p.Node.Peers {
			known = known.Plus(peer.Slots)
		}
		return !known.Covers(AllSlots())
	}) == nil
}
