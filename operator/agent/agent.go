// Package agent runs one Redis or Valkey server as the first process of its container. It holds the server's
// start while that could erase a replica or its files are damaged, keeps the operator's settings in force, serves
// probes, metrics and backups, and hands the primary's role over before it stops. It never calls Kubernetes or the
// operator, so all but backups works without them.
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
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/operator/backup/transfer"
	"github.com/bitspan/bitspan/operator/node"
)

const (
	// agentUser logs in over the Unix socket, with a password that no rotation touches.
	agentUser = "bitspan-agent"
	// checkInterval is how often the agent looks at what it waits for, and idleInterval how often at its settings.
	checkInterval = 250 * time.Millisecond
	idleInterval  = time.Second
	probeTimeout  = 5 * time.Second
	// maxStarts allows for a server that refuses its table, then the spare, and then its data.
	maxStarts  = 4
	maxNotices = 16
)

// The reasons of notices.
const (
	noticeRestored  = "SettingRestored"
	noticeRecovered = "IdentityRecovered"
	noticeSetAside  = "FilesSetAside"
	noticeRewritten = "FileRewritten"
	noticeLogShort  = "LogShort"
)

// Config places one agent.
type Config struct {
	// Cluster is the DNS name that lists every pod of the cluster.
	Cluster, Pod, IP                       string
	Shard                                  int
	Port, BusPort, AgentPort, TransferPort int
	// Listen is the one address to listen on. If it is empty, the agent and the server listen on all.
	Listen string
	// Server is the server's program, and Modules are the files that it loads.
	Server  string
	Modules []string
	// Defaults are the first lines of its redis.conf.
	Defaults string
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
	window   restoreWindow

	// These belong to the goroutine of Run.
	inForce *setup
	// owned holds the settings that are the operator's own.
	owned   map[string]string
	network node.Network
	record  record
	// refused is the file that the server would not start with.
	refused string
	// logDroppedAt is when AOF was turned off, until a snapshot has replaced its files.
	logDroppedAt time.Time

	mu      sync.Mutex
	report  node.Report
	started bool
}

// Run starts the server once that is safe, and returns when it has ended. Cancelling ctx stops it in order.
func Run(ctx context.Context, config Config) error {
	a := &agent{Config: config, password: rand.Text(), report: node.Report{Cluster: config.Cluster, Pod: config.Pod, Shard: config.Shard, Calls: transfer.Calls()}}
	a.local = node.NewClient(redis.Options{Network: "unix", Addr: a.runFile("server.sock"), Username: agentUser, Password: a.password})
	defer func() { _ = a.local.Close() }()

	if err := a.openRestoreWindow(); err != nil {
		return err
	}
	found, err := a.inspect()
	if err != nil {
		return err
	}
	a.showGate(found.Start, looking)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(a.Listen, strconv.Itoa(a.AgentPort)))
	if err != nil {
		return err
	}
	probes := &http.Server{Handler: a.handler(), ReadHeaderTimeout: probeTimeout}
	go func() { _ = probes.Serve(listener) }()
	defer func() { _ = probes.Close() }()
	defer context.AfterFunc(ctx, a.announceStop)()
	stopTransfers, err := a.serveTransfers(ctx)
	if err != nil {
		return err
	}
	defer stopTransfers()
	if err := a.awaitRestore(ctx); err != nil || ctx.Err() != nil {
		return err
	}

	for range maxStarts {
		if err := a.awaitGate(ctx); err != nil {
			if ctx.Err() != nil {
				return nil // it was stopped before its server had started
			}
			return err
		}
		err = a.runServer(ctx)
		if a.refused == "" || ctx.Err() != nil {
			break
		}
		a.Logger.Warn("the server refuses a file", "file", a.refused)
	}
	return err
}

// runServer ends with the server, so that Kubernetes counts a crash and restarts the container.
// If a file was the cause, it names that in a.refused.
func (a *agent) runServer(ctx context.Context) error {
	if err := a.writeStartFiles(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	var output outputTail
	server := exec.CommandContext(context.WithoutCancel(ctx), a.Server, a.runFile("redis.conf"))
	// A child of a server that was killed still holds its output open.
	server.Stdout, server.Stderr, server.WaitDelay = &output, &output, checkInterval
	if err := server.Start(); err != nil {
		return err
	}
	a.setStarted(true)
	defer a.setStarted(false)
	alive, died := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() { died(server.Wait()) }()

	upkeep := newUpkeep()
	for ctx.Err() == nil {
		select {
		case <-alive.Done():
			if !upkeep.loaded {
				a.refused = a.refusedFile(output.text)
			}
			return fmt.Errorf("the server ended: %s", server.ProcessState)
		case <-ctx.Done():
		case <-time.After(upkeep.interval()):
			upkeep.run(ctx, a)
		}
	}
	return a.stopServer(alive, server, upkeep)
}

func (a *agent) stopServer(alive context.Context, server *exec.Cmd, upkeep *upkeep) error {
	a.handOver(alive)
	// A client may have turned the log off since the last look.
	if upkeep.loaded && a.local.DBSize(alive).Err() == nil {
		if err := upkeep.repair(alive, a); err != nil {
			a.Logger.Error("cannot look after the server", "error", err)
		}
	}
	// A server refuses to stop while it writes its first log, as after a full sync, and does not try again.
	for running := true; running; running = pause(alive, idleInterval) {
		if err := server.Process.Signal(syscall.SIGTERM); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}
	switch {
	case !server.ProcessState.Success():
		return fmt.Errorf("the server ended: %s", server.ProcessState)
	case !upkeep.loaded:
		return nil
	}
	return errors.Join(a.sealRecord(), a.markComplete())
}

func (a *agent) setStarted(started bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.started, a.report.Gate, a.report.Fault = started, "", nil
}

func (a *agent) id() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.report.ID
}

// notify tells a person, through the log and through the operator's events.
func (a *agent) notify(reason, format string, args ...any) {
	notice := node.Notice{At: time.Now(), Reason: reason, Message: fmt.Sprintf(format, args...)}
	a.Logger.Warn(notice.Message)
	a.update(func(r *node.Report) {
		r.Notices = slices.Concat(r.Notices[max(0, len(r.Notices)+1-maxNotices):], []node.Notice{notice})
	})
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
