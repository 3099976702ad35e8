package connection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// Catalog is what the nodes say of themselves: their commands, and their greeting. Any goroutine may use it.
type Catalog struct {
	nodes   *nodes.Cluster
	current atomic.Pointer[description]
	loaded  chan struct{}
	once    sync.Once
}

// stragglerWait is how long the other nodes get once one has given its version, so that a frozen one does not keep a
// new proxy from serving the rest.
const stragglerWait = time.Second

var helloCommand = resp.Command("HELLO")

// description is what the oldest node has said of itself.
type description struct {
	version []int
	table   *planner.Table
	hello   map[resp.Proto]resp.Value
}

// NewCatalog makes an empty catalog.
func NewCatalog(cluster *nodes.Cluster) *Catalog {
	return &Catalog{nodes: cluster, loaded: make(chan struct{})}
}

// Table is the command table, or nil before the first Load.
func (c *Catalog) Table() *planner.Table {
	if e := c.current.Load(); e != nil {
		return e.table
	}
	return nil
}

// Loaded is closed once the table is known.
func (c *Catalog) Loaded() <-chan struct{} { return c.loaded }

// Greeting is the oldest node's reply to HELLO. The table must be known.
func (c *Catalog) Greeting() resp.Value { return c.current.Load().hello[resp.RESP2] }

// Load asks the oldest node, since during an upgrade the cluster can do only what that one can. Call it again now and
// then, since nodes are upgraded and modules loaded.
func (c *Catalog) Load(ctx context.Context) error {
	oldest, err := c.oldestNode(ctx)
	if last := c.current.Load(); oldest.addr == "" || err != nil && last != nil && slices.Compare(last.version, oldest.version) < 0 {
		return err // the node that is silent may be the one that has yet to be upgraded
	}
	resp2, err := c.nodes.Ask(ctx, nodes.Node(oldest.addr), helloCommand, resp.Command("COMMAND"))
	if err != nil {
		return err
	}
	resp3, err := c.nodes.Do(ctx, nodes.Request{Target: nodes.Node(oldest.addr), Login: link.Own(resp.RESP3), Args: helloCommand})
	if err != nil {
		return err
	}
	if err := errors.Join(resp2[0].Err(), resp2[1].Err(), resp3.Err()); err != nil {
		return fmt.Errorf("asking a node for its commands: %w", err)
	}
	table, err := planner.NewTable(resp2[1])
	if err != nil {
		return err
	}
	c.current.Store(&description{oldest.version, table, map[resp.Proto]resp.Value{resp.RESP2: resp2[0], resp.RESP3: resp3}})
	c.once.Do(func() { close(c.loaded) })
	return nil
}

// server is what a node runs. Lesser versions are older.
type server struct {
	addr    string
	version []int
	err     error
}

// oldestNode asks replicas too, since any may be promoted. Its error is about the nodes that have not answered.
func (c *Catalog) oldestNode(ctx context.Context) (oldest server, err error) {
	var servers []server
	for _, shard := range c.nodes.Map().All() {
		for _, node := range shard.Nodes() {
			if !node.Failing {
				servers = append(servers, server{addr: node.Addr})
			}
		}
	}
	if len(servers) == 0 {
		return oldest, errors.New("every node is flagged as failing")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	hurry := sync.OnceFunc(func() { time.AfterFunc(stragglerWait, cancel) })
	var asking sync.WaitGroup
	for i := range servers {
		asking.Go(func() {
			servers[i].version, servers[i].err = c.versionOf(ctx, servers[i].addr)
			if servers[i].err == nil {
				hurry()
			}
		})
	}
	asking.Wait()
	for _, s := range servers {
		if s.err != nil {
			err = s.err
		} else if oldest.addr == "" || slices.Compare(s.version, oldest.version) < 0 {
			oldest = s
		}
	}
	return oldest, err
}

// versionOf keeps no link, or each proxy would hold another to every node.
func (c *Catalog) versionOf(ctx context.Context, addr string) ([]int, error) {
	conn, err := c.nodes.Open(ctx, addr, link.Own(resp.RESP2))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()
	// A node that is busy with a script answers HELLO, but would not list its commands.
	replies, err := conn.Do(helloCommand, resp.Command("COMMAND", "COUNT"))
	if err != nil {
		return nil, err
	}
	version := nodes.Version(replies[0].Field("version").Text())
	if replies[0].Field("server").Text() == "valkey" {
		version = append([]int{7, 3}, version...) // it parted from Redis after 7.2
	}
	return version, errors.Join(replies[0].Err(), replies[1].Err())
}

func (c *Catalog) await(ctx context.Context) error {
	select {
	case <-c.loaded:
		return nil
	case <-time.After(c.nodes.Timeout()):
		return nodes.TimedOut(planner.NoSlot, errors.New("the proxy has not reached it yet; see the proxy's log"))
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
