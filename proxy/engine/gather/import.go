package gather

import (
	"bytes"
	_ "embed"
	"fmt"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

// MaxArgs bounds a command that runs on imported keys: Lua passes fewer than 8,000 arguments to one call.
const MaxArgs = 7900

//go:embed import.lua
var importBody string

// A command that only reads must work on a shard that is full, and need not reach its replicas.
var (
	importToWrite = []byte("#!lua\n" + importBody)
	importToRead  = []byte("#!lua flags=allow-oom\nredis.set_repl(redis.REPL_NONE)\n" + importBody)
)

// importing copies the foreign keys of a command into one slot, under temporary names, and has Redis run it there.
type importing struct {
	call *client.Call
	slot int
	// written is the key that the command writes, or nil.
	written []byte
	// expiries says that the copies need their keys' expiries.
	expiries bool
	// elsewhere says that slot has none of the keys, so that the result has to be carried to the written one.
	elsewhere bool

	imports, locals [][]byte
	// positions has the arguments that name each import.
	positions [][]int
}

func planImport(call *client.Call) txn.Plan { return newImporting(call).plan() }

func planCopy(call *client.Call) txn.Plan {
	p := newImporting(call)
	p.expiries = true
	return p.plan()
}

// planSort refuses a SORT that reads keys which it does not name. They cannot be imported, and the ACL's check of them
// needs the caller's own link.
func planSort(call *client.Call) txn.Plan {
	for i, args := 2, call.Args; i+1 < len(args); i++ {
		if (resp.Is(args[i], "by") || resp.Is(args[i], "get")) && bytes.ContainsRune(args[i+1], '*') {
			return txn.Refuse(resp.Error("CROSSSLOT SORT with a BY or GET pattern cannot STORE in another slot; give its keys and patterns one {tag}"))
		}
	}
	return planImport(call)
}

func newImporting(call *client.Call) importing {
	p := importing{call: call, slot: slotmap.Slot(call.Route.Keys[0])}
	if written := call.Command.WrittenKeys(call.Args, call.Route.Keys); len(written) > 0 {
		p.slot, p.written = slotmap.Slot(written[0]), written[0]
	}
	return p
}

func (p importing) plan() txn.Plan {
	call := p.call
	if len(call.Args) > MaxArgs {
		return txn.Refuse(fmt.Errorf("%s takes at most %d arguments when its keys are in several slots; split the command, or give its keys one {tag}",
			call.Command.Title(), MaxArgs))
	}
	// No node takes a temporary key in a slot that is half migrated, so the command then runs in one far from it.
	apart := p
	apart.slot, apart.elsewhere, apart.expiries = (p.slot+slotmap.Slots/2)%slotmap.Slots, true, true

	seen := map[string]int{}
	for _, key := range call.Command.Keys(call.Args) {
		name := call.Args[key.Position]
		if slotmap.Slot(name) == p.slot && !p.elsewhere {
			p.locals = append(p.locals, name)
			continue
		}
		i, repeated := seen[string(name)]
		if !repeated {
			i, seen[string(name)] = len(p.imports), len(p.imports)
			p.imports, p.positions = append(p.imports, name), append(p.positions, nil)
		}
		p.positions[i] = append(p.positions[i], key.Position)
	}
	if p.elsewhere {
		return txn.Plan{Reads: p.imports, Prepare: p.prepareElsewhere, Guard: p.written}
	}
	return txn.Plan{Reads: p.imports, Prepare: p.prepare, Apart: apart.plan}
}

func (p *importing) prepare(a *txn.Attempt) (txn.Effect, error) {
	script, failure, err := p.script(a)
	if script == nil {
		return txn.Answer(failure), err
	}
	effect := txn.Last(p.slot, p.written != nil, script)
	effect.Reply = func(replies [][]resp.Value) []byte { return inRedisOrder(replies[0][0]) }
	return effect, nil
}

func (p *importing) prepareElsewhere(a *txn.Attempt) (txn.Effect, error) {
	script, failure, err := p.script(a)
	if script == nil {
		return txn.Answer(failure), err
	}
	result, err := a.Do(nodes.Request{Target: nodes.Slot(p.slot), Login: a.Own(), Args: script})
	if err != nil || p.written == nil || result.Err() != nil {
		return txn.Answer(inRedisOrder(result)), err
	}
	exported := result.Elems()
	reply, dump, expiry := exported[0], exported[1].Bytes(), max(exported[2].Int(), 0)
	store := resp.Command("RESTORE", p.written, expiry, dump, "ABSTTL", "REPLACE")
	switch err := txn.CheckImport(a, p.call.Command, len(dump)); {
	case reply.Err() != nil:
		return txn.Answer(reply), nil
	case err != nil:
		return txn.Fail(err), nil
	case len(dump) == 0:
		store = resp.Command("DEL", p.written)
	}
	effect := txn.Last(slotmap.Slot(p.written), true, store)
	effect.Reply = func(replies [][]resp.Value) []byte {
		if failure := txn.FirstError(replies...); failure != nil {
			return failure
		}
		return reply
	}
	return effect, nil
}

// script reads the imports, and gives the EVAL that runs the command on them, or else the command's own failure.
func (p *importing) script(a *txn.Attempt) (script resp.Args, failure []byte, err error) {
	reads := make([]resp.Args, 0, 2*len(p.imports))
	for _, key := range p.imports {
		reads = append(reads, resp.Command("DUMP", key))
	}
	for i := 0; p.expiries && i < len(p.imports); i++ {
		reads = append(reads, resp.Command("PEXPIRETIME", p.imports[i]))
	}
	replies, err := a.Read(reads...)
	if failure := txn.FirstError(replies); err != nil || failure != nil {
		return nil, failure, err
	}
	args, names, values, size, export := slices.Clone(p.call.Args), [][]byte{}, [][]byte{}, 0, 0
	for i, key := range p.imports {
		if p.elsewhere && bytes.Equal(key, p.written) {
			export = i + 1
		}
		name, dump, expiry := []byte(scratch.Key(p.slot)), replies[i].Bytes(), int64(0)
		if p.expiries {
			if expiry = replies[len(p.imports)+i].Int(); expiry == -2 { // it has expired since the DUMP
				dump = nil
			}
		}
		for _, position := range p.positions[i] {
			args[position] = name
		}
		names, values, size = append(names, name), append(values, resp.Command(max(expiry, 0), dump)...), size+len(dump)
	}
	if err := txn.CheckImport(a, p.call.Command, size); err != nil {
		return nil, resp.AppendError(nil, err), nil
	}
	body := importToRead
	if p.written != nil && !p.elsewhere {
		body = importToWrite
	}
	return resp.Command("EVAL", body, len(names)+len(p.locals), names, p.locals, int(a.Caller.Proto), len(names), export, values, args), nil, nil
}
