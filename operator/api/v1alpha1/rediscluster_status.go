package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The conditions of a RedisCluster.
const (
	// ClusterAvailable is true while every slot is served, also during scaling and rolling.
	ClusterAvailable = "Available"
	// ClusterReady is true when the cluster matches its spec and every node is healthy.
	ClusterReady = "Ready"
	// ClusterProgressing is true while the operator is working toward the spec.
	ClusterProgressing = "Progressing"
	// ClusterDegraded is true while the operator cannot go on without a person.
	ClusterDegraded = "Degraded"
	// ClusterVolumeNearlyFull is true while a node's volume is nearly full. The cluster can be Ready all the same.
	ClusterVolumeNearlyFull = "VolumeNearlyFull"
	// ClusterRestored is true once the cluster serves the data of spec.restore. Other clusters lack it.
	ClusterRestored = "Restored"
	// ClusterStopped is true once spec.stopped has taken every pod away. A running cluster lacks it.
	ClusterStopped = "Stopped"
)

// RedisClusterStatus is the cluster as last observed.
type RedisClusterStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions are Available (every slot is served), Ready (the cluster matches its spec and is healthy),
	// Progressing (the operator is at work), Degraded (it needs a person) and VolumeNearlyFull (one is 85% used).
	// With spec.restore there is also Restored, and with spec.stopped, Stopped.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Shards is the number of shards that serve slots.
	// +optional
	Shards int32 `json:"shards"`

	// ReadyNodes counts the healthy nodes and all nodes, such as 5/6.
	// +optional
	ReadyNodes string `json:"readyNodes,omitempty"`

	// Selector matches the cluster's pods.
	// +optional
	Selector string `json:"selector,omitempty"`

	// AgentImage is the image that the pods' agent comes from.
	// +optional
	AgentImage string `json:"agentImage,omitempty"`

	// Formed is true once every slot has had an owner. From then on, a slot without one counts as lost.
	// +optional
	Formed bool `json:"formed,omitempty"`

	// StorageSize is the size that has taken effect on every volume. It is absent while a pod has none.
	// +optional
	StorageSize *resource.Quantity `json:"storageSize,omitempty"`

	// AtomicMigrationRefused is the error of a server that will not move slots atomically. Until the slots are even,
	// they move the legacy way.
	// +optional
	AtomicMigrationRefused string `json:"atomicMigrationRefused,omitempty"`

	// Backup names the RedisBackup that has its turn. Planned changes wait until it is finished.
	// +optional
	Backup string `json:"backup,omitempty"`

	// Restore says how far spec.restore has come.
	// +optional
	Restore *RestoreStatus `json:"restore,omitempty"`

	// Topology describes each shard.
	// +listType=map
	// +listMapKey=shard
	// +optional
	Topology []ShardStatus `json:"topology,omitempty"`

	// Move is the move of slots that is under way.
	// +optional
	Move *SlotMove `json:"move,omitempty"`

	// UnservedSlots lists the slots that no running node serves.
	// +listType=atomic
	// +optional
	UnservedSlots []UnservedSlots `json:"unservedSlots,omitempty"`
}

// ShardStatus describes one shard.
type ShardStatus struct {
	// Shard is the shard's number.
	Shard int32 `json:"shard"`

	// Primary is the shard's primary, if it has one.
	// +optional
	Primary *NodeStatus `json:"primary,omitempty"`

	// Slots are the ranges that it serves, such as 0-99,200.
	// +optional
	Slots string `json:"slots,omitempty"`

	// SlotCount is the number of those slots.
	SlotCount int32 `json:"slotCount"`

	// EmptiedAt is when the shard last lost its keys: its primary restarted, and no file and no replica had them.
	// +optional
	EmptiedAt *metav1.Time `json:"emptiedAt,omitempty"`

	// Replicas are the nodes that follow the primary.
	// +listType=atomic
	// +optional
	Replicas []ReplicaStatus `json:"replicas,omitempty"`
}

// NodeStatus says which pod a node is, and where.
type NodeStatus struct {
	// Pod is the pod's name.
	Pod string `json:"pod"`

	// ID is the node's ID in the cluster.
	ID string `json:"id"`

	// Zone is that of the Kubernetes node under the pod.
	// +optional
	Zone string `json:"zone,omitempty"`
}

// ReplicaStatus describes one replica.
type ReplicaStatus struct {
	NodeStatus `json:",inline"`

	// Synced is true while the replica has a whole copy and follows its primary.
	Synced bool `json:"synced"`

	// LagSeconds is how long its acknowledgement, which is due each second, is overdue at the primary.
	LagSeconds int32 `json:"lagSeconds"`
}

// SlotMove is one batch of slots on its way between shards.
type SlotMove struct {
	// From is the shard that gives the slots.
	From int32 `json:"from"`

	// To is the shard that takes them.
	To int32 `json:"to"`

	// Slots are the ranges in this batch.
	Slots string `json:"slots"`

	// Method is Atomic where both servers have atomic slot migration and allow it, and else Legacy.
	Method string `json:"method"`

	// Remaining is the number of slots still to move in all, with this batch.
	Remaining int32 `json:"remaining"`
}

// UnservedSlots are the slots of one primary that is not running.
type UnservedSlots struct {
	// ID is what to put in spec.abandonSlots to give this data up.
	ID string `json:"id"`

	// Slots are the ranges, such as 0-5460.
	Slots string `json:"slots"`

	// Lost is true when every pod is running and none has the data. If false, the data may still come back.
	Lost bool `json:"lost"`
}
