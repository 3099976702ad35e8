// Package compat tests what an application sees of the proxy besides its keys' values: the connection, the server, the
// whole keyspace, scripts, blocking, caching and pub/sub.
package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type command = harness.Command

// words splits a command at its spaces.
func words(line string) []string { return strings.Fields(line) }

// pair is a client of the proxy and one of the oracle, which are sent the same.
type pair struct{ proxy, oracle *harness.Client }

func dialPair(t *testing.T, s *harness.Stack, protocol int) pair {
	return pair{harness.DialProtocol(t, s.Proxy.Addr, protocol), harness.DialProtocol(t, s.Oracle.Addr(), protocol)}
}

// same runs each line on both.
func (p pair) same(script string) {
	for line := range strings.Lines(script) {
		if len(words(line)) > 0 {
			p.proxy.Same(p.oracle, words(line))
		}
	}
}

func (p pair) send(line string) {
	p.proxy.Send(words(line))
	p.oracle.Send(words(line))
}

// receive fails unless the next n replies or messages are alike.
func (p pair) receive(t *testing.T, n int) {
	t.Helper()
	for range n {
		if got, want := p.proxy.Receive(), p.oracle.Receive(); got != want {
			t.Fatalf("received %s, and the oracle's client %s", got, want)
		}
	}
}

func eachProtocol(t *testing.T, test func(t *testing.T, protocol int)) {
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) { test(t, protocol) })
	}
}

func infoField(c *harness.Client, section, name string) string {
	_, rest, _ := strings.Cut(c.Must("INFO", section).Text(), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func awaitBlocked(t *testing.T, c *harness.Client, n int) {
	t.Helper()
	harness.Until(t, fmt.Sprint(n, " clients are blocked"), func() bool {
		return infoField(c, "clients", "blocked_clients") == fmt.Sprint(n)
	})
}

func expect(t *testing.T, got, want harness.Reply) {
	t.Helper()
	if got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func expectError(t *testing.T, got harness.Reply, part string) {
	t.Helper()
	if !got.IsError() || !strings.Contains(got.Text(), part) {
		t.Fatalf("got %s, want an error with %q", got, part)
	}
}

func bulks(texts ...string) harness.Reply {
	elems := make([]harness.Reply, len(texts))
	for i, text := range texts {
		elems[i] = harness.Bulk(text)
	}
	return harness.Array(elems...)
}

// push is an array as RESP3 pushes it.
func push(array harness.Reply) harness.Reply { return ">" + array[1:] }

// addUser makes a user with the password "secret" on the proxy's nodes, and logs a new client in.
func addUser(t *testing.T, p *harness.Proxy, name, rules string) *harness.Client {
	admin := p.Dial(t)
	admin.Must("ACL", "SETUSER", name, "on", ">secret", words(rules))
	t.Cleanup(func() { admin.Must("ACL", "DELUSER", name) })
	c := p.Dial(t)
	c.Must("AUTH", name, "secret")
	return c
}
