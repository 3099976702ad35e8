package keyspace

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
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

var errSlotsMoving = errors.New("a shard's slots are moving")

// waiting is one WAIT or WAITAOF.
type waiting struct {
	// command lacks its timeout.
	command resp.Args
	until   time.Time
	// primaries is by address.
	primaries map[string]*primary
}

// primary is how far one primary has come with a WAIT.
type primary struct {
	addr  string
	links *link.Private
	// marked says that its link has run markScript, and answered that the node has given counts.
	marked, answered bool
	counts           [2]int64
}

// wait runs WAIT or WAITAOF on every shard, and gives the least counts.
func wait(run *engine.Run, call *client.Call) ([]byte, error) {
	last := len(call.Args) - 1
	milliseconds, valid := resp.ParseInt(call.Args[last])
	if !valid || milliseconds < 0 || milliseconds > math.MaxInt64-run.Now().UnixMilli() {
		return run.Do(call.To(nodes.AnyNode)) // which refuses it in Redis's words
	}
	timeout := planner.Milliseconds(milliseconds)
	switch {
	case call.InTransaction:
		timeout = time.Millisecond
	case timeout == 0:
		timeout = planner.Forever
	}
	w := &waiting{command: call.Args[:last], until: run.Now().Add(timeout), primaries: map[string]*primary{}}
	defer w.release()
	blocked, end := call.Block()
	defer end()
	if err := w.ask(blocked, run); err != nil && !errors.Is(err, client.ErrTimedOut) {
		return nil, err
	}

	least := [2]int64{math.MaxInt64, math.MaxInt64}
	for _, shard := range run.Map().Shards() {
		for i, count := range w.primary(run, shard).counts {
			least[i] = min(least[i], count)
		}
	}
	// A write that a former primary took may be lost, however many replicas the new one has.
	if before := call.Client.WroteUnder; before != nil && primaryReplaced(before, run.Map()) {
		least, call.Client.WroteUnder = [2]int64{}, nil
	} else if least[last-2] > 0 {
		call.Client.WroteUnder = nil
	}
	if last == 2 {
		return resp.AppendInt(nil, least[0]), nil
	}
	return call.Login.Proto.Encode([]any{least[0], least[1]}), nil
}

func (w *waiting) primary(run *engine.Run, shard slotmap.Shard) *primary {
	addr := shard.Primary.Addr
	if w.primaries[addr] == nil {
		w.primaries[addr] = &primary{addr: addr, links: run.Private(link.Own(resp.RESP2))}
	}
	return w.primaries[addr]
}

func (w *waiting) release() {
	for _, p := range w.primaries {
		p.links.Release()
	}
}

func (w *waiting) over(p *primary, now time.Time) bool {
	for i, arg := range w.command[1:] {
		if wanted, _ := resp.ParseInt(arg); p.counts[i] < wanted {
			return p.answered && !now.Before(w.until)
		}
	}
	return p.answered
}

// ask goes on until each primary of the latest map has the counts, or has answered and the time is up.
func (w *waiting) ask(blocked context.Context, run *engine.Run) error {
	for held, first := run.Memory.Held(), true; blocked.Err() == nil; first = false {
		run.Memory.ShrinkTo(held)
		if !run.Map().Complete() {
			return errors.New("some slots have no owner, so their writes cannot be confirmed")
		}
		ask := resp.Command(w.command, max(min(w.until.Sub(run.Now()), longestAsk, run.Timeout()/2).Milliseconds(), 1))
		var (
			asked    []*primary
			requests []nodes.Request
		)
		for _, shard := range run.Map().Shards() {
			if p := w.primary(run, shard); w.over(p, run.Now()) {
				p.links.Release()
			} else {
				asked, requests = append(asked, p), append(requests, p.request(shard, ask, first))
			}
		}
		if asked == nil {
			return nil
		}
		var cause error
		for i, result := range run.SendUntil(blocked, requests...) {
			again, err := asked[i].take(result)
			if err != nil {
				return cmp.Or(context.Cause(blocked), err)
			}
			cause = cmp.Or(cause, again)
			asked[i].marked = asked[i].marked && !first
		}
		if cause == nil {
			run.Renew()
		} else if run.Late() {
			return nodes.TimedOut(planner.NoSlot, cause)
		}
		if !first && slices.ContainsFunc(asked, func(p *primary) bool { return !p.marked }) {
			if err := run.Sleep(nodes.RetryPause); err != nil {
				return err
			}
		}
	}
	return context.Cause(blocked)
}

// request asks the primary to wait. The first time, which is mostly the only one, the clients of a turn share a link and a mark.
func (p *primary) request(shard slotmap.Shard, ask resp.Args, first bool) nodes.Request {
	request := nodes.Request{Target: nodes.Node(p.addr), Login: link.Own(resp.RESP2), Private: p.links}
	if p.marked {
		request.Args = ask
		return request
	}
	slot := shard.Ranges[0].First
	if first {
		request.Private, request.Alone, request.Joins = nil, true, true
	} else { // any slot will do, and that one may be moving
		r := shard.Ranges[rand.IntN(len(shard.Ranges))]
		slot = r.First + rand.IntN(r.Last-r.First+1)
	}
	request.Target, request.Pipeline = nodes.Slot(slot), []resp.Args{resp.Command("EVAL", markScript, 1, scratch.Shared(slot, "wait")), ask}
	return request
}

// take reads the result of request. cause, if not nil, is why the primary has to be marked anew.
func (p *primary) take(result nodes.Result) (cause, err error) {
	reply := result.Reply
	switch {
	case p.marked && nodes.TurnedDown(result.Err):
		p.marked = false
		return result.Err, nil
	case result.Err != nil:
		return nil, result.Err
	case result.From.Addr != p.addr:
		return errSlotsMoving, nil
	case !p.marked:
		replies := reply.Elems()
		// Under min-replicas-to-write, a shard that lacks replicas refuses the mark, and so confirms nothing.
		if replies[0].Code() == "NOREPLICAS" {
			p.answered = true
			return nil, replies[1].Err()
		}
		if err := replies[0].Err(); err != nil {
			return nil, err
		}
		reply = replies[1]
	}
	p.marked, p.answered, p.counts[0] = true, true, reply.Int()
	for i, count := range reply.Elems() {
		p.counts[i] = count.Int()
	}
	return nil, reply.Err()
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
