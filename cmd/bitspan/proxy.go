package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/bitspan/bitspan/proxy"
	"github.com/bitspan/bitspan/proxy/config/certificates"
)

type proxyCommand struct {
	clusterFlags `group:"The cluster:"`
	serveFlags   `group:"Serving:"`
	controlFlags `group:"Under the operator:"`

	Admin     string            `group:"Serving:" default:"127.0.0.1:9121" help:"Where /metrics, /healthz and /readyz are served; empty for nowhere."`
	Pprof     bool              `group:"Serving:" help:"Serve /debug/pprof/ at the admin address."`
	Zone      string            `group:"Serving:" placeholder:"NAME" help:"This proxy's zone, for reads.from: Nearest."`
	NodeZones map[string]string `group:"Serving:" mapsep:"," placeholder:"NODE=ZONE,..." help:"The nodes' zones, each by host, host:port or node ID. Valkey's availability-zone needs no flag."`
	Drain     time.Duration     `group:"Serving:" default:"5s" help:"The time over which clients are closed after SIGTERM."`

	TLSCertFile     string `group:"TLS to clients:" placeholder:"FILE" help:"Serve TLS with this certificate. Renewed files are picked up."`
	TLSKeyFile      string `group:"TLS to clients:" placeholder:"FILE" help:"The certificate's key."`
	TLSClientCAFile string `group:"TLS to clients:" placeholder:"FILE" name:"tls-client-ca-file" help:"Require of each client a certificate from this authority."`
}

func (c *proxyCommand) Run(ctx context.Context, logger *slog.Logger) error {
	config, err := c.config(logger)
	if err != nil {
		return err
	}
	config.Pprof, config.Drain = c.Pprof, c.Drain
	config.Zones.Proxy, config.Zones.Nodes = c.Zone, c.NodeZones
	if config.Seeds, config.Nodes, err = c.nodes(logger); err != nil {
		return err
	}
	if files := (certificates.Files{Cert: c.TLSCertFile, Key: c.TLSKeyFile, CA: c.TLSClientCAFile}); files != (certificates.Files{}) {
		if files.Cert == "" {
			return errors.New("TLS to clients needs --tls-cert-file and --tls-key-file")
		}
		source, err := certificates.Open(files, logger)
		if err != nil {
			return err
		}
		config.TLS = source.Server()
	}
	if c.Admin != "" {
		if config.Admin, err = listen(c.Admin, "--admin"); err != nil {
			return err
		}
	}
	server, err := proxy.New(config)
	if err != nil {
		return err
	}
	return c.runControlled(ctx, server, logger)
}
