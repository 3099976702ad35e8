package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/bitspan/bitspan/internal/localcluster"
	"github.com/bitspan/bitspan/proxy"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// maxDevNodes keeps a mistyped number from filling the machine with servers.
const maxDevNodes = 64

type devCommand struct {
	Shards   int    `group:"The cluster:" default:"3" help:"The number of primaries."`
	Replicas int    `group:"The cluster:" default:"1" help:"The number of replicas for each primary."`
	Server   string `group:"The cluster:" placeholder:"PROGRAM" help:"Redis 7.0+ or Valkey. The default is redis-server or valkey-server on PATH."`

	serveFlags `group:"Serving:"`
}

func (c *devCommand) Run(ctx context.Context, logger *slog.Logger) error {
	if c.Shards < 1 || c.Replicas < 0 || c.Replicas >= maxDevNodes/c.Shards {
		return fmt.Errorf("--shards must be 1 or more and --replicas 0 or more, for at most %d nodes in all", maxDevNodes)
	}
	ctx, restore := signal.NotifyContext(ctx, syscall.SIGHUP) // its terminal has closed
	defer restore()
	var err error
	if c.Server, err = findServer(c.Server); err != nil {
		return err
	}
	config, err := c.config(logger)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "bitspan-dev-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	fmt.Printf("Starting %d nodes of %s\n", c.Shards*(1+c.Replicas), c.Server)
	local, err := localcluster.Start(ctx, localcluster.Options{
		Server: c.Server, Dir: dir, Shards: c.Shards, Replicas: c.Replicas,
		// A killed primary is then replaced before its commands time out.
		Config: []string{"cluster-node-timeout 3000"},
	})
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return fmt.Errorf("cannot start a cluster, which needs Redis 7.0+ or Valkey: %w", err)
	}
	defer local.Stop()

	config.Seeds = local.Addrs()
	config.Nodes = link.Config{Timeout: link.DefaultTimeout, Credentials: func() (string, string) { return "", "" }}
	front, err := proxy.New(config)
	if err != nil {
		return err
	}
	var greeting sync.WaitGroup
	defer greeting.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	greeting.Go(func() {
		select {
		case <-front.Ready():
			c.greet(config.Listener.Addr(), local, dir)
		case <-ctx.Done():
		}
	})
	return front.Run(ctx)
}

func findServer(given string) (string, error) {
	if given != "" {
		path, err := exec.LookPath(given)
		if err != nil {
			return "", fmt.Errorf("%w; give --server the name or path of a redis-server or valkey-server", err)
		}
		return path, nil
	}
	for _, name := range []string{"redis-server", "valkey-server"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("neither redis-server nor valkey-server is on PATH; install one, name it with --server, or use `make run`, which installs one")
}

func (c *devCommand) greet(listening net.Addr, local *localcluster.Cluster, dir string) {
	fmt.Println()
	for i, node := range local.Nodes {
		role := "replica"
		if i < c.Shards {
			role = "primary"
		}
		fmt.Printf("  shard %d  %s  %s  pid %d\n", i%c.Shards, role, node.Addr(), node.PID())
	}
	host, port, _ := net.SplitHostPort(listening.String())
	fmt.Printf(`
bitspan is ready on %s. In another terminal, try:

  %s -h %s -p %s
  SETBIT active:2026-10-20 42 1
  SETBIT active:2026-10-21 42 1
  BITOP AND retained active:2026-10-20 active:2026-10-21
  BITCOUNT retained
  BITSPAN.EXPLAIN BITOP AND retained active:2026-10-20 active:2026-10-21

The nodes keep their data in memory, and their files and logs in %s.
Ctrl-C stops everything and deletes both.
`, listening, findClient(c.Server), host, port, dir)
}

// findClient names a command-line client, which may be only beside a server that is not on PATH.
func findClient(server string) string {
	beside := filepath.Dir(server)
	for _, name := range []string{"redis-cli", "valkey-cli", filepath.Join(beside, "redis-cli"), filepath.Join(beside, "valkey-cli")} {
		if _, err := exec.LookPath(name); err == nil {
			return name
		}
	}
	return "redis-cli"
}
