package txn

import (
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

// largeValue is the size from which a temporary key costs less than sending a value again.
const largeValue = 4 << 10

const errEvicted = resp.Error("ERR a node has evicted a value on its way, so that key is now missing; the other keys were set")

var (
	msetWord = []byte("MSET")
	oneReply = resp.AppendInt(nil, 1)[:4:4]
)

func mset(call *client.Call) Plan {
	if refusal := call.Command.CheckPairs(call.Args); refusal != "" {
		return Refuse(resp.Error(refusal))
	}
	split := planner.SplitBySlot(call.Command, call.Args)
	return Plan{Prepare: func(a *Attempt) (Effect, error) {
		return setAll(a, call, split, resp.OK), nil
	}}
}

// setAll is the effect of an MSET. A commit sends its commands twice, so large values go into temporary keys instead. BITOP
// copies them from there, which has the effect and the keyspace event of a SET.
func setAll(a *Attempt, call *client.Call, split planner.Parts, reply []byte) Effect {
	all, t := parts(split, true), a.transaction
	// Temporary keys keep the whole command out of a batch, which pays only if its slots have much on average.
	if !t.committed || len(t.stages) > 1 || t.grows || resp.CommandSize(call.Args) < largeValue*len(all) || a.Limits().EvictsAny {
		return Effect{Parts: all, Reply: UnlessFailed(reply)}
	}
	for i := range all {
		part := &all[i]
		part.Commands = nil
		for pair := range slices.Chunk(split.Parts[i].Args[1:], 2) {
			command := resp.Command("SET", pair)
			if len(pair[1]) >= largeValue {
				value := hold.Temporary{Name: scratch.Key(part.Slot), Value: pair[1]}
				part.Temporary, command = append(part.Temporary, value), resp.Command("BITOP", "OR", pair[0], value.Name)
			}
			part.Commands = append(part.Commands, command)
		}
	}
	return Effect{Parts: all, Reply: func(replies [][]resp.Value) []byte {
		copiedNothing := func(r resp.Value) bool { return r.Kind() == resp.Integer && r.Int() == 0 }
		if slices.ContainsFunc(slices.Concat(replies...), copiedNothing) { // the policy of eviction has only just changed
			return resp.AppendError(nil, errEvicted)
		}
		return UnlessFailed(reply)(replies)
	}}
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
	if failure := resp.FirstError(replies); failure != nil {
		err = failure.Err()
	}
	return count, err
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
		return setAll(a, call, split, oneReply), err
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
	write := Effect{Reply: UnlessFailed(oneReply)}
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
