// Package proxy puts the parts of the proxy together and runs them.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/command/connection"
	"github.com/bitspan/bitspan/proxy/config/policyfile"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/metrics/admin"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
	"github.com/bitspan/bitspan/proxy/session"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

// Config is how a proxy is set up.
type Config struct {
	// Listener takes clients, with TLS unless that is nil. Admin may be nil. Run closes both.
	Listener, Admin net.Listener
	TLS             *tls.Config
	Pprof           bool

	Seeds      []string
	Nodes      link.Config
	PolicyFile string
	Zones      replicas.Zones

	Memory     int64
	MaxClients int
	// Loops is the number of event loops. GOMAXPROCS should be higher, so that handlers never wait for one.
	Loops int
	// Drain is the time over which clients are closed when the proxy stops.
	Drain time.Duration

	Version string
	Logger  *slog.Logger
}

// Proxy makes a Redis Cluster look like one Redis.
type Proxy struct {
	config  Config
	nodes   *nodes.Cluster
	catalog *connection.Catalog
	router  *replicas.Router
	budget  *memory.Budget
	clients client.Registry
	holds   *hold.Manager
	hosts   []*session.Host
	// background has what runs for as long as the proxy does.
	background []func(context.Context)

	draining atomic.Bool
}

// New makes a proxy, and loads its policy file. It does not connect yet.
func New(config Config) (*Proxy, error) {
	topology := discovery.New(discovery.Config{
		Seeds: config.Seeds, Dial: config.Nodes.Dial, Credentials: config.Nodes.Credentials, Logger: config.Logger,
	})
	p := &Proxy{config: config, budget: memory.New(config.Memory)}
	p.router = replicas.New(replicas.Config{Map: topology.Map, Info: p.replicationInfo, Zones: config.Zones, Logger: config.Logger})
	config.Nodes.Vouch = p.router.Vouch
	p.nodes = nodes.New(topology, config.Nodes)
	p.catalog = connection.NewCatalog(p.nodes)
	p.background = append(p.background, topology.Run, p.nodes.Sweep, p.router.Run, p.budget.Run, p.logTopology)
	if config.PolicyFile != "" {
		file, err := policyfile.Open(config.PolicyFile, p.router.Apply, config.Logger)
		if err != nil {
			return nil, err
		}
		p.background = append(p.background, file.Run)
	}
	return p, nil
}

// Router holds the policy in force.
func (p *Proxy) Router() *replicas.Router { return p.router }

// Ready is closed once the proxy has found its cluster.
func (p *Proxy) Ready() <-chan struct{} { return p.catalog.Loaded() }

// Run serves until ctx ends, and then until its clients are drained. It waits for a cluster that cannot be reached, but
// fails if what it reaches will never do.
func (p *Proxy) Run(ctx context.Context) error {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	parts, life := errgroup.WithContext(life)

	sessions := session.Config{
		Nodes: p.nodes, Router: p.router, Memory: p.budget, Clients: &p.clients, MaxClients: p.config.MaxClients,
		Logger: p.config.Logger, Table: p.catalog.Table, Admit: p.catalog.Admit, Loops: p.config.Loops,
	}
	p.wireCommands(&sessions)
	p.whenReady(p.checkPolicies)
	for range p.config.Loops {
		host, err := session.NewHost(life, sessions)
		if err != nil {
			return err
		}
		p.hosts = append(p.hosts, host)
	}
	for _, host := range p.hosts {
		parts.Go(host.Serve)
	}
	for _, job := range p.background {
		parts.Go(func() error {
			job(life)
			return nil
		})
	}
	if p.config.Admin != nil {
		endpoints := admin.Config{Ready: p.readiness, Collectors: []prometheus.Collector{p.router, prometheus.CollectorFunc(p.collect)}, Pprof: p.config.Pprof}
		parts.Go(func() error { return admin.Serve(life, p.config.Admin, endpoints) })
	}
	parts.Go(func() error { return p.followCatalog(life) })
	parts.Go(func() error { return p.accept(life) })

	select {
	case <-ctx.Done():
		p.drain(life)
	case <-life.Done():
	}
	stop()
	return parts.Wait()
}

// readiness does not depend on the shards' health: a proxy still serves the others when one is lost.
func (p *Proxy) readiness() error {
	switch {
	case p.draining.Load():
		return errors.New("the proxy is stopping")
	case p.catalog.Table() == nil:
		return errors.New("the proxy has not found its cluster yet")
	default:
		return nil
	}
}

func (p *Proxy) replicationInfo(ctx context.Context, addr string) (string, error) {
	replies, err := p.nodes.Ask(ctx, nodes.Node(addr), resp.Command("INFO", "replication"))
	if err != nil {
		return "", err
	}
	return replies[0].Text(), replies[0].Err()
}
