package importer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

const (
	invalidations = "__redis__:invalidate"
	// awaited is the text of the PINGs that await sends.
	awaited = "await"

	// The changed names take at most maxChanged bytes, each with nameOverhead. From manyChanged on they interrupt a scan.
	maxChanged   = 64 << 20
	manyChanged  = 4 << 20
	nameOverhead = 48
)

// changes gathers the names of the keys that change on the source, from one tracking link to each primary.
// Only add runs on the links' goroutines.
type changes struct {
	// missed is told when a name may have been lost.
	missed  func(error)
	links   []*trackingLink
	running sync.WaitGroup

	mu    sync.Mutex
	names map[string]struct{}
	size  int
}

type trackingLink struct {
	client   *redis.Client
	messages *redis.PubSub
	answered chan struct{}
	stop     context.CancelFunc
}

func newChanges(missed func(error)) *changes {
	return &changes{missed: missed, names: map[string]struct{}{}}
}

// track returns once every later change will be heard of. If it fails, it can be called again.
func (c *changes) track(ctx context.Context, source *server, primaries []string) error {
	for _, addr := range primaries {
		link, err := openTrackingLink(ctx, source, addr)
		if err != nil {
			c.close()
			return err
		}
		c.links = append(c.links, link)
	}
	for _, link := range c.links {
		ctx, stop := context.WithCancel(ctx)
		link.stop = stop
		c.running.Go(func() { c.missed(c.listen(ctx, link)) })
		c.running.Go(func() {
			// The answers keep a quiet link from timing out. listen reports a broken one.
			_ = every(ctx, source.timeout/4, func() error { return link.messages.Ping(ctx) })
		})
	}
	return nil
}

func openTrackingLink(ctx context.Context, source *server, addr string) (*trackingLink, error) {
	options := source.options(addr, 0)
	// RESP2 carries invalidations only as messages to a subscriber, which can be the tracking connection itself.
	options.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
		id, err := conn.ClientID(ctx).Result()
		if err != nil {
			return err
		}
		return conn.Do(ctx, "CLIENT", "TRACKING", "ON", "REDIRECT", id, "BCAST").Err()
	}
	link := &trackingLink{client: redis.NewClient(options), answered: make(chan struct{}, 1), stop: func() {}}
	link.messages = link.client.Subscribe(ctx, invalidations)
	if _, err := link.messages.Receive(ctx); err != nil {
		link.close()
		return nil, fmt.Errorf("--follow needs CLIENT TRACKING, from Redis 6.0 on: %w", source.wrap(err))
	}
	return link, nil
}

func (l *trackingLink) close() {
	l.stop()
	_ = l.messages.Close()
	_ = l.client.Close()
}

func (c *changes) close() {
	for _, link := range c.links {
		link.close()
	}
	c.running.Wait()
	c.links = nil
}

// listen returns when the link can no longer be trusted.
func (c *changes) listen(ctx context.Context, link *trackingLink) restart {
	const lost = restart("the link that hears of the source's changes was lost")
	for {
		received, err := link.messages.Receive(ctx)
		// A flush is a message without names, which go-redis gives as an error.
		if err != nil && strings.Contains(err.Error(), "message payload") {
			return "the source was flushed"
		}
		switch received := received.(type) {
		case *redis.Message:
			if !c.add(received.PayloadSlice) {
				return "the source changes faster than it is copied"
			}
		case *redis.Pong:
			if received.Payload == awaited {
				link.answered <- struct{}{}
			}
		default: // an error, or the subscription of a connection that go-redis has made anew
			return lost
		}
	}
}

// await returns when all changes that were made before the call have been heard of.
func (c *changes) await(ctx context.Context) error {
	// Redis sends invalidations at the end of its event loop's turn, so they can follow the first answer.
	for range 2 {
		for _, link := range c.links {
			_ = link.messages.Ping(ctx, awaited) // listen reports a broken link, which ends ctx
		}
		for _, link := range c.links {
			select {
			case <-link.answered:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
	return nil
}

// add reports whether there was room.
func (c *changes) add(names []string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		if _, known := c.names[name]; known || name == markerKey {
			continue
		}
		c.size += len(name) + nameOverhead
		if c.size > maxChanged {
			return false
		}
		c.names[name] = struct{}{}
	}
	return true
}

func (c *changes) many() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.size >= manyChanged
}

func (c *changes) take() []string {
	c.mu.Lock()
	names := c.names
	c.names, c.size = map[string]struct{}{}, 0
	c.mu.Unlock()
	return slices.Collect(maps.Keys(names))
}
