package gather

import (
	"bytes"
	"cmp"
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

// Away from the destination the script leaves nothing, so it must work on a shard that is full, and need not reach its replicas.
var (
	importToWrite  = []byte("#!lua\n" + importBody)
	importToExport = []byte("#!lua flags=allow-oom\nredis.set_repl(redis.REPL_NONE)\n" + importBody)
)

// importing copies the foreign keys of a command into one slot, under temporary names, and has Redis run it there.
type importing struct {
	call        *client.Call
	destination []byte
	// replaces says that the destination's old value does not matter, unless it is a source too.
	replaces bool
	// expiries says that the copies need their keys' expiries.
	expiries bool
}

func newImporting(call *client.Call) importing {
	return importing{call: call, destination: call.Command.WrittenKeys(call.Args, call.Route.Keys)[0]}
}

func planUnionStore(call *client.Call) txn.Plan {
	p := newImporting(call)
	p.replaces = true
	return p.plan()
}

// planPfmerge needs no dumps and no script, since HyperLogLogs are strings.
func planPfmerge(call *client.Call) txn.Plan {
	p := newImporting(call)
	plan, slot := p.plan(), slotmap.Slot(p.destination)
	imported := plan.Prepare
	if len(plan.Reads) == 0 {
		return plan
	}
	plan.Prepare = func(a *txn.Attempt) (txn.Effect, error) {
		values, err := readEach(a, "GET", plan.Reads)
		if err != nil {
			return txn.Effect{}, err
		}
		if resp.FirstError(values) != nil { // only a node knows which key's error comes first
			return imported(a)
		}
		var (
			commands []resp.Args
			names    [][]byte
			args     = slices.Clone(call.Args)
		)
		for i := 1; i < len(args); i++ {
			if slotmap.Slot(args[i]) == slot {
				continue
			}
			value := values[len(names)]
			args[i] = []byte(scratch.Key(slot))
			names = append(names, args[i])
			if !value.IsNull() {
				commands = append(commands, resp.Command("SET", args[i], value.Bytes()))
			}
		}
		return txn.OwnFailure(storing(slot, append(commands, args), names...), txn.CheckImport(a, call.Command, resp.CommandsSize(commands)))
	}
	return plan
}

// planCopy needs no script: if the node turns the dump down, COPY finds no source and changes nothing.
func planCopy(call *client.Call) txn.Plan {
	p := newImporting(call)
	// Without REPLACE the destination is looked at first, so that nothing is copied in vain.
	slot, reads := slotmap.Slot(p.destination), call.Args[1:2]
	if len(call.Args) == 3 {
		reads = call.Args[1:]
	}
	return txn.Plan{Reads: reads, Apart: p.planApart, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
		if taken, err := readEach(a, "EXISTS", reads[1:]); err != nil || len(taken) > 0 && taken[0].Int() == 1 {
			return txn.Answer(resp.AppendInt(nil, 0)), err
		}
		value, err := txn.ReadValue(a, call.Command, reads[0])
		source := scratch.Key(slot)
		commands := append(value.Create(source), value.Expire([]byte(source))...)
		return txn.OwnFailure(storing(slot, append(commands, resp.Command("COPY", source, call.Args[2:])), []byte(source)), err)
	}}
}

func tooLong(call *client.Call) txn.Plan {
	return txn.Refuse(fmt.Errorf("%s takes at most %d arguments when its keys are in several slots; split the command, or give its keys one {tag}",
		call.Command.Title(), MaxArgs))
}

// plan runs the command in the destination's slot.
func (p importing) plan() txn.Plan {
	if len(p.call.Args) > MaxArgs {
		return tooLong(p.call)
	}
	slot := slotmap.Slot(p.destination)
	foreign := slices.DeleteFunc(slices.Clone(p.call.Route.Keys), func(key []byte) bool { return slotmap.Slot(key) == slot })
	return txn.Plan{Reads: foreign, Apart: p.planApart, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
		script, err := p.script(a, slot, false)
		return txn.OwnFailure(txn.Last(slot, true, script), err)
	}}
}

// planApart is for a destination whose slot is half migrated, and so takes no temporary key.
func (p importing) planApart() txn.Plan {
	if len(p.call.Args) > MaxArgs {
		return tooLong(p.call)
	}
	p.expiries = true
	return txn.Plan{Reads: p.call.Route.Keys, Guard: p.destination, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
		result, err := p.export(a, farFrom(p.destination))
		return txn.OwnFailure(result.restore(p.destination), err)
	}}
}

// farFrom is a slot that is unlikely to migrate along with a key's.
func farFrom(key []byte) int { return (slotmap.Slot(key) + slotmap.Slots/2) % slotmap.Slots }

// exported is the outcome of a command that has run away from its destination.
type exported struct {
	reply resp.Value
	// dump is empty if the destination is to be deleted.
	dump   []byte
	expiry int64
	// highScores says that it is a sorted set with a score that is too high for a geohash.
	highScores bool
}

// export runs the command in a slot, with a temporary key for its destination.
func (p importing) export(a *txn.Attempt, slot int) (exported, error) {
	script, err := p.script(a, slot, true)
	if err != nil {
		return exported{}, err
	}
	result := a.Send(nodes.Request{Target: nodes.Slot(slot), Login: a.Own(), Args: script, Separable: true})[0]
	if err := result.Failure(); err != nil {
		return exported{}, err
	}
	parts := result.Reply.Elems()
	e := exported{reply: parts[0], dump: parts[1].Bytes(), expiry: max(parts[2].Int(), 0), highScores: parts[3].Int() > 0}
	return e, cmp.Or(e.reply.Err(), txn.CheckImport(a, p.call.Command, len(e.dump)))
}

func (e exported) restore(key []byte) txn.Effect {
	if len(e.dump) == 0 {
		return writing(slotmap.Slot(key), e.reply, resp.Command("DEL", key))
	}
	return writing(slotmap.Slot(key), e.reply, resp.Command("RESTORE", key, e.expiry, e.dump, "ABSTTL", "REPLACE"))
}

// script reads the keys that the slot lacks, and gives the EVAL that runs the command there.
func (p importing) script(a *txn.Attempt, slot int, exports bool) (resp.Args, error) {
	var (
		args            = slices.Clone(p.call.Args)
		names           = map[string][]byte{}
		foreign, locals [][]byte
		export          int
		result          []byte
	)
	for _, key := range p.call.Command.Keys(args) {
		name := p.call.Args[key.Position]
		switch isResult := exports && bytes.Equal(name, p.destination); {
		case isResult && key.Written && p.replaces:
			result = []byte(scratch.Key(slot))
			args[key.Position] = result
			continue
		case !isResult && slotmap.Slot(name) == slot:
			locals = append(locals, name)
			continue
		case names[string(name)] == nil:
			names[string(name)], foreign = []byte(scratch.Key(slot)), append(foreign, name)
			if isResult {
				export = len(foreign)
			}
		}
		args[key.Position] = names[string(name)]
	}
	copies, err := p.dump(a, foreign)
	if err != nil {
		return nil, err
	}
	for i, key := range foreign {
		copies[i].name = names[string(key)]
	}
	if result != nil {
		copies, export = append(copies, copied{name: result}), len(copies)+1
	}
	return importScript(copies, export, locals, args), nil
}

// copied is a temporary key, which is missing if it has no dump.
type copied struct {
	name, dump []byte
	expiry     int64
}

func (p importing) dump(a *txn.Attempt, keys [][]byte) ([]copied, error) {
	reads := make([]resp.Args, 0, 2*len(keys))
	for _, key := range keys {
		reads = append(reads, resp.Command("DUMP", key))
	}
	for i := 0; p.expiries && i < len(keys); i++ {
		reads = append(reads, resp.Command("PEXPIRETIME", keys[i]))
	}
	replies, err := a.Read(reads...)
	if err = cmp.Or(err, resp.FirstError(replies).Err()); err != nil {
		return nil, err
	}
	copies, size := make([]copied, len(keys)), 0
	for i := range copies {
		if p.expiries {
			expiry := replies[len(keys)+i].Int()
			if expiry == -2 { // it has expired since the DUMP
				continue
			}
			copies[i].expiry = max(expiry, 0)
		}
		copies[i].dump = replies[i].Bytes()
		size += len(copies[i].dump)
	}
	return copies, txn.CheckImport(a, p.call.Command, size)
}

// importScript is the EVAL of import.lua. export is the number of a copy, from 1, or 0.
func importScript(copies []copied, export int, locals [][]byte, command resp.Args) resp.Args {
	body := importToWrite
	if export > 0 {
		body = importToExport
	}
	var names, values [][]byte
	for _, c := range copies {
		names, values = append(names, c.name), append(values, resp.Command(c.expiry, c.dump)...)
	}
	return resp.Command("EVAL", body, len(names)+len(locals), names, locals, len(names), export, values, command)
}
