package link

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/bitspan/bitspan/slotmap/discovery"
)

const (
	// DefaultTimeout is how long a command waits for a silent node, or for its slot to be served again.
	DefaultTimeout = 8 * time.Second

	dialTimeout   = 1500 * time.Millisecond
	sweepInterval = 100 * time.Millisecond
)

// Config says how to reach the nodes.
type Config struct {
	// TLS gives the settings for a new connection to a host. It is nil for plain TCP.
	TLS func(host string) *tls.Config
	// Credentials gives the proxy's own user. It is called for each new connection.
	Credentials func() (user, password string)
	// Vouch is asked about each new link for reads from a replica, once it is open, and may refuse it.
	Vouch   func(ctx context.Context, addr string) error
	Timeout time.Duration
}

// Dial opens a connection to a node, with TLS if it is configured.
func (c Config) Dial(ctx context.Context, addr string) (net.Conn, error) {
	return c.dial(ctx, addr, func(conn *net.TCPConn) net.Conn { return conn })
}

func (c Config) dial(ctx context.Context, addr string, wrap func(*net.TCPConn) net.Conn) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	tcp, err := dialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	conn := wrap(tcp.(*net.TCPConn))
	if c.TLS == nil {
		return conn, nil
	}
	host, _, _ := net.SplitHostPort(addr) // it has just been dialled
	secure := tls.Client(conn, c.TLS(host))
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return secure, nil
}

// Dialer makes links, and lends streams. Any goroutine may use it.
type Dialer struct {
	topology *discovery.Follower
	config   Config
	streams  streams
	deposed  deposed
	// membership is nil for a dialer that is no proxy's.
	membership Membership
}

// NewDialer makes a Dialer, which needs Sweep.
func NewDialer(topology *discovery.Follower, config Config) *Dialer {
	return &Dialer{topology: topology, config: config, streams: newStreams()}
}

// Timeout is how long a command waits for a silent node, or for its slot to be served again.
func (d *Dialer) Timeout() time.Duration { return d.config.Timeout }

// Sweep closes streams that have been idle for long or that lead to a deposed primary, and all the rest when ctx ends.
func (d *Dialer) Sweep(ctx context.Context) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			d.streams.closeWhere(func(*Stream) bool { return true })
			return
		case now := <-ticker.C:
			d.deposed.observe(d.topology.Map(), now)
			d.streams.closeWhere(func(conn *Stream) bool {
				return !conn.idleSince.IsZero() && now.Sub(conn.idleSince) > streamIdleLife ||
					d.Deposed(conn.addr, conn.opened)
			})
		}
	}
}
