// Package backup is the operator's side of backups: it has the agents of one cluster snapshot every shard at
// the same instant. It knows nothing of Kubernetes, and never calls an object store itself.
package backup

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/step"
)

const (
	// callTimeout bounds the calls that move no data.
	callTimeout = time.Minute
	// pingInterval is how soon an agent that has gone silent is noticed.
	pingInterval = 10 * time.Second
)

// The kinds of failure that a caller acts on. Any other may pass by itself.
var (
	// ErrNotYet is a cluster or an agent that is not ready. Nothing was begun.
	ErrNotYet = errors.New("not ready")
	// ErrRefused is a store's refusal, as of a wrong credential.
	ErrRefused = errors.New("refused")
	// ErrNotWhole is a folder whose backup is missing, unfinished or damaged.
	ErrNotWhole = errors.New("not whole")

	errBehind = errors.New("behind")
)

// failure has an agent's words, and is one of the kinds above, or none.
type failure struct {
	kind    error
	message string
}

func (f failure) Error() string { return f.message }
func (f failure) Unwrap() error { return f.kind }

func notYet(format string, args ...any) error {
	return failure{ErrNotYet, fmt.Sprintf(format, args...)}
}

func explain(pod *step.Pod, err error) error {
	if err == nil {
		return nil
	}
	reply := status.Convert(err)
	return failure{map[codes.Code]error{
		codes.Unavailable: ErrNotYet, codes.PermissionDenied: ErrRefused, codes.NotFound: ErrNotWhole, codes.DataLoss: ErrNotWhole,
		codes.FailedPrecondition: errBehind,
	}[reply.Code()], pod.Name + ": " + reply.Message()}
}

// Agents is the way to one cluster's agents.
type Agents struct {
	// Addr returns the address of the gRPC API at an IP.
	Addr func(ip string) string
	TLS  *tls.Config
}

func (a Agents) connect(pod *step.Pod) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+a.Addr(pod.IP), grpc.WithTransportCredentials(credentials.NewTLS(a.TLS)), grpc.WithNoProxy(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: 2 * pingInterval}))
}

func call[Request, Reply any](ctx context.Context, a Agents, pod *step.Pod, request Request,
	method func(agentapi.AgentClient, context.Context, Request, ...grpc.CallOption) (*Reply, error),
) (*Reply, error) {
	conn, err := a.connect(pod)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := method(agentapi.NewAgentClient(conn), ctx, request)
	return reply, explain(pod, err)
}

// ReadManifest has the pod's agent read the manifest of a whole backup.
func (a Agents) ReadManifest(ctx context.Context, pod *step.Pod, folder *agentapi.Folder) (*agentapi.Manifest, error) {
	return call(ctx, a, pod, folder, agentapi.AgentClient.ReadManifest)
}

// WriteManifest has the pod's agent make a backup whole.
func (a Agents) WriteManifest(ctx context.Context, pod *step.Pod, folder *agentapi.Folder, manifest *agentapi.Manifest) error {
	_, err := call(ctx, a, pod, &agentapi.WriteManifestRequest{Folder: folder, Manifest: manifest}, agentapi.AgentClient.WriteManifest)
	return err
}

// Remove has the pod's agent delete a backup.
func (a Agents) Remove(ctx context.Context, pod *step.Pod, folder *agentapi.Folder) error {
	_, err := call(ctx, a, pod, folder, agentapi.AgentClient.Remove)
	return err
}

// Restore has the pod's agent fill its volume from the file, and says how far that has come.
func (a Agents) Restore(ctx context.Context, pod *step.Pod, folder *agentapi.Folder, file *agentapi.File) (*agentapi.RestoreState, error) {
	return call(ctx, a, pod, &agentapi.RestoreRequest{Folder: folder, File: file}, agentapi.AgentClient.Restore)
}
