package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LabelScheduledBy holds a RedisCluster's UID, on the RedisBackups that its schedule has made. Only those are
// ever deleted by the operator, so a new cluster of the same name never removes an older one's backups.
const LabelScheduledBy = "bitspan.dev/scheduled-by"

// The conditions of a RedisBackup.
const (
	// BackupComplete is true once the backup is whole in the store.
	BackupComplete = "Complete"
	// BackupFailed is true once the operator has given up.
	BackupFailed = "Failed"
)

// RedisBackup asks for one backup of a RedisCluster, to that cluster's spec.backup.destination, and records it.
// Deleting it ends a backup that is under way, and leaves a complete one in the store.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=rdb,categories=bitspan
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterRef.name`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.conditions[?(@.type=="Complete")].reason`
// +kubebuilder:printcolumn:name="Size",type=string,JSONPath=`.status.size`
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.status.url`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Complete")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type RedisBackup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the backup that is wanted.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a RedisBackup cannot be changed; make another"
	// +required
	Spec RedisBackupSpec `json:"spec"`
	// Status is how far it has come.
	// +optional
	Status RedisBackupStatus `json:"status,omitzero"`
}

// RedisBackupList is a list of RedisBackup resources.
//
// +kubebuilder:object:root=true
type RedisBackupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RedisBackup `json:"items"`
}

// RedisBackupSpec is the backup that is wanted.
type RedisBackupSpec struct {
	// ClusterRef names the RedisCluster to back up.
	ClusterRef Reference `json:"clusterRef"`
}

// RedisBackupStatus is how far a backup has come.
type RedisBackupStatus struct {
	// Conditions are Complete (the backup is whole in the store) and Failed (it never will be).
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// URL is what to put in a new RedisCluster's spec.restore.from.url. It is set only while the backup is whole.
	// +optional
	URL string `json:"url,omitempty"`

	// Size is that of its files together, rounded up.
	// +optional
	Size *resource.Quantity `json:"size,omitempty"`

	// Keys is the number of its keys.
	// +optional
	Keys int64 `json:"keys,omitempty"`

	// TakenAt is the instant that it shows.
	// +optional
	TakenAt *metav1.Time `json:"takenAt,omitempty"`

	// FinishedAt is when it was complete, or had failed.
	// +optional
	FinishedAt *metav1.Time `json:"finishedAt,omitempty"`

	// Attempts counts the tries so far.
	// +optional
	Attempts int32 `json:"attempts,omitempty"`
}

// ClusterBackup says where a cluster's backups go, and when.
type ClusterBackup struct {
	// Destination is where they go, each in a folder `<namespace>/<name>/<time>-<id>` below its url.
	Destination BackupLocation `json:"destination"`

	// Schedule is a cron line in UTC, such as `0 3 * * *` or `@hourly`. Without one, a backup is taken only
	// when a RedisBackup is made.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:XValidation:rule="self.matches('^(@[a-z]+( [0-9a-z]+)?|[-0-9A-Za-z*/,?]+( +[-0-9A-Za-z*/,?]+){4})?$')",message="must be five cron fields in UTC, such as 0 3 * * *, or a word such as @daily"
	// +optional
	Schedule string `json:"schedule,omitempty"`

	// Keep is the number of complete backups of the schedule to keep. Older ones are deleted from the store.
	// Those that were asked for by hand are never deleted.
	// +kubebuilder:default=7
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	// +optional
	Keep int32 `json:"keep,omitempty"`
}

// BackupLocation is a place in an object store that speaks S3's protocol.
type BackupLocation struct {
	// URL is the bucket and the path, as in `s3://bucket/path`.
	// +kubebuilder:validation:MaxLength=768
	// +kubebuilder:validation:XValidation:rule="self.matches('^s3://[A-Za-z0-9][-A-Za-z0-9._]+(/[ -~]*)?$')",message="must be s3://bucket/path"
	URL string `json:"url"`

	// Endpoint is the store's address, as in `https://s3.eu-west-1.amazonaws.com` or `http://minio.storage:9000`.
	// +kubebuilder:validation:MaxLength=300
	// +kubebuilder:validation:XValidation:rule="self.matches('^https?://[^/@?# ]+/?$')",message="must be https://host or http://host, with a port if need be, and no path or login"
	Endpoint string `json:"endpoint"`

	// Region is the bucket's. If empty, the store is asked.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Region string `json:"region,omitempty"`

	// CredentialsSecretRef names a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. It may also have
	// AWS_SESSION_TOKEN, and a ca.crt for the endpoint. If absent, the nodes use the role of their service account.
	// +optional
	CredentialsSecretRef *SecretRef `json:"credentialsSecretRef,omitempty"`
}

// SecretRef names a Secret in the same namespace.
type SecretRef struct {
	// Name is the Secret's name.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",message="must be the name of a Secret: lower-case letters, digits, hyphens and dots"
	Name string `json:"name"`
}

// ClusterRestore says which backup a new cluster starts from.
type ClusterRestore struct {
	// From is the backup. Its url is the status.url of a RedisBackup, which is the folder with manifest.json.
	From BackupLocation `json:"from"`
}

// The stages of a restore.
const (
	// RestoreDownloading lasts until every file is checked. No server runs yet.
	RestoreDownloading = "Downloading"
	// RestoreLoading lasts until every node knows who serves each slot.
	RestoreLoading = "Loading"
	RestoreDone    = "Done"
	// RestoreRefused is for a cluster whose volumes had data.
	RestoreRefused = "Refused"
	// RestoreLost is for one that lost a volume while it was loading.
	RestoreLost = "Lost"
)

// RestoreStage is empty for a cluster that was never asked to restore, or that has given up downloading.
func (c *RedisCluster) RestoreStage() string {
	switch spec, status := c.Spec.Restore, c.Status.Restore; {
	case status != nil && (spec != nil || status.Stage != RestoreDownloading):
		return status.Stage
	case spec == nil:
		return ""
	case c.Status.Formed:
		return RestoreRefused
	}
	return RestoreDownloading
}

// IsBeingRestored reports whether the cluster has yet to serve its backup. No proxy may run until it does: a backup
// has the pending keys of the transactions that were under way, and a proxy finishes those only as it starts.
func (c *RedisCluster) IsBeingRestored() bool {
	return c.RestoreStage() == RestoreDownloading || c.RestoreStage() == RestoreLoading
}

// RestoreStatus says how far a restore has come.
type RestoreStatus struct {
	// Stage is Downloading, Loading and then Done. It is Refused if the volumes had data, and Lost if one of
	// them was lost before its server had started.
	Stage string `json:"stage"`

	// URL is the backup's.
	// +optional
	URL string `json:"url,omitempty"`

	// TakenAt is the instant that the backup shows.
	// +optional
	TakenAt *metav1.Time `json:"takenAt,omitempty"`

	// Shards is the backup's number of shards. The cluster starts with those, and then scales to spec.shards.
	// +optional
	Shards int32 `json:"shards,omitempty"`
}
