// Package atomic tests that commands which span slots are atomic between proxies, as docs/guarantees.md promises.
package atomic

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// takeover is how long the clients of other proxies may wait for one that has died or frozen.
const takeover = 5 * time.Second

func TestMain(m *testing.M) { harness.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func multi(commands ...harness.Command) []harness.Command {
	return slices.Concat([]harness.Command{{"MULTI"}}, commands, []harness.Command{{"EXEC"}})
}

// exec gives the reply to the last command.
func exec(client *harness.Client, commands ...harness.Command) harness.Reply {
	replies := client.Pipeline(multi(commands...)...)
	return replies[len(replies)-1]
}

// keysOn gives a key on each of the first primaries.
func keysOn(t *testing.T, c *harness.Cluster, prefix string) (a, b, third string) {
	return c.KeyOn(t, c.Nodes[0], prefix), c.KeyOn(t, c.Nodes[1], prefix), c.KeyOn(t, c.Nodes[2], prefix)
}

func awaitNoHold(t *testing.T, proxies ...*harness.Proxy) {
	t.Helper()
	for _, p := range proxies {
		harness.Until(t, "no hold is left", func() bool { return p.Metric(t, "bitspan_holds") == 0 })
	}
}

// relayed is a cluster whose proxies' requests a test can see and stop.
type relayed struct {
	*harness.Cluster
	relays map[*harness.Node]*harness.Relay
}

func startRelayed(t *testing.T, options harness.Options) relayed {
	c := harness.StartCluster(t, options)
	return relayed{c, c.Relay(t)}
}

// holdFirst keeps the first matching request from a node until release, which may be called again.
func (r relayed) holdFirst(node *harness.Node, matches func(request []byte) bool) (held <-chan struct{}, release func()) {
	reached, letGo := make(chan struct{}), make(chan struct{})
	var seen atomic.Bool
	r.relays[node].Filter(func(request []byte) bool {
		if matches(request) && !seen.Swap(true) {
			close(reached)
			<-letGo
		}
		return true
	})
	return reached, sync.OnceFunc(func() { close(letGo) })
}

func (r relayed) startProxy(t *testing.T, flags ...string) *harness.Proxy {
	return harness.StartProxyWith(t, harness.ProxyOptions{Seeds: r.relays[r.Nodes[0]].Addr, Flags: flags})
}

func (r relayed) filter(pass func(request []byte) bool) {
	for _, relay := range r.relays {
		relay.Filter(pass)
	}
}

func has(request []byte, word string) bool { return bytes.Contains(request, []byte(word)) }
