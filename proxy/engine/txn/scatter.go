package txn

import (
	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/hold"
)

// scatter plans a command that treats each key on its own, such as MGET or DEL.
func scatter(call *client.Call) Plan {
	split := planner.SplitBySlot(call.Command, call.Args)
	return Known(Effect{Parts: parts(split, call.Command.Write), Reply: func(replies [][]resp.Value) []byte {
		if failure := resp.FirstError(replies...); failure != nil {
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
