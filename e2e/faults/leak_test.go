package faults

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/proxy"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// The proxy runs inside the test here, where its goroutines can be seen.
func TestProxyLeaksNoGoroutine(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	relays, options := behindRelays(t, c)
	tags := tagsOn(t, c, c.Nodes...)
	relayPumps := goleak.IgnoreAnyFunction("github.com/bitspan/bitspan/e2e/harness.(*Relay).pump")
	beforeStart := goleak.IgnoreCurrent()

	listener, err := net.Listen("tcp", harness.FreeAddr(t))
	must(t, err)
	p, err := proxy.New(proxy.Config{
		Listener: listener, Seeds: []string{options.Seeds}, Memory: 1024 * mib, MaxClients: 1000, Loops: 2,
		Nodes:  link.Config{Timeout: link.DefaultTimeout, Credentials: func() (string, string) { return "", "" }},
		Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- p.Run(ctx) }()

	// visit leaves clients in every state that has a goroutine or a link of its own.
	visit := func() (clients []*harness.Client) {
		key := func(shard int, name string) string { return "{" + tags[shard] + "}" + name }
		for _, commands := range [][]harness.Command{
			{{"SET", tags[0], strings.Repeat("x", mib)}, {"BITOP", "OR", tags[1], tags[0], tags[2]}, {"BITOP", "NOT", tags[1], tags[0]}},
			{{"SADD", key(0, "set"), 1}, {"SUNIONSTORE", key(1, "set"), key(0, "set")}, {"KEYS", "*"}},
			{{"WATCH", tags[0], tags[1]}, {"MULTI"}},
			{{"SUBSCRIBE", "news"}, {"SSUBSCRIBE", "news"}, {"PSUBSCRIBE", "__keyspace*"}},
			{{"HELLO", 3}, {"CLIENT", "TRACKING", "ON"}, {"GET", key(2, "tracked")}},
			{{"HELLO", 3}, {"CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", "unused"}},
		} {
			client := harness.Dial(t, listener.Addr().String())
			for _, command := range commands {
				client.Must(command...)
			}
			clients = append(clients, client)
		}
		for _, blocking := range []harness.Command{{"BLPOP", key(0, "list"), 0}, {"BLPOP", key(1, "list"), key(2, "list"), 0}} {
			client := harness.Dial(t, listener.Addr().String())
			client.SendRaw(string(harness.Encode(harness.Command{"PING"}, blocking)))
			client.Receive()
			clients = append(clients, client)
		}
		return clients
	}
	leave := func(clients []*harness.Client) {
		for _, client := range clients {
			must(t, client.Close())
		}
	}

	// Links that clients share may stay, so their number must only stop growing.
	leave(visit())
	warm := runtime.NumGoroutine() - 2*openConnections(relays)
	const rounds = 20
	for round := range rounds {
		clients := visit()
		switch round % 4 {
		case 1:
			c.MoveSlot(t, slotmap.Slot(tags[0]), c.OtherPrimary(t, c.OwnerOf(t, tags[0])))
		case 2:
			relays[c.Nodes[round%len(c.Nodes)]].Cut()
		}
		leave(clients)
	}
	harness.Eventually(t, func() error {
		if now := runtime.NumGoroutine() - 2*openConnections(relays); now >= warm+rounds/4 {
			return fmt.Errorf("%d goroutines after one round of clients, and %d after %d: %w", warm, now, rounds, goleak.Find(beforeStart, relayPumps))
		}
		return nil
	})

	visit()
	stop()
	must(t, <-ended)
	harness.Eventually(t, func() error { return goleak.Find(beforeStart, relayPumps) })
}

// openConnections counts what the relays carry, each with two goroutines.
func openConnections(relays map[*harness.Node]*harness.Relay) (open int) {
	for _, relay := range relays {
		open += relay.Connections()
	}
	return open
}
