// Package nodes lets a goroutine talk to the nodes and wait for their answers: it dials and logs in, lends private
// links, follows redirects, and asks Redis what a caller may do. It never decides how a command is to be run.
//
// An error reply is a [resp.Value] like any other. A Go error means that there was no answer to pass on.
package nodes

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/slotmap/discovery"
)

const (
	// DefaultTimeout is how long a command waits for a silent node, or for its slot to be served again.
	DefaultTimeout = 8 * time.Second
	// RetryPause is the wait before asking again when a node said "later" or could not be reached.
	RetryPause = 20 * time.Millisecond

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

// Cluster is the way to the nodes. Any goroutine may use it.
type Cluster struct {
	*discovery.Follower
	config  Config
	pool    pool
	deposed deposed
	// lastAnswered is the shard that Any asks first.
	lastAnswered atomic.Int64
}

// New makes a Cluster. It dials nothing yet.
func New(topology *discovery.Follower, config Config) *Cluster {
	return &Cluster{Follower: topology, config: config, pool: newPool()}
}

// Timeout is how long a command waits for a silent node, or for its slot to be served again.
func (c *Cluster) Timeout() time.Duration { return c.config.Timeout }

// Run closes links that have been idle for long or that lead to a deposed primary, and all the rest when ctx ends.
func (c *Cluster) Run(ctx context.Context) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			c.pool.closeWhere(func(*Conn) bool { return true })
			return
		case now := <-ticker.C:
			c.deposed.observe(c.Map(), now)
			c.pool.closeWhere(func(conn *Conn) bool {
				return !conn.idleSince.IsZero() && now.Sub(conn.idleSince) > idleLife ||
					c.Deposed(conn.addr, conn.opened)
			})
		}
	}
}
