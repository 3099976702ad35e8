package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strconv"

	"github.com/bitspan/bitspan/operator/backup/transfer"
)

// serveTransfers answers the operator's calls for backups and restores, until ctx ends or stop is called.
func (a *agent) serveTransfers(ctx context.Context) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(a.Listen, strconv.Itoa(a.TransferPort)))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		config := &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: a.transferTLS}
		if err := transfer.Serve(ctx, listener, config, transfer.Node{Client: a.local, Fill: a.fill, Logger: a.Logger}); err != nil {
			a.Logger.Error("cannot serve backups", "error", err)
		}
	}()
	return func() { cancel(); <-ended }, nil
}

// transferTLS reads the certificate for each connection, so that a new one needs no restart.
func (a *agent) transferTLS(*tls.ClientHelloInfo) (*tls.Config, error) {
	settings, _, err := a.readSettings()
	if err != nil {
		return nil, err
	}
	own, callers := settings.TransferTLS, x509.NewCertPool()
	if own == nil || !callers.AppendCertsFromPEM(own.CA) {
		return nil, errors.New("the operator has issued no certificate for backups")
	}
	pair, err := tls.X509KeyPair(own.Cert, own.Key)
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{pair}, ClientCAs: callers, ClientAuth: tls.RequireAndVerifyClientCert}, err
}
