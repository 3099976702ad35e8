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
func (s *Store) Handlers(network *peers.Network) map[string]engine.Handler {
	s.functions.notices = peers.NewTopic(network, "functions", s.functions.notice)
	change := engine.OnGoroutine(s.changeFunctions)
	return map[string]engine.Handler{
		"script|load": engine.OnGoroutine(s.load), "script|exists": engine.OnGoroutine(s.exists), "script|flush": engine.OnGoroutine(s.flush),
		"function|load": change, "function|delete": change, "function|flush": change, "function|restore": change,
		"script|kill": s.kill(false), "function|kill": s.kill(true), "function|stats": s.functionStats,
	}
}

// load leaves the replicas to Run, so that a dead one delays nobody.
func (s *Store) load(ctx context.Context, call *client.Call) ([]byte, error) {
	reply, err := nodes.Agreed(s.cluster.Broadcast(ctx, call.To(nodes.AllPrimaries)))
	if err != nil {
		return nil, err
	}
	request := call.To(nodes.AllPrimaries)
	request.Args, request.Pipeline = nil, copyLoads(call.Args[2])
	if _, err := nodes.Agreed(s.cluster.Broadcast(ctx, request)); err != nil {
		return nil, err
	}
	s.codeOf(s.remember(call.Args[2]))
	return reply, nil
}

func (s *Store) exists(ctx context.Context, call *client.Call) ([]byte, error) {
	request, shas := call.To(nodes.AllPrimaries), call.Args[2:]
	request.Args = nil
	for _, sha := range shas {
		s.want(parseDigest(sha))
	}
	if err := s.checkWanted(ctx); err != nil {
		return nil, err
	}
	loaded := map[string]bool{}
	for _, sha := range shas {
		if body, allowed := s.want(parseDigest(sha)); allowed && !loaded[string(sha)] {
			loaded[string(sha)] = true
			request.Pipeline = append(request.Pipeline, resp.Command("SCRIPT", "LOAD", body))
		}
	}
	request.Pipeline = append(request.Pipeline, call.Args)
	answers, err := s.cluster.Broadcast(ctx, request)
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
		if has == 1 && s.lookup(parseDigest(shas[i])) == nil {
			if code, err := s.fetch(ctx, call.Login, parseDigest(shas[i])); err != nil {
				return nil, err
			} else if code == noScript {
				has = 0
			}
		}
		reply = resp.AppendInt(reply, has)
	}
	return reply, nil
}

func (s *Store) flush(ctx context.Context, call *client.Call) ([]byte, error) {
	s.loading.Lock()
	defer s.loading.Unlock()
	reply, err := nodes.Agreed(s.cluster.Broadcast(ctx, call.Change(nodes.AllNodes)))
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, entry := range s.index.Range {
			s.forget(entry.(*cached))
		}
	}
	return reply, err
}

// changeFunctions leaves the replicas to replication.
func (s *Store) changeFunctions(ctx context.Context, call *client.Call) ([]byte, error) {
	s.loading.Lock()
	defer s.loading.Unlock()
	s.functions.announce(ctx, true)
	defer s.functions.announce(ctx, false)
	return nodes.Agreed(s.cluster.Broadcast(ctx, call.Change(nodes.AllPrimaries)))
}

// fromBusyNode gives the reply of a node that runs a script, or any reply if none does.
func (s *Store) fromBusyNode(run *engine.Run, call *client.Call, busy func(resp.Value) bool) ([]byte, error) {
	// A shared link may be waiting for that script.
	answers, err := run.Broadcast(nodes.Request{Target: nodes.To(nodes.AllNodes), Login: call.Login, Args: call.Args, Alone: true})
	if err != nil {
		return nil, err
	}
	return answers[max(slices.IndexFunc(answers, func(a nodes.Answer) bool { return busy(a.Replies[0]) }), 0)].Replies[0], nil
}

// kill gives the handler that stops a script, or a function, in this proxy or else on a node.
func (s *Store) kill(function bool) engine.Handler {
	return func(run *engine.Run, call *client.Call) ([]byte, error) {
		if s.runner.Busy(function) {
			if err := run.Check(call.Args); err != nil {
				return nil, err
			}
			if reply := s.runner.Kill(function); reply != nil {
				return reply, nil
			}
		}
		return s.fromBusyNode(run, call, func(reply resp.Value) bool { return reply.Code() != "NOTBUSY" })
	}
}

func (s *Store) functionStats(run *engine.Run, call *client.Call) ([]byte, error) {
	return s.fromBusyNode(run, call, func(reply resp.Value) bool {
		fields := reply.Elems() // running_script comes first
		return len(fields) > 1 && !fields[1].IsNull()
	})
}
