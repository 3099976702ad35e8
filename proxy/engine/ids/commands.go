package ids

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/slotmap"
)

// Planners gives the package's plans, by command.
func Planners() map[string]txn.Planner {
	return map[string]txn.Planner{
		"bitspan.add": planAdd, "bitspan.rem": planRemove, "bitspan.has": planHas, "bitspan.offsets": planOffsets, "bitspan.dropids": planDrop,
	}
}

var (
	setbit, bitfield, bitfieldRO = []byte("SETBIT"), []byte("BITFIELD"), []byte("BITFIELD_RO")
	set, get, oneBit             = []byte("SET"), []byte("GET"), []byte("u1")
	zero, one                    = []byte("0"), []byte("1")
)

// withOffsets plans a command whose members follow the dictionary's name, which is its argument at. New entries are
// made while the plan prepares: that changes no answer, and can be done any number of times.
func withOffsets(call *client.Call, at int, add bool, use func(offsets []int64) txn.Effect) txn.Plan {
	return txn.Plan{Consults: call.Args[at : at+1], Prepare: func(a *txn.Attempt) (effect txn.Effect, err error) {
		d, members := dictionary{a, newLayout(call.Args[at])}, call.Args[at+1:]
		if a.Explaining() {
			d.explain(call, at, add)
			return txn.Answer(nil), nil
		}
		offsets, err := d.offsets(members, add)
		if err == nil {
			err = d.compute(len(members), func() { effect = use(offsets) })
		}
		return txn.OwnFailure(effect, err)
	}}
}

func (d dictionary) explain(call *client.Call, at int, add bool) {
	line := planner.Step{Text: "Find offsets in ", Slot: planner.NoSlot, Notes: []string{"members=" + strconv.Itoa(len(call.Args)-at-1)}}
	if add {
		line.Text = "Find or make offsets in "
	}
	line.Text += planner.Show(d.name)
	d.Note(line)
	if key := call.Args[1]; at > 1 {
		verb := map[bool]string{false: "Read", true: "Write"}[call.Command.Write]
		d.Note(planner.Step{Text: verb + " those bits of " + planner.Show(key), Slot: slotmap.Slot(key)})
	}
}

func planAdd(call *client.Call) txn.Plan {
	return withOffsets(call, 2, true, func(offsets []int64) txn.Effect {
		if call.Policy.LimitsOffsets() {
			limit := call.Settings().MaxBitOffset
			if highest := slices.Max(offsets); uint64(highest) > limit {
				return txn.Fail(resp.Error(fmt.Sprintf("ERR bit offset %d is out of range: limits.maxBitOffset is %d, and the dictionary has outgrown that", highest, limit)))
			}
		}
		return change(call.Args[1], offsets, one)
	})
}

func planRemove(call *client.Call) txn.Plan {
	return withOffsets(call, 2, false, func(offsets []int64) txn.Effect { return change(call.Args[1], offsets, zero) })
}

// fields appends an operation of BITFIELD for each offset that is known.
func fields(args resp.Args, offsets []int64, operation []byte, value ...[]byte) resp.Args {
	const mostDigits = 20
	digits := make([]byte, 0, mostDigits*len(offsets))
	args = slices.Grow(args, (3+len(value))*len(offsets))
	for _, offset := range offsets {
		if offset != unknown {
			start := len(digits)
			digits = strconv.AppendInt(digits, offset, 10)
			args = append(append(args, operation, oneBit, digits[start:]), value...)
		}
	}
	return args
}

// change gives bits a value, and replies with the number that had another.
func change(key []byte, offsets []int64, value []byte) txn.Effect {
	var args resp.Args
	if len(offsets) == 1 && offsets[0] != unknown {
		args = resp.Args{setbit, key, strconv.AppendInt(nil, offsets[0], 10), value}
	} else {
		args = fields(resp.Args{bitfield, key}, offsets, set, value)
	}
	effect := txn.Last(slotmap.Slot(key), true, args)
	effect.Reply = func(replies [][]resp.Value) []byte {
		old := replies[0][0]
		if old.Err() != nil {
			return old
		}
		if old.Kind() == resp.Array {
			_, old = old.Body()
		}
		return resp.AppendInt(nil, int64(bytes.Count(old, []byte{value[0] ^ 1}))) // each bit is :0 or :1
	}
	return effect
}

func planHas(call *client.Call) txn.Plan {
	plan := withOffsets(call, 2, false, func(offsets []int64) txn.Effect {
		effect := txn.Last(slotmap.Slot(call.Args[1]), false, fields(resp.Args{bitfieldRO, call.Args[1]}, offsets, get))
		effect.Reply = func(replies [][]resp.Value) []byte {
			if failure := resp.FirstError(replies...); failure != nil {
				return failure
			}
			bits, reply := replies[0][0].Elems(), resp.AppendArray(nil, len(offsets))
			for _, offset := range offsets {
				if offset == unknown {
					reply = resp.AppendInt(reply, 0)
				} else {
					reply, bits = append(reply, bits[0]...), bits[1:]
				}
			}
			return reply
		}
		return effect
	})
	if !call.InTransaction { // it reads the bitmap in one step, and need not keep writers back
		plan.Consults = call.Route.Keys
	}
	return plan
}

func planOffsets(call *client.Call) txn.Plan {
	return withOffsets(call, 1, true, func(offsets []int64) txn.Effect {
		reply := resp.AppendArray(nil, len(offsets))
		for _, offset := range offsets {
			reply = resp.AppendInt(reply, offset)
		}
		return txn.Answer(reply)
	})
}

// planDrop removes whatever is left of a dictionary, while no other command uses it.
func planDrop(call *client.Call) txn.Plan {
	return txn.Plan{Reads: call.Route.Keys, Slow: true, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
		d := dictionary{a, newLayout(call.Args[1])}
		if a.Explaining() {
			a.Note(planner.Step{Text: "Delete the keys of the dictionary " + planner.Show(d.name), Slot: planner.NoSlot, Notes: []string{"shard=all"}})
			return txn.Answer(nil), nil
		}
		sizes, err := d.everywhere("measure", 0)
		reserved := int64(-1)
		for _, size := range sizes {
			reserved = max(reserved, size.Int())
		}
		if err != nil || reserved < 0 {
			return txn.OwnFailure(txn.Answer(resp.AppendInt(nil, 0)), err)
		}
		effect := txn.Effect{Reply: txn.UnlessFailed(resp.AppendInt(nil, 1))}
		keys := partitions * (buckets + int(reserved/chunk))
		if err = d.Memory.Grow(keys * (memberCost/4 + len(d.name))); err == nil {
			err = d.compute(keys, func() { effect.Parts = d.deletions(int(reserved / chunk)) })
		}
		return effect, err
	}}
}

func (l layout) deletions(chunks int) (parts []hold.Part) {
	for partition := range partitions {
		args := resp.Command("UNLINK", l.key(partition, headKey, 0))
		for index := range buckets {
			args = append(args, l.key(partition, bucketKey, index))
		}
		for index := range chunks {
			args = append(args, l.key(partition, chunkKey, index))
		}
		parts = append(parts, hold.Part{Slot: l.slot(partition), Commands: []resp.Args{args}, Write: true})
	}
	return parts
}
