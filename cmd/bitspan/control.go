package main

import (
	"context"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/proxy"
	"github.com/bitspan/bitspan/proxy/config/certificates"
	"github.com/bitspan/bitspan/proxy/config/control"
)

// controlFlags are set by the operator. Neither way of taking its policy goes with --policy.
type controlFlags struct {
	Snapshot        string `placeholder:"FILE" xor:"snapshot" help:"The operator's last policy and zones. A newer file is picked up."`
	Control         string `placeholder:"HOST:PORT" xor:"control" and:"control-tls" help:"Where the operator's gRPC API is served, under mutual TLS."`
	ControlCertFile string `placeholder:"FILE" and:"control-tls" help:"That API's certificate. Renewed files are picked up."`
	ControlKeyFile  string `placeholder:"FILE" and:"control-tls" help:"The certificate's key."`
	ControlCAFile   string `placeholder:"FILE" and:"control-tls" name:"control-ca-file" help:"The authority of the operator's certificate."`
	ControlHost     string `placeholder:"NAME" help:"The Kubernetes node under this proxy, by which it finds its zone."`
}

// runControlled runs server, and takes the operator's snapshots until it has drained.
func (f controlFlags) runControlled(ctx context.Context, server *proxy.Proxy, logger *slog.Logger) error {
	parts, ctx := errgroup.WithContext(ctx)
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()

	receiver := control.NewReceiver(f.ControlHost, server.Router().Apply, logger)
	if f.Snapshot != "" {
		file, err := receiver.Open(f.Snapshot)
		if err != nil {
			return err
		}
		go file.Run(life)
	}
	if f.Control != "" {
		source, err := certificates.Open(certificates.Files{Cert: f.ControlCertFile, Key: f.ControlKeyFile, CA: f.ControlCAFile}, logger)
		if err != nil {
			return err
		}
		listener, err := listen(f.Control, "--control")
		if err != nil {
			return err
		}
		parts.Go(func() error { return receiver.Serve(life, listener, source.Server()) })
	}
	parts.Go(func() error {
		defer stop()
		return server.Run(ctx)
	})
	return parts.Wait()
}
