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
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

type server struct {
	cluster    *nodes.Cluster
	clients    *client.Registry
	maxClients int
	started    time.Time
	runID      string
}

// Handlers gives the package's handlers, by command.
func Handlers(c *nodes.Cluster, clients *client.Registry, maxClients int) map[string]engine.Handler {
	var id [20]byte
	_, _ = rand.Read(id[:]) // it never fails
	s := &server{cluster: c, clients: clients, maxClients: maxClients, started: time.Now(), runID: hex.EncodeToString(id[:])}
	return map[string]engine.Handler{
		"info": s.info, "role": s.role, "lastsave": s.lastSave,
		"save": s.onPrimaries, "bgsave": s.onPrimaries, "bgrewriteaof": s.onPrimaries,
		"memory|stats": s.memoryStats, "memory|purge": s.onNodes,
		"config|get": s.configGet, "config|set": s.configSet, "config|resetstat": s.onNodes, "config|rewrite": s.onNodes,
		"acl|setuser": s.setUser, "acl|deluser": s.deleteUsers, "acl|load": s.loadUsers, "acl|save": s.changeACL, "acl|log": s.aclLog,
		"command": s.commands, "command|count": s.commandCount, "command|list": s.commandList,
		"command|info": s.commands, "command|docs": s.commandDocs,
		"command|getkeys": s.commandKeys, "command|getkeysandflags": s.commandKeys,
	}
}

// role lists as many replicas as INFO counts. Each has the proxy's own address, since no client may go to a node.
func (s *server) role(_ *engine.Run, call *client.Call) ([]byte, error) {
	host, port, _ := net.SplitHostPort(call.Client.LocalAddr)
	replicas := slices.Repeat([]resp.Value{array([]resp.Value{bulk(host), bulk(port), bulk("0")})}, fewestReplicas(s.cluster.Map()))
	return array([]resp.Value{bulk("master"), resp.AppendInt(nil, 0), array(replicas)}), nil
}

func (s *server) onNodes(run *engine.Run, call *client.Call) ([]byte, error) {
	return nodes.Agreed(run.Broadcast(call.Change(nodes.AllNodes)))
}

func (s *server) onPrimaries(run *engine.Run, call *client.Call) ([]byte, error) {
	return nodes.Agreed(run.Broadcast(call.Change(nodes.AllPrimaries)))
}

// askPrimaries gives each primary's reply, none of which is an error.
func (s *server) askPrimaries(run *engine.Run, call *client.Call) (nodes.Answers, error) {
	answers, err := run.Broadcast(call.To(nodes.AllPrimaries))
	if err != nil {
		return nil, err
	}
	return answers, answers.Err()
}

// askAny gives one node's reply, which is no error.
func (s *server) askAny(run *engine.Run, proto resp.Proto, args resp.Args) (resp.Value, error) {
	result := run.Send(nodes.Request{Target: nodes.To(nodes.AnyNode), Login: link.Own(proto), Args: args})[0]
	return result.Reply, result.Failure()
}

// lastSave is the time up to which every shard is saved.
func (s *server) lastSave(run *engine.Run, call *client.Call) ([]byte, error) {
	answers, err := s.askPrimaries(run, call)
	if err != nil {
		return nil, err
	}
	return slices.MinFunc(answers, func(a, b nodes.Answer) int {
		return cmp.Compare(a.Replies[0].Int(), b.Replies[0].Int())
	}).Replies[0], nil
}

// newest is the reply that has as many of a log's entries as the call's last argument asks for.
func newest[T cmp.Ordered](entries []resp.Value, call *client.Call, when func(resp.Value) T) []byte {
	count := int64(10)
	if len(call.Args) > 2 {
		count, _ = resp.ParseInt(call.Args[2]) // the nodes have accepted it
	}
	slices.SortStableFunc(entries, func(a, b resp.Value) int { return cmp.Compare(when(b), when(a)) })
	if count >= 0 && count < int64(len(entries)) {
		entries = entries[:count]
	}
	return array(entries)
}

func array(elems []resp.Value) []byte { return appendAll(resp.AppendArray(nil, len(elems)), elems) }

func pairs(proto resp.Proto, elems []resp.Value) []byte {
	return appendAll(proto.AppendMap(nil, len(elems)/2), elems)
}

func appendAll(b []byte, elems []resp.Value) []byte {
	for _, elem := range elems {
		b = append(b, elem...)
	}
	return b
}

func bulk(text string) resp.Value { return resp.AppendBulkString(nil, text) }
