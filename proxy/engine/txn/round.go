package txn

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/slotmap"
)

// round is the effects of a stage, with one part for each slot.
type round struct {
	effects []Effect
	parts   []hold.Part
	bySlot  map[int]int
	replies [][]resp.Value
}

func newRound(effects []Effect) *round {
	pieces := 0
	for _, effect := range effects {
		pieces += len(effect.Parts)
	}
	r := &round{effects: effects, parts: make([]hold.Part, 0, min(pieces, slotmap.Slots))}
	for _, effect := range effects {
		for _, piece := range effect.Parts {
			part := r.part(piece.Slot)
			part.Write, part.Temporary = part.Write || piece.Write, append(part.Temporary, piece.Temporary...)
			if part.Commands == nil {
				part.Commands = slices.Clip(piece.Commands)
			} else {
				part.Commands = append(part.Commands, piece.Commands...)
			}
		}
	}
	return r
}

// Run gives an effect's reply. send gets one part for each slot, and gives the replies by part and command.
func (e Effect) Run(send func([]hold.Part) ([][]resp.Value, error)) (reply []byte, err error) {
	if e.Release != nil {
		defer e.Release()
	}
	r := newRound([]Effect{e})
	if r.replies, err = send(r.parts); err != nil {
		return nil, err
	}
	return e.Reply(r.repliesTo(0)), nil
}

// fewParts are searched without a map.
const fewParts = 16

func (r *round) index(slot int) int {
	if r.bySlot == nil {
		return slices.IndexFunc(r.parts, func(p hold.Part) bool { return p.Slot == slot })
	}
	return r.bySlot[slot] - 1
}

// part is the slot's, which it adds if there is none.
func (r *round) part(slot int) *hold.Part {
	if i := r.index(slot); i >= 0 {
		return &r.parts[i]
	}
	r.parts = append(r.parts, hold.Part{Slot: slot})
	if r.bySlot != nil {
		r.bySlot[slot] = len(r.parts)
	} else if len(r.parts) > fewParts {
		r.bySlot = map[int]int{}
		for i, part := range r.parts {
			r.bySlot[part.Slot] = i + 1
		}
	}
	return &r.parts[len(r.parts)-1]
}

// repliesTo takes an effect's share of the replies. Call it for each effect in turn.
func (r *round) repliesTo(effect int) [][]resp.Value {
	pieces := r.effects[effect].Parts
	replies := make([][]resp.Value, len(pieces))
	for n, piece := range pieces {
		left := &r.replies[r.index(piece.Slot)]
		replies[n], *left = (*left)[:len(piece.Commands)], (*left)[len(piece.Commands):]
	}
	return replies
}
