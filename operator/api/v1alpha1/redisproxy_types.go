package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LabelProxy holds a RedisProxy's name, on its pods and on everything else made for it.
const LabelProxy = "bitspan.dev/proxy"

// The conditions of a RedisProxy.
const (
	// ProxyAvailable is true while the cluster is available and at least one proxy is ready.
	ProxyAvailable = "Available"
	// ProxyReady is true when, as well, the proxies match the spec and all are ready.
	ProxyReady = "Ready"
)

// RedisProxy puts a Redis Cluster behind one address, where it looks like one Redis. That address is a Service
// with the RedisProxy's own name.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=rdp,categories=bitspan
// +kubebuilder:metadata:labels="servicebinding.io/provisioned-service=true"
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.selector
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterRef.name`
// +kubebuilder:printcolumn:name="Proxies",type=integer,JSONPath=`.status.readyReplicas`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Endpoint",type=string,JSONPath=`.status.endpoint`
// +kubebuilder:printcolumn:name="Policy",type=string,JSONPath=`.status.policy`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')",message="metadata.name must be at most 40 lower-case letters, digits or hyphens, and start with a letter: pods and a Service are named after it"
type RedisProxy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the proxies that are wanted.
	// +required
	Spec RedisProxySpec `json:"spec"`
	// Status is the proxies as last observed.
	// +optional
	Status RedisProxyStatus `json:"status,omitzero"`
}

// RedisProxyList is a list of RedisProxy resources.
//
// +kubebuilder:object:root=true
type RedisProxyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RedisProxy `json:"items"`
}

// Reference names a resource in the same namespace.
type Reference struct {
	// Name is the resource's name.
	// +kubebuilder:validation:MaxLength=40
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="must be the name of a resource: lower-case letters, digits and hyphens, starting with a letter"
	Name string `json:"name"`
}

// RedisProxySpec is the proxies that are wanted.
//
// +kubebuilder:validation:XValidation:rule="has(self.clusterRef) != has(self.external)",message="give either clusterRef or external",fieldPath=".clusterRef"
// +kubebuilder:validation:XValidation:rule="has(self.clusterRef) == has(oldSelf.clusterRef)",message="clusterRef cannot be changed: during the roll, one address would serve two sets of data",fieldPath=".clusterRef"
type RedisProxySpec struct {
	// ClusterRef names the RedisCluster to serve. It cannot be changed.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="clusterRef cannot be changed: during the roll, one address would serve two sets of data"
	// +optional
	ClusterRef Reference `json:"clusterRef,omitzero"`

	// External, in place of clusterRef, is a Redis Cluster that the operator does not run.
	// +optional
	External *ExternalCluster `json:"external,omitempty"`

	// Replicas is the number of proxies. `kubectl scale` and a HorizontalPodAutoscaler set it.
	// +kubebuilder:default=2
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=500
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`

	// Image is the bitspan image to run. If it is empty, the proxies run the operator's, and roll when that changes.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self.matches('^[!-~]*$')",message="must be the name of an image, with no spaces"
	// +optional
	Image string `json:"image,omitempty"`

	// Resources are those of each proxy. Each field has its own default: requests of 100m of CPU and 128Mi, or the
	// limit if one is given, and a memory limit of 1Gi, or the request if that is higher. A memory limit of 0 means none.
	// A proxy keeps itself within its memory limit.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`

	// MaxClients is the most connections that each proxy accepts. If absent, it is 10000.
	// +kubebuilder:validation:Minimum=1
	// +optional
	MaxClients *int32 `json:"maxClients,omitempty"`

	// Timeout is how long a command waits for a silent node, or for a failover. If absent, it is 8s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}(ms|s|m|h))+$') && duration(self) > duration('0s')",message="must be a duration above zero, such as 500ms or 20s"
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`

	// Service is the clients' address.
	// +kubebuilder:default={}
	// +optional
	Service ProxyService `json:"service,omitzero"`

	// TLS, if present, makes clients use TLS. `tls: {}` has the operator issue and renew the certificate, in the
	// Secret `<name>-proxy-tls`, whose ca.crt clients then trust. TLS to the nodes follows the RedisCluster.
	// +optional
	TLS *ProxyTLS `json:"tls,omitempty"`

	// Placement says where pods may run. Within it, they are spread over nodes and zones where possible.
	// +optional
	Placement ClusterPlacement `json:"placement,omitzero"`

	// Pod holds labels, security contexts, further containers and the like for the proxies' pods.
	// +optional
	Pod *PodOptions `json:"pod,omitempty"`
}

// ExternalCluster says how to reach a Redis Cluster that the operator does not run.
//
// +kubebuilder:validation:XValidation:rule="!has(self.username) || has(self.passwordSecretRef)",message="username needs a passwordSecretRef",fieldPath=".passwordSecretRef"
type ExternalCluster struct {
	// Seeds are one or more of its nodes, each as host:port. The proxies find the others.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=260
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^([-A-Za-z0-9._]+|.[0-9A-Fa-f:.]+]):[0-9]{1,5}$')",message="must be host:port"
	// +listType=atomic
	Seeds []string `json:"seeds"`

	// Username is the proxies' own ACL user, which needs all keys, channels and commands. If absent, it is default.
	// Clients log in as themselves.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:XValidation:rule="self.matches('^[!-~]+$') && !self.contains('$(')",message="must be printable ASCII, with no spaces and no $("
	// +optional
	Username string `json:"username,omitempty"`

	// PasswordSecretRef is where that user's password is. The proxies take up a new one without a restart.
	// +optional
	PasswordSecretRef *PasswordRef `json:"passwordSecretRef,omitempty"`

	// TLS, if present, makes the proxies use TLS to the nodes. `tls: {}` trusts the public authorities.
	// +optional
	TLS *ExternalTLS `json:"tls,omitempty"`
}

// ExternalTLS says how proxies use TLS to a cluster that the operator does not run.
type ExternalTLS struct {
	// SecretName names a Secret with the nodes' authority in ca.crt, or the proxies' certificate in tls.crt and
	// tls.key, or both.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",message="must be the name of a Secret: lower-case letters, digits, hyphens and dots"
	// +optional
	SecretName string `json:"secretName,omitempty"`

	// ServerName is the name that every node's certificate must have. If absent, each must have its own host's.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[-A-Za-z0-9._]+$')",message="must be a DNS name"
	// +optional
	ServerName string `json:"serverName,omitempty"`
}

// ProxyService describes the Service in front of the proxies.
//
// +kubebuilder:validation:XValidation:rule="!has(self.loadBalancerSourceRanges) || self.type == 'LoadBalancer'",message="loadBalancerSourceRanges needs type LoadBalancer",fieldPath=".loadBalancerSourceRanges"
type ProxyService struct {
	// Type is ClusterIP, NodePort or LoadBalancer.
	// +kubebuilder:default=ClusterIP
	// +kubebuilder:validation:Enum=ClusterIP;NodePort;LoadBalancer
	// +optional
	Type corev1.ServiceType `json:"type,omitempty"`

	// Port is where clients connect.
	// +kubebuilder:default=6379
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	// +optional
	Port int32 `json:"port,omitempty"`

	// Annotations are put on the Service, as load balancers need.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`

	// LoadBalancerSourceRanges are the networks that a load balancer lets in, such as 10.0.0.0/8.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	// +kubebuilder:validation:items:Format=cidr
	// +listType=atomic
	// +optional
	LoadBalancerSourceRanges []string `json:"loadBalancerSourceRanges,omitempty"`

	// TrafficDistribution, if PreferClose, sends clients to proxies in their own zone where there are any.
	// It needs Kubernetes 1.31, and the other two values need 1.34.
	// +kubebuilder:validation:Enum=PreferClose;PreferSameZone;PreferSameNode
	// +optional
	TrafficDistribution *string `json:"trafficDistribution,omitempty"`
}

// ProxyTLS says how clients use TLS.
//
// +kubebuilder:validation:XValidation:rule="!has(self.requireClientCertificate) || !self.requireClientCertificate || has(self.secretName)",message="requireClientCertificate needs a secretName, whose ca.crt says which certificates to accept",fieldPath=".requireClientCertificate"
type ProxyTLS struct {
	// SecretName names a Secret with tls.crt and tls.key. Proxies take up a renewal without a restart.
	// If absent, the operator issues a certificate for the Service's names.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",message="must be the name of a Secret: lower-case letters, digits, hyphens and dots"
	// +optional
	SecretName string `json:"secretName,omitempty"`

	// RequireClientCertificate admits only clients with a certificate from the ca.crt in that Secret.
	// They still log in.
	// +optional
	RequireClientCertificate bool `json:"requireClientCertificate,omitempty"`
}

// RedisProxyStatus is the proxies as last observed.
type RedisProxyStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions are Available (the cluster is available and a proxy is ready) and Ready (also, every proxy
	// matches the spec and is ready).
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Endpoint is the host and port for clients inside Kubernetes.
	// +optional
	Endpoint string `json:"endpoint,omitempty"`

	// Binding names the Secret with all that a client needs, in the form of servicebinding.io.
	// +optional
	Binding *corev1.LocalObjectReference `json:"binding,omitempty"`

	// Replicas is the number of proxies.
	// +optional
	Replicas int32 `json:"replicas"`

	// ReadyReplicas is the number of them that take clients.
	// +optional
	ReadyReplicas int32 `json:"readyReplicas"`

	// Selector matches their pods.
	// +optional
	Selector string `json:"selector,omitempty"`

	// Policy names the RoutingPolicy that they are given. It is absent under the default policy.
	// +optional
	Policy string `json:"policy,omitempty"`
}
