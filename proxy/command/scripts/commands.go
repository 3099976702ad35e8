package scripts

import (
	"context"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

// Handlers gives the package's handlers, by command.
func (k *Keeper) Handlers(network *peers.Network) map[string]engine.Handler {
	k.functions.notices = peers.NewTopic(network, "functions", k.functions.notice)
	change := engine.OnGoroutine(k.changeFunctions)
	return map[string]engine.Handler{
		"script|load": engine.OnGoroutine(k.load), "script|exists": engine.OnGoroutine(k.exists), "script|flush": engine.OnGoroutine(k.flush),
		"function|load": change, "function|delete": change, "function|flush": change, "function|restore": change,
		"script|kill": k.kill(false), "function|kill": k.kill(true), "function|stats": k.functionStats,
	}
}

// load leaves the replicas to Run, so that a dead one delays nobody.
func (k *Keeper) load(ctx context.Context, call *client.Call) ([]byte, error) {
	reply, err := nodes.Agreed(k.cluster.Broadcast(ctx, call.To(nodes.AllPrimaries)))
	if err != nil {
		return nil, err
	}
	request := call.To(nodes.AllPrimaries)
	request.Args, request.Pipeline = nil, copyLoads(call.Args[2])
	if _, err := nodes.Agreed(k.cluster.Broadcast(ctx, request)); err != nil {
		return nil, err
	}
	k.codeOf(k.remember(call.Args[2]))
	return reply, nil
}

func (k *Keeper) exists(ctx context.Context, call *client.Call) ([]byte, error) {
	request, shas := call.To(nodes.AllPrimaries), call.Args[2:]
	request.Args = nil
	for _, sha := range shas {
		k.doubtful(parseDigest(sha))
	}
	if err := k.checkWanted(ctx); err != nil {
		return nil, err
	}
	loaded := map[string]bool{}
	for _, sha := range shas {
		if body, allowed := k.doubtful(parseDigest(sha)); allowed && !loaded[string(sha)] {
			loaded[string(sha)] = true
			request.Pipeline = append(request.Pipeline, resp.Command("SCRIPT", "LOAD", body))
		}
	}
	request.Pipeline = append(request.Pipeline, call.Args)
	answers, err := k.cluster.Broadcast(ctx, request)
	if err != nil {
		return nil, err
	}
	everywhere := slices.Repeat([]int64{1}, len(shas))
	for _, answer := range answers {
		reply := answer.Replies[len(loaded)]
		if err := reply.Err(); err != nil {
			return nil, err
		}
		for i, has := range reply.Elems() {
			if answer.Owner {
				everywhere[i] &= has.Int()
			}
		}
	}
	reply := resp.AppendArray(nil, len(shas))
	for i, has := range everywhere {
		// A script that this proxy cannot read has to be loaded again.
		if has == 1 && k.lookup(parseDigest(shas[i])) == nil {
			if entry, err := k.fetch(ctx, call.Login, parseDigest(shas[i])); err != nil {
				return nil, err
			} else if entry == nil {
				has = 0
			}
		}
		reply = resp.AppendInt(reply, has)
	}
	return reply, nil
}

func (k *Keeper) flush(ctx context.Context, call *client.Call) ([]byte, error) {
	k.spreading.Lock()
	defer k.spreading.Unlock()
	reply, err := nodes.Agreed(k.cluster.Broadcast(ctx, call.Change(nodes.AllNodes)))
	if err == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.seen.clear()
		k.kept.clear()
	}
	return reply, err
}

// changeFunctions leaves the replicas to replication.
func (k *Keeper) changeFunctions(ctx context.Context, call *client.Call) ([]byte, error) {
	k.spreading.Lock()
	defer k.spreading.Unlock()
	k.functions.announce(ctx, true)
	defer k.functions.announce(ctx, false)
	return nodes.Agreed(k.cluster.Broadcast(ctx, call.Change(nodes.AllPrimaries)))
}

// fromBusyNode gives the reply of a node that runs a script, or any reply if none does.
func (k *Keeper) fromBusyNode(run *engine.Run, call *client.Call, busy func(resp.Value) bool) ([]byte, error) {
	// A shared link may be waiting for that script.
	answers, err := run.Broadcast(nodes.Request{Target: nodes.To(nodes.AllNodes), Login: call.Login, Args: call.Args, Alone: true})
	if err != nil {
		return nil, err
	}
	return answers[max(slices.IndexFunc(answers, func(a nodes.Answer) bool { return busy(a.Replies[0]) }), 0)].Replies[0], nil
}

// kill gives the handler that stops a script, or a function, in this proxy or else on a node.
func (k *Keeper) kill(function bool) engine.Handler {
	return func(run *engine.Run, call *client.Call) ([]byte, error) {
		if k.runner.Busy(function) {
			if err := run.Check(call.Args); err != nil {
				return nil, err
			}
			if reply := k.runner.Kill(function); reply != nil {
				return reply, nil
			}
		}
		return k.fromBusyNode(run, call, func(reply resp.Value) bool { return reply.Code() != "NOTBUSY" })
	}
}

func (k *Keeper) functionStats(run *engine.Run, call *client.Call) ([]byte, error) {
	return k.fromBusyNode(run, call, func(reply resp.Value) bool {
		fields := reply.Elems() // running_script comes first
		return len(fields) > 1 && !fields[1].IsNull()
	})
}
