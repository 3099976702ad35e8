// Package step decides what to do next to a Redis Cluster: Next for the operator, and Gate and Handover for
// a node's agent. It does no I/O, reads no clock, and remembers nothing between calls.
package step

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
)

// Kind is what a step does.
type Kind string

// The kinds of step. Each comment names the fields of Step that the kind uses.
const (
	// Done: nothing is left to do.
	Done Kind = "Done"
	// Wait: something is under way that needs no help.
	Wait Kind = "Wait"
	// Hold: only a person can go on.
	Hold Kind = "Hold"

	// Grow makes Shard's StatefulSet, or raises it to Size pods.
	Grow Kind = "Grow"
	// Shrink deletes Shard's pods and volumes from ordinal Size on. Size 0 removes the shard.
	Shrink Kind = "Shrink"
	// Restart deletes Pod, which comes back with the present spec.
	Restart Kind = "Restart"
	// Stop deletes every pod, and keeps the StatefulSets and the volumes.
	Stop Kind = "Stop"

	// Meet has Pod shake hands with Others.
	Meet Kind = "Meet"
	// Forget has Others drop the node with ID.
	Forget Kind = "Forget"
	// Replicate has Pod follow Target, and drop what it holds.
	Replicate Kind = "Replicate"
	// Demote deletes the keys of the primary Pod, which has no slot, and has it follow Target.
	Demote Kind = "Demote"
	// Detach makes the replica Pod an empty primary.
	Detach Kind = "Detach"

	// Failover swaps the replica Pod with its running primary, loses no write, and opens Reopen on it.
	Failover Kind = "Failover"
	// Promote has the primaries elect the replica Pod, whose primary is down, and opens Reopen on it.
	Promote Kind = "Promote"
	// Takeover is Promote with no election.
	Takeover Kind = "Takeover"

	// Assign gives Slots, which no running node serves, to Pod.
	Assign Kind = "Assign"
	// Move takes Slots and their keys from Pod to Target, atomically if Atomic is set.
	// Others are the replicas of both.
	Move Kind = "Move"
	// Close clears Pod's marks on Slots, which have no keys elsewhere.
	Close Kind = "Close"
	// Cancel ends Pod's atomic migrations.
	Cancel Kind = "Cancel"

	// Recover has an agent give its node the ID and a table: Pod's view of the cluster, or with no Pod its own spare.
	Recover Kind = "Recover"
	// SetAside has an agent move its node's data out of the server's way. The node keeps its ID, or with no ID starts anew.
	SetAside Kind = "SetAside"
)

// Reasons for a step, as conditions and events show them.
const (
	ReasonReady           = "Ready"
	ReasonCreatingPods    = "CreatingPods"
	ReasonWaitingForPods  = "WaitingForPods"
	ReasonPodFailing      = "PodFailing"
	ReasonJoining         = "Joining"
	ReasonAssigningSlots  = "AssigningSlots"
	ReasonSyncing         = "Syncing"
	ReasonSettling        = "Settling"
	ReasonPromoting       = "Promoting"
	ReasonPrimaryDown     = "PrimaryDown"
	ReasonSlotsLost       = "SlotsLost"
	ReasonAbandoningSlots = "AbandoningSlots"
	ReasonClosingSlots    = "ClosingSlots"
	ReasonForgetting      = "Forgetting"
	ReasonMovingSlots     = "MovingSlots"
	ReasonRemovingPods    = "RemovingPods"
	ReasonRolling         = "Rolling"
	ReasonSpreading       = "SpreadingPrimaries"
	ReasonNoRoom          = "InsufficientMemory"
	ReasonWouldErase      = "RollWouldEraseShard"
	ReasonVersionsDiffer  = "VersionsDiffer"
	ReasonRefused         = "RefusedByKubernetes"
	ReasonBackingUp       = "BackingUp"
	ReasonStopping        = "Stopping"
	ReasonStopped         = "Stopped"
	ReasonStopWouldErase  = "StopWouldEraseShard"
	ReasonStrayKeys       = "StrayKeys"
	ReasonFilesDamaged    = "FilesDamaged"
	ReasonVolumeFull      = "VolumeFull"
)

// Step is one thing to do, and why.
type Step struct {
	Kind            Kind
	Reason, Message string

	Shard, Size int
	Pod, Target *Pod
	Others      []*Pod
	ID          string
	Slots       Slots
	Reopen      []OpenSlot
	Atomic      bool
	// Remaining counts the slots that are still to move in all.
	Remaining int
}

func (s Step) because(reason, format string, args ...any) *Step {
	s.Reason, s.Message = reason, fmt.Sprintf(format, args...)
	return &s
}

func wait(reason, format string, args ...any) *Step {
	return Step{Kind: Wait}.because(reason, format, args...)
}

func hold(reason, format string, args ...any) *Step {
	return Step{Kind: Hold}.because(reason, format, args...)
}

func counted(n int, noun string) string { return english.Plural(n, noun, "") }

// Next returns the one step that brings the cluster closer to the spec.
//
// Repairs come first, and one that has to wait does not delay the others. Planned changes go one at a time,
// and only while nothing needs repair. One that is held does not delay the others, which may be its cure.
// While a backup has its turn, only repairs go on.
func Next(want Spec, seen Observation) Step {
	c := survey(want, seen)
	if want.Stopped {
		return c.stop()
	}
	for order, stage := range [][]func() *Step{
		{c.grow, c.meet, c.replacePrimaries, c.relieveFull, c.finishMoves, c.restartBroken, c.attachReplicas, c.form, c.forget},
		{c.shrink, c.awaitHealth},
		{c.rebalance, c.roll, c.spread},
	} {
		for _, rule := range stage {
			s := rule()
			if s == nil {
				continue
			}
			if planned := order > 0 && s.Kind != Wait && s.Kind != Hold; planned && c.Backup != "" {
				return *wait(ReasonBackingUp, "waiting for the backup %s, before %s", c.Backup, s.Message)
			}
			return *s
		}
		if c.delay != nil {
			return *c.delay
		}
	}
	if c.held != nil {
		return *c.held
	}
	return *Step{Kind: Done}.because(ReasonReady, "%d shards serve every slot", want.Shards)
}
