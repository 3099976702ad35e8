// Package server presents the nodes as one standalone server: INFO, CONFIG, ACL, COMMAND and their like. It never
// shows a client the cluster's topology.
package server

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"net"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/command/observe"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

type server struct {
	cluster    *nodes.Cluster
	clients    *client.Registry
	maxClients int
	stats      *observe.Stats
	started    time.Time
	runID      string
}

// Handlers gives the package's handlers, by command.
func Handlers(c *nodes.Cluster, clients *client.Registry, maxClients int, stats *observe.Stats) map[string]engine.Handler {
	var id [20]byte
	_, _ = rand.Read(id[:]) // it never fails
	s := &server{cluster: c, clients: clients, maxClients: maxClients, stats: stats, started: time.Now(), runID: hex.EncodeToString(id[:])}
	return map[string]engine.Handler{
		"info": s.info, "role": role, "lastsave": lastSave,
		"save": onPrimaries, "bgsave": onPrimaries, "bgrewriteaof": onPrimaries,
		"memory|stats": memoryStats, "memory|purge": onNodes,
		"config|get": s.configGet, "config|set": s.configSet, "config|resetstat": s.resetStats, "config|rewrite": onNodes,
		"acl|setuser": setUser, "acl|deluser": s.deleteUsers, "acl|load": s.loadUsers, "acl|save": changeACL, "acl|log": aclLog,
		"command": commands, "command|count": commandCount, "command|list": commandList,
		"command|info": commands, "command|docs": commandDocs,
		"command|getkeys": commandKeys(false), "command|getkeysandflags": commandKeys(true),
	}
}

// role lists as many replicas as INFO counts. Each has the proxy's own address, since no client may go to a node.
func role(run *engine.Run, call *client.Call) ([]byte, error) {
	host, port, _ := net.SplitHostPort(call.Client.LocalAddr)
	replicas := slices.Repeat([]any{[]string{host, port, "0"}}, fewestReplicas(run.Map()))
	return call.Login.Proto.Encode([]any{"master", 0, replicas}), nil
}

func (s *server) resetStats(run *engine.Run, call *client.Call) ([]byte, error) {
	if _, err := onNodes(run, call); err != nil {
		return nil, err
	}
	return resp.OK, s.stats.Reset(run)
}

func onNodes(run *engine.Run, call *client.Call) ([]byte, error) {
	return nodes.Agreed(run.Broadcast(call.Change(nodes.AllNodes)))
}

func onPrimaries(run *engine.Run, call *client.Call) ([]byte, error) {
	return nodes.Agreed(run.Broadcast(call.Change(nodes.AllPrimaries)))
}

// askAny gives one node's reply, which is no error.
func askAny(run *engine.Run, proto resp.Proto, args resp.Args) (resp.Value, error) {
	result := run.Send(nodes.Request{Target: nodes.To(nodes.AnyNode), Login: link.Own(proto), Args: args})[0]
	return result.Reply, result.Failure()
}

// lastSave is the time up to which every shard is saved.
func lastSave(run *engine.Run, call *client.Call) ([]byte, error) {
	times, err := nodes.Replies(run.Broadcast(call.To(nodes.AllPrimaries)))
	if err != nil {
		return nil, err
	}
	return slices.MinFunc(times, func(a, b resp.Value) int { return cmp.Compare(a.Int(), b.Int()) }), nil
}
