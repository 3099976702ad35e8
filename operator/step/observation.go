package step

import "time"

// Spec is the part of a RedisCluster's spec that decides steps.
type Spec struct {
	Shards, Replicas int
	// Abandoned holds the Gap.Owner of each gap whose data the user has given up.
	Abandoned []string
	Stopped   bool
}

// Observation is a cluster at about one instant.
type Observation struct {
	// Shards are those with a StatefulSet, a pod or a volume, in order.
	Shards []Shard
	// Formed is set once every slot has had an owner.
	Formed bool
	// GrowthRefused is why Kubernetes has just refused a Grow step, if it has.
	GrowthRefused string
	// DownFor is how long some slot has gone unserved.
	DownFor time.Duration
	// AtomicRefused is set once a server has refused an atomic migration, until the slots are even.
	AtomicRefused bool
	// Backup names the backup that has its turn, if one has.
	Backup string
	// Unfinished is a legacy move that was begun. Failovers erase the nodes' own marks of it.
	Unfinished *Batch
}

// Batch is the slots of one move, on their way to a shard.
type Batch struct {
	To    int
	Slots Slots
}

// Shard is one StatefulSet, or what is left of it.
type Shard struct {
	Index int
	// Size is the number of pods that the StatefulSet asks for, or 0 without one.
	Size int
	// Volumes is the number of pods that it would take to mount each of the shard's volumes.
	Volumes int
	Pods    []*Pod
}

// Phase says how far a pod has come.
type Phase int

// The phases of a pod.
const (
	// Stopped: Kubernetes says that its container is not running.
	Stopped Phase = iota
	// Silent: its container should be running, and its agent does not answer.
	Silent
	// Starting: its agent answers, and its server does not yet.
	Starting
	// Gated: its agent keeps its server from starting, and it owned slots or cannot use its volume.
	Gated
	// Running: its server answers.
	Running
)

// Pod is one pod, and the node in it.
type Pod struct {
	Name           string
	Shard, Ordinal int
	IP, Host, Zone string
	Phase          Phase
	// ID is the node's, from Starting on. It is empty before a node's first start.
	ID string
	// Node is set while the pod is Running.
	Node *Node
	// Ready is Kubernetes' opinion, which does not pass through the operator's network.
	Ready bool
	// Cordoned is set when its host is being drained.
	Cordoned    bool
	Terminating bool
	// Outdated is set when only a restart brings it in line with the spec.
	Outdated bool
	// SettingsPending is set until its agent has tried the present settings, which may show it to be Outdated.
	SettingsPending bool
	// HasVolume is set once a volume is bound to it, and LosesVolume if that volume is deleted along with it.
	HasVolume, LosesVolume bool
	// Saves is set if its server keeps its data in files.
	Saves bool
	// Problem is why Kubernetes cannot run it, if it gives a reason.
	Problem string

	// Copy says how recent its data is.
	Copy Copy
	// Log is the end of a replica's log, if it found no primary at its start and has not synced since.
	Log AOF
	// Damaged is set while it has files that it cannot start with, which may be all that is left of some data.
	Damaged bool
	// Full is set when its volume has no room to speak of.
	Full bool
	// Fault is why it cannot start without a person, if so.
	Fault *Fault
}

// Fault is the reason and the message of an agent's Hold.
type Fault struct{ Reason, Message string }

// Node is what one server says of itself and of the others.
type Node struct {
	// PrimaryID and PrimaryIP are whom it follows, and where it looks for it. They are empty on a primary.
	PrimaryID, PrimaryIP string
	// Synced is set on a replica whose link is up. Linked is set if it has been at any time since its start.
	Synced, Linked bool
	// History names the stream of writes that a replica's Offset counts in.
	History      string
	Offset, Keys int64
	// Epoch is that of its claim on its slots, or of its primary's.
	Epoch int64
	// Down is set while it answers CLUSTERDOWN, as a primary does for some seconds after it starts or joins.
	Down bool
	// CannotSave is set while it refuses writes because it cannot write its files.
	CannotSave bool
	// Slots, Migrating and Importing are set on a primary only.
	Slots                Slots
	Migrating, Importing []OpenSlot
	// KeySlots are the slots that a primary has keys in, if it has none of its own and imports none. It is nil if unknown.
	KeySlots Slots
	// SharesMarks is set if the server replicates Migrating and Importing, so that they survive a failover.
	SharesMarks bool
	// Version is the server's major version times 100, plus its minor version.
	Version int
	// Lag holds, by address, the seconds since each replica's last acknowledgement.
	Lag map[string]int
	// Atomic names the server's kind of atomic migration, if it has one.
	Atomic string
	Task   Task
	// ManyDatabases is set on a primary that has a key or a client in a database other than 0.
	ManyDatabases bool
	// UsedMemory counts toward MaxMemory, which is 0 for no limit. DataMemory is the part that keys take.
	UsedMemory, DataMemory, MaxMemory int64
	// Peers are the other nodes that it knows, by ID.
	Peers map[string]Peer
	// Meeting holds the addresses that it is shaking hands with.
	Meeting []string
}

// HasOpenSlots reports whether the node is at either end of a legacy migration.
func (n *Node) HasOpenSlots() bool { return len(n.Migrating)+len(n.Importing) > 0 }

// OpenSlot is a slot in a legacy migration, and the node at the other end.
type OpenSlot struct {
	Slot int
	Peer string
}

// Task is the state of a node's atomic migrations.
type Task int

// The states of a node's atomic migrations.
const (
	NoTask Task = iota
	TaskRunning
	// TaskFailing is a task that has failed, and that the server would try again for ever.
	TaskFailing
)

// Peer is one node's view of another.
type Peer struct {
	IP, PrimaryID string
	Slots         Slots
	Epoch         int64
	Failing       bool
}

func (p *Pod) isPrimary() bool { return p.Node != nil && p.Node.PrimaryID == "" }
func (p *Pod) isReplica() bool { return p.Node != nil && p.Node.PrimaryID != "" }
func (p *Pod) ownsSlots() bool { return p.Node != nil && len(p.Node.Slots) > 0 }

// canWrite reports whether the pod runs a server that could take writes as a primary.
func (p *Pod) canWrite() bool { return p.Node != nil && !p.Full && !p.Node.CannotSave }

// isNameless reports whether the pod has data, and has lost the ID that goes with it.
func (p *Pod) isNameless() bool { return p.Damaged && p.ID == "" }

func (p *Pod) knows(id string) bool {
	if p.Node == nil {
		return false
	}
	_, known := p.Node.Peers[id]
	return known
}

func (p *Pod) hasKeysOnlyIn(slots Slots) bool {
	return p.Node != nil && len(p.Node.KeySlots) > 0 && slots.Covers(p.Node.KeySlots)
}

// isEmpty reports whether the pod runs a primary with nothing to lose.
func (p *Pod) isEmpty() bool { return p.isPrimary() && !p.ownsSlots() && p.Node.Keys == 0 }

// hasCopy reports whether the pod runs a replica that has ever synced. A full sync is all or nothing,
// so keys show one from before its start.
func (p *Pod) hasCopy() bool { return p.isReplica() && (p.Node.Linked || p.Node.Keys > 0) }

// Follows reports whether the pod runs a synced replica of the primary.
func (p *Pod) Follows(primary *Pod) bool {
	return p.isReplica() && p.Node.PrimaryID == primary.ID && p.Node.Synced
}

// inherits returns the slots that a replica would claim if it were promoted.
func (p *Pod) inherits() Slots { return p.Node.Peers[p.Node.PrimaryID].Slots }
