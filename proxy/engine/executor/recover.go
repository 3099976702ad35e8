package executor

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// journalSpan is how many slots share a journal. A transfer's entry is then mostly on its source's shard.
	journalSpan = 1024
	// abandonedAfter is how long a proxy must have seen a transfer before it takes it over.
	abandonedAfter = 10 * time.Second
	sweepEvery     = 2 * time.Second
)

// journalOf names the hash that lists the open transfers out of a slot. It exists only while there are some.
func journalOf(slot int) []byte { return []byte(scratch.Shared(slot-slot%journalSpan, "moves")) }

// sighting is what a proxy remembers of an open transfer.
type sighting struct {
	first    time.Time
	reported bool
}

// Recover finishes or undoes the moves that some proxy has left half done, until ctx ends. It looks when it starts,
// and then for as long as the policy in force allows moves or some are open.
func (e *Executor) Recover(ctx context.Context, inForce func() *policy.Policy) {
	var seen map[string]*sighting
	for unsure := true; ; {
		splits := inForce().Splits()
		if unsure || splits {
			var complete bool
			seen, complete = e.sweep(ctx, seen)
			unsure = splits || !complete || len(seen) > 0
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(sweepEvery):
		}
	}
}

// sweep returns the transfers that are still open, and whether it could read every journal.
func (e *Executor) sweep(ctx context.Context, seen map[string]*sighting) (open map[string]*sighting, complete bool) {
	var requests []nodes.Request
	for slot := 0; slot < slotmap.Slots; slot += journalSpan {
		requests = append(requests, nodes.Request{Slot: slot, Login: nodes.Own(resp.RESP2), Args: resp.Command("HGETALL", journalOf(slot))})
	}
	open, complete = map[string]*sighting{}, true
	for _, result := range e.cluster.DoAll(ctx, requests) {
		complete = complete && result.Err == nil
		for entries := result.Reply.Elems(); len(entries) >= 2; entries = entries[2:] {
			parked := entries[0].Text()
			s := seen[parked]
			if s == nil {
				s = &sighting{first: time.Now()}
			}
			if time.Since(s.first) > abandonedAfter {
				err := e.takeOver(ctx, entries[0].Bytes(), entries[1].Bytes())
				if err == nil {
					continue
				}
				if !s.reported && ctx.Err() == nil {
					s.reported = true
					slog.Warn("cannot yet finish or undo a move between slots; its value stays parked", "parked", parked, "error", err)
				}
			}
			open[parked] = s
		}
	}
	return open, complete
}

// takeOver finishes a transfer if that overwrites nothing, and otherwise undoes it: the destination may have been
// written since.
func (e *Executor) takeOver(ctx context.Context, parked, entry []byte) error {
	t, err := e.readEntry(parked, entry)
	if err != nil {
		return err
	}
	// A value that does not fit is put back, which needs no copy.
	var held int64
	defer func() { e.budget.Refund(held) }()
	t.grow = func(bytes int) error {
		if !e.budget.Charge(int64(bytes)) {
			return errors.New("the proxy has no memory for it")
		}
		held += int64(bytes)
		return nil
	}
	if _, err := t.do(ctx, t.step(t.parkTicket, "UNLINK", t.parkTicket)); err != nil {
		return err
	}
	var outcome delivery
	dumped, err := t.do(ctx, t.dumpRequest())
	nothing := err != nil || dumped.Elems()[0].IsNull()
	if !nothing {
		outcome, err = t.deliver(ctx, t.move.Cautious(), readDump(dumped.Elems()))
	}
	if nothing || err != nil {
		if outcome, err = t.cancel(ctx); err != nil {
			return err
		}
	}
	if _, err = t.settle(ctx, outcome.delivered); err == nil {
		slog.Info("recovered a move between slots", "command", t.move.Verb, "delivered", outcome.delivered)
	}
	return err
}

func (e *Executor) readEntry(parked, entry []byte) (*transfer, error) {
	var framer resp.Framer
	size := int64(len(entry))
	request, _, err := framer.Next(entry, resp.Limits{Bulk: size, Request: size})
	if words := request.Args; err == nil && len(words) > 2 && scratch.IsKey(parked) && scratch.IsKey(words[0]) && scratch.IsKey(words[1]) {
		if move, ok := planner.PlanMove(words[2:]).(planner.Move); ok {
			return &transfer{cluster: e.cluster, move: move, parked: parked, parkTicket: words[0], receipt: words[1]}, nil
		}
	}
	return nil, errors.New("its entry in the journal is malformed")
}
