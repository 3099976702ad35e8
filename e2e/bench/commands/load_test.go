package commands

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// replyTimeout is how long past the end of a run a reply may take.
	replyTimeout = 30 * time.Second
	// The batches are made beforehand, so that the load costs little CPU.
	mostBatches      = 2048
	mostBatchedBytes = 32 << 20
)

// target is where clients connect: one proxy, or a node of each shard.
type target struct {
	addrs    []string
	serverOf func(key string) int
	tls      *tls.Config
	// greeting is exchanged on each new connection.
	greeting exchange
}

func proxyTarget(addr string, secure *tls.Config) target {
	return target{addrs: []string{addr}, serverOf: func(string) int { return 0 }, tls: secure}
}

// client has one connection to each server of its target.
type client struct {
	conns   []net.Conn
	replies []byte
	// next is its place in the batches.
	next      int
	latencies []time.Duration
}

func (t target) dial(ctx context.Context) (*client, error) {
	c, dial := &client{}, new(net.Dialer).DialContext
	if t.tls != nil {
		dial = (&tls.Dialer{Config: t.tls}).DialContext
	}
	for _, addr := range t.addrs {
		conn, err := dial(ctx, "tcp", addr)
		if err != nil {
			c.close()
			return nil, err
		}
		c.conns = append(c.conns, conn)
	}
	c.allow(0)
	if err := c.send(slices.Repeat(batch{t.greeting}, len(c.conns))); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *client) close() {
	for _, conn := range c.conns {
		_ = conn.Close()
	}
}

func (c *client) allow(d time.Duration) {
	for _, conn := range c.conns {
		_ = conn.SetDeadline(time.Now().Add(d + replyTimeout))
	}
}

// send writes a batch and checks every byte of its replies.
func (c *client) send(b batch) error {
	for i, e := range b {
		if len(e.request) == 0 {
			continue
		}
		if _, err := c.conns[i].Write(e.request); err != nil {
			return err
		}
	}
	for i, e := range b {
		c.replies = slices.Grow(c.replies[:0], len(e.reply))
		for want := e.reply; len(want) > 0; {
			n, err := io.ReadAtLeast(c.conns[i], c.replies[:len(want)], 1)
			if err != nil {
				return err
			}
			if got := c.replies[:n]; !bytes.Equal(got, want[:n]) {
				return fmt.Errorf("%s answered %.100q, not %.100q", c.conns[i].RemoteAddr(), got, want)
			}
			want = want[n:]
		}
	}
	return nil
}

// load is clients of one contender.
type load interface {
	// run keeps the load up for about d, and gives all but the CPU.
	run(ctx context.Context, d time.Duration) (run, error)
	close()
}

// ownLoad is a closed loop: each client sends a batch, and waits for all its replies.
type ownLoad struct {
	clients []*client
	batches []batch
	depth   int
}

func newLoad(t testing.TB, s scenario, to target) load {
	if s.workload == outside {
		return newOutsideLoad(t, s, to)
	}
	l := &ownLoad{depth: s.depth}
	random := rand.New(rand.NewPCG(1, 2))
	for range min(mostBatches, mostBatchedBytes/(s.workload.size*s.depth)) {
		l.batches = append(l.batches, s.workload.batch(random, s.depth, to))
	}
	for range s.clients {
		c, err := to.dial(t.Context())
		must(t, err)
		c.next = random.IntN(len(l.batches))
		l.clients = append(l.clients, c)
	}
	return l
}

func (l *ownLoad) close() {
	for _, c := range l.clients {
		c.close()
	}
}

func (l *ownLoad) run(ctx context.Context, d time.Duration) (run, error) {
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for _, c := range l.clients {
		c.allow(d)
		c.latencies = c.latencies[:0]
		group.Go(func() error {
			for sent := time.Since(start); sent < d || len(c.latencies) == 0; {
				if err := ctx.Err(); err != nil {
					return err
				}
				c.next = (c.next + 1) % len(l.batches)
				if err := c.send(l.batches[c.next]); err != nil {
					return err
				}
				answered := time.Since(start)
				c.latencies, sent = append(c.latencies, answered-sent), answered
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return run{}, err
	}
	elapsed := time.Since(start)
	var all []time.Duration
	for _, c := range l.clients {
		all = append(all, c.latencies...)
	}
	slices.Sort(all)
	return run{commands: len(all) * l.depth, elapsed: elapsed, p50: all[len(all)/2], p99: all[len(all)*99/100]}, nil
}
