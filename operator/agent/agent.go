// Package agent runs one Redis or Valkey server as the first process of its container. It holds the server's
// start while that could erase a replica, applies the operator's settings, serves probes, and hands the
// primary's role over before it stops. It never calls Kubernetes or the operator, so all that works without them.
package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/operator/node"
)

const (
	// agentUser logs in over the Unix socket, with a password that no rotation touches.
	agentUser = "bitspan-agent"
	// checkInterval is how often the agent looks at what it waits for, and idleInterval how often at its settings.
	checkInterval = 250 * time.Millisecond
	idleInterval  = time.Second
	probeTimeout  = 5 * time.Second
)

// Config places one agent.
type Config struct {
	// Cluster is the DNS name that lists every pod of the cluster.
	Cluster, Pod, IP         string
	Shard                    int
	Port, BusPort, AgentPort int
	// Listen is the one address to listen on. If it is empty, the agent and the server listen on all.
	Listen string
	// Server is the server's program, and Modules are the files that it loads.
	Server  string
	Modules []string
	// DataDir is the volume. RunDir is private, and holds keys and passwords.
	DataDir, RunDir string
	SettingsFile    string
	// MaxMemory applies unless the settings have one. It is in bytes, and 0 for none.
	MaxMemory int64
	// HandoverTime bounds the wait for a replica to take over.
	HandoverTime time.Duration
	Logger       *slog.Logger
}

type agent struct {
	Config
	password string
	local    *redis.Client

	// These belong to the goroutine of Run.
	inForce *setup
	network node.Network
	// logDroppedAt is when AOF was turned off, until a snapshot has replaced its files.
	logDroppedAt time.Time

	mu      sync.Mutex
	report  node.Report
	started bool
}

// Run starts the server once that is safe, and returns when it has ended. Cancelling ctx stops it in order.
func Run(ctx context.Context, config Config) error {
	a := &agent{Config: config, password: rand.Text(), report: node.Report{Cluster: config.Cluster, Pod: config.Pod, Shard: config.Shard}}
	a.local = node.NewClient(redis.Options{Network: "unix", Addr: a.runFile("server.sock"), Username: agentUser, Password: a.password})
	defer func() { _ = a.local.Close() }()

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(a.Listen, strconv.Itoa(a.AgentPort)))
	if err != nil {
		return err
	}
	probes := &http.Server{Handler: a.handler(), ReadHeaderTimeout: probeTimeout}
	go func() { _ = probes.Serve(listener) }()
	defer func() { _ = probes.Close() }()
	defer context.AfterFunc(ctx, a.announceStop)()

	if err := a.awaitGate(ctx); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	server, err := a.startServer(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	return a.supervise(ctx, server)
}

func (a *agent) startServer(ctx context.Context) (*exec.Cmd, error) {
	if err := a.writeStartFiles(ctx); err != nil {
		return nil, err
	}
	server := exec.CommandContext(ctx, a.Server, a.runFile("redis.conf"))
	server.Stdout, server.Stderr = os.Stdout, os.Stderr
	if err := server.Start(); err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.started, a.report.Gate = true, ""
	return server, nil
}

// supervise ends with the server, so that Kubernetes counts a crash and restarts the container.
func (a *agent) supervise(ctx context.Context, server *exec.Cmd) error {
	alive, died := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() { died(server.Wait()) }()

	var upkeep upkeep
	for ctx.Err() == nil {
		select {
		case <-alive.Done():
			return fmt.Errorf("the server ended: %s", server.ProcessState)
		case <-ctx.Done():
		case <-time.After(upkeep.interval()):
			upkeep.run(ctx, a)
		}
	}

	a.handOver(alive)
	// A server refuses to stop while it writes its first log, as after a full sync, and does not try again.
	for running := true; running; running = pause(alive, idleInterval) {
		if err := server.Process.Signal(syscall.SIGTERM); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}
	if !server.ProcessState.Success() {
		return fmt.Errorf("the server ended: %s", server.ProcessState)
	}
	return a.markComplete()
}

func (a *agent) announceStop() { a.update(func(r *node.Report) { r.Stopping = true }) }

func (a *agent) update(change func(*node.Report)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.report)
}

func (a *agent) runFile(name string) string  { return filepath.Join(a.RunDir, name) }
func (a *agent) dataFile(name string) string { return filepath.Join(a.DataDir, name) }

// pause reports whether the context is still live after the wait.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
