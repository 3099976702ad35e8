package keyspace

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

// A node's WAIT covers only the writes of its own link, and whatever was replicated before them. markScript is such a
// write, and leaves nothing.
const markScript = "#!lua flags=allow-oom\nredis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])"

// longestAsk is how long a node is asked to wait at a time, so that its silence still means that it is frozen.
const longestAsk = time.Second

// wait runs WAIT or WAITAOF on every shard, and gives the least counts.
func (k *keyspace) wait(ctx context.Context, call *client.Call) ([]byte, error) {
	last := len(call.Args) - 1
	milliseconds, valid := resp.ParseInt(call.Args[last])
	if !valid || milliseconds < 0 || milliseconds > math.MaxInt64-time.Now().UnixMilli() {
		replies, err := k.cluster.Ask(ctx, nodes.To(nodes.AnyNode), call.Args) // for the node's own words
		if err != nil {
			return nil, err
		}
		return replies[0], nil
	}
	timeout := planner.Milliseconds(milliseconds)
	switch {
	case call.InTransaction:
		timeout = time.Millisecond
	case timeout == 0:
		timeout = planner.Forever
	}
	deadline := time.Now().Add(timeout)
	waiting, end := call.Block()
	defer end()

	m := k.cluster.Map()
	if !m.Complete() {
		return nil, errors.New("some slots have no owner, so their writes cannot be confirmed")
	}
	counts := make([][]int64, len(m.Shards()))
	for i := range counts {
		counts[i] = make([]int64, last-1)
	}
	shards, shardsCtx := errgroup.WithContext(waiting)
	for i, shard := range m.Shards() {
		shards.Go(func() error { return k.waitOn(shardsCtx, shard, call.Args[:last], deadline, counts[i]) })
	}
	err := shards.Wait()
	if waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	if err != nil && !errors.Is(err, client.ErrTimedOut) {
		return nil, err
	}

	least := counts[0]
	for _, shard := range counts {
		for i, count := range shard {
			least[i] = min(least[i], count)
		}
	}
	// A write that a former primary took may be lost, however many replicas the new one has.
	if before := call.Client.WroteUnder; before != nil && primaryReplaced(before, k.cluster.Map()) {
		clear(least)
		call.Client.WroteUnder = nil
	} else if least[len(least)-1] > 0 {
		call.Client.WroteUnder = nil
	}
	if len(least) == 1 {
		return resp.AppendInt(nil, least[0]), nil
	}
	return resp.AppendInt(resp.AppendInt(resp.AppendArray(nil, 2), least[0]), least[1]), nil
}

// waitOn keeps counts at the latest that the shard has given. command lacks its timeout.
func (k *keyspace) waitOn(ctx context.Context, shard slotmap.Shard, command [][]byte, deadline time.Time, counts []int64) error {
	over := func() bool {
		for i, count := range counts {
			if wanted, _ := resp.ParseInt(command[1+i]); count < wanted {
				return !time.Now().Before(deadline)
			}
		}
		return true
	}
	return k.cluster.OnSlot(ctx, shard.Ranges[0].First, func(ctx context.Context, target nodes.Place) error {
		conn, err := k.cluster.Borrow(ctx, target.Addr, link.Own(resp.RESP2))
		if err != nil {
			return err
		}
		defer conn.Release()
		// Under min-replicas-to-write, a shard that lacks replicas refuses the mark, and so confirms nothing.
		for err = mark(conn, shard); lacksReplicas(err); err = mark(conn, shard) {
			if over() {
				return nil
			}
			if err := nodes.Pause(ctx); err != nil {
				return err
			}
		}
		if err != nil {
			return err
		}
		for {
			ask := max(min(time.Until(deadline), longestAsk, k.cluster.Timeout()/2).Milliseconds(), 1)
			reply, err := nodes.Exchange(conn, nodes.Request{Args: resp.Command(command, ask)}, false)
			if err != nil {
				return err
			}
			if reply.Err() != nil {
				return reply.Err()
			}
			got := reply.Elems()
			if len(got) == 0 {
				got = []resp.Value{reply}
			}
			for i := range counts {
				counts[i] = got[i].Int()
			}
			if over() {
				return nil
			}
		}
	})
}

func lacksReplicas(err error) bool {
	reply, _ := errors.AsType[resp.Error](err)
	return reply.Code() == "NOREPLICAS"
}

// mark writes to some slot of the shard. A redirect must not be followed, since it may lead to another shard.
func mark(conn *link.Stream, shard slotmap.Shard) error {
	r := shard.Ranges[rand.IntN(len(shard.Ranges))]
	key := scratch.Key(r.First + rand.IntN(r.Last-r.First+1))
	reply, err := nodes.Exchange(conn, nodes.Request{Args: resp.Command("EVAL", markScript, 1, key)}, false)
	if _, bounced := errors.AsType[resp.Error](err); bounced {
		return nodes.Again(errors.New("its slots are moving"))
	}
	if err != nil {
		return err
	}
	return reply.Err()
}

// primaryReplaced reports whether some primary has lost its slots to one of its replicas.
func primaryReplaced(before, now *slotmap.Map) bool {
	return slices.ContainsFunc(before.Shards(), func(old slotmap.Shard) bool {
		return slices.ContainsFunc(now.Shards(), func(shard slotmap.Shard) bool {
			return slices.ContainsFunc(old.Replicas, func(n slotmap.Node) bool { return n.ID == shard.Primary.ID }) ||
				slices.ContainsFunc(shard.Replicas, func(n slotmap.Node) bool { return n.ID == old.Primary.ID })
		})
	})
}
