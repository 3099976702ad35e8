// Package nodestest stands in for a cluster with scripted nodes in the test's own process, so that tests need no server.
package nodestest

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

// PrivateLinks is how many private links a sender may have to each node.
const PrivateLinks = 5

// Script answers a command, whose words are joined by spaces. Logins and discovery never reach it.
type Script func(conn redcon.Conn, command string)

// Cluster is two primaries. The first has all the slots.
type Cluster struct {
	*nodes.Cluster
	Sender *nodes.Sender
	Addrs  [2]string
}

// Start runs the nodes and one sender until the test ends.
func Start(t *testing.T, first, second Script) *Cluster {
	t.Helper()
	c := &Cluster{}
	var listeners [2]net.Listener
	for i := range listeners {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		listeners[i], c.Addrs[i] = listener, listener.Addr().String()
		t.Cleanup(func() { _ = listener.Close() })
	}
	for i, script := range []Script{first, second} {
		go func() {
			_ = redcon.Serve(listeners[i], func(conn redcon.Conn, command redcon.Command) {
				c.answer(i, script, conn, string(bytes.Join(command.Args, []byte(" "))))
			}, nil, nil)
		}()
	}
	topology := discovery.New(discovery.Config{Seeds: c.Addrs[:1]})
	if err := topology.Refresh(t.Context()); err != nil {
		t.Fatal(err)
	}
	c.Cluster = nodes.New(topology, link.Config{Timeout: 30 * time.Second, Credentials: func() (_, _ string) { return "", "" }})
	loop, err := reactor.New()
	if err != nil {
		t.Fatal(err)
	}
	c.Sender = c.NewSender(t.Context(), loop, 1, link.Events{Ended: func(*link.Link, bool) {}})
	var running sync.WaitGroup
	running.Go(func() { _ = loop.Run() })
	t.Cleanup(func() {
		loop.Post(loop.Stop)
		running.Wait()
	})
	return c
}

func (c *Cluster) answer(self int, script Script, conn redcon.Conn, command string) {
	switch upper := strings.ToUpper(command); {
	case strings.HasPrefix(upper, "HELLO"):
		conn.WriteRaw([]byte("%0\r\n"))
	case upper == "CLUSTER NODES":
		flags := [2]string{"master", "master"}
		flags[self] = "myself,master"
		conn.WriteBulkString(fmt.Sprintf("a %s@1 %s - 0 0 1 connected 0-16383\nb %s@1 %s - 0 0 2 connected\n", c.Addrs[0], flags[0], c.Addrs[1], flags[1]))
	case upper == "CLUSTER SHARDS":
		conn.WriteArray(0)
	case strings.HasPrefix(upper, "CONFIG GET"):
		conn.WriteAny([]string{"maxclients", fmt.Sprint(8 * PrivateLinks)})
	default:
		script(conn, command)
	}
}

// OnLoop calls f on the sender's loop, and waits for it.
func (c *Cluster) OnLoop(f func()) {
	done := make(chan struct{})
	c.Sender.Loop.Post(func() {
		defer close(done)
		f()
	})
	<-done
}
