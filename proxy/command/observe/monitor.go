package observe

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

const readEvery = 50 * time.Millisecond

// feedRead asks a proxy for its lines since the reader's last question.
type feedRead struct {
	Reader uint64
	Lease  time.Duration
}

// monitors are this proxy's clients that have sent MONITOR. While there are any, it reads a feed in every proxy.
type monitors struct {
	topic *peers.Topic[feedRead, []byte]
	lease time.Duration
	// added wakes run.
	added pause.Signal

	// mu is held during a read, so that a monitor gets each command from its OK on.
	mu      sync.Mutex
	clients map[*client.Client]bool
	// reader is 0 while no feed is open.
	reader uint64
}

func newMonitors(config Config) *monitors {
	return &monitors{
		lease: 2 * config.Cluster.Timeout(), added: pause.NewSignal(), clients: map[*client.Client]bool{},
		topic: peers.NewTopic(config.Network, "monitor", func(_ context.Context, read feedRead) ([]byte, error) {
			return config.Log.ReadFeed(read.Reader, read.Lease)
		}),
	}
}

func (m *monitors) add(ctx context.Context, call *client.Call) ([]byte, error) {
	if call.InTransaction {
		return nil, resp.Error("ERR MONITOR isn't allowed for DENY BLOCKING client")
	}
	c := call.Client
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.clients[c] {
		return nil, nil // Redis gives no reply either
	}
	if err := m.read(ctx); err != nil {
		return nil, err
	}
	m.clients[c] = true
	c.Update(func(d *client.Details) { d.Monitor = true })
	c.OnReset(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.clients, c)
		c.Update(func(d *client.Details) { d.Monitor = false })
	})
	c.Push(resp.OK) // as a reply, it could be passed by the first lines
	m.added.Raise()
	return nil, nil
}

// read passes on what all proxies have received. A monitor that may have missed something is closed. It needs the lock.
func (m *monitors) read(ctx context.Context) error {
	if m.reader == 0 {
		m.reader = rand.Uint64() | 1
	}
	feeds, err := m.topic.AskAll(ctx, feedRead{m.reader, m.lease})
	if err != nil {
		err, m.reader = fmt.Errorf("cannot show all commands: %v", err), 0
		for c := range m.clients {
			c.Push(resp.AppendError(nil, err))
			time.AfterFunc(time.Second, c.Kill) // which would drop what has not been written
		}
		clear(m.clients)
		return err
	}
	var lines [][]byte
	for _, feed := range feeds {
		lines = slices.AppendSeq(lines, bytes.Lines(feed))
	}
	// A line starts with its time.
	const timeLength = len("+1700000000.000000")
	slices.SortStableFunc(lines, func(a, b []byte) int { return bytes.Compare(a[:timeLength], b[:timeLength]) })
	if all := slices.Concat(lines...); len(all) > 0 {
		for c := range m.clients {
			c.Push(all)
		}
	}
	return nil
}

func (m *monitors) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.added:
		}
		for more := true; more && pause.For(ctx, readEvery); {
			more = m.poll(ctx)
		}
	}
}

// poll reads the feeds, or closes them once the last monitor has gone. It reports whether there are still monitors.
func (m *monitors) poll(ctx context.Context) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.clients) > 0 {
		return m.read(ctx) == nil
	}
	if m.reader != 0 {
		_, _ = m.topic.AskAll(ctx, feedRead{Reader: m.reader}) // a proxy that does not hear this ends the feed with its lease
		m.reader = 0
	}
	return false
}
