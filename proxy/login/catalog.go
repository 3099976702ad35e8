package login

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/cluster"
)

// Catalog is what the nodes say of themselves: their commands, and their greeting. Any goroutine may use it.
type Catalog struct {
	nodes  *cluster.Cluster
	entry  atomic.Pointer[entry]
	loaded chan struct{}
	once   sync.Once
}

type entry struct {
	table *planner.Table
	hello map[resp.Proto]resp.Value
}

// NewCatalog makes an empty catalog.
func NewCatalog(nodes *cluster.Cluster) *Catalog {
	return &Catalog{nodes: nodes, loaded: make(chan struct{})}
}

// Table is the command table, or nil before the first Load.
func (c *Catalog) Table() *planner.Table {
	if e := c.entry.Load(); e != nil {
		return e.table
	}
	return nil
}

// Load asks a node. Call it again now and then, since nodes are upgraded and modules loaded.
func (c *Catalog) Load(ctx context.Context) error {
	hello := resp.Command("HELLO")
	old, err := c.nodes.Any(ctx, cluster.Own(resp.RESP2), hello, resp.Command("COMMAND"))
	if err != nil {
		return err
	}
	current, err := c.nodes.Any(ctx, cluster.Own(resp.RESP3), hello)
	if err != nil {
		return err
	}
	if err := errors.Join(old[0].Err(), old[1].Err(), current[0].Err()); err != nil {
		return fmt.Errorf("asking a node for its commands: %w", err)
	}
	commands, _ := old[1].Decode().([]any)
	table, err := planner.NewTable(commands)
	if err != nil {
		return err
	}
	c.entry.Store(&entry{table, map[resp.Proto]resp.Value{resp.RESP2: old[0], resp.RESP3: current[0]}})
	c.once.Do(func() { close(c.loaded) })
	return nil
}

func (c *Catalog) await(ctx context.Context) error {
	if c.Table() != nil {
		return nil
	}
	select {
	case <-c.loaded:
		return nil
	case <-time.After(c.nodes.Timeout()):
		return cluster.Unserved(planner.NoSlot, errors.New("the proxy has not reached it yet; see the proxy's log"))
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
