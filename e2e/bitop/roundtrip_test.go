package bitop

import (
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// heldRequest is bytes from the proxy that reach their node only once pass is closed.
type heldRequest struct {
	text string
	pass chan struct{}
}

// gate stands before a node, as a harness.Relay does, and holds the requests that holds picks.
func gate(t *testing.T, n *harness.Node, held chan<- heldRequest, holds func(request string) bool) (addr string) {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(harness.RelayHost, strconv.Itoa(n.Port())))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(proxy net.Conn) {
		defer proxy.Close()
		node, err := net.Dial("tcp", n.Addr())
		if err != nil {
			return
		}
		defer node.Close()
		go func() { _, _ = io.Copy(proxy, node) }()
		for buffer := make([]byte, 64*kib); ; {
			size, err := proxy.Read(buffer)
			if err != nil {
				return
			}
			request := heldRequest{string(buffer[:size]), make(chan struct{})}
			if holds(request.text) {
				held <- request
				select {
				case <-request.pass:
				case <-t.Context().Done():
				}
			}
			_, _ = node.Write(buffer[:size])
		}
	}
	go func() {
		for proxy, err := listener.Accept(); err == nil; proxy, err = listener.Accept() {
			go serve(proxy)
		}
	}()
	return listener.Addr().String()
}

// Requests are let through in waves, each when it is complete. A command that
// needed a reply in order to complete a wave, or one wave more, would never end.
func TestSmallSourcesTakeTwoRoundTrips(t *testing.T) {
	c, held := harness.StartCluster(t, harness.Options{}), make(chan heldRequest, 100)
	var seed string
	var started atomic.Bool
	var sources, reads []string
	for _, n := range c.Nodes {
		seed = gate(t, n, held, func(request string) bool {
			return started.Load() && (strings.Contains(request, "trip:") || strings.Contains(request, "GETUSER"))
		})
		for _, prefix := range []string{"trip:a", "trip:b"} {
			key := c.KeyOn(t, n, prefix)
			harness.On(t, n, "SET", key, strings.Repeat("x", 16*kib))
			sources, reads = append(sources, key), append(reads, key+"\r\n$1\r\n0\r\n")
		}
	}
	c.AnnounceHostname(t, harness.RelayHost)
	client := harness.StartProxyWith(t, harness.ProxyOptions{Seeds: seed, Flags: []string{"--timeout", "60s"}}).Dial(t)
	client.Must("GET", "login")
	started.Store(true)

	wave := func(wanted ...string) {
		t.Helper()
		var requests []heldRequest
		for len(wanted) > 0 {
			select {
			case request := <-held:
				requests = append(requests, request)
				wanted = slices.DeleteFunc(wanted, func(text string) bool { return strings.Contains(request.text, text) })
			case <-time.After(harness.Patience):
				t.Fatalf("this round trip lacks %q", wanted)
			}
		}
		for _, request := range requests {
			close(request.pass)
		}
	}
	expect := func(want harness.Reply) {
		t.Helper()
		if got := client.Receive(); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	}

	client.Send("BITOP", "AND", "trip:result", sources)
	wave(append(slices.Clone(reads), "DRYRUN")...)
	wave("\nSET\r")
	expect(harness.Int(16 * kib))

	client.Send("BITSPAN.COUNT", "XOR", sources)
	wave(append(slices.Clone(reads), "GETUSER")...)
	expect(harness.Int(0))
}
