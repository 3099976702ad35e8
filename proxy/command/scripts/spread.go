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
	run    string
	serial uint64
}

// Run loads the kept scripts on every node that is new or has restarted, and the cluster's functions on every new
// primary, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	loaded, hasFunctions := map[string]progress{}, map[string]bool{}
	for {
		changed := k.cluster.Changed()
		_ = k.checkWanted(ctx) // the next round tries again
		k.spreading.Lock()
		loaded = k.spreadScripts(ctx, loaded)
		hasFunctions = k.spreadFunctions(ctx, hasFunctions)
		k.spreading.Unlock()
		if k.functions.inUse() {
			_, _ = k.listFunctions(ctx) // a call asks for itself once the list is too old
		}
		if nodes.Pause(ctx) != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-k.wake:
		case <-time.After(checkInterval):
		}
	}
}

// spreadScripts takes and gives the nodes' progress, by address.
func (k *Keeper) spreadScripts(ctx context.Context, before map[string]progress) map[string]progress {
	k.mu.Lock()
	idle, serial := len(k.kept.scripts) == 0, k.serial
	k.mu.Unlock()
	if idle {
		return nil
	}
	var (
		mu     sync.Mutex
		asking sync.WaitGroup
		after  = map[string]progress{}
		m      = k.cluster.Map()
	)
	for _, shard := range m.All() {
		for _, node := range shard.Nodes() {
			asking.Go(func() {
				now := before[node.Addr]
				if !node.Failing {
					now = k.catchUp(ctx, node.Addr, now)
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
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, entry := range k.kept.scripts {
		if entry.queued && entry.serial <= serial {
			entry.queued = false
			entry.doubtful.Store(false)
		}
	}
	return after
}

// catchUp loads what a node lacks. If that fails, the next round tries again.
func (k *Keeper) catchUp(ctx context.Context, addr string, before progress) progress {
	replies, err := k.on(ctx, addr, resp.Command("INFO", "server"))
	if err != nil {
		return before
	}
	now := progress{run: nodes.InfoField(replies[0].Text(), "run_id")}
	var bodies [][]byte
	k.mu.Lock()
	now.serial = k.serial
	for _, entry := range k.kept.scripts {
		if now.run != before.run || entry.serial > before.serial {
			bodies = append(bodies, entry.body)
		}
	}
	k.mu.Unlock()
	var loads []resp.Args
	for _, body := range bodies {
		loads = append(append(loads, copyLoads(body)...), resp.Command("SCRIPT", "LOAD", body))
	}
	if replies, err = k.on(ctx, addr, loads...); err != nil || slices.ContainsFunc(replies, func(reply resp.Value) bool {
		// ERR is for a script that does not compile; anything else, such as LOADING or BUSY, passes.
		return reply.Err() != nil && reply.Code() != "ERR"
	}) {
		return before
	}
	return now
}

// spreadFunctions copies the cluster's functions to each primary that is seen for the first time and has none. It takes
// and gives the primaries that need nothing, by ID.
func (k *Keeper) spreadFunctions(ctx context.Context, before map[string]bool) map[string]bool {
	m := k.cluster.Map()
	if !m.Complete() || !slices.ContainsFunc(m.All(), func(s slotmap.Shard) bool { return !before[s.Primary.ID] && !s.Primary.Failing }) {
		return before
	}
	ctx, cancel := context.WithTimeout(ctx, k.cluster.Timeout())
	defer cancel()
	answers, err := k.cluster.Broadcast(ctx, nodes.Request{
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
			replies, err := k.on(ctx, answer.Node.Addr, resp.Command("FUNCTION", "RESTORE", answers[donor].Replies[1].Bytes(), "REPLACE"))
			if err != nil {
				continue
			}
			if err := replies[0].Err(); err != nil {
				k.logger.Warn("a new primary refused the cluster's functions", "node", answer.Node.Addr, "error", err)
			}
		}
		after[answer.Node.ID] = true
	}
	return after
}

func (k *Keeper) on(ctx context.Context, addr string, commands ...[][]byte) ([]resp.Value, error) {
	return k.cluster.Ask(ctx, nodes.Node(addr), commands...)
}
