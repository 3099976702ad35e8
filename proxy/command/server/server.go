// Package server presents the nodes as one standalone server: INFO, CONFIG, ACL, COMMAND and their like. It never
// shows a client the cluster's topology.
package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/fanout"
	"github.com/bitspan/bitspan/proxy/nodes"
)

type server struct {
	cluster    *nodes.Cluster
	clients    *client.Registry
	maxClients int
	started    time.Time
	runID      string
}

// Handlers gives the package's handlers, by command.
func Handlers(c *nodes.Cluster, clients *client.Registry, maxClients int) map[string]client.Handler {
	var id [20]byte
	_, _ = rand.Read(id[:]) // it never fails
	s := &server{cluster: c, clients: clients, maxClients: maxClients, started: time.Now(), runID: hex.EncodeToString(id[:])}
	return fanout.Guard(c, map[string]client.Handler{
		"info": s.info, "role": role, "lastsave": s.lastSave,
		"save": s.onPrimaries, "bgsave": s.onPrimaries, "bgrewriteaof": s.onPrimaries,
		"memory|stats": s.memoryStats, "memory|purge": s.onNodes,
		"slowlog|get": s.slowLog, "slowlog|len": s.slowLogLength, "slowlog|reset": s.onNodes,
		"config|get": s.configGet, "config|set": s.configSet, "config|resetstat": s.onNodes, "config|rewrite": s.onNodes,
		"acl|setuser": s.setUser, "acl|deluser": s.deleteUsers, "acl|load": s.loadUsers, "acl|save": s.changeACL, "acl|log": s.aclLog,
		"command": s.commands, "command|count": s.commandCount, "command|list": s.commandList,
		"command|info": s.commands, "command|docs": s.commandDocs,
		"command|getkeys": s.commandKeys, "command|getkeysandflags": s.commandKeys,
	})
}

func role(context.Context, *client.Call) ([]byte, error) {
	return redcon.AppendArray(redcon.AppendInt(redcon.AppendBulkString(redcon.AppendArray(nil, 3), "master"), 0), 0), nil
}

func (s *server) onNodes(ctx context.Context, call *client.Call) ([]byte, error) {
	return fanout.Agreed(fanout.Nodes(ctx, s.cluster, fanout.Change(call)))
}

func (s *server) onPrimaries(ctx context.Context, call *client.Call) ([]byte, error) {
	return fanout.Agreed(fanout.Primaries(ctx, s.cluster, fanout.Change(call)))
}

// askPrimaries gives each primary's reply, none of which is an error.
func (s *server) askPrimaries(ctx context.Context, call *client.Call) (fanout.Answers, error) {
	answers, err := fanout.Primaries(ctx, s.cluster, fanout.For(call))
	if err != nil {
		return nil, err
	}
	return answers, answers.Err()
}

// askAny gives one node's reply, which is no error.
func (s *server) askAny(ctx context.Context, proto resp.Proto, args [][]byte) (resp.Value, error) {
	replies, err := s.cluster.Any(ctx, nodes.Own(proto), args)
	if err != nil {
		return nil, err
	}
	return replies[0], replies[0].Err()
}

// lastSave is the time up to which every shard is saved.
func (s *server) lastSave(ctx context.Context, call *client.Call) ([]byte, error) {
	answers, err := s.askPrimaries(ctx, call)
	if err != nil {
		return nil, err
	}
	return slices.MinFunc(answers, func(a, b fanout.Answer) int {
		return cmp.Compare(a.Replies[0].Int(), b.Replies[0].Int())
	}).Replies[0], nil
}

func (s *server) slowLogLength(ctx context.Context, call *client.Call) ([]byte, error) {
	answers, err := s.askPrimaries(ctx, call)
	return redcon.AppendInt(nil, answers.Sum()), err
}

func (s *server) slowLog(ctx context.Context, call *client.Call) ([]byte, error) {
	answers, err := s.askPrimaries(ctx, call)
	if err != nil {
		return nil, err
	}
	var entries []resp.Value
	for shard, answer := range answers {
		for _, entry := range answer.Replies[0].Elems() {
			// Each node counts from 0, and tools tell entries apart by their ID.
			fields := entry.Elems()
			fields[0] = redcon.AppendInt(nil, fields[0].Int()*int64(len(answers))+int64(shard))
			entries = append(entries, array(fields))
		}
	}
	return newest(entries, call, func(entry resp.Value) int64 { return entry.Elems()[1].Int() }), nil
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

func array(elems []resp.Value) []byte { return appendAll(redcon.AppendArray(nil, len(elems)), elems) }

func pairs(proto resp.Proto, elems []resp.Value) []byte {
	return appendAll(proto.AppendMap(nil, len(elems)/2), elems)
}

func appendAll(b []byte, elems []resp.Value) []byte {
	for _, elem := range elems {
		b = append(b, elem...)
	}
	return b
}

func bulk(text string) resp.Value { return redcon.AppendBulkString(nil, text) }
