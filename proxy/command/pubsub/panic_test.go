package pubsub

import (
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

// faultyConn panics at each message, since its Conn is nil.
type faultyConn struct {
	client.Conn
	kill func()
}

func (c faultyConn) Kill() { c.kill() }

func TestAPanicInASubscribersGoroutineEndsOnlyItsClient(t *testing.T) {
	addr := harness.StartScripted(t, func(conn redcon.Conn, command string) {
		if strings.HasPrefix(command, "HELLO") {
			conn.WriteRaw([]byte("%0\r\n"))
		} else {
			conn.WriteRaw([]byte(">3\r\n$7\r\nmessage\r\n$4\r\nnews\r\n$1\r\nx\r\n"))
		}
	})
	m := slotmap.New([]slotmap.Shard{{Primary: slotmap.Node{Addr: addr}, Ranges: []slotmap.Range{{First: 0, Last: slotmap.Slots - 1}}}})
	news := topic{channel, "news"}
	for name, provoke := range map[string]func(*subscriber){
		"delivering": func(s *subscriber) { _ = s.place(t.Context(), m, []topic{news}) },
		"subscribing": func(s *subscriber) {
			s.links[linkID{addr: addr}] = &feed{} // whose nil map is written under the lock
			_ = s.place(t.Context(), m, []topic{news})
			clear(s.links)
		},
		"unsubscribing": func(s *subscriber) {
			s.links[linkID{addr: addr}] = &feed{topics: map[topic]bool{news: true}} // which has no link
			s.withdraw([]topic{news})
			clear(s.links)
		},
		"following the map": func(s *subscriber) {
			s.links[linkID{addr: addr}] = nil
			s.wake.Raise()
			s.follow(t.Context(), nil, m)
			clear(s.links)
		},
	} {
		t.Run(name, func(t *testing.T) {
			killed, closed := make(chan struct{}), make(chan struct{})
			cluster := nodes.New(discovery.New(discovery.Config{}), link.Config{Timeout: harness.Patience})
			conn := faultyConn{kill: sync.OnceFunc(func() { close(killed) })}
			s := newSubscriber(&pubsub{cluster: cluster, budget: memory.New(64 << 20)}, &client.Client{Conn: conn})
			s.topics[news] = active
			go func() {
				provoke(s)
				s.close()
				close(closed)
			}()
			harness.Await(t, "the client is killed", killed)
			harness.Await(t, "its subscriptions are closed", closed)
		})
	}
}
