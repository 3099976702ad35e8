package cache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

var (
	strlen           = []byte("STRLEN")
	errRearranged    = errors.New("its slots or its role have changed")
	errUnaskedAnswer = errors.New("it answered what was not asked")
)

// Sighting is what a node has just said about a key.
type Sighting struct {
	Size int
	// Version is nil for a key that cannot be cached.
	Version *Version
	// Refusal is the node's error reply, if that is what it gave.
	Refusal resp.Error
}

// tracker is the tracking link to one node, which all plans share. Only small
// replies travel on it, and only its listen goroutine reads them.
type tracker struct {
	node Node
	// standing describes the node's slots and role when the link was made.
	standing string

	// sending orders the writers, so that inquiries queue as they go out.
	sending sync.Mutex

	// The cache's lock guards the rest.
	conn *link.Stream
	// versions is nil unless the node is tracking for this link.
	versions  map[string]*Version
	inquiries []*inquiry
	failure   error
}

type inquiry struct {
	keys      [][]byte
	sightings []Sighting
	done      chan error
}

// Observe asks a node about keys. Any failure but a refused login is a
// *link.Error.
func (c *Cache) Observe(ctx context.Context, node Node, keys [][]byte) ([]Sighting, error) {
	t := c.tracker(node)
	q := &inquiry{keys: keys, done: make(chan error, 1)}
	silence := time.AfterFunc(c.cluster.Timeout(), func() { c.close(t, os.ErrDeadlineExceeded) })
	defer silence.Stop()
	if err := c.ask(ctx, t, q); err != nil {
		return nil, c.close(t, err)
	}
	if err := <-q.done; err != nil {
		return nil, err
	}
	return q.sightings, nil
}

// Steady reports whether an earlier command has used the Version.
func (c *Cache) Steady(v *Version) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return v.used
}

// Use records that a command reads the Version.
func (c *Cache) Use(v *Version) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v.used = true
}

// tracker first drops the links whose nodes have other slots or another role:
// keys leave a node without invalidations when whole slots do.
func (c *Cache) tracker(node Node) *tracker {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.cluster.Map(); m != c.slots {
		c.slots = m
		for _, t := range c.trackers {
			if t.standing != standing(m, t.node.Addr) {
				c.closeLocked(t, errRearranged)
			}
		}
	}
	if c.trackers[node] == nil {
		c.trackers[node] = &tracker{node: node, standing: standing(c.slots, node.Addr)}
	}
	return c.trackers[node]
}

func standing(m *slotmap.Map, addr string) string {
	for _, shard := range m.Shards() {
		if shard.Primary.Addr == addr || slices.ContainsFunc(shard.Replicas, func(n slotmap.Node) bool { return n.Addr == addr }) {
			return fmt.Sprint(shard.Primary.ID, shard.Primary.Addr, shard.Ranges)
		}
	}
	return ""
}

func (c *Cache) ask(ctx context.Context, t *tracker, q *inquiry) error {
	t.sending.Lock()
	defer t.sending.Unlock()
	c.mu.Lock()
	unopened := t.conn == nil && t.failure == nil
	c.mu.Unlock()
	if unopened {
		if err := c.open(ctx, t); err != nil {
			return c.close(t, err)
		}
	}

	c.mu.Lock()
	conn, failure := t.conn, t.failure
	if failure == nil {
		t.inquiries = append(t.inquiries, q)
	}
	c.mu.Unlock()
	if failure != nil {
		return failure
	}
	for _, key := range q.keys {
		conn.Send([][]byte{strlen, key})
	}
	return conn.Flush()
}

func (c *Cache) open(ctx context.Context, t *tracker) error {
	login := link.Own(resp.RESP3)
	login.Replica = t.node.Replica
	conn, err := c.cluster.Open(ctx, t.node.Addr, login)
	if err != nil {
		return err
	}
	replies, err := conn.Do(resp.Command("CLIENT", "TRACKING", "ON"))
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.failure != nil {
		conn.Close()
		return t.failure
	}
	if refusal := replies[0].Err(); refusal != nil {
		slog.Warn("a node refuses CLIENT TRACKING, so its bitmaps are not cached", "node", t.node.Addr, "error", refusal)
	} else {
		t.versions = map[string]*Version{}
	}
	t.conn = conn
	conn.Patient(true)
	go c.listen(t, conn)
	return nil
}

func (c *Cache) listen(t *tracker, conn *link.Stream) {
	for {
		message, err := conn.Value(nil)
		if err == nil {
			err = c.hear(t, message)
		}
		if err != nil {
			_ = c.close(t, err)
			return
		}
	}
}

// hear takes messages in the node's own order, which is what makes the cache exact.
func (c *Cache) hear(t *tracker, message resp.Value) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if message.Kind() == resp.Push {
		if push := message.Elems(); len(push) == 2 && push[0].Text() == "invalidate" {
			c.invalidate(t, push[1])
		}
		return nil
	}
	if len(t.inquiries) == 0 {
		return errUnaskedAnswer
	}
	q := t.inquiries[0]
	sighting := Sighting{Size: int(message.Int())}
	if message.Err() != nil {
		sighting = Sighting{Refusal: resp.Error(message.Bytes())}
	}
	sighting.Version = c.sight(t, q.keys[len(q.sightings)], sighting.Size)
	if q.sightings = append(q.sightings, sighting); len(q.sightings) == len(q.keys) {
		t.inquiries = t.inquiries[1:]
		q.done <- nil
	}
	return nil
}

// invalidate needs mu. A null for the keys means a flush.
func (c *Cache) invalidate(t *tracker, keys resp.Value) {
	if keys.IsNull() {
		for _, v := range t.versions {
			c.forget(v)
		}
	}
	for _, key := range keys.Elems() {
		if v := t.versions[string(key.Bytes())]; v != nil {
			c.end(v)
		}
	}
}

// close ends a link and all that it tracked. It returns the link's first failure.
func (c *Cache) close(t *tracker, cause error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeLocked(t, cause)
	return t.failure
}

func (c *Cache) closeLocked(t *tracker, cause error) {
	if t.failure != nil {
		return
	}
	_, broken := errors.AsType[*link.Error](cause)
	_, refused := errors.AsType[*link.LoginError](cause)
	if t.failure = cause; !broken && !refused {
		t.failure = &link.Error{Addr: t.node.Addr, Sent: true, Err: cause}
	}
	if t.conn != nil {
		t.conn.Close()
	}
	for _, v := range t.versions {
		c.forget(v)
	}
	for _, q := range t.inquiries {
		q.done <- t.failure
	}
	t.versions, t.inquiries = nil, nil
	delete(c.trackers, t.node)
}
