package step

import (
	"cmp"
	"slices"
)

// identify decides for a node whose table is lost. It never starts as it is: under a new ID, a server claims the
// slots of the keys that it loads, and either wins them from a better copy or loses them and deletes the keys.
func (n *nodes) identify(me Start, siblings []*Pod) Step {
	overdue := me.Waited >= ElectionTime
	replaced := find(siblings, (*Pod).ownsSlots) != nil || n.served.Covers(AllSlots())
	id := me.ID
	if id == "" && me.Alone && len(siblings) == 0 && me.Files != NoFiles {
		id = n.onlyMissingPrimary()
	}
	spare := *Step{Kind: Recover, ID: id}.because(ReasonFilesDamaged, "the agent's spare copy")
	if witness := n.bestWitness(id); witness != nil {
		view := witness.Node.Peers[id]
		// The spare is a moment old, and the node may have won slots in that moment.
		gained := len(view.Slots) > 0 && (view.Epoch > me.Epoch || view.Epoch == me.Epoch && len(me.Slots) > 0 && !me.Slots.Covers(view.Slots))
		if me.HasSpare && !gained {
			return spare
		}
		// Until every slot is accounted for, a node that is still starting may know better.
		if overdue || n.served.Plus(view.Slots).Plus(witness.Node.Peers[view.PrimaryID].Slots).Covers(AllSlots()) {
			return *Step{Kind: Recover, ID: id, Pod: witness}.because(ReasonFilesDamaged, "what %s knows", witness.Name)
		}
		return me.stuck()
	}
	switch {
	case me.HasSpare && (overdue || replaced):
		return spare
	case replaced || me.Files == NoFiles && !me.HasSpare && (id == "" || overdue):
		return joinAsNew()
	}
	return me.stuck()
}

// bestWitness returns the running node with the latest word of the ID, or nil if that gives it no slots to serve or to follow.
// A server that starts as a primary with keys and no slots takes itself to be importing them.
func (n *nodes) bestWitness(id string) *Pod {
	witnesses := filter(n.running, func(p *Pod) bool { return p.knows(id) })
	if len(witnesses) == 0 {
		return nil
	}
	best := slices.MaxFunc(witnesses, func(a, b *Pod) int {
		ours, theirs := a.Node.Peers[id], b.Node.Peers[id]
		return cmp.Or(cmp.Compare(ours.Epoch, theirs.Epoch), cmp.Compare(ours.Slots.Count(), theirs.Slots.Count()))
	})
	if view := best.Node.Peers[id]; len(view.Slots)+len(best.Node.Peers[view.PrimaryID].Slots) == 0 && (view.PrimaryID != best.ID || !best.ownsSlots()) {
		return nil
	}
	return best
}

// onlyMissingPrimary returns the ID that must be that of a shard's only node: its slots are all that nobody serves,
// and no other ID lacks a pod. It is empty if there is any doubt.
func (n *nodes) onlyMissingPrimary() string {
	unserved, only := AllSlots().Minus(n.served), ""
	for id, peer := range n.absent() {
		if find(n.pods, func(p *Pod) bool { return p.ID == id }) != nil {
			continue
		}
		if only != "" || len(unserved) == 0 || !slices.Equal(peer.Slots, unserved) {
			return ""
		}
		only = id
	}
	return only
}
