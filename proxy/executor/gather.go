package executor

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/scratch"
)

//go:embed gather.lua
var gatherBody string

// A command that only reads must work on a shard that is full, and need not reach its replicas.
var (
	gatherToWrite = []byte("#!lua\n" + gatherBody)
	gatherToRead  = []byte("#!lua flags=allow-oom\nredis.set_repl(redis.REPL_NONE)\n" + gatherBody)
)

// maxImport bounds the bytes that one command copies into a slot. A node closes a link that sends much more.
const maxImport = 512 << 20

func (e *Executor) gather(ctx context.Context, call *client.Call, plan planner.Gather) ([]byte, error) {
	if call.Command.Write {
		done, err := e.turns.Take(ctx, string(plan.Written))
		if err != nil {
			return nil, err
		}
		defer done()
	}
	dumps, err := e.read(ctx, call, plan.Pieces())
	if err != nil {
		return nil, err
	}
	script, err := gatherScript(call, plan, dumps)
	if err != nil {
		return nil, err
	}
	return e.cluster.Do(ctx, e.request(call, own(call), planner.Piece{Slot: plan.Slot, Commands: [][][]byte{script}}, call.Command.Write))
}

// gatherScript returns the EVAL that runs a Gather, given the replies to its pieces.
func gatherScript(call *client.Call, plan planner.Gather, dumps [][]resp.Value) ([][]byte, error) {
	if failure := firstError(dumps); failure != nil {
		return nil, failure.Err()
	}
	args, names, values, size := slices.Clone(plan.Args), [][]byte{}, [][]byte{}, 0
	for i, in := range plan.Imports {
		name, value := []byte(scratch.Key(plan.Slot)), readDump(dumps[i])
		for _, position := range in.Positions {
			args[position] = name
		}
		names, values, size = append(names, name), append(values, value.args()...), size+len(value.payload)
	}
	if err := checkImport(call.Command.Title(), size); err != nil {
		return nil, err
	}
	body := gatherToRead
	if call.Command.Write {
		body = gatherToWrite
	}
	return resp.Command("EVAL", body, len(names)+len(plan.Locals), names, plan.Locals,
		int(call.Client.Login.Proto), len(names), values, args), nil
}

func checkImport(command string, size int) error {
	if size <= maxImport {
		return nil
	}
	return fmt.Errorf("%s would copy %s between slots, and the limit is %s; give its keys one {tag}",
		command, planner.Size(int64(size)), planner.Size(maxImport))
}

// dump is a key's value on its way to another slot.
type dump struct {
	// payload is empty for a missing key.
	payload []byte
	// expiry is in Unix milliseconds, or 0 for never.
	expiry int64
}

// readDump reads the reply to DUMP, and the one to PEXPIRETIME if that follows.
func readDump(replies []resp.Value) dump {
	value := dump{payload: replies[0].Bytes()}
	if len(replies) > 1 {
		value.expiry = max(0, replies[1].Int())
	}
	return value
}

// args returns RESTORE's arguments after the key.
func (d dump) args() [][]byte { return resp.Command(d.expiry, d.payload) }
