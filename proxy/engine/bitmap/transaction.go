package bitmap

import (
	"context"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/executor"
)

// prepared is the BITOPs of one transaction, as commands for their destinations' slots.
type prepared struct {
	workspace *workspace
	writes    []write
	// failures has the error of each BITOP that has failed already.
	failures []error
	// discard removes a write's uploads.
	discard func(write)
}

// prepare reads the sources that are outside each BITOP's destination slot.
// Those inside stay there, and so show the transaction's earlier writes. The
// caller has had the BITOPs judged, holds their turns, and must call Release.
func (r *runner) prepare(ctx context.Context, bitops []*client.Call) (executor.Bitops, error) {
	p := &prepared{workspace: r.newWorkspace(), writes: make([]write, len(bitops)), failures: make([]error, len(bitops))}
	p.discard = func(w write) { r.discard(ctx, w) }
	plans, queries := make([]*planner.Bitop, len(bitops)), make([]*query, len(bitops))
	for i, call := range bitops {
		var refusal planner.Refusal
		queries[i] = &query{}
		if plans[i], refusal = planner.PlanBitop(call.Args, planner.SlotStays); refusal != "" {
			p.failures[i] = resp.Error(refusal)
		} else {
			queries[i].combines = plans[i].Combines
		}
	}
	if err := r.compute(ctx, p.workspace, storing(func() error { return nil }), queries...); err != nil {
		p.Release()
		return nil, err
	}
	for i, q := range queries {
		if q.failure != nil {
			p.failures[i] = q.failure
		} else if plans[i] != nil {
			var err error
			if p.writes[i], err = r.upload(ctx, plans[i].Slot, newWrite(plans[i], q)); err != nil {
				p.Release()
				return nil, err
			}
			storedBytes.Add(float64(p.writes[i].size()))
		}
	}
	return p, nil
}

// Commands take the place of the i-th BITOP in a MULTI of the proxy's own user.
// There are none if it has failed already. They are valid until Release.
func (p *prepared) Commands(i int) [][][]byte { return p.writes[i].Commands }

// Reply is the i-th BITOP's reply, given those to its Commands.
func (p *prepared) Reply(i int, replies []resp.Value) []byte {
	if p.failures[i] != nil {
		return resp.AppendError(nil, p.failures[i])
	}
	p.writes[i].uploads = nil // its commands have removed them
	return p.writes[i].reply(replies)
}

// Release gives back the memory of the commands, and removes the uploads of those that have not run.
func (p *prepared) Release() {
	p.workspace.release()
	for _, w := range p.writes {
		p.discard(w)
	}
}
