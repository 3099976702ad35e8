package cache

import (
	"container/list"
	"context"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

var strlen = []byte("STRLEN")

// Node is a database on a server, and whether that is read as a replica.
type Node struct {
	Addr    string
	DB      int
	Replica bool
}

// Login is that of the proxy's own links to the node.
func (n Node) Login(proto resp.Proto) link.Login {
	login := link.Own(proto)
	login.DB, login.Replica = n.DB, n.Replica
	return login
}

// Version is a key on one node, between two changes.
type Version struct {
	id   uint64
	key  string
	size int
	node Node
	// tracker is the link that hears of its end.
	tracker *link.Push

	// place is nil once it has been forgotten.
	place *list.Element
	// An ended Version stays on record, to tell the next one that its key is restless.
	ended, used bool
	restless    bool
	values      map[*Value]struct{}
}

func (v *Version) cost() int64 { return recordCost + int64(len(v.key)) }

// Restless reports whether the key has changed since the cache first saw it.
func (v *Version) Restless() bool { return v != nil && v.restless }

// Sighting is what a node has just said about a key.
type Sighting struct {
	Size int
	// Version is nil for a key that cannot be cached.
	Version *Version
	// Steady says that an earlier command has used the Version.
	Steady bool
	// Refusal is the node's error reply, if that is what it gave.
	Refusal error
}

// Observe asks a node about keys.
func (c *Cache) Observe(ctx context.Context, node Node, keys [][]byte) ([]Sighting, error) {
	reads, sightings := make([]resp.Args, len(keys)), make([]Sighting, len(keys))
	for i, key := range keys {
		reads[i] = resp.Args{strlen, key}
	}
	err := c.observer.Observe(ctx, node.Addr, node.Login(resp.RESP3), reads, func(tracker *link.Push, i int, reply resp.Value) {
		sightings[i] = c.sight(node, tracker, keys[i], int(reply.Int()))
		sightings[i].Refusal = reply.Err()
	})
	if err != nil {
		return nil, err
	}
	return sightings, nil
}

// Known calls each for the keys that were large when they were last observed, with their length then.
func (c *Cache) Known(db int, keys [][]byte, each func(i, size int)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < len(keys) && len(c.byKey) > 0; i++ {
		versions := c.byKey[string(keys[i])]
		if at := slices.IndexFunc(versions, func(v *Version) bool { return v.node.DB == db }); at >= 0 {
			each(i, versions[at].size)
		}
	}
}

// Use records that a command reads the Version, which may be nil.
func (c *Cache) Use(v *Version) {
	if v != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		v.used = true
	}
}

// sight takes a length that has just come in. A key that is small, or finds no room, gets no Version.
func (c *Cache) sight(node Node, tracker *link.Push, key []byte, size int) Sighting {
	c.mu.Lock()
	defer c.mu.Unlock()
	restless := false
	for _, old := range slices.Backward(c.byKey[string(key)]) {
		switch {
		case old.node == node && !old.ended && old.size == size && old.tracker == tracker:
			c.versions.MoveToBack(old.place)
			return Sighting{Size: size, Version: old, Steady: old.used}
		case old.node == node || size <= Small && old.node.DB == node.DB:
			restless = true
			c.forget(old)
		}
	}
	c.serial++
	v := &Version{id: c.serial, key: string(key), size: size, node: node, tracker: tracker, restless: restless}
	most := c.budget.Share() / versionShare
	if size <= Small || v.cost() > most || !c.borrow(v.cost()) {
		return Sighting{Size: size}
	}
	for c.versionBytes += v.cost(); c.versionBytes > most; {
		c.forget(c.versions.Front().Value.(*Version))
	}
	v.place, c.byKey[v.key] = c.versions.PushBack(v), append(c.byKey[v.key], v)
	return Sighting{Size: size, Version: v}
}

func (c *Cache) changed(key []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.byKey[string(key)] {
		c.end(v)
	}
}

func (c *Cache) lost(tracker *link.Push) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for place := c.versions.Front(); place != nil; {
		v := place.Value.(*Version)
		place = place.Next()
		if v.tracker == tracker {
			c.forget(v)
		}
	}
}
