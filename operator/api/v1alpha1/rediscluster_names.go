package v1alpha1

import "strconv"

// Labels on a RedisCluster's objects, and on the pods that log in to it.
const (
	// LabelCluster holds the RedisCluster's name, on its nodes' pods and on everything else made for it.
	LabelCluster = "bitspan.dev/cluster"
	// LabelShard holds the shard's number.
	LabelShard = "bitspan.dev/shard"
	// LabelClientOf holds a RedisCluster's name on pods that mount its NodesSecretName. The operator annotates
	// them when that Secret changes, which makes the kubelet refresh the mount at once.
	LabelClientOf = "bitspan.dev/client-of"
)

// Ports of a node's pod.
const (
	NodePort      = 6379
	NodeBusPort   = 16379
	NodeAgentPort = 9122
	// NodeTransferPort is that of the agent's gRPC API, for backups and restores.
	NodeTransferPort = 9123
)

// MaxShards is the most that spec.shards allows.
const MaxShards = 128

// ProxyUser is the ACL user that proxies log in as.
const ProxyUser = "bitspan-proxy"

// Keys in a RedisCluster's Secrets.
const (
	// AuthPasswordKey, in AuthSecretName, is the password of the user default.
	AuthPasswordKey = "password"
	// ProxyPasswordKey, in NodesSecretName, is a password of ProxyUser that every node accepts.
	ProxyPasswordKey = "proxy-password"
	// ClientPasswordKey, in NodesSecretName, is a password of the user default that every node accepts.
	ClientPasswordKey = "client-password"
	// NodesSettingsKey, in NodesSecretName, is the file that the agents mount.
	NodesSettingsKey = "settings.json"
	// NodesCAKey, in NodesSecretName, holds the authorities that the nodes' certificate may come from.
	NodesCAKey = "ca.crt"
)

// NodesServiceName names the headless Service that lists every node, ready or not.
func (c *RedisCluster) NodesServiceName() string { return c.Name + "-nodes" }

// NodesHost is that Service's DNS name, and the name in the nodes' certificate.
func (c *RedisCluster) NodesHost() string { return c.NodesServiceName() + "." + c.Namespace + ".svc" }

// ShardName names a shard's StatefulSet and PodDisruptionBudget.
func (c *RedisCluster) ShardName(shard int) string { return c.Name + "-shard-" + strconv.Itoa(shard) }

// AuthSecretName names the Secret with the clients' password. It outlives the resource.
func (c *RedisCluster) AuthSecretName() string { return c.Name + "-auth" }

// SystemSecretName names the Secret with the passwords wanted for the operator's own users.
// It outlives the resource.
func (c *RedisCluster) SystemSecretName() string { return c.Name + "-system" }

// NodesSecretName names the Secret with what is in force now. Only the operator writes it.
func (c *RedisCluster) NodesSecretName() string { return c.Name + "-nodes" }
