package step

import "slices"

// stop takes every pod away, and leaves the volumes. Before the first goes, it lets a backup and the moves that
// can be finished end, and makes sure that each primary would keep its data.
func (c *cluster) stop() Step {
	if !slices.ContainsFunc(c.Shards, func(s Shard) bool { return s.Size > 0 }) {
		if len(c.pods) > 0 {
			return *wait(ReasonStopping, "waiting for %s to stop", c.pods[0].Name)
		}
		return *Step{Kind: Done}.because(ReasonStopped, "spec.stopped is set, and no pod runs")
	}
	if s := c.finishMoves(); s != nil {
		return *s
	}
	if p := find(c.running, func(p *Pod) bool { return p.Node.Task == TaskRunning }); p != nil {
		return *wait(ReasonMovingSlots, "waiting for an atomic migration on %s", p.Name)
	}
	if c.Backup != "" {
		return *wait(ReasonBackingUp, "waiting for the backup %s, before stopping", c.Backup)
	}
	for _, p := range c.running {
		if p.ownsSlots() && (!p.Saves || !p.HasVolume || p.LosesVolume || p.Full) {
			return *hold(ReasonStopWouldErase, "stopping would erase shard %d, since %s does not keep its data on a volume with room; mend that, or unset spec.stopped", p.Shard, p.Name)
		}
	}
	return *Step{Kind: Stop}.because(ReasonStopping, "stopping every pod, and keeping the volumes")
}
