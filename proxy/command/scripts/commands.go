package scripts

import (
	"bytes"
	"context"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/fanout"
)

// Handlers gives the package's handlers, by command.
func (k *Keeper) Handlers() map[string]client.Handler {
	handlers := fanout.Guard(k.cluster, map[string]client.Handler{
		"script|load": k.load, "script|exists": k.exists, "script|flush": k.flush,
		"function|load": k.changeFunctions, "function|delete": k.changeFunctions,
		"function|flush": k.changeFunctions, "function|restore": k.changeFunctions,
	})
	// These run as the caller, since a node that is busy with a script answers no question about the ACL.
	handlers["script|kill"], handlers["function|kill"], handlers["function|stats"] = k.kill, k.kill, k.functionStats
	return handlers
}

// load leaves the replicas to Run, so that a dead one delays nobody.
func (k *Keeper) load(ctx context.Context, call *client.Call) ([]byte, error) {
	reply, err := fanout.Agreed(fanout.Primaries(ctx, k.cluster, fanout.For(call)))
	if err == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.keep(resp.Value(reply).Text(), &script{body: bytes.Clone(call.Args[2])})
	}
	return reply, err
}

func (k *Keeper) exists(ctx context.Context, call *client.Call) ([]byte, error) {
	request, shas := fanout.For(call), call.Args[2:]
	request.Commands = nil
	for _, sha := range shas {
		k.doubtful(sha)
	}
	if err := k.vet(ctx); err != nil {
		return nil, err
	}
	loaded := map[string]bool{}
	for _, sha := range shas {
		if body, vetted := k.doubtful(sha); vetted && !loaded[string(sha)] {
			loaded[string(sha)] = true
			request.Commands = append(request.Commands, resp.Command("SCRIPT", "LOAD", body))
		}
	}
	request.Commands = append(request.Commands, call.Args)
	answers, err := fanout.Primaries(ctx, k.cluster, request)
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
	reply := redcon.AppendArray(nil, len(shas))
	for _, has := range everywhere {
		reply = redcon.AppendInt(reply, has)
	}
	return reply, nil
}

func (k *Keeper) flush(ctx context.Context, call *client.Call) ([]byte, error) {
	k.spreading.Lock()
	defer k.spreading.Unlock()
	reply, err := fanout.Agreed(fanout.Nodes(ctx, k.cluster, fanout.Change(call)))
	if err == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.seen, k.kept = shelf{}, shelf{}
	}
	return reply, err
}

// changeFunctions leaves the replicas to replication.
func (k *Keeper) changeFunctions(ctx context.Context, call *client.Call) ([]byte, error) {
	k.spreading.Lock()
	defer k.spreading.Unlock()
	return fanout.Agreed(fanout.Primaries(ctx, k.cluster, fanout.Change(call)))
}

// fromBusyNode gives the reply of a node that runs a script, or any reply if none does.
func (k *Keeper) fromBusyNode(ctx context.Context, call *client.Call, busy func(resp.Value) bool) ([]byte, error) {
	answers, err := fanout.Nodes(ctx, k.cluster, fanout.Request{Login: call.Client.Login, Commands: [][][]byte{call.Args}})
	if err != nil {
		return nil, err
	}
	return answers[max(slices.IndexFunc(answers, func(a fanout.Answer) bool { return busy(a.Replies[0]) }), 0)].Replies[0], nil
}

func (k *Keeper) kill(ctx context.Context, call *client.Call) ([]byte, error) {
	return k.fromBusyNode(ctx, call, func(reply resp.Value) bool { return reply.Code() != "NOTBUSY" })
}

func (k *Keeper) functionStats(ctx context.Context, call *client.Call) ([]byte, error) {
	return k.fromBusyNode(ctx, call, func(reply resp.Value) bool {
		fields := reply.Elems() // running_script comes first
		return len(fields) > 1 && !fields[1].IsNull()
	})
}
