package proxy

import (
	"context"
	"slices"

	"github.com/bitspan/bitspan/slotmap"
)

// logTopology logs the changes of the cluster that a person would want to know of. Slots move too often for that.
func (p *Proxy) logTopology(ctx context.Context) {
	before := map[string]slotmap.Node{} // by ID
	var replicas []slotmap.Node
	for {
		changed, m := p.nodes.Changed(), p.nodes.Map()
		for _, shard := range m.Shards() {
			if slices.ContainsFunc(replicas, func(n slotmap.Node) bool { return n.ID == shard.Primary.ID }) {
				p.config.Logger.Info("a replica has taken over", "node", shard.Primary.Addr)
			}
		}
		now := map[string]slotmap.Node{}
		replicas = nil
		for _, shard := range m.All() {
			replicas = append(replicas, shard.Replicas...)
			for _, node := range append([]slotmap.Node{shard.Primary}, shard.Replicas...) {
				now[node.ID] = node
				if was := before[node.ID].Failing; node.Failing && !was {
					p.config.Logger.Warn("a node is failing", "node", node.Addr)
				} else if was && !node.Failing {
					p.config.Logger.Info("a node is back", "node", node.Addr)
				}
			}
		}
		before = now
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
