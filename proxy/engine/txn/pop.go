package txn

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// OneKeyOf gives the way to word a pop over many keys for one of them. Its error is Redis's for a bad count of keys.
func OneKeyOf(call *client.Call) (func(key []byte) resp.Args, error) {
	keys := call.Command.Keys(call.Args)
	before, after := slices.Clone(call.Args[:keys[0].Position]), call.Args[keys[len(keys)-1].Position+1:]
	if call.Command.CountsKeys() {
		count := &before[len(before)-1]
		if string(*count) != strconv.Itoa(len(keys)) {
			return nil, resp.Error("ERR numkeys should be greater than 0")
		}
		*count = []byte("1")
	}
	return func(key []byte) resp.Args { return slices.Concat(before, resp.Args{key}, after) }, nil
}

// pop plans a pop from the first of many keys that has something.
func pop(call *client.Call) Plan {
	if !call.Route.CrossSlot() {
		return asItIs(call)
	}
	from, err := OneKeyOf(call)
	if err != nil {
		return Refuse(err)
	}
	keys := call.Route.Keys
	return Plan{Reads: keys, WritesOne: true, Prepare: func(a *Attempt) (Effect, error) {
		commands := make([]resp.Args, len(keys))
		for i, key := range keys {
			commands[i] = resp.Args{existsWord, key}
		}
		replies, err := a.Read(commands...)
		// If none exists, the first gives the null, or the error of a bad argument.
		key := keys[max(slices.IndexFunc(replies, func(reply resp.Value) bool { return reply.Int() > 0 }), 0)]
		return Last(slotmap.Slot(key), true, from(key)), err
	}}
}

var groupID = regexp.MustCompile(`^(>|\d{1,19}(-\d{1,19})?)$`)

// readStreams plans XREAD and XREADGROUP, which read each stream on its own.
func readStreams(call *client.Call) Plan {
	if !call.Route.CrossSlot() {
		return Known(Last(max(call.Route.Slot, 0), call.Command.Write, call.Args))
	}
	keys, first := call.Route.Keys, call.Command.Keys(call.Args)[0].Position
	options, ids := slices.Clip(call.Args[:first]), call.Args[first+len(keys):]
	if len(ids) != len(keys) {
		return Known(Last(slotmap.Slot(keys[0]), false, append(options, keys[0]))) // for the node's own error
	}
	read := Effect{Reply: MergeStreams}
	for i, key := range keys {
		read.Parts = append(read.Parts, hold.Part{Slot: slotmap.Slot(key), Commands: []resp.Args{append(options, key, ids[i])}, Write: call.Command.Write})
	}
	group := slices.IndexFunc(options[:max(first-2, 0)], func(arg []byte) bool { return resp.Is(arg, "group") })
	if !call.Command.Write || group < 0 {
		return Known(read)
	}
	// A stream that would fail the command has to be found before any other has delivered.
	return Plan{Reads: keys, Prepare: func(a *Attempt) (Effect, error) {
		commands := make([]resp.Args, len(keys))
		for i, key := range keys {
			commands[i] = resp.Command("XPENDING", key, options[group+1], "-", "+", 0)
		}
		replies, err := a.Read(commands...)
		for i, reply := range replies {
			if reply.Err() == nil && groupID.Match(ids[i]) {
				continue
			}
			// Reading history gets the node's own error, and delivers nothing new if there is none after all.
			id := ids[i]
			if string(id) == ">" {
				id = []byte("18446744073709551614")
			}
			result := a.Send(nodes.Request{Target: nodes.Key(keys[i]), Login: a.Own(), Multi: []resp.Args{append(options, keys[i], id)}})[0]
			if failure := FirstError(result.Reply.Elems(), []resp.Value{result.Reply}); result.Err != nil || failure != nil {
				return Answer(failure), result.Err
			}
		}
		return read, err
	}}
}

// MergeStreams joins replies to XREAD, each of which is null, or an array or a map of one stream.
func MergeStreams(replies [][]resp.Value) []byte {
	if failure := FirstError(replies...); failure != nil {
		return failure
	}
	var (
		kind    resp.Kind
		streams [][]byte
	)
	for _, reply := range replies {
		if count, body := reply[0].Body(); count > 0 {
			kind, streams = reply[0].Kind(), append(streams, body)
		}
	}
	if len(streams) == 0 {
		return replies[0][0]
	}
	return slices.Concat(append([][]byte{resp.AppendHeader(nil, kind, len(streams))}, streams...)...)
}
