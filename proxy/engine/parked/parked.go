// Package parked finishes the moves between slots that a proxy of the first release left half done. It starts none.
//
// That release entered a move in a list, issued a ticket in each of the two slots, and parked the value in a
// temporary key beside its source. Delivering the value turned the destination's ticket into a receipt. Each step is
// atomic and may be repeated, and one that comes late finds no ticket and does nothing. So any proxy may take over.
package parked

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// listSpan is how many slots share a list of moves, which is a Hash.
	listSpan = 1024
	// abandonedAfter is how long a move must have been seen before it is taken over. Its own proxy may still be running.
	abandonedAfter = 10 * time.Second
	// The lists are read often while they have a move, and seldom otherwise.
	lookOften, lookSeldom = 2 * time.Second, time.Minute
)

var (
	//go:embed deliver.lua
	deliverScript []byte
	//go:embed cancel.lua
	cancelScript []byte
	//go:embed unpark.lua
	unparkScript []byte
)

func listOf(slot int) string { return scratch.Shared(slot-slot%listSpan, "moves") }

// Recover looks for such moves until ctx ends. runPlan runs a plan to its end.
func Recover(ctx context.Context, runPlan func(engine.Plan) error) {
	var seen map[string]time.Time
	for {
		err := runPlan(func(run *engine.Run) (_ []byte, err error) {
			seen, err = sweep(run, seen)
			return nil, err
		})
		pause := lookSeldom
		if err != nil || len(seen) > 0 {
			pause = lookOften
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// sweep takes over the moves that have been open for long. It takes and returns when each open move was first seen.
func sweep(run *engine.Run, seen map[string]time.Time) (open map[string]time.Time, failure error) {
	var requests []nodes.Request
	for slot := 0; slot < slotmap.Slots; slot += listSpan {
		requests = append(requests, nodes.Request{Target: nodes.Slot(slot), Login: run.Own(), Args: resp.Command("HGETALL", listOf(slot))})
	}
	open = map[string]time.Time{}
	for _, result := range run.Send(requests...) {
		failure = cmp.Or(failure, result.Failure())
		for entry := range slices.Chunk(result.Reply.Strings(), 2) {
			parked := string(entry[0])
			open[parked] = cmp.Or(seen[parked], run.Now())
			if run.Now().Sub(open[parked]) <= abandonedAfter {
				continue
			}
			if err := takeOver(run, entry[0], entry[1]); err != nil {
				open[parked] = run.Now()
				slog.Warn("cannot yet finish or undo a move between slots; its value stays parked", "parked", parked, "error", err)
			} else {
				delete(open, parked)
			}
		}
	}
	return open, failure
}

// move is an entry of a list. Its steps stop at the first error.
type move struct {
	run *engine.Run
	// parked and ticket are in the source's slot, and receipt in the destination's.
	parked, ticket, receipt []byte
	// verb is RENAMENX, SMOVE or LMOVE, and rest is SMOVE's member or LMOVE's two ends.
	verb                string
	source, destination []byte
	rest                [][]byte
	err                 error
}

// do sends a step, again if its outcome is unknown.
func (m *move) do(key []byte, words ...any) resp.Value {
	if m.err != nil {
		return nil
	}
	result := m.run.Send(nodes.Request{Target: nodes.Key(key), Login: m.run.Own(), Args: resp.Command(words...)})[0]
	m.err = result.Failure()
	return result.Reply
}

// takeOver finishes a move if that overwrites nothing, and otherwise undoes it: the destination may have been written since.
func takeOver(run *engine.Run, parked, entry []byte) error {
	words := resp.Value(entry).Strings()
	if len(words) < 5 || !slotmap.Reserved(parked) || !slotmap.Reserved(words[0]) || !slotmap.Reserved(words[1]) ||
		!slices.Contains([]string{"RENAME", "RENAMENX", "SMOVE", "LMOVE"}, string(words[2])) {
		return errors.New("its entry in the list of moves is malformed")
	}
	m := &move{run: run, parked: parked, ticket: words[0], receipt: words[1], verb: string(words[2]), source: words[3], destination: words[4], rest: words[5:]}
	if m.verb == "RENAME" {
		m.verb = "RENAMENX"
	}
	run.Renew()
	defer run.Memory.ShrinkTo(run.Memory.Held())
	m.err = run.Acquire([]hold.Claim{
		{Key: m.source, Slot: slotmap.Slot(m.source), Mode: hold.Put}, {Key: m.destination, Slot: slotmap.Slot(m.destination), Mode: hold.Put},
	})
	defer run.Release()
	m.do(m.ticket, "UNLINK", m.ticket)
	delivered := m.deliver()
	if delivered {
		m.do(parked, "UNLINK", parked)
	} else {
		m.putBack()
	}
	list := []byte(listOf(slotmap.Slot(m.source)))
	m.do(m.receipt, "UNLINK", m.receipt)
	m.do(list, "HDEL", list, parked)
	if m.err == nil {
		slog.Info("recovered a move between slots", "command", string(words[2]), "delivered", delivered)
	}
	return m.err
}

// deliver reports whether the value has reached the destination. If not, it never will.
func (m *move) deliver() bool {
	if m.err != nil {
		return false
	}
	expiry := m.do(m.parked, "PEXPIRETIME", m.parked).Int()
	dump := m.do(m.parked, "DUMP", m.parked).Bytes()
	if limits := m.run.Limits(); len(dump) > 0 && int64(len(dump)) <= min(limits.Bulk, limits.Request/2) {
		copied := scratch.Key(slotmap.Slot(m.receipt))
		m.do(m.receipt, "EVAL", deliverScript, 3, m.receipt, copied, m.destination, max(expiry, 0), dump, m.verb, copied, m.destination, m.rest)
	}
	m.err = nil // a value that cannot be copied is put back, which needs no copy
	return m.do(m.receipt, "EVAL", cancelScript, 1, m.receipt).Int() == 1
}

func (m *move) putBack() {
	if m.do(m.parked, "EXISTS", m.parked).Int() == 0 {
		return
	}
	rest := slices.Clone(m.rest)
	slices.Reverse(rest)
	if m.do(m.parked, "EVAL", unparkScript, 2, m.parked, m.source, m.verb, m.parked, m.source, rest).Int() == 1 {
		m.err = errors.New("the destination refuses the parked value, and the source has been replaced")
	}
}
