package txn

import (
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

var msetWord = []byte("MSET")

// scatter plans a command that treats each key on its own, such as MGET, MSET or DEL.
func scatter(call *client.Call) Plan {
	if refusal := call.Command.CheckPairs(call.Args); refusal != "" {
		return Refuse(resp.Error(refusal))
	}
	split := planner.SplitBySlot(call.Command, call.Args)
	return Known(Effect{Parts: parts(split, call.Command.Write), Reply: func(replies [][]resp.Value) []byte {
		if failure := FirstError(replies...); failure != nil {
			return failure
		}
		queues := make([]buffer.Queue, len(replies))
		var out buffer.Queue
		defer out.Release()
		engine.Merge(&out, split, func(part int) *buffer.Queue {
			queues[part].Borrow(replies[part][0])
			return &queues[part]
		})
		return out.Copy()
	}})
}

func parts(split planner.Parts, write bool) []hold.Part {
	all, commands := make([]hold.Part, len(split.Parts)), make([]resp.Args, len(split.Parts))
	for i, part := range split.Parts {
		commands[i] = part.Args
		all[i] = hold.Part{Slot: part.Slot, Commands: commands[i : i+1], Write: write}
	}
	return all
}

// existing counts the keys that exist, with repeats.
func existing(a *Attempt, split planner.Parts) (count int, err error) {
	commands := make([]resp.Args, len(split.Parts))
	for i, part := range split.Parts {
		commands[i] = append(resp.Args{existsWord}, part.Keys...)
	}
	replies, err := a.Read(commands...)
	for _, reply := range replies {
		count += int(reply.Int())
	}
	if failure := FirstError(replies); failure != nil {
		err = failure.Err()
	}
	return count, err
}

// orOne is the reply of a write that gives 1 unless it fails.
func orOne(replies [][]resp.Value) []byte {
	if failure := FirstError(replies...); failure != nil {
		return failure
	}
	return resp.AppendInt(nil, 1)
}

func msetnx(call *client.Call) Plan {
	if refusal := call.Command.CheckPairs(call.Args); refusal != "" {
		return Refuse(resp.Error(refusal))
	}
	split := planner.SplitBySlot(call.Command, append(resp.Args{msetWord}, call.Args[1:]...))
	return Plan{Reads: call.Route.Keys, Prepare: func(a *Attempt) (Effect, error) {
		count, err := existing(a, split)
		if count > 0 {
			return Answer(resp.AppendInt(nil, 0)), err
		}
		return Effect{Parts: parts(split, true), Reply: orOne}, err
	}}
}

func msetex(call *client.Call) Plan {
	name, keys := call.Args[0], call.Route.Keys
	end := 2 + 2*len(keys)
	split := planner.SplitBySlot(call.Command, slices.Concat(call.Args[:1], call.Args[2:min(end, len(call.Args))]))
	// A node words the error of bad arguments. With XX on a key that does not exist, good ones write nothing.
	check := func(count []byte, options resp.Args) Effect {
		slot := split.Parts[0].Slot
		return Last(slot, false, resp.Command(name, count, scratch.Key(slot), "", options, "XX"))
	}
	if string(call.Args[1]) != strconv.Itoa(len(keys)) || end > len(call.Args) {
		return Known(check([]byte("x"), nil))
	}
	nx := slices.ContainsFunc(call.Args[end:], func(arg []byte) bool { return resp.Is(arg, "nx") })
	xx := slices.ContainsFunc(call.Args[end:], func(arg []byte) bool { return resp.Is(arg, "xx") })
	options := slices.DeleteFunc(slices.Clone(call.Args[end:]), func(arg []byte) bool { return resp.Is(arg, "nx") || resp.Is(arg, "xx") })
	write := Effect{Reply: orOne}
	for _, part := range split.Parts {
		args := resp.Command(name, len(part.Keys), part.Args[1:], options)
		write.Parts = append(write.Parts, hold.Part{Slot: part.Slot, Commands: checked(call.Command, part.Keys, args), Write: true})
	}
	switch {
	case nx && xx:
		return Refuse(client.ErrSyntax)
	case !nx && !xx:
		return Known(write)
	}
	return Plan{Reads: keys, Prepare: func(a *Attempt) (Effect, error) {
		count, err := existing(a, split)
		if nx && count > 0 || xx && count < len(keys) {
			return check([]byte("1"), options), err
		}
		return write, err
	}}
}
