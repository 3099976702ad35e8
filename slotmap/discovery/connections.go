package discovery

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// connections reads views from nodes. While Run runs, it keeps one idle
// connection to each known node.
type connections struct {
	dial        func(ctx context.Context, addr string) (net.Conn, error)
	credentials func() (user, password string)

	mu   sync.Mutex
	idle map[string]*connection // nil while none are kept
}

// A connection belongs to one ask at a time.
type connection struct {
	socket net.Conn
	client commander
	// configDenied stops a refused CONFIG GET from filling the node's ACL log.
	configDenied bool
}

// commander keeps *redis.Client out of the Follower's type. Its thousand methods
// cost seconds of compiling in every package that can reach them.
type commander interface {
	Do(ctx context.Context, args ...any) *redis.Cmd
	Close() error
}

func (c *connection) close() {
	_ = c.client.Close()
	_ = c.socket.Close()
}

func (cs *connections) read(ctx context.Context, addr string) (*view, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if c := cs.take(addr); c != nil {
		// If the node has closed this one meanwhile, a new one may still work.
		if v, err := cs.readOn(ctx, c, addr); err == nil {
			return v, nil
		}
	}
	c, err := cs.open(ctx, addr)
	if err != nil {
		return nil, err
	}
	return cs.readOn(ctx, c, addr)
}

// open dials here rather than in go-redis, which would retry in the background
// and log each failure to standard error.
func (cs *connections) open(ctx context.Context, addr string) (*connection, error) {
	socket, err := cs.dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	return &connection{socket: socket, client: redis.NewClient(&redis.Options{
		Addr:                     addr,
		Dialer:                   func(context.Context, string, string) (net.Conn, error) { return socket, nil },
		CredentialsProvider:      cs.credentials,
		AuthEmptyPassword:        true,
		Protocol:                 2,
		MaxRetries:               -1,
		PoolSize:                 1,
		ReadTimeout:              askTimeout,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})}, nil
}

// readOn uses up c: afterwards it is idle or closed.
func (cs *connections) readOn(ctx context.Context, c *connection, addr string) (*view, error) {
	stop := context.AfterFunc(ctx, func() { _ = c.socket.Close() })
	v, err := c.read(context.WithoutCancel(ctx), addr)
	interrupted := !stop()
	if interrupted || err != nil || !cs.keep(addr, c) {
		c.close()
	}
	if interrupted && err != nil {
		return nil, ctx.Err()
	}
	return v, err
}

func (c *connection) read(ctx context.Context, addr string) (*view, error) {
	// Only NODES has epochs and the "fail?" flag; only SHARDS has the endpoints
	// that redirects use.
	nodes, err := c.client.Do(ctx, "CLUSTER", "NODES").Text()
	if err != nil {
		return nil, err
	}
	if replicatesInCircle(nodes) {
		return nil, errCircle
	}
	shards, err := c.client.Do(ctx, "CLUSTER", "SHARDS").Slice()
	if err != nil {
		return nil, err
	}
	v, err := parseView(addr, nodes, shards)
	if err != nil || c.configDenied {
		return v, err
	}
	config, err := c.client.Do(ctx, "CONFIG", "GET", bulkSetting, requestSetting, clientsSetting, databasesSetting, evictionSetting, zoneSetting).Slice()
	if _, refused := errors.AsType[redis.Error](err); refused && !redis.HasErrorPrefix(err, "BUSY") {
		c.configDenied = true
		return v, nil
	}
	v.configure(config)
	return v, err
}

func classify(addr string, err error) error {
	kind := ErrUnreachable
	switch {
	case errors.Is(err, ErrNoSlots):
		return fmt.Errorf("%w, says %s", err, addr)
	case redis.IsAuthError(err), redis.IsPermissionError(err):
		kind = ErrAuth
	case strings.Contains(err.Error(), "cluster support disabled"):
		kind = ErrNotCluster
	case redis.HasErrorPrefix(err, "Unknown subcommand"): // Redis 6
		kind = ErrTooOld
	}
	return fmt.Errorf("%w: %s: %w", kind, addr, err)
}

func (cs *connections) take(addr string) *connection {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.idle[addr]
	delete(cs.idle, addr)
	return c
}

func (cs *connections) keep(addr string, c *connection) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.idle == nil || cs.idle[addr] != nil {
		return false
	}
	cs.idle[addr] = c
	return true
}

// keepOnly closes the other connections, in the background: closing one with
// TLS writes to it.
func (cs *connections) keepOnly(addrs []string) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for addr, c := range cs.idle {
		if !slices.Contains(addrs, addr) {
			delete(cs.idle, addr)
			go c.close()
		}
	}
}

func (cs *connections) startKeeping() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.idle = map[string]*connection{}
}

func (cs *connections) stopKeeping() {
	cs.mu.Lock()
	idle := cs.idle
	cs.idle = nil
	cs.mu.Unlock()
	for _, c := range idle {
		c.close()
	}
}
