package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/bitspan/bitspan/internal/serverconf"
	"github.com/bitspan/bitspan/operator/agent"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// agentCommand's flags are written into pod templates. A cluster keeps its agent when the operator is
// upgraded, so a newer operator must be able to call an older agent.
type agentCommand struct {
	Install installCommand `cmd:"" help:"Copy this program into a volume, for a container of another image."`
	Node    nodeCommand    `cmd:"" name:"run" help:"Run the image's Redis or Valkey server."`
}

type installCommand struct {
	Path string `arg:"" env:"-" help:"Where to put the copy."`
}

// Run copies the running program.
func (c *installCommand) Run() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	source, err := os.Open(self)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(c.Path, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

type nodeCommand struct {
	Cluster   string        `required:"" help:"The DNS name that lists the cluster's pods."`
	Shard     int           `required:"" help:"The number of this pod's shard."`
	Pod       string        `required:"" help:"This pod's name."`
	IP        string        `required:"" help:"This pod's address."`
	Settings  string        `required:"" help:"The operator's settings file."`
	DataDir   string        `required:"" help:"Where the server keeps its data."`
	RunDir    string        `required:"" help:"A private directory for sockets and keys."`
	MaxMemory int64         `help:"maxmemory in bytes, unless the settings have one."`
	Handover  time.Duration `default:"30s" help:"How long a stopping primary waits for a replica to take over."`
}

// Run runs the server until it ends or a signal stops it.
func (c *nodeCommand) Run() error {
	server, err := agent.FindServer()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	defaults, err := serverconf.Defaults(ctx, server)
	if err != nil {
		return err
	}
	return agent.Run(ctx, agent.Config{
		Cluster: c.Cluster, Shard: c.Shard, Pod: c.Pod, IP: c.IP,
		Port: v1alpha1.NodePort, BusPort: v1alpha1.NodeBusPort, AgentPort: v1alpha1.NodeAgentPort, TransferPort: v1alpha1.NodeTransferPort,
		Server: server, Modules: agent.FindModules(agent.ModuleDir), Defaults: defaults,
		SettingsFile: c.Settings, DataDir: c.DataDir, RunDir: c.RunDir,
		MaxMemory: c.MaxMemory, HandoverTime: c.Handover,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)),
	})
}
