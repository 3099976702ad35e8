// Package keyspace runs the commands that are about all keys, and WAIT. It never shows the proxy's temporary keys.
package keyspace

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/fanout"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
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
func Handlers(c *nodes.Cluster) map[string]client.Handler {
	k := &keyspace{cluster: c}
	return fanout.Guard(c, map[string]client.Handler{
		"dbsize": k.size, "flushall": k.flush, "flushdb": k.flush, "randomkey": k.randomKey,
		"scan": k.scan, "keys": k.keys, "wait": k.wait, "waitaof": k.wait,
	})
}

func (k *keyspace) size(ctx context.Context, call *client.Call) ([]byte, error) {
	answers, err := fanout.Primaries(ctx, k.cluster, fanout.For(call))
	if err != nil {
		return nil, err
	}
	return redcon.AppendInt(nil, answers.Sum()), answers.Err()
}

func (k *keyspace) flush(ctx context.Context, call *client.Call) ([]byte, error) {
	request := fanout.Change(call)
	request.Commands = append(request.Commands, resp.Command("CLUSTER", "NODES"))
	answers, err := fanout.Primaries(ctx, k.cluster, request)
	// A migration may have carried keys from a node that was not yet flushed to one that was.
	if err == nil && slices.ContainsFunc(answers, func(a fanout.Answer) bool {
		return len(fanout.ReadSelf(a.Replies[1].Text()).Migrating) > 0
	}) {
		answers, err = fanout.Primaries(ctx, k.cluster, request)
	}
	return fanout.Agreed(answers, err)
}

// randomKey weighs each shard's draw by its number of keys.
func (k *keyspace) randomKey(ctx context.Context, call *client.Call) ([]byte, error) {
	const draws = 16
	request := fanout.For(call)
	request.Commands = append(request.Commands, resp.Command("DBSIZE"))
	for range draws {
		answers, err := fanout.Primaries(ctx, k.cluster, request)
		if _, err := fanout.Agreed(answers, err); err != nil {
			return nil, err
		}
		var (
			chosen    resp.Value
			total     int64
			temporary bool
		)
		for _, answer := range answers {
			key, size := answer.Replies[0], max(answer.Replies[1].Int(), 1)
			if scratch.IsKey(key.Bytes()) {
				temporary = true
			} else if !key.IsNull() {
				if total += size; rand.Int64N(total) < size {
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
	return call.Client.Login.Proto.AppendNull(nil), nil
}
