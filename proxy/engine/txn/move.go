package txn

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

// trialScript tells whether a node takes a dump, and leaves nothing.
const trialScript = `#!lua flags=allow-oom
redis.set_repl(redis.REPL_NONE)
local restored = redis.pcall('RESTORE', KEYS[1], 0, ARGV[1])
redis.call('UNLINK', KEYS[1])
return restored`

// move is the effect that takes something out of one key and puts it into another.
func move(from []byte, take []resp.Args, to []byte, put []resp.Args, reply []byte) Effect {
	return Effect{
		Parts: []hold.Part{{Slot: slotmap.Slot(from), Commands: take, Write: true}, {Slot: slotmap.Slot(to), Commands: put, Write: true}},
		Reply: func(replies [][]resp.Value) []byte { return UnlessFailed(reply)(replies[1:]) },
	}
}

// rename plans RENAME, or RENAMENX. The value goes through temporary keys so that the keyspace events are a rename's.
func rename(ifAbsent bool) Planner {
	return func(call *client.Call) Plan {
		from, to := call.Args[1], call.Args[2]
		plan, reply := Plan{Reads: call.Args[1:2]}, resp.OK
		if ifAbsent {
			plan.Reads, reply = call.Args[1:3], resp.AppendInt(nil, 1)
		}
		plan.Prepare = func(a *Attempt) (Effect, error) {
			if ifAbsent {
				exist, err := a.Read(resp.Command("EXISTS", from), resp.Command("EXISTS", to))
				if failure := resp.FirstError(exist); err != nil || failure != nil {
					return Answer(failure), err
				}
				if exist[0].Int() == 1 && exist[1].Int() == 1 {
					return Answer(resp.AppendInt(nil, 0)), nil
				}
			}
			value, err := ReadValue(a, call.Command, from)
			if err != nil || len(value.bytes) == 0 {
				return OwnFailure(Fail(resp.Error("ERR no such key")), err)
			}
			leaving, arriving := scratch.Key(slotmap.Slot(from)), scratch.Key(slotmap.Slot(to))
			if value.dumped && !a.Explaining() {
				// During an upgrade a node may turn down a newer one's dump, and by then the source would be gone.
				trial, err := a.Do(nodes.Request{Target: nodes.Key(to), Login: a.Own(), Args: resp.Command("EVAL", trialScript, 1, arriving, value.bytes)})
				if err != nil || trial.Err() != nil {
					return Answer(trial), err
				}
			}
			put := slices.Concat(value.Create(arriving), []resp.Args{resp.Command("RENAME", arriving, to)}, value.Expire(to))
			return move(from, []resp.Args{resp.Command("RENAME", from, leaving), resp.Command("UNLINK", leaving)}, to, put, reply), nil
		}
		return plan
	}
}

func smove(call *client.Call) Plan {
	from, to, member := call.Args[1], call.Args[2], call.Args[3]
	return Plan{Reads: call.Args[1:3], Prepare: func(a *Attempt) (Effect, error) {
		replies, err := a.Read(resp.Command("SCARD", from), resp.Command("SISMEMBER", from, member), resp.Command("SCARD", to))
		if err != nil {
			return Effect{}, err
		}
		// Redis looks at the destination's type only if there is a source.
		if failure := resp.FirstError(replies); failure != nil && (replies[0].Err() != nil || replies[0].Int() > 0) {
			return Answer(failure), nil //nolint:nilerr // a command's own error is its reply
		}
		if replies[1].Int() == 0 {
			return Answer(resp.AppendInt(nil, 0)), nil
		}
		return move(from, []resp.Args{resp.Command("SREM", from, member)}, to, []resp.Args{resp.Command("SADD", to, member)}, resp.AppendInt(nil, 1)), nil
	}}
}

// lmove plans LMOVE, RPOPLPUSH and their blocking forms.
func lmove(call *client.Call) Plan {
	args := call.Args
	switch _, err := ParseMove(call); {
	case err != nil:
		return Refuse(err)
	case !call.Route.CrossSlot() && call.Command.Blocking: // without its B and its timeout, it blocks no link
		return Known(Last(call.Route.Slot, true, slices.Concat(resp.Args{args[0][1:]}, args[1:len(args)-1])))
	case !call.Route.CrossSlot():
		return asItIs(call)
	}
	from, to, index, take, put := args[1], args[2], -1, "RPOP", "LPUSH"
	if hasEnds := len(args) > 4; hasEnds {
		if resp.Is(args[3], "left") {
			index, take = 0, "LPOP"
		}
		if resp.Is(args[4], "right") {
			put = "RPUSH"
		}
	}
	return Plan{Reads: args[1:3], Prepare: func(a *Attempt) (Effect, error) {
		replies, err := a.Read(resp.Command("LINDEX", from, index), resp.Command("LLEN", to))
		if err != nil {
			return Effect{}, err
		}
		element := replies[0]
		if element.IsNull() {
			return Answer(element), nil
		}
		if failure := resp.FirstError(replies); failure != nil {
			return Answer(failure), nil
		}
		return move(from, []resp.Args{resp.Command(take, from)}, to, []resp.Args{resp.Command(put, to, element.Bytes())}, element), nil
	}}
}
