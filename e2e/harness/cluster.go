package harness

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/bitspan/bitspan/internal/localcluster"
	"github.com/bitspan/bitspan/slotmap"
)

// Node is one server. It can be killed, restarted and frozen, and its Client
// talks to it directly.
type Node = localcluster.Node

// Options describe servers. The zero value gives three Redis 8.8 primaries
// without replicas.
type Options struct {
	Engine           Engine
	Shards, Replicas int
	// NodeTimeout is how soon the cluster gives up on a node. The default is so
	// long that a busy machine causes no failover.
	NodeTimeout time.Duration
	// Password is the default user's.
	Password string
	// TLS, from NewCertificates, makes the servers speak TLS only.
	TLS *Certificates
	// Config holds further lines of redis.conf.
	Config []string
}

func (o Options) nodeTimeout() time.Duration { return cmp.Or(o.NodeTimeout, time.Minute) }

func (o Options) local(t testing.TB) localcluster.Options {
	t.Helper()
	local := localcluster.Options{
		Server: cmp.Or(o.Engine, Redis88).Server(t), Shards: cmp.Or(o.Shards, 3), Replicas: o.Replicas, Password: o.Password,
		Config: append([]string{
			"enable-debug-command yes",
			fmt.Sprint("cluster-node-timeout ", o.nodeTimeout().Milliseconds()),
			// A replica that has received nothing yet counts as still loading.
			"repl-ping-replica-period 1",
			"cluster-replica-validity-factor 0",
		}, o.Config...),
	}
	if c := o.TLS; c != nil {
		local.TLS = &localcluster.TLS{CAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile, Client: c.Client}
	}
	return local
}

// Cluster is a real cluster. Its Nodes begin with the first primaries, in slot order.
type Cluster struct {
	*localcluster.Cluster
	Options  Options
	promoted map[*Node]time.Time
}

// StartCluster starts a cluster for this test alone, which takes over two
// seconds. A test that breaks nothing can use Shared instead.
func StartCluster(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := startCluster(t, options)
	t.Cleanup(c.Stop)
	return c
}

func startCluster(t testing.TB, options Options) *Cluster {
	t.Helper()
	options.Engine = cmp.Or(options.Engine, Redis88)
	local, err := localcluster.Start(context.Background(), options.local(t))
	must(t, err)
	return &Cluster{local, options, map[*Node]time.Time{}}
}

// StartStandalone starts one server without cluster mode. With zero options it
// is the oracle.
func StartStandalone(t testing.TB, options Options) *Node {
	t.Helper()
	n, err := localcluster.StartStandalone(context.Background(), options.local(t))
	must(t, err)
	t.Cleanup(n.Stop)
	return n
}

// Settle waits until all nodes that are up serve, agree and are in sync.
//
// A Redis replica that hears of a failover from the former primary first goes on
// following that one for good. Settle points it at the new one, as the operator does.
func (c *Cluster) Settle(t testing.TB) {
	t.Helper()
	must(t, c.Cluster.Settle(context.Background()))
	for _, n := range c.Nodes {
		if !n.Up() {
			continue
		}
		all := entries(t, n)
		if primaryID := all[all[n.ID].PrimaryID].PrimaryID; primaryID != "" {
			On(t, n, "CLUSTER", "REPLICATE", primaryID)
			must(t, c.Cluster.Settle(context.Background()))
		}
	}
}

// AwaitReplicas waits until each replica that is up has all that its primary has
// written so far. After a full sync, writes can take a second to start flowing.
func (c *Cluster) AwaitReplicas(t testing.TB) {
	t.Helper()
	for _, primary := range c.Primaries(t) {
		offset := InfoInt(t, primary, "master_repl_offset")
		for _, replica := range c.Replicas(t, primary) {
			Until(t, replica.Addr()+" has caught up", func() bool { return InfoInt(t, replica, "master_repl_offset") >= offset })
		}
	}
}

// AddNode adds a replica of primary or, if that is nil, a primary without slots.
func (c *Cluster) AddNode(t testing.TB, primary *Node) *Node {
	t.Helper()
	n, err := c.Cluster.AddNode(context.Background(), primary)
	must(t, err)
	return n
}

// where lists the nodes that are up and whose own entry matches.
func (c *Cluster) where(t testing.TB, matches func(slotmap.NodeLine) bool) []*Node {
	t.Helper()
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool {
		return !n.Up() || !matches(entries(t, n)[n.ID])
	})
}

func entries(t testing.TB, n *Node) map[string]slotmap.NodeLine {
	t.Helper()
	all, err := n.Entries(context.Background())
	must(t, err)
	return all
}

// Primaries lists the nodes that are up and are primaries now.
func (c *Cluster) Primaries(t testing.TB) []*Node {
	t.Helper()
	return c.where(t, func(e slotmap.NodeLine) bool { return e.PrimaryID == "" })
}

// Replicas lists the nodes that are up and follow primary now.
func (c *Cluster) Replicas(t testing.TB, primary *Node) []*Node {
	t.Helper()
	return c.where(t, func(e slotmap.NodeLine) bool { return e.PrimaryID == primary.ID })
}

// Owner waits until exactly one node that is up claims the slot, and returns it.
func (c *Cluster) Owner(t testing.TB, slot int) *Node {
	t.Helper()
	var owners []*Node
	Until(t, fmt.Sprintf("slot %d has one owner", slot), func() bool {
		owners = c.where(t, func(e slotmap.NodeLine) bool { return e.Owns(slot) })
		return len(owners) == 1
	})
	return owners[0]
}

// OwnerOf is Owner for a key's slot.
func (c *Cluster) OwnerOf(t testing.TB, key string) *Node {
	t.Helper()
	return c.Owner(t, slotmap.Slot(key))
}

// OtherPrimary returns a primary that is not n.
func (c *Cluster) OtherPrimary(t testing.TB, n *Node) *Node {
	t.Helper()
	primaries := c.Primaries(t)
	return primaries[(slices.Index(primaries, n)+1)%len(primaries)]
}

// KeyOn returns prefix and a number, such that the key belongs to primary.
func (c *Cluster) KeyOn(t testing.TB, primary *Node, prefix string) string {
	t.Helper()
	entry := entries(t, primary)[primary.ID]
	for i := range 100 * slotmap.Slots {
		if key := prefix + strconv.Itoa(i); entry.Owns(slotmap.Slot(key)) {
			return key
		}
	}
	t.Fatalf("no key that starts with %q belongs to %s", prefix, primary.Addr())
	return ""
}

// Keys lists the keys on all primaries, sorted. A client has its reply before the proxy removes its temporary
// keys, so it waits for that, though not for as long as those take to expire: one that the proxy forgot is listed.
func (c *Cluster) Keys(t testing.TB) []string {
	t.Helper()
	_ = poll(20*time.Second, func() error { return c.noTemporaryKey(t) })
	return c.KeysNow(t)
}

// AwaitNoTemporaryKey fails if a temporary key stays on a primary.
func (c *Cluster) AwaitNoTemporaryKey(t testing.TB) {
	t.Helper()
	Eventually(t, func() error { return c.noTemporaryKey(t) })
}

func (c *Cluster) noTemporaryKey(t testing.TB) error {
	t.Helper()
	keys := c.KeysNow(t)
	if i := slices.IndexFunc(keys, slotmap.Reserved[string]); i >= 0 {
		return fmt.Errorf("the temporary key %q is left", keys[i])
	}
	return nil
}

// KeysNow lists the keys on all primaries, sorted, with the temporary ones.
func (c *Cluster) KeysNow(t testing.TB) []string {
	t.Helper()
	var all []string
	for _, n := range c.Primaries(t) {
		keys, err := n.Client().Keys(context.Background(), "*").Result()
		must(t, err)
		all = append(all, keys...)
	}
	slices.Sort(all)
	return all
}

// Each runs a command on every node that is up, as CONFIG SET and ACL SETUSER need.
func (c *Cluster) Each(t testing.TB, command ...any) {
	t.Helper()
	for _, n := range c.Nodes {
		if n.Up() {
			On(t, n, command...)
		}
	}
}

// Flush deletes all keys.
func (c *Cluster) Flush(t testing.TB) {
	t.Helper()
	for _, n := range c.Primaries(t) {
		On(t, n, "FLUSHALL")
	}
}

// On runs a command directly on a node, where it must succeed and not give null.
func On(t testing.TB, n *Node, command ...any) any {
	t.Helper()
	result, err := n.Client().Do(context.Background(), command...).Result()
	if err != nil {
		t.Fatalf("%.200q on %s: %v", fmt.Sprintln(command...), n.Addr(), err)
	}
	return result
}

// Info returns a field of a node's INFO, or "" if it has none.
func Info(t testing.TB, n *Node, field string) string {
	t.Helper()
	sections, err := n.Client().InfoMap(context.Background(), "everything").Result()
	must(t, err)
	for _, fields := range sections {
		if value, ok := fields[field]; ok {
			return value
		}
	}
	return ""
}

// InfoInt is Info for a number.
func InfoInt(t testing.TB, n *Node, field string) int64 {
	t.Helper()
	value, err := strconv.ParseInt(Info(t, n, field), 10, 64)
	must(t, err)
	return value
}
