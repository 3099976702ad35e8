package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/proxy/session"
)

const (
	handshakeTimeout = 10 * time.Second
	acceptPause      = 100 * time.Millisecond
	drainCheckEvery  = 10 * time.Millisecond
)

// accept gives new clients to the loops in turn, until the listener is closed.
func (p *Proxy) accept(ctx context.Context) error {
	context.AfterFunc(ctx, func() { _ = p.config.Listener.Close() })
	for turn := 0; ; turn++ {
		conn, err := p.config.Listener.Accept()
		host := p.hosts[turn%len(p.hosts)]
		switch {
		case errors.Is(err, net.ErrClosed):
			return nil
		case err != nil: // such as too many open files, which passes
			p.config.Logger.Warn("cannot accept a client", "error", err)
			pause.For(ctx, acceptPause)
		case p.config.TLS == nil:
			p.adopt(host, reactor.Wrap(conn.(*net.TCPConn)))
		default:
			go p.shakeHands(ctx, host, tls.Server(reactor.Wrap(conn.(*net.TCPConn)), p.config.TLS))
		}
	}
}

func (p *Proxy) shakeHands(ctx context.Context, host *session.Host, conn *tls.Conn) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		p.config.Logger.Debug("a client's TLS handshake failed", "addr", conn.RemoteAddr().String(), "error", err)
		_ = conn.Close()
		return
	}
	p.adopt(host, conn)
}

func (p *Proxy) adopt(host *session.Host, conn net.Conn) {
	addr, localAddr := conn.RemoteAddr().String(), conn.LocalAddr().String()
	socket, err := reactor.Detach(conn)
	if err != nil {
		p.config.Logger.Warn("cannot take a client", "addr", addr, "error", err)
		return
	}
	host.Adopt(socket, addr, localAddr)
}

// drain returns when the last client has gone, or when even the last command must have been answered.
func (p *Proxy) drain(ctx context.Context) {
	p.draining.Store(true)
	p.config.Logger.Info("stopping", "drain", p.config.Drain.String())
	// A load balancer sends clients here until it has seen readiness fail.
	notice := p.config.Drain / 5
	pause.For(ctx, notice)
	_ = p.config.Listener.Close()
	for _, host := range p.hosts {
		host.Drain(p.config.Drain - notice)
	}
	ctx, cancel := context.WithTimeout(ctx, p.config.Drain-notice+p.nodes.Timeout())
	defer cancel()
	for left := 1; left > 0 && pause.For(ctx, drainCheckEvery); {
		left, _ = p.clients.Count()
	}
}
