package executor

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

//go:embed gather.lua
var gatherBody string

// A command that only reads must work on a shard that is full, and need not reach its replicas.
var (
	gatherToWrite = []byte("#!lua\n" + gatherBody)
	gatherToRead  = []byte("#!lua flags=allow-oom\nredis.set_repl(redis.REPL_NONE)\n" + gatherBody)
)

func (e *Executor) gather(ctx context.Context, call *client.Call, plan planner.Gather) ([]byte, error) {
	if call.Command.Write {
		done, err := e.turns.Take(ctx, string(plan.Written))
		if err != nil {
			return nil, err
		}
		defer done()
	}
	request, err := e.gatherRequest(ctx, call, plan)
	if err != nil {
		return nil, err
	}
	var reply resp.Value
	err = e.cluster.OnSlot(ctx, plan.Slot, func(target nodes.Target) error {
		reply, err = e.cluster.Try(ctx, target, request)
		// Both nodes of a half-migrated slot say this about a command with a key that neither has.
		if bounce, _ := errors.AsType[resp.Error](err); bounce.Code() == "TRYAGAIN" {
			if reply, err = e.detour(ctx, call, plan.Detour()); errors.Is(err, errTripped) {
				return bounce
			}
		}
		return err
	})
	return inRedisOrder(reply), err
}

// gatherRequest reads a plan's imports, and returns the request that runs the command on them.
func (e *Executor) gatherRequest(ctx context.Context, call *client.Call, plan planner.Gather) (nodes.Request, error) {
	dumps, err := e.read(ctx, call, plan.Pieces())
	if err != nil {
		return nodes.Request{}, err
	}
	script, err := e.gatherScript(call, plan, dumps)
	return e.request(call, own(call), planner.Piece{Slot: plan.Slot, Commands: [][][]byte{script}}, call.Command.Write && !plan.IsDetour), err
}

// detour runs a command on copies of all its keys, and stores the result unless the destination has changed meanwhile.
func (e *Executor) detour(ctx context.Context, call *client.Call, plan planner.Gather) (resp.Value, error) {
	w := newWatch()
	defer w.Release()
	if call.Command.Write {
		err := e.cluster.OnSlot(ctx, slotmap.Slot(plan.Written), func(target nodes.Target) error {
			return w.add(ctx, e.cluster, own(call), target, [][]byte{plan.Written})
		})
		if err != nil {
			return nil, err
		}
	}
	request, err := e.gatherRequest(ctx, call, plan)
	if err != nil {
		return nil, err
	}
	result, err := e.cluster.Do(ctx, request)
	if err != nil || !call.Command.Write || result.Err() != nil {
		return result, err
	}
	reply, value := result.Elems()[0], readDump(result.Elems()[1:])
	if reply.Err() != nil || call.Command.Name == "copy" && reply.Int() == 0 {
		return reply, nil
	}
	store := resp.Command("RESTORE", plan.Written, value.args(), "ABSTTL", "REPLACE")
	if len(value.payload) == 0 {
		store = resp.Command("DEL", plan.Written)
	} else if err := checkImport(e.cluster, call.Command.Title(), len(value.payload)); err != nil {
		return nil, err
	}
	stored, err := w.asGuard(own(call)).exec(e.cluster, nodes.Request{Multi: [][][]byte{store}})
	if failure := firstError([][]resp.Value{{stored}, stored.Elems()}); err != nil || failure != nil {
		return failure, err
	}
	return reply, nil
}

// gatherScript returns the EVAL that runs a Gather, given the replies to its pieces.
func (e *Executor) gatherScript(call *client.Call, plan planner.Gather, dumps [][]resp.Value) ([][]byte, error) {
	if failure := firstError(dumps); failure != nil {
		return nil, failure.Err()
	}
	args, names, values, size := slices.Clone(plan.Args), [][]byte{}, [][]byte{}, 0
	export := 0
	for i, in := range plan.Imports {
		if plan.IsDetour && call.Command.Write && bytes.Equal(in.Key, plan.Written) {
			export = i + 1
		}
		name, value := []byte(scratch.Key(plan.Slot)), readDump(dumps[i])
		for _, position := range in.Positions {
			args[position] = name
		}
		names, values, size = append(names, name), append(values, value.args()...), size+len(value.payload)
	}
	if err := checkImport(e.cluster, call.Command.Title(), size); err != nil {
		return nil, err
	}
	body := gatherToRead
	if call.Command.Write && !plan.IsDetour {
		body = gatherToWrite
	}
	return resp.Command("EVAL", body, len(names)+len(plan.Locals), names, plan.Locals,
		int(call.Client.Login.Proto), len(names), export, values, args), nil
}

// checkImport bounds the bytes that one command copies into a slot. A node closes a link that sends it too much.
func checkImport(c *nodes.Cluster, command string, size int) error {
	limit := min(c.Limits().Bulk, c.Limits().Request/2)
	if int64(size) <= limit {
		return nil
	}
	return fmt.Errorf("%s would copy %s between slots, and the nodes' proto-max-bulk-len and client-query-buffer-limit allow %s; "+
		"give its keys one {tag}", command, planner.Size(int64(size)), planner.Size(limit))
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
