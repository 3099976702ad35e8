package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RedisCluster is a sharded Redis or Valkey that the operator forms, scales, rolls and heals.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=rdc,categories=bitspan
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.shards,statuspath=.status.shards,selectorpath=.status.selector
// +kubebuilder:printcolumn:name="Shards",type=integer,JSONPath=`.status.shards`
// +kubebuilder:printcolumn:name="Nodes",type=string,JSONPath=`.status.readyNodes`
// +kubebuilder:printcolumn:name="Available",type=string,JSONPath=`.status.conditions[?(@.type=="Available")].status`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=`.spec.image`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')",message="metadata.name must be at most 40 lower-case letters, digits or hyphens, and start with a letter: pods and a Service are named after it"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.status) || !has(oldSelf.status.storageSize) || !quantity(string(self.spec.storage.size)).isLessThan(quantity(string(oldSelf.spec.storage.size))) || !quantity(string(self.spec.storage.size)).isLessThan(quantity(string(oldSelf.status.storageSize)))",message="size cannot shrink below status.storageSize, which the volumes have",fieldPath=".spec.storage.size"
type RedisCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the cluster that is wanted.
	// +kubebuilder:default={}
	// +optional
	Spec RedisClusterSpec `json:"spec"`
	// Status is the cluster as last observed.
	// +optional
	Status RedisClusterStatus `json:"status,omitzero"`
}

// RedisClusterList is a list of RedisCluster resources.
//
// +kubebuilder:object:root=true
type RedisClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RedisCluster `json:"items"`
}

// RedisClusterSpec is the cluster that is wanted.
//
// +kubebuilder:validation:XValidation:rule="has(self.tls) == has(oldSelf.tls)",message="tls cannot be turned on or off in a running cluster: its nodes would no longer hear each other",fieldPath=".tls"
// +kubebuilder:validation:XValidation:rule="!has(self.restore) || has(oldSelf.restore)",message="a restore never overwrites a cluster: give restore to a new RedisCluster",fieldPath=".restore"
// +kubebuilder:validation:XValidation:rule="!has(self.stopped) || !self.stopped || !self.storage.ephemeral",message="stopping would erase a cluster with ephemeral storage",fieldPath=".stopped"
type RedisClusterSpec struct {
	// Image is a stock Redis (7.2 or later) or Valkey image. A change rolls the pods: it restarts them one at a
	// time, replicas first.
	// +kubebuilder:default="redis:8.8.0"
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self.matches('^[!-~]+$')",message="must be the name of an image, with no spaces"
	// +optional
	Image string `json:"image,omitempty"`

	// AgentImage is the bitspan image that each pod copies its agent from. If it is empty, the cluster keeps
	// the one it started with (status.agentImage), so that upgrading the operator restarts no node.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self.matches('^[!-~]*$')",message="must be the name of an image, with no spaces"
	// +optional
	AgentImage string `json:"agentImage,omitempty"`

	// ImagePullSecrets name the Secrets for pulling both images.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`

	// Shards is the number of primaries that share the slots evenly. `kubectl scale` sets it.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=3
	// +kubebuilder:validation:Maximum=128
	// +optional
	Shards int32 `json:"shards,omitempty"`

	// ReplicasPerShard is the number of replicas beside each primary. With 0, a shard is down while its pod is.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=5
	// +optional
	ReplicasPerShard *int32 `json:"replicasPerShard,omitempty"`

	// Storage is each node's volume.
	// +kubebuilder:default={}
	// +optional
	Storage ClusterStorage `json:"storage,omitzero"`

	// Resources are those of each node. Each field has its own default: requests of 100m of CPU and 256Mi, or the
	// limit if one is given, and a memory limit of 1Gi, or the request if that is higher. A memory limit of 0 means none.
	// maxmemory is 70% of the memory limit, unless config sets it, to at most the limit. A change rolls the pods.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`

	// Config holds redis.conf settings, such as `maxmemory-policy: allkeys-lru`. Those that the server takes
	// live restart nothing; the others roll the pods. Settings for addresses, files, logins, TLS and cluster
	// membership belong to the operator and are refused. A setting named here is put back if a client changes it.
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.matches('^[a-z][a-z0-9-]{0,63}$'))",message="each key must be the name of one setting, in lower-case letters, digits and hyphens"
	// +kubebuilder:validation:XValidation:rule="self.all(k, !k.matches('^(include|loadmodule|rename-command|user|aclfile|requirepass|(master|primary)(auth|user)|(replica|slave)of|bind|bind-source-addr|port|protected-mode|unixsocket.*|daemonize|supervised|pidfile|logfile|dir|dbfilename|append(file|dir)name|shutdown-on-sig.*|(replica|slave)-(announce.*|read-only)|repl-diskless-load|tls-(port|cluster|replication|auth-clients|.*-file|.*-file-pass|ca-cert-dir)|cluster-(enabled|config-file|port|announce-.*|preferred-endpoint-type|allow-replica-migration|require-full-coverage|(replica|slave)-(no-failover|validity-factor)))$'))",messageExpression="'the operator owns the setting ' + self.filter(k, k.matches('^(include|loadmodule|rename-command|user|aclfile|requirepass|(master|primary)(auth|user)|(replica|slave)of|bind|bind-source-addr|port|protected-mode|unixsocket.*|daemonize|supervised|pidfile|logfile|dir|dbfilename|append(file|dir)name|shutdown-on-sig.*|(replica|slave)-(announce.*|read-only)|repl-diskless-load|tls-(port|cluster|replication|auth-clients|.*-file|.*-file-pass|ca-cert-dir)|cluster-(enabled|config-file|port|announce-.*|preferred-endpoint-type|allow-replica-migration|require-full-coverage|(replica|slave)-(no-failover|validity-factor)))$'))[0]"
	// +optional
	Config map[string]ConfigValue `json:"config,omitempty"`

	// Users are ACL users beside `default`, whose password is the key `password` of the Secret `<name>-auth`.
	// An entry named `default` replaces that user's rules, which otherwise allow everything.
	// +kubebuilder:validation:MaxItems=64
	// +listType=map
	// +listMapKey=name
	// +optional
	Users []ClusterUser `json:"users,omitempty"`

	// TLS, if present, encrypts client, replication and bus traffic. `tls: {}` has the operator issue and renew
	// the certificates. It cannot be added or removed later.
	// +optional
	TLS *ClusterTLS `json:"tls,omitempty"`

	// RotationOverlapSeconds is how long a replaced password or certificate authority is still accepted.
	// Pods can take two minutes to see a changed Secret.
	// +kubebuilder:default=600
	// +kubebuilder:validation:Minimum=1
	// +optional
	RotationOverlapSeconds int32 `json:"rotationOverlapSeconds,omitempty"`

	// Placement says where pods may run. Within it, each shard is spread over nodes and zones where possible.
	// A change rolls the pods.
	// +optional
	Placement ClusterPlacement `json:"placement,omitzero"`

	// Pod holds labels, security contexts, further containers and the like for the nodes' pods. A change rolls them.
	// +optional
	Pod *PodOptions `json:"pod,omitempty"`

	// Backup says where backups go, and when. Adding it restarts nothing.
	// +optional
	Backup *ClusterBackup `json:"backup,omitempty"`

	// Restore has a new cluster start with the data of a backup. It cannot be added later.
	// +optional
	Restore *ClusterRestore `json:"restore,omitempty"`

	// Stopped takes every pod away and keeps the volumes. Unset it to start again with the same data.
	// +optional
	Stopped bool `json:"stopped,omitempty"`

	// Paused stops the operator from changing anything. Status is still reported, and nodes still fail over.
	// +optional
	Paused bool `json:"paused,omitempty"`

	// AbandonSlots gives up, for good, the data of slots that no node serves. Copy an id from
	// status.unservedSlots: those slots pass to a replica with older data if there is one, and else start empty.
	// An id holds for one outage only, so one that is left here does no harm later.
	// +kubebuilder:validation:MaxItems=128
	// +kubebuilder:validation:items:MaxLength=64
	// +listType=set
	// +optional
	AbandonSlots []string `json:"abandonSlots,omitempty"`
}

// ConfigValue is the value of one setting: one line of printable ASCII, without the quotes of redis.conf.
//
// +kubebuilder:validation:MaxLength=1024
// +kubebuilder:validation:XValidation:rule="self.matches('^[ -~]*$')",message="must be one line of printable ASCII"
type ConfigValue string

// ClusterStorage is each node's volume.
//
// +kubebuilder:validation:XValidation:rule="has(self.storageClassName) == has(oldSelf.storageClassName) && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)",message="storageClassName cannot be changed",fieldPath=".storageClassName"
type ClusterStorage struct {
	// Ephemeral runs without volumes and without an append-only file: data then lives only in the memory of a shard's nodes.
	// +kubebuilder:default=false
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="ephemeral cannot be changed"
	// +optional
	Ephemeral bool `json:"ephemeral,omitempty"`

	// Size is that of each volume. It can grow, where the storage class allows expansion. A size that has not taken
	// effect can be taken back, as far as status.storageSize.
	// +kubebuilder:default="4Gi"
	// +kubebuilder:validation:XValidation:rule="quantity(string(self)).isGreaterThan(quantity('0'))",message="size must be more than 0"
	// +optional
	Size *resource.Quantity `json:"size,omitempty"`

	// StorageClassName is the class of the volumes. If absent, it is the default class.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	StorageClassName *string `json:"storageClassName,omitempty"`
}

// ClusterUser is one ACL user, the same on every node.
//
// +kubebuilder:validation:XValidation:rule="has(self.passwordSecretRef) != (self.name == 'default')",message="each user needs a passwordSecretRef, except default, whose password is in the Secret <name>-auth",fieldPath=".passwordSecretRef"
type ClusterUser struct {
	// Name is what the user logs in with.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self.matches('^[A-Za-z0-9][A-Za-z0-9_.@:-]*$')",message="must start with a letter or a digit, and hold only those and _ . @ : -"
	// +kubebuilder:validation:XValidation:rule="!self.startsWith('bitspan-')",message="names that start with bitspan- belong to the operator"
	Name string `json:"name"`

	// Rules are ACL rules for keys, channels and commands, such as `~active:* +@read +@bitmap`.
	// Every user also gets `+asking +readonly`, which a cluster's clients need.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="self.matches('^[ -~]+$')",message="must be one line of printable ASCII, and not empty"
	// +kubebuilder:validation:XValidation:rule="!self.matches('(?i)(^| )([<>#!]|(on|off|nopass|resetpass|reset)( |$))')",message="rules cannot hold passwords, on, off or reset: the password comes from a Secret"
	Rules string `json:"rules"`

	// PasswordSecretRef is where the password is. After a change, the old one works for rotationOverlapSeconds.
	// +optional
	PasswordSecretRef *PasswordRef `json:"passwordSecretRef,omitempty"`
}

// PasswordRef names one key of a Secret in the same namespace.
type PasswordRef struct {
	// Name is the Secret's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// Key is the key that holds the password.
	// +kubebuilder:default=password
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Key string `json:"key,omitempty"`
}

// ClusterTLS says where the nodes' certificate comes from.
type ClusterTLS struct {
	// SecretName names a Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it. The certificate
	// must be for `<name>-nodes.<namespace>.svc`, as both server and client. If empty, the operator issues one.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	SecretName string `json:"secretName,omitempty"`
}

// ClusterPlacement says where a cluster's pods may run.
type ClusterPlacement struct {
	// NodeSelector holds labels that a Kubernetes node must have.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// NodeAffinity is the pods' node affinity.
	// +optional
	NodeAffinity *corev1.NodeAffinity `json:"nodeAffinity,omitempty"`

	// Tolerations are the pods' tolerations.
	// +listType=atomic
	// +optional
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// PriorityClassName is the pods' priority class.
	// +optional
	PriorityClassName string `json:"priorityClassName,omitempty"`
}
