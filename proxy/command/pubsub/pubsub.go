// Package pubsub runs subscriptions. Each subscriber has links of its own, logged in as its user, so Redis itself counts
// receivers, matches patterns and applies the ACL, over all proxies. Channels and patterns are all on one node, the
// home, to which PUBLISH goes too. Publishing is not this package's job.
package pubsub

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

type pubsub struct {
	cluster *nodes.Cluster
	budget  *memory.Budget
	// subscribers has a *subscriber for each *client.Client that has subscribed since its last RESET.
	subscribers sync.Map
}

// Handlers gives the package's handlers, by command.
func Handlers(c *nodes.Cluster, budget *memory.Budget) map[string]engine.Handler {
	p := &pubsub{cluster: c, budget: budget}
	handlers := map[string]engine.Handler{
		"pubsub|channels": askHome, "pubsub|numsub": askHome, "pubsub|numpat": askHome,
		"pubsub|shardchannels": shardChannels, "pubsub|shardnumsub": shardSubscribers,
	}
	for _, k := range []kind{channel, pattern, sharded} {
		handlers[string(k)+"subscribe"] = engine.OnGoroutine(func(ctx context.Context, call *client.Call) ([]byte, error) {
			return nil, p.subscriberOf(ctx, call.Client).subscribe(ctx, topics(k, call))
		})
		handlers[string(k)+"unsubscribe"] = engine.OnGoroutine(func(ctx context.Context, call *client.Call) ([]byte, error) {
			p.subscriberOf(ctx, call.Client).unsubscribe(k, topics(k, call))
			return nil, nil
		})
	}
	return handlers
}

func topics(k kind, call *client.Call) []topic {
	named := make([]topic, len(call.Args)-1)
	for i, name := range call.Args[1:] {
		named[i] = topic{k, string(name)}
	}
	return named
}

func (p *pubsub) subscriberOf(ctx context.Context, c *client.Client) *subscriber {
	if s, known := p.subscribers.Load(c); known {
		return s.(*subscriber)
	}
	s := newSubscriber(p, c)
	p.subscribers.Store(c, s)
	ctx, stop := context.WithCancel(ctx)
	go s.follow(ctx, p.cluster.Changed(), p.cluster.Map())
	c.OnReset(func() {
		stop()
		s.close()
		p.subscribers.Delete(c)
	})
	return s
}

func askHome(run *engine.Run, call *client.Call) ([]byte, error) {
	return run.Do(nodes.Request{Target: nodes.Slot(planner.PublishSlot), Login: run.Own(), Args: call.Args})
}

func shardChannels(run *engine.Run, call *client.Call) ([]byte, error) {
	replies, err := nodes.Replies(run.Broadcast(call.To(nodes.AllPrimaries)))
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, fromNode := range replies {
		for _, name := range fromNode.Elems() {
			if !slotmap.Reserved(name.Bytes()) {
				names[name.Text()] = true
			}
		}
	}
	return resp.AppendCommand(nil, resp.Command(slices.Sorted(maps.Keys(names)))), nil
}

func shardSubscribers(run *engine.Run, call *client.Call) ([]byte, error) {
	replies, err := nodes.Replies(run.Broadcast(call.To(nodes.AllPrimaries)))
	if err != nil {
		return nil, err
	}
	names := call.Args[2:]
	counts := make([]int64, len(names))
	for _, fromNode := range replies {
		elems := fromNode.Elems()
		for i := range counts {
			counts[i] += elems[2*i+1].Int()
		}
	}
	reply := resp.AppendArray(nil, 2*len(names))
	for i, name := range names {
		if slotmap.Reserved(name) {
			counts[i] = 0
		}
		reply = resp.AppendInt(resp.AppendBulk(reply, name), counts[i])
	}
	return reply, nil
}
