package importer

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	dialTimeout = 10 * time.Second
	// noDeadline keeps go-redis from timing whole commands, which would limit the size of a value.
	noDeadline = -2
	// maxRedirects is how often a command follows MOVED and ASK before that counts as a failure.
	maxRedirects = 5
)

// server is one side of the import: a standalone server, a proxy or a cluster. Once connected, any goroutine may use it.
type server struct {
	Endpoint
	name    string
	timeout time.Duration
	// sparesIdleTimes keeps reads from making every key look recently used, which would change what a cache evicts.
	sparesIdleTimes bool
	clustered       bool
	// hasExpireTime is false before Redis 7.0.
	hasExpireTime bool

	mu       sync.Mutex
	nodes    map[nodeDatabase]*redis.Client
	clusters map[int]*redis.ClusterClient
}

type nodeDatabase struct {
	addr string
	db   int
}

func newServer(name string, endpoint Endpoint, timeout time.Duration) *server {
	return &server{
		Endpoint: endpoint, name: name, timeout: timeout,
		nodes: map[nodeDatabase]*redis.Client{}, clusters: map[int]*redis.ClusterClient{},
	}
}

func (s *server) connect(ctx context.Context) error {
	fields, err := s.info(ctx, s.Addr, "cluster")
	if err != nil {
		return err
	}
	s.clustered = fields["cluster_enabled"] == "1"
	s.hasExpireTime = !isUnknownCommand(s.node(s.Addr, 0).PExpireTime(ctx, markerKey).Err())
	return nil
}

func (s *server) close() {
	for _, client := range s.nodes {
		_ = client.Close()
	}
	for _, client := range s.clusters {
		_ = client.Close()
	}
}

func (s *server) options(addr string, db int) *redis.Options {
	options := &redis.Options{
		Addr: addr, DB: db, Username: s.User, Password: s.Password, AuthEmptyPassword: s.User != "", Dialer: s.dial,
		Protocol: 2, MaxRetries: -1, DialerRetries: 1, DialTimeout: dialTimeout,
		ReadTimeout: noDeadline, WriteTimeout: noDeadline, PoolSize: 4 * workers,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if s.sparesIdleTimes {
		options.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
			if err := conn.Do(ctx, "CLIENT", "NO-TOUCH", "ON").Err(); !isReply(err) {
				return err
			}
			return nil // before Redis 7.2, or not allowed
		}
	}
	return options
}

// node is a client of one node, which follows no redirect.
func (s *server) node(addr string, db int) *redis.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := nodeDatabase{addr, db}
	if s.nodes[key] == nil {
		s.nodes[key] = redis.NewClient(s.options(addr, db))
	}
	return s.nodes[key]
}

// keys is a client that sends each command to the node that has its key.
func (s *server) keys(db int) redis.UniversalClient {
	if s.clustered {
		return s.cluster(db)
	}
	return s.node(s.Addr, db)
}

func (s *server) cluster(db int) *redis.ClusterClient {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clusters[db] == nil {
		options := &redis.ClusterOptions{
			Addrs: []string{s.Addr}, MaxRedirects: maxRedirects, Protocol: 2, ReadTimeout: noDeadline, WriteTimeout: noDeadline,
			NewClient:                func(node *redis.Options) *redis.Client { return redis.NewClient(s.options(node.Addr, db)) },
			MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		}
		if s.TLS != nil {
			options.TLSConfig = new(tls.Config) // only makes it pick the nodes' TLS ports; dial has the settings
		}
		s.clusters[db] = redis.NewClusterClient(options)
	}
	return s.clusters[db]
}

func (s *server) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	dial := dialer.DialContext
	if s.TLS != nil {
		host, _, _ := net.SplitHostPort(addr) // the dialer reports a bad address
		dial = (&tls.Dialer{NetDialer: dialer, Config: s.TLS(host)}).DialContext
	}
	conn, err := dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &timedConn{conn, s.timeout}, nil
}

// timedConn fails when a single read or write takes too long, however long the whole transfer takes.
type timedConn struct {
	net.Conn
	timeout time.Duration
}

func (c *timedConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (c *timedConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// send runs a pipeline, and gives its first error other than a null.
func (s *server) send(ctx context.Context, pipeline redis.Pipeliner) error {
	commands, err := pipeline.Exec(ctx)
	if !errors.Is(err, redis.Nil) {
		return s.wrap(err)
	}
	for _, command := range commands {
		if err := command.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return s.wrap(err)
		}
	}
	return nil
}

// info gives the fields of some sections of a node's INFO. Redis 6 takes one section for each call.
func (s *server) info(ctx context.Context, addr string, sections ...string) (map[string]string, error) {
	fields := map[string]string{}
	for _, section := range sections {
		text, err := s.node(addr, 0).Info(ctx, section).Result()
		if err != nil {
			return nil, s.wrap(err)
		}
		for line := range strings.Lines(text) {
			if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
				fields[name] = value
			}
		}
	}
	return fields, nil
}

// firstNumber reads the first value of a field of INFO, such as "keys=3,expires=0".
func firstNumber(field string) int64 {
	first, _, _ := strings.Cut(field, ",")
	n, _ := strconv.ParseInt(first[strings.IndexByte(first, '=')+1:], 10, 64)
	return n
}
