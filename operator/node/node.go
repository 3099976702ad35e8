// Package node reads and commands the servers of one cluster, for the operator and for the agents.
// It decides nothing, and knows nothing of Kubernetes.
package node

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/bitspan/bitspan/operator/step"
)

// The operator's own ACL users.
const (
	OperatorUser    = "bitspan-operator"
	ReplicationUser = "bitspan-replication"
)

const (
	// dialTimeout is short, because the addresses of dead pods often answer nothing at all.
	dialTimeout    = time.Second
	commandTimeout = 5 * time.Second
	pollInterval   = 25 * time.Millisecond
	// poolSize is the most connections that a client opens.
	poolSize = 16
)

// Settings is what the operator tells every agent, through one file of a mounted Secret.
type Settings struct {
	// Config holds the redis.conf settings that users may change.
	Config map[string]string
	Users  []User
	// Replicas is the most that a shard has, unless Surplus lists the shard with more that are still to go.
	Replicas int
	Surplus  map[int]int `json:",omitempty"`
	// OperatorPassword and ReplicationPassword are the ones to log in with. Users may accept others too.
	OperatorPassword, ReplicationPassword []byte
	TLS                                   *Certificate `json:",omitempty"`
	// TransferTLS is for the agent's gRPC API. Its authority is that of the callers to admit.
	TransferTLS *Certificate `json:",omitempty"`
	// While Restoring is set, a node with a blank volume waits to be filled. It then starts with what it was
	// filled with if that is of the backup at the URL in Restored, and else empty.
	Restoring bool   `json:",omitempty"`
	Restored  string `json:",omitempty"`
}

// Revision names the settings in a file. They include long random passwords, so it reveals nothing.
func Revision(file []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(file)) }

// User is one ACL user.
type User struct {
	Name, Rules string
	// Hashes holds the SHA-256 of each password that it accepts, in hex.
	Hashes []string
}

// BarePassword is a password without the line end or byte order mark of the file that it may have come from.
// Some clients strip those and others do not, so the nodes accept both forms.
func BarePassword(password []byte) []byte {
	return bytes.TrimRight(bytes.TrimPrefix(password, []byte("\ufeff")), "\r\n")
}

// Certificate is the nodes' identity and the authorities that they trust, in PEM.
type Certificate struct {
	CA, Cert, Key []byte
}

// Report is what an agent tells anyone who asks. It holds no secret.
type Report struct {
	// Cluster tells a peer from a stranger at an old address.
	Cluster, Pod string
	Shard        int
	ID           string
	// Gate says why the server's start is held, if the node owned slots or cannot use its volume.
	Gate     string `json:",omitempty"`
	Stopping bool   `json:",omitempty"`
	// EmptiedAt is when the server was started with slots whose data no file and no replica had.
	EmptiedAt time.Time `json:",omitzero"`
	// Saves is set when the server keeps its data in files.
	Saves bool
	// Revision names the Settings that the fields below describe.
	Revision string
	// NeedRestart lists the settings that the server cannot take while it runs.
	NeedRestart []string `json:",omitempty"`
	// Rejected says which settings and users the server refuses, and why.
	Rejected []string `json:",omitempty"`

	// Copy, Log, Damaged and Fault are as in step.Pod.
	Log     step.AOF    `json:",omitzero"`
	Copy    step.Copy   `json:",omitzero"`
	Damaged bool        `json:",omitempty"`
	Fault   *step.Fault `json:",omitempty"`
	Volume  Volume      `json:",omitzero"`
	// Calls lists those of its gRPC API, which an older agent lacks.
	Calls []string `json:",omitempty"`
	// AwaitsRestore is set while its volume is blank, and it waits to be filled.
	AwaitsRestore bool `json:",omitempty"`
	// Notices are the latest things that the agent did by itself, and that a person should know. The oldest is first.
	Notices []Notice `json:",omitempty"`
}

// Transfers reports whether the agent can back up and restore.
func (r *Report) Transfers() bool {
	return slices.Contains(r.Calls, "Backup") && slices.Contains(r.Calls, "Restore")
}

// Notice is one thing that an agent did. Its reason and message are those of an event.
type Notice struct {
	At              time.Time
	Reason, Message string
}

const (
	// NearlyFullPercent is how much of a volume may be used before that is reported.
	NearlyFullPercent = 85
	// leastRoom is what a server needs to start, and to save its table.
	leastRoom = 1 << 20
)

// Volume holds the bytes that are used on a node's volume, and those that it can still write. Both are 0 if unknown.
type Volume struct{ Used, Free int64 }

// Percent is how much is used, as df counts it.
func (v Volume) Percent() int64 { return v.Used * 100 / max(1, v.Used+v.Free) }

// Full reports whether the volume has no room to speak of.
func (v Volume) Full() bool { return v.Used > 0 && v.Free < leastRoom }

// Network is the way to one cluster's nodes.
type Network struct {
	// Cluster is the DNS name of the nodes, which is also the name in their certificate.
	Cluster   string
	AgentPort int
	// Addr returns the address of the server at an IP.
	Addr     func(ip string) string
	Password string
	TLS      *tls.Config
}

// NewNetwork logs in to nodes as the operator, as the settings say.
func NewNetwork(cluster string, port, agentPort int, settings Settings) (Network, error) {
	n := Network{
		Cluster:   cluster,
		AgentPort: agentPort,
		Addr:      func(ip string) string { return net.JoinHostPort(ip, strconv.Itoa(port)) },
		Password:  string(settings.OperatorPassword),
	}
	if settings.TLS != nil {
		n.TLS = &tls.Config{MinVersion: tls.VersionTLS12, ServerName: cluster, RootCAs: x509.NewCertPool()}
		if !n.TLS.RootCAs.AppendCertsFromPEM(settings.TLS.CA) {
			return Network{}, errors.New("the nodes' ca.crt holds no certificate")
		}
	}
	return n, nil
}

// Connect returns a client of the server at an IP. The caller closes it.
func (n Network) Connect(ip string) *redis.Client { return n.connectTo(ip, 0) }

// connectTo is Connect for one of Valkey's numbered databases.
func (n Network) connectTo(ip string, database int) *redis.Client {
	return NewClient(redis.Options{Addr: n.Addr(ip), Username: OperatorUser, Password: n.Password, TLSConfig: n.TLS, DB: database})
}

// NewClient returns a client that fails fast and never sends a command twice.
func NewClient(options redis.Options) *redis.Client {
	options.MaxRetries = -1
	options.DialerRetries = 1
	options.PoolSize = poolSize
	options.PipelinePoolSize = -1 // or pipelines would dial and log in apart from other commands
	options.DialTimeout = dialTimeout
	options.ReadTimeout = commandTimeout
	options.ContextTimeoutEnabled = true
	options.DisableIdentity = true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return redis.NewClient(&options)
}
