package proxy

import "context"

// logTopology logs the changes of the cluster that a person would want to know of. Slots move too often for that.
func (p *Proxy) logTopology(ctx context.Context) {
	// A node stays a replica here until it has slots, since a map may show it promoted before it shows those.
	type standing struct{ failing, replica bool }
	var before map[string]standing // by ID
	for {
		changed, now := p.nodes.Changed(), map[string]standing{}
		for _, shard := range p.nodes.Map().All() {
			for i, node := range shard.Nodes() {
				was := before[node.ID]
				is := standing{node.Failing, i > 0 || was.replica && len(shard.Ranges) == 0}
				now[node.ID] = is
				switch {
				case was.replica && !is.replica:
					p.config.Logger.Info("a replica has taken over", "node", node.Addr)
				case is.failing && !was.failing:
					p.config.Logger.Warn("a node is failing", "node", node.Addr)
				case was.failing && !is.failing:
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
