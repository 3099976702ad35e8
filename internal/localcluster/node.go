package localcluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Node is one server process. It keeps its ports and its folder across restarts.
// Only one goroutine at a time may start or stop it.
type Node struct {
	// ID is its ID in the cluster; a standalone server has none.
	ID string
	// Dir holds its configuration, log and data.
	Dir string

	options   Options
	clustered bool
	host      string
	port, bus Port
	process   *Process
	frozen    bool
	client    *redis.Client
}

// StartStandalone starts one server without cluster mode.
func StartStandalone(ctx context.Context, options Options) (*Node, error) {
	return startNode(ctx, options, false)
}

func startNode(ctx context.Context, options Options, clustered bool) (_ *Node, err error) {
	n := &Node{options: options, clustered: clustered, host: loopback}
	defer func() {
		if err != nil {
			n.Stop()
		}
	}()
	if err := n.reservePorts(); err != nil {
		return nil, err
	}
	if n.Dir, err = os.MkdirTemp(options.Dir, fmt.Sprintf("node-%d-", n.Port())); err != nil {
		return nil, err
	}
	return n, n.Restart(ctx)
}

func (n *Node) reservePorts() (err error) {
	if n.port, err = ReservePort(); err == nil && n.clustered {
		n.bus, err = ReservePort()
	}
	return err
}

// Addr is the host:port that clients connect to.
func (n *Node) Addr() string { return net.JoinHostPort(n.host, strconv.Itoa(n.Port())) }

// Port is the port that clients connect to.
func (n *Node) Port() int { return n.port.Number }

// PID is the ID of its current process.
func (n *Node) PID() int { return n.process.PID() }

// Client talks to this node alone, as the default user, and never retries.
func (n *Node) Client() *redis.Client { return n.client }

// Up reports whether the node is running and not frozen.
func (n *Node) Up() bool { return !n.frozen && !n.process.Exited() }

// Log is all that the server has logged.
func (n *Node) Log() string {
	log, err := os.ReadFile(n.logPath())
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func (n *Node) logPath() string { return filepath.Join(n.Dir, "server.log") }

// Freeze stops the process with SIGSTOP. Its sockets stay open.
func (n *Node) Freeze() {
	n.frozen = true
	n.process.Signal(syscall.SIGSTOP)
}

// Thaw undoes Freeze.
func (n *Node) Thaw() {
	n.frozen = false
	n.process.Signal(syscall.SIGCONT)
}

// Kill ends the process with SIGKILL.
func (n *Node) Kill() {
	if n.process != nil {
		n.process.Kill()
	}
	n.frozen = false
}

// Stop kills the node for good, and deletes its folder.
func (n *Node) Stop() {
	n.Kill()
	if n.client != nil {
		_ = n.client.Close()
	}
	n.port.Release()
	n.bus.Release()
	_ = os.RemoveAll(n.Dir)
}

// RestartOnHost restarts the node on another loopback address, such as 127.0.0.2.
func (n *Node) RestartOnHost(ctx context.Context, host string) error {
	n.host = host
	return n.Restart(ctx)
}

// Restart kills the node if it runs, starts it, and waits until it answers. It
// keeps its ID, but only the data that it has saved.
func (n *Node) Restart(ctx context.Context) error {
	n.Kill()
	if err := n.spawn(); err != nil {
		return err
	}
	if n.client == nil || n.client.Options().Addr != n.Addr() {
		n.connect()
	}
	err := await(ctx, func() error {
		if n.process.Exited() {
			return backoff.Permanent(fmt.Errorf("%s ended: %s", n.options.Server, strings.TrimSpace(n.Log())))
		}
		// go-redis would log each refused connection.
		if CheckUnused(n.Addr()) == nil {
			return errors.New("it does not listen")
		}
		return n.client.Ping(ctx).Err()
	})
	if err == nil && n.clustered {
		n.ID, err = n.client.ClusterMyID(ctx).Result()
	}
	if err != nil {
		return fmt.Errorf("start a server on %s: %w", n.Addr(), err)
	}
	return nil
}

func (n *Node) spawn() error {
	const configName = "server.conf"
	if err := os.WriteFile(filepath.Join(n.Dir, configName), []byte(n.config()), 0o600); err != nil {
		return err
	}
	log, err := os.OpenFile(n.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	server, err := filepath.Abs(n.options.Server)
	if err != nil {
		return err
	}
	cmd := exec.Command(server, configName)
	cmd.Dir, cmd.Stdout, cmd.Stderr = n.Dir, log, log
	process, err := Spawn(cmd)
	if err == nil {
		n.process = process
	}
	return err
}

func (n *Node) config() string {
	var b strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	line("bind %s\nbind-source-addr %[1]s\nprotected-mode no", n.host)
	line("save \"\"\nrepl-diskless-sync-delay 0")
	if t := n.options.TLS; t != nil {
		line("port 0\ntls-port %d\ntls-auth-clients no\ntls-replication yes\ntls-cluster yes", n.Port())
		line("tls-ca-cert-file %q\ntls-cert-file %q\ntls-key-file %q", t.CAFile, t.CertFile, t.KeyFile)
	} else {
		line("port %d", n.Port())
	}
	if n.options.Password != "" {
		line("requirepass %q\nmasterauth %[1]q", n.options.Password)
	}
	if n.clustered {
		line("cluster-enabled yes\ncluster-port %d\ncluster-announce-ip %s", n.bus.Number, n.host)
		line("cluster-allow-replica-migration no\ncluster-require-full-coverage no")
	}
	line("%s", strings.Join(n.options.Config, "\n"))
	return b.String()
}

func (n *Node) connect() {
	if n.client != nil {
		_ = n.client.Close()
	}
	var tlsConfig *tls.Config
	if n.options.TLS != nil {
		tlsConfig = n.options.TLS.Client
	}
	n.client = redis.NewClient(&redis.Options{
		Addr:                     n.Addr(),
		Password:                 n.options.Password,
		TLSConfig:                tlsConfig,
		Protocol:                 2,
		MaxRetries:               -1,
		DialerRetries:            1,
		ReadTimeout:              time.Minute,
		ContextTimeoutEnabled:    true,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
}
