package step

import (
	"slices"
	"time"
)

// Start is what an agent knows before it starts its server.
type Start struct {
	// ID, Slots and Replicas come from the node's last view of the cluster. A new node has none.
	// Replicas leaves out those whose pods have been removed since.
	ID       string
	Slots    Slots
	Replicas int

	IP    string
	Shard int
	Files Files
	// Waited is how long the start has been held.
	Waited time.Duration
}

// Files says how much of its data a node would load.
type Files int

// What a node's files can be, from worst to best.
const (
	NoFiles Files = iota
	// Snapshot may be of any age.
	Snapshot
	// Log may lack the last second before a crash.
	Log
	// Complete files were written by an orderly shutdown.
	Complete
)

// Gate says whether a node may start, given the other pods that answer. A replica copies whatever it finds
// at its primary's address, so a node that starts there with less data erases the better copy.
// The step is Done (start), Wait, Promote, Takeover or Detach. Done has the Slots whose data is gone, if any is.
func Gate(me Start, others []*Pod) Step {
	n := newNodes(others)
	overdue := me.Waited >= ElectionTime
	if misled := find(n.running, func(p *Pod) bool { return p.Node.PrimaryIP == me.IP && p.Node.PrimaryID != me.ID }); misled != nil {
		return *n.redirect(misled, me)
	}

	start := Step{Kind: Done}
	siblings := filter(others, func(p *Pod) bool { return p.Shard == me.Shard && p.Phase >= Starting })
	if me.ID == "" {
		if loading := find(siblings, func(p *Pod) bool { return p.Phase == Starting && p.ID != "" }); loading != nil {
			return *wait(ReasonPrimaryDown, "waiting to see where %s looks for its primary", loading.Name)
		}
		return start
	}
	if me.Files == Complete {
		return start
	}
	if heirs := filter(n.running, func(p *Pod) bool { return n.isHeir(p) && p.Node.PrimaryID == me.ID }); len(heirs) > 0 {
		heir := freshest(heirs)
		// Nodes cannot tell the older of two primaries without slots, so one with a log stays the primary.
		if len(heir.inherits()) == 0 && me.Files == Log {
			return start
		}
		if heir.Node.Linked || me.Files == NoFiles {
			return *n.promotion(heir, overdue)
		}
	}
	unserved := me.Slots.Minus(n.served)
	if len(unserved) == 0 {
		return start
	}

	// A replica that does not answer may have the better copy, or the only one.
	unseen := len(siblings) < me.Replicas || slices.ContainsFunc(siblings, func(p *Pod) bool { return p.Phase == Starting })
	if unseen && (me.Files == NoFiles || !overdue) {
		return *wait(ReasonPrimaryDown, "waiting to see what this node's replicas hold")
	}
	if me.Files == NoFiles {
		start.Slots = unserved
	}
	return start
}

// redirect deals with a replica that looks for another node at the address of the one that is starting.
func (n *nodes) redirect(misled *Pod, me Start) *Step {
	id := misled.Node.PrimaryID
	heirs := filter(n.running, func(p *Pod) bool { return n.isHeir(p) && p.Node.PrimaryID == id })
	if len(heirs) == 0 {
		if misled.hasCopy() && me.Waited < ElectionTime {
			return wait(ReasonSettling, "waiting for %s to find its primary", misled.Name)
		}
		// Once it had copied this node, it would pass for a synced replica of the other.
		return Step{Kind: Detach, Pod: misled}.because(ReasonJoining, "detaching %s, which would copy the wrong node", misled.Name)
	}
	// A restarted replica is older than its primary's volume, unless this pod has that volume, and it is empty.
	heir := freshest(heirs)
	if !heir.Node.Linked && (heir.Shard != me.Shard || me.ID != "") {
		return wait(ReasonPrimaryDown, "%s still looks for its primary at this address", misled.Name)
	}
	return n.promotion(heir, me.Waited >= ElectionTime)
}

// Handover says what a node that is asked to stop does first, given the other pods that answer.
// The step is Done (stop), Wait or Failover.
func Handover(me *Pod, others []*Pod) Step {
	if !me.isPrimary() {
		return Step{Kind: Done}
	}
	importsFromMe := func(p *Pod) bool { return p.Node != nil && slotsOf(p.Node.Importing).Overlaps(me.Node.Slots) }
	if len(me.Node.Migrating)+len(me.Node.Importing) > 0 || me.Node.Task != NoTask || find(others, importsFromMe) != nil {
		return *wait(ReasonClosingSlots, "waiting for a move of slots to end")
	}
	followers := filter(others, func(p *Pod) bool { return p.isReplica() && p.Node.PrimaryID == me.ID && !p.Terminating })
	synced := filter(followers, func(p *Pod) bool { return p.Node.Synced })
	switch {
	case !me.ownsSlots():
	case len(synced) > 0:
		heir := freshest(synced)
		return *Step{Kind: Failover, Pod: heir}.because(ReasonPromoting, "handing over to %s", heir.Name)
	case len(followers) > 0:
		return *wait(ReasonSyncing, "waiting for %s to sync", followers[0].Name)
	}
	return Step{Kind: Done}
}
