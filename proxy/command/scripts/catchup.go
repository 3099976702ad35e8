package scripts

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// checkInterval is how soon a node that has restarted gets its scripts back.
const checkInterval = time.Second

// progress is what one server process has been given.
type progress struct {
	runID  string
	serial uint64
}

// Run loads the kept scripts on every node that is new or has restarted, and the cluster's functions on every new
// primary, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	loaded, hasFunctions := map[string]progress{}, map[string]bool{}
	for {
		changed := s.cluster.Changed()
		_ = s.checkWanted(ctx) // the next round tries again
		s.loading.Lock()
		loaded = s.loadScripts(ctx, loaded)
		hasFunctions = s.copyFunctions(ctx, hasFunctions)
		s.loading.Unlock()
		if s.functions.used.Swap(false) {
			_, _ = s.listFunctions(ctx) // a call asks for itself once the list is too old
		}
		if nodes.Pause(ctx) != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-s.wake:
		case <-time.After(checkInterval):
		}
	}
}

// loadScripts loads the kept scripts wherever they are missing. It takes and gives the nodes' progress, by address.
func (s *Store) loadScripts(ctx context.Context, before map[string]progress) map[string]progress {
	s.mu.Lock()
	idle, serial := len(s.kept.scripts) == 0, s.serial
	s.mu.Unlock()
	if idle {
		return nil
	}
	var (
		mu     sync.Mutex
		asking sync.WaitGroup
		after  = map[string]progress{}
		m      = s.cluster.Map()
	)
	for _, shard := range m.All() {
		for _, node := range shard.Nodes() {
			asking.Go(func() {
				now := before[node.Addr]
				if !node.Failing {
					now = s.catchUp(ctx, node.Addr, now)
				}
				mu.Lock()
				defer mu.Unlock()
				after[node.Addr] = now
			})
		}
	}
	asking.Wait()

	for _, shard := range m.Shards() {
		serial = min(serial, after[shard.Primary.Addr].serial)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range s.kept.scripts {
		if entry.queued && entry.serial <= serial {
			entry.queued = false
			entry.partial.Store(false)
		}
	}
	return after
}

// catchUp loads what a node lacks. If that fails, the next round tries again.
func (s *Store) catchUp(ctx context.Context, addr string, before progress) progress {
	info, err := s.ask(ctx, nodes.Node(addr), resp.Command("INFO", "server"))
	if err != nil {
		return before
	}
	now := progress{runID: nodes.InfoField(info.Text(), "run_id")}
	var bodies [][]byte
	s.mu.Lock()
	now.serial = s.serial
	for _, entry := range s.kept.scripts {
		if now.runID != before.runID || entry.serial > before.serial {
			bodies = append(bodies, entry.body)
		}
	}
	s.mu.Unlock()
	var loads []resp.Args
	for _, body := range bodies {
		loads = append(append(loads, copyLoads(body)...), resp.Command("SCRIPT", "LOAD", body))
	}
	// ERR is for a script that will never compile. Any other error, such as LOADING or BUSY, is worth another try.
	temporary := func(reply resp.Value) bool { return reply.Err() != nil && reply.Code() != "ERR" }
	if replies, err := s.cluster.Ask(ctx, nodes.Node(addr), loads...); err != nil || slices.ContainsFunc(replies, temporary) {
		return before
	}
	return now
}

// copyFunctions copies the cluster's functions to each primary that is seen for the first time and has none. It takes
// and gives the primaries that need nothing, by ID.
func (s *Store) copyFunctions(ctx context.Context, before map[string]bool) map[string]bool {
	m := s.cluster.Map()
	if !m.Complete() || !slices.ContainsFunc(m.All(), func(shard slotmap.Shard) bool { return !before[shard.Primary.ID] && !shard.Primary.Failing }) {
		return before
	}
	ctx, cancel := context.WithTimeout(ctx, s.cluster.Timeout())
	defer cancel()
	answers, err := s.cluster.Broadcast(ctx, nodes.Request{
		Target: nodes.To(nodes.AllPrimaries), Login: link.Own(resp.RESP2), Pipeline: []resp.Args{resp.Command("FUNCTION", "LIST"), resp.Command("FUNCTION", "DUMP")},
	})
	if err != nil || answers.Err() != nil {
		return before
	}
	hasAny := func(a nodes.Answer) bool { return len(a.Replies[0].Elems()) > 0 }
	donor := slices.IndexFunc(answers, func(a nodes.Answer) bool { return a.Owner && hasAny(a) })
	after := map[string]bool{}
	for _, answer := range answers {
		if donor >= 0 && !before[answer.Node.ID] && !hasAny(answer) {
			restore := resp.Command("FUNCTION", "RESTORE", answers[donor].Replies[1].Bytes(), "REPLACE")
			replies, err := s.cluster.Ask(ctx, nodes.Node(answer.Node.Addr), restore)
			if err != nil {
				continue
			}
			if err := replies[0].Err(); err != nil {
				s.logger.Warn("a new primary refused the cluster's functions", "node", answer.Node.Addr, "error", err)
			}
		}
		after[answer.Node.ID] = true
	}
	return after
}

// ask sends a command of the proxy's own user that changes nothing. An error reply is an error.
func (s *Store) ask(ctx context.Context, target nodes.Target, args resp.Args) (resp.Value, error) {
	replies, err := s.cluster.Ask(ctx, target, args)
	if err != nil {
		return nil, err
	}
	return replies[0], replies[0].Err()
}
