package engine

import (
	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
)

// Merge makes the reply of a command that was split by slot. It asks once for each part's reply, which must be no
// error, and frees their memory as it goes.
func Merge(out *buffer.Queue, split planner.Parts, reply func(part int) *buffer.Queue) {
	var line [24]byte
	switch split.Merge {
	case planner.MergeOK:
		out.Append(resp.OK)
	case planner.MergeSum:
		var sum int64
		for i := range split.Parts {
			sum += resp.Value(reply(i).Bytes()).Int()
		}
		out.Append(resp.AppendInt(line[:0], sum))
	case planner.MergeArray:
		owners := make([]*buffer.Queue, split.Keys)
		for i, part := range split.Parts {
			from := reply(i)
			from.Discard(len(resp.AppendArray(line[:0], len(part.Positions))))
			for _, position := range part.Positions {
				owners[position] = from
			}
		}
		out.Append(resp.AppendArray(line[:0], split.Keys))
		for _, from := range owners {
			moveValue(out, from)
		}
	}
}

// moveValue moves the first value, which has come whole.
func moveValue(out, from *buffer.Queue) {
	var scanner resp.Scanner
	for piece := from.Front(); len(piece) > 0; {
		n, last, _ := scanner.Scan(piece)
		out.Append(piece[:n])
		from.Discard(n)
		if last {
			return
		}
		if n < len(piece) {
			piece = from.Join()
		} else {
			piece = from.Front()
		}
	}
}
