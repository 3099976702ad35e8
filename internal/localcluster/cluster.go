// Package localcluster runs real Redis or Valkey servers on loopback, for
// `bitspan dev` and for tests. Nothing that it starts outlives the program.
package localcluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/internal/serverconf"

	"github.com/bitspan/bitspan/slotmap"
)

// Options describe the servers. Only Server, and Shards for a cluster, are required.
type Options struct {
	// Server is the path of redis-server or valkey-server.
	Server string
	// Dir is where each node gets a folder. The default is the temporary folder.
	Dir string
	// Shards is the number of primaries, and Replicas the number for each.
	Shards, Replicas int
	// Password is the default user's.
	Password string
	// TLS makes the servers speak TLS only.
	TLS *TLS
	// Config holds further lines of redis.conf, which override the built-in ones.
	Config []string
}

// TLS names the servers' PEM files, and holds what Node.Client needs to connect.
type TLS struct {
	CAFile, CertFile, KeyFile string
	Client                    *tls.Config
}

// Cluster is a set of nodes that form one Redis Cluster.
type Cluster struct {
	// Nodes starts with the first primaries, in slot order. Then comes a replica
	// for each of them, and so on.
	Nodes   []*Node
	options Options
}

// Start starts a cluster with its slots spread evenly, and waits until it is settled.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	if options.Shards < 1 || options.Replicas < 0 {
		return nil, errors.New("a cluster needs at least one shard, and zero or more replicas")
	}
	defaults, err := serverconf.Defaults(ctx, options.Server)
	if err != nil {
		return nil, err
	}
	options.Config = append([]string{defaults}, options.Config...)
	c := &Cluster{options: options, Nodes: make([]*Node, options.Shards*(1+options.Replicas))}
	if err := c.form(ctx); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) form(ctx context.Context) error {
	shards := c.options.Shards
	var group errgroup.Group
	for i := range c.Nodes {
		group.Go(func() error {
			n, err := startNode(ctx, c.options, true)
			if err != nil {
				return err
			}
			c.Nodes[i] = n
			// Distinct epochs spare the nodes rounds of settling collisions.
			if err := n.client.Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err(); err != nil || i >= shards {
				return err
			}
			return n.client.ClusterAddSlotsRange(ctx, i*slotmap.Slots/shards, (i+1)*slotmap.Slots/shards-1).Err()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := c.Introduce(ctx); err != nil {
		return err
	}
	for i, n := range c.Nodes[shards:] {
		if err := n.replicate(ctx, c.Nodes[i%shards]); err != nil {
			return err
		}
	}
	return c.Settle(ctx)
}

func (n *Node) replicate(ctx context.Context, primary *Node) error {
	return await(ctx, func() error { return n.client.ClusterReplicate(ctx, primary.ID).Err() })
}

// Introduce makes each pair of nodes that are up MEET. A cluster needs that
// after all its nodes have changed address.
func (c *Cluster) Introduce(ctx context.Context) error {
	up := c.up()
	for i, n := range up {
		if err := n.meet(ctx, up[:i]); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) meet(ctx context.Context, others []*Node) error {
	for _, other := range others {
		if err := n.client.Do(ctx, "CLUSTER", "MEET", other.host, other.Port(), other.bus.Number).Err(); err != nil {
			return fmt.Errorf("introduce %s to %s: %w", n.Addr(), other.Addr(), err)
		}
	}
	return nil
}

// AddNode adds a replica of primary or, if that is nil, a primary without slots.
func (c *Cluster) AddNode(ctx context.Context, primary *Node) (*Node, error) {
	n, err := startNode(ctx, c.options, true)
	if err != nil {
		return nil, err
	}
	others := c.up()
	c.Nodes = append(c.Nodes, n)
	if err := n.meet(ctx, others); err != nil {
		return nil, err
	}
	if primary != nil {
		if err := n.replicate(ctx, primary); err != nil {
			return nil, err
		}
	}
	return n, c.Settle(ctx)
}

// Addrs lists all nodes' addresses.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		addrs[i] = n.Addr()
	}
	return addrs
}

// Stop kills all nodes and deletes their data.
func (c *Cluster) Stop() {
	for _, n := range c.Nodes {
		if n != nil {
			n.Stop()
		}
	}
}

func (c *Cluster) up() []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return !n.Up() })
}

// Settle waits until the nodes that are up all serve, agree on addresses, roles
// and slots, and have their replicas in sync.
func (c *Cluster) Settle(ctx context.Context) error {
	up := c.up()
	// Left alone, a node pings one peer a second. Redis 7.0 lacks this setting,
	// and only takes longer.
	setPingInterval := func(milliseconds string) {
		for _, n := range up {
			n.client.ConfigSet(ctx, "cluster-ping-interval", milliseconds)
		}
	}
	setPingInterval("100")
	defer setPingInterval("0")
	return await(ctx, func() error {
		var agreed string
		for i, n := range up {
			layout, err := n.settledLayout(ctx, up)
			if err != nil {
				return fmt.Errorf("%s: %w", n.Addr(), err)
			}
			if i > 0 && layout != agreed {
				return fmt.Errorf("%s sees\n%s\nbut %s sees\n%s", up[0].Addr(), agreed, n.Addr(), layout)
			}
			agreed = layout
		}
		return nil
	})
}

// Entries returns what n knows of each node, by ID.
func (n *Node) Entries(ctx context.Context) (map[string]slotmap.NodeLine, error) {
	text, errAsking := n.client.ClusterNodes(ctx).Result()
	lines, errParsing := slotmap.ParseNodes(text)
	entries := map[string]slotmap.NodeLine{}
	for _, line := range lines {
		entries[line.ID] = line
	}
	return entries, errors.Join(errAsking, errParsing)
}

// settledLayout describes the given nodes as n sees them.
func (n *Node) settledLayout(ctx context.Context, nodes []*Node) (string, error) {
	state, errState := n.client.ClusterInfo(ctx).Result()
	entries, errEntries := n.Entries(ctx)
	// Asked before the entries, this could describe the link to a former primary.
	replication, errReplication := n.client.Info(ctx, "replication").Result()
	switch err := errors.Join(errState, errReplication, errEntries); {
	case err != nil:
		return "", err
	case !strings.Contains(state, "cluster_state:ok"):
		return "", errors.New("its cluster state is not ok")
	case strings.Contains(replication, "master_link_status:down"),
		strings.Count(replication, ",state=") != strings.Count(replication, ",state=online"):
		return "", errors.New("its replication is not in sync")
	}
	var layout strings.Builder
	for _, other := range nodes {
		entry, known := entries[other.ID]
		if !known || entry.Has("fail") || entry.Has("fail?") || net.JoinHostPort(entry.IP, entry.Port) != other.Addr() {
			return "", fmt.Errorf("it is not in touch with %s", other.Addr())
		}
		fmt.Fprintln(&layout, other.Addr(), entry.PrimaryID, entry.Ranges)
	}
	return layout.String(), nil
}

const (
	pollInterval = 20 * time.Millisecond
	patience     = 2 * time.Minute
)

// await retries try until it succeeds, and otherwise returns its last error.
func await(ctx context.Context, try func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, try() },
		backoff.WithBackOff(backoff.NewConstantBackOff(pollInterval)), backoff.WithMaxElapsedTime(patience))
	return err
}
