package step

import (
	"slices"
	"time"
)

// Start is what an agent knows before it starts its server.
type Start struct {
	// ID, Epoch, Slots, Inherits and Replicas come from the node's last view of the cluster. A new node has none.
	// Inherits are its primary's slots. Replicas leaves out those whose pods have been removed since.
	ID              string
	Epoch           int64
	Slots, Inherits Slots
	Replicas        int
	// TableLost is set if the node has run, and that view is missing or damaged. The fields above then come from
	// the agent's spare copy of it, if HasSpare is set. If not, there is at most an ID.
	TableLost, HasSpare bool

	IP    string
	Shard int
	// Alone is set if the shard has no other pod.
	Alone bool
	Files Files
	// Copy is what the files hold, and Had what they held when the node last ran.
	Copy, Had Copy
	// Log is read only where NeedsLog says so.
	Log AOF
	// Missing counts the bytes that were written to its log, and are not there.
	Missing int64
	// Damage names the file and the cure, if the table is lost or the files are Unloadable or Short.
	Damage string
	// Full is set when its volume has no room to speak of.
	Full bool
	// Waited is how long the start has been held.
	Waited time.Duration
}

// Files says how much of its data a node would load.
type Files int

// What a node's files can be, from worst to best.
const (
	NoFiles Files = iota
	// Unloadable files are corrupt, or some are missing.
	Unloadable
	// Short is a log that has lost more than a power cut explains.
	Short
	// Snapshot may be of any age.
	Snapshot
	// Log may lack the last second before a crash.
	Log
	// Complete files were written by an orderly shutdown.
	Complete
)

// Damaged reports whether the node has files that it cannot start with as they are.
func (me Start) Damaged() bool {
	return me.Files == Unloadable || me.Files == Short && len(me.Slots) > 0 || me.TableLost && me.Files != NoFiles
}

// isBehind reports whether the copy is known to be better than the node's own.
func (me Start) isBehind(other Copy) bool {
	if me.Missing > 0 {
		return other.isAhead(me.Copy, 0)
	}
	return other.isAhead(me.Copy, pingBytes)
}

// NeedsLog reports whether the node's log may have to be compared with another. Reading all of it takes time.
func (me Start) NeedsLog(others []*Pod) bool {
	settled := func(p *Pod) bool {
		return p.Shard == me.Shard && p.Node != nil && (p.ownsSlots() || p.Node.Linked && me.Copy.History != "")
	}
	return !me.Alone && me.Files >= Short && (len(me.Slots)+len(me.Inherits) > 0 || me.TableLost) && find(others, settled) == nil
}

// ReportedLog is what the node's peers see of its log. That is nothing for a primary, which makes the comparison itself.
func (me Start) ReportedLog() AOF {
	if len(me.Slots) > 0 {
		return AOF{}
	}
	return me.Log
}

// LacksWritesOf reports whether the two logs show that the replica has more writes. It compares them only where
// the two Copies cannot tell.
func (me Start) LacksWritesOf(replica *Pod) bool {
	open := me.Copy.History == "" || replica.Copy.History == "" && me.Missing > 0 || replica.Copy.isAhead(me.Copy, 0)
	// Offsets also count pings, which are in no log, so they can hide a small loss.
	level := me.Missing > 0 && me.Copy.History == replica.Copy.History && !me.Copy.isAhead(replica.Copy, pingBytes)
	return (open || level) && me.Log.lacks(replica.Log)
}

// yieldsTo reports whether the replica should be the primary in this node's place.
func (me Start) yieldsTo(heir *Pod) bool {
	// Corrupt files can be mended, so they do not give way to a replica that had fallen behind.
	return me.Files == NoFiles || me.Files == Unloadable && !me.Had.isAhead(heir.Copy, pingBytes) ||
		heir.Node.Linked && me.Files != Complete || me.isBehind(heir.Copy) || me.LacksWritesOf(heir) ||
		me.Full && !heir.Full && (heir.Node.Linked || heir.Copy.History == me.Copy.History && !me.Copy.isAhead(heir.Copy, pingBytes))
}

// stuck is the step of a node that can do nothing about its damage. The others get time to start first.
func (me Start) stuck() Step {
	if me.Waited < ElectionTime {
		return *wait(ReasonFilesDamaged, "%s", me.Damage)
	}
	return *hold(ReasonFilesDamaged, "%s", me.Damage)
}

// Gate says whether a node may start, given the other pods that answer. A replica copies whatever it finds
// at its primary's address, so a node that starts there with less data erases the better copy. The step is
// Done (start), Wait, Hold, Promote, Takeover, Detach, Recover or SetAside. Done has the Slots whose data is gone, if any is.
func Gate(me Start, others []*Pod) Step {
	n := newNodes(others)
	siblings := filter(others, func(p *Pod) bool { return p.Shard == me.Shard && p.Phase >= Starting })
	var s Step
	if me.TableLost {
		s = n.identify(me, siblings)
	} else {
		s = n.admit(me, siblings)
	}
	if me.Full && s.EndsGate() {
		// A server ends when it cannot save its table.
		return *hold(ReasonVolumeFull, "its volume is full; %s", cureForFull)
	}
	return s
}

// EndsGate reports whether a step of Gate is for the starting node itself. The others wait, or act on another node.
func (s Step) EndsGate() bool { return s.Kind == Done || s.Kind == Recover || s.Kind == SetAside }

// admit decides for a node that is new, or knows who it is.
func (n *nodes) admit(me Start, siblings []*Pod) Step {
	overdue := me.Waited >= ElectionTime
	if misled := find(n.running, func(p *Pod) bool { return p.Node.PrimaryIP == me.IP && p.Node.PrimaryID != me.ID }); misled != nil {
		return *n.redirect(misled, me)
	}

	start := Step{Kind: Done}
	loading := find(siblings, func(p *Pod) bool { return p.Phase == Starting && p.ID != "" })
	if me.ID == "" {
		if loading != nil {
			return *wait(ReasonPrimaryDown, "waiting to see where %s looks for its primary", loading.Name)
		}
		return start
	}
	// A replica that does not answer may have the better copy, or the only one.
	absent := len(siblings) < me.Replicas
	unseen := *wait(ReasonPrimaryDown, "waiting to see what this node's replicas hold")
	if heirs := filter(n.running, func(p *Pod) bool { return n.isHeir(p) && p.Node.PrimaryID == me.ID }); len(heirs) > 0 {
		switch heir := freshest(heirs); {
		case len(heir.inherits()) == 0 && me.Files >= Log:
			// Nodes cannot tell the older of two primaries without slots, so one with a log stays the primary.
			return start
		case !me.yieldsTo(heir):
			// Its files are as good as the replica's, so the checks below decide.
		case !heir.Node.Linked && (absent && !overdue || find(siblings, func(p *Pod) bool { return p.Phase == Starting && p.Copy.isAhead(heir.Copy, 0) }) != nil):
			return unseen
		default:
			return *n.promotion(heir, overdue)
		}
	}

	unserved := me.Slots.Minus(n.served)
	if len(unserved) == 0 {
		// With no data, it must not win its slots back from a primary that has missed the last election.
		outranks := find(n.running, func(p *Pod) bool {
			return p.Node.Slots.Overlaps(me.Slots) && p.Node.Epoch < me.Epoch && p.Node.Keys > 0
		}) != nil
		switch {
		case outranks && me.Files <= Short:
			return joinAsNew()
		case !me.Damaged():
			return start
		case !n.served.Covers(me.Inherits):
			return me.stuck()
		}
		return *Step{Kind: SetAside, ID: me.ID}.because(ReasonFilesDamaged, "another node has the data")
	}

	starting := slices.ContainsFunc(siblings, func(p *Pod) bool { return p.Phase == Starting })
	better := slices.ContainsFunc(siblings, func(p *Pod) bool {
		return p.Node == nil && (me.isBehind(p.Copy) || !p.Log.Ended.IsZero() && me.LacksWritesOf(p) ||
			me.Files <= Unloadable && p.Copy.History != "" || me.Files == NoFiles && p.Damaged)
	})
	// With no record, only a replica's log can show that files are short, and its agent may still be reading that.
	unread := me.Copy.History == "" && (loading != nil || !overdue && find(siblings, func(p *Pod) bool { return p.Node == nil }) != nil)
	switch {
	case better, unread, me.Files <= Short && starting, me.Files == NoFiles && absent:
		return unseen
	case me.Damaged():
		return me.stuck()
	case !overdue && (absent || starting && me.Files != Complete):
		return unseen
	case me.Files == NoFiles:
		start.Slots = unserved
	}
	return start
}

func joinAsNew() Step {
	return *Step{Kind: SetAside}.because(ReasonFilesDamaged, "the node joins as a new one")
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
	if me.Node.HasOpenSlots() || me.Node.Task != NoTask || find(others, importsFromMe) != nil {
		return *wait(ReasonClosingSlots, "waiting for a move of slots to end")
	}
	followers := filter(others, func(p *Pod) bool {
		return p.isReplica() && p.Node.PrimaryID == me.ID && !p.Terminating && p.canWrite()
	})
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
