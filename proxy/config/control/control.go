// Package control is the proxy's side of the operator's API. Snapshots reach it
// by gRPC and from a mounted file, and the one with the highest serial is in
// force. It never calls Kubernetes.
package control

import (
	"fmt"
	"log/slog"
	"strconv"
	"sync"

	"sigs.k8s.io/yaml"

	"github.com/bitspan/bitspan/internal/controlapi"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

// Receiver passes on each snapshot that is newer than the last. It is safe for
// concurrent use.
type Receiver struct {
	host   string
	apply  func(replicas.Snapshot)
	logger *slog.Logger

	// mu is held across apply, so that snapshots take effect in serial order.
	mu     sync.Mutex
	serial uint64
}

// NewReceiver returns the Receiver of a proxy on the Kubernetes node named host.
func NewReceiver(host string, apply func(replicas.Snapshot), logger *slog.Logger) *Receiver {
	return &Receiver{host: host, apply: apply, logger: logger}
}

// offer changes nothing if it fails.
func (r *Receiver) offer(snapshot *controlapi.Snapshot) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if snapshot.GetSerial() <= r.serial {
		return nil
	}
	next := replicas.Snapshot{Zones: replicas.Zones{Proxy: snapshot.GetHostZones()[r.host], Nodes: snapshot.GetNodeZones()}}
	if p := snapshot.GetPolicy(); p != nil {
		compiled, err := compile(p.GetSpec())
		if err != nil {
			return fmt.Errorf("policy %q: %w", p.GetName(), err)
		}
		next.Policy, next.Name, next.Version = compiled, p.GetName(), strconv.FormatInt(p.GetGeneration(), 10)
	}
	r.apply(next)
	r.serial = snapshot.GetSerial()
	return nil
}

// compile is strict: a proxy must not claim to hold a setting that it does not know.
func compile(text string) (*policy.Policy, error) {
	var spec policy.Spec
	if err := yaml.UnmarshalStrict([]byte(text), &spec); err != nil {
		return nil, err
	}
	return policy.Compile(spec)
}

func (r *Receiver) status() *controlapi.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &controlapi.Status{Serial: r.serial}
}
