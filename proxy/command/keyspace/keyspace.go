// Package keyspace runs the commands that are about all keys, and WAIT. It never shows the proxy's temporary keys.
package keyspace

import (
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

type keyspace struct {
	cluster *nodes.Cluster

	// seen is what scans last learnt of each node, by address. It starts afresh with each map.
	mu        sync.Mutex
	seen      map[string]*node
	seenUnder *slotmap.Map
}

// Handlers gives the package's handlers, by command.
func Handlers(c *nodes.Cluster) map[string]engine.Handler {
	k := &keyspace{cluster: c}
	return map[string]engine.Handler{
		"dbsize": dbSize, "flushall": flush, "flushdb": flush, "randomkey": randomKey,
		"scan": k.scan, "keys": k.keys, "wait": wait, "waitaof": wait,
	}
}

func dbSize(run *engine.Run, call *client.Call) ([]byte, error) {
	if err := txn.HoldAll(run, hold.Get); err != nil {
		return nil, err
	}
	sizes, err := nodes.Replies(run.Broadcast(call.To(nodes.AllPrimaries)))
	if err != nil {
		return nil, err
	}
	var questions []resp.Args
	for _, key := range run.PendingKeys() {
		questions = append(questions, resp.Command("EXISTS", key))
	}
	pending, err := run.Read(questions...)
	var size int64
	for _, ofShard := range sizes {
		size += ofShard.Int()
	}
	for _, exists := range pending {
		size -= exists.Int()
	}
	return resp.AppendInt(nil, size), err
}

func flush(run *engine.Run, call *client.Call) ([]byte, error) {
	if err := txn.HoldAll(run, hold.Exclusive); err != nil {
		return nil, err
	}
	request := call.Change(nodes.AllPrimaries)
	request.Args, request.Pipeline = nil, []resp.Args{call.Args, resp.Command("CLUSTER", "NODES")}
	answers, err := run.Broadcast(request)
	// A migration may have carried keys from a node that was not yet flushed to one that was.
	if err == nil && slices.ContainsFunc(answers, func(a nodes.Answer) bool {
		self, err := slotmap.ParseSelf(a.Replies[1].Text())
		return err != nil || len(self.Migrating) > 0
	}) {
		answers, err = run.Broadcast(request)
	}
	return nodes.Agreed(answers, err)
}

// randomKey weighs each shard's draw by its number of keys.
func randomKey(run *engine.Run, call *client.Call) ([]byte, error) {
	const draws = 16
	request := call.To(nodes.AllPrimaries)
	request.Args, request.Pipeline = nil, []resp.Args{call.Args, resp.Command("DBSIZE")}
	for range draws {
		answers, err := run.Broadcast(request)
		if _, err := nodes.Agreed(answers, err); err != nil {
			return nil, err
		}
		var (
			chosen    resp.Value
			total     int64
			temporary bool
		)
		for _, answer := range answers {
			key, size := answer.Replies[0], max(answer.Replies[1].Int(), 1)
			if slotmap.Reserved(key.Bytes()) {
				temporary = true
			} else if !key.IsNull() {
				total += size
				if rand.Int64N(total) < size {
					chosen = key
				}
			}
		}
		if chosen != nil {
			return chosen, nil
		}
		if !temporary {
			break
		}
	}
	return call.Login.Proto.AppendNull(nil), nil
}
