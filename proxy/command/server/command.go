package server

import (
	"cmp"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
)

// ownCommand describes a command that only the proxy has. Its arity and keys are in the command table.
type ownCommand struct {
	name, summary, group string
	arguments            []argument
}

// argument is as in COMMAND DOCS, from which redis-cli makes its hints.
type argument struct {
	name, kind, token string
	flags             []string
	// keySpec is the number of a key's spec, and parts are those of a block or a choice.
	keySpec int
	parts   []argument
}

var (
	optional, multiple = []string{"optional"}, []string{"multiple"}

	members    = argument{name: "member", kind: "string", flags: multiple}
	onBitmap   = []argument{{name: "key", kind: "key"}, {name: "ids", kind: "key", keySpec: 1}, members}
	expression = argument{name: "expression", kind: "string"}
	asMembers  = argument{name: "ids", kind: "string", token: "IDS", flags: optional}

	ownCommands = []ownCommand{
		{"bitspan.add", "Sets the bits of members, whose offsets a dictionary keeps.", "bitmap", onBitmap},
		{"bitspan.count", "Counts the set bits of a bitwise operation on keys in any slots, and stores nothing.", "bitmap", []argument{
			{name: "operation", kind: "oneof", parts: tokens("AND OR XOR NOT DIFF DIFF1 ANDOR ONE")},
			{name: "key", kind: "key", flags: multiple},
		}},
		{"bitspan.dropids", "Deletes a dictionary of offsets.", "bitmap", []argument{{name: "ids", kind: "key"}}},
		{"bitspan.explain", "Shows how a command would run, and runs nothing.", "server", []argument{
			{name: "command", kind: "string"}, {name: "arg", kind: "string", flags: slices.Concat(optional, multiple)},
		}},
		{"bitspan.has", "Returns the bits of members, whose offsets a dictionary keeps.", "bitmap", onBitmap},
		{"bitspan.offsets", "Returns the offsets of members in a dictionary, and makes those that are missing.", "bitmap", []argument{{name: "ids", kind: "key"}, members}},
		{"bitspan.query", "Counts, stores or lists the set bits of expressions over one snapshot of keys in any slots.", "bitmap", []argument{
			{name: "numkeys", kind: "integer"}, {name: "key", kind: "key", flags: multiple},
			{name: "action", kind: "oneof", flags: multiple, parts: []argument{
				{name: "expression", kind: "string", token: "COUNT"},
				{name: "store", kind: "block", token: "STORE", parts: []argument{{name: "destination", kind: "key", keySpec: 1}, expression}},
				{name: "scan", kind: "block", token: "SCAN", parts: []argument{
					expression, {name: "cursor", kind: "integer"}, {name: "count", kind: "integer"}, asMembers,
				}},
			}},
		}},
		{"bitspan.rem", "Clears the bits of members, whose offsets a dictionary keeps.", "bitmap", onBitmap},
		{"bitspan.retention", "Counts a cohort's set bits, and those that it shares with each other key.", "bitmap", []argument{
			{name: "cohort", kind: "key"}, {name: "key", kind: "key", flags: multiple},
		}},
		{"bitspan.scan", "Iterates over the offsets of the set bits of a key.", "bitmap", []argument{
			{name: "key", kind: "key"}, {name: "cursor", kind: "integer"},
			{name: "count", kind: "integer", token: "COUNT", flags: optional}, asMembers,
		}},
		{"bitspan.status", "Shows the shards, their nodes and lag, and the routing policy.", "server", nil},
		{"bitspan.top", "Shows the hottest keys and the busiest clients of the last minute.", "server", []argument{
			{name: "count", kind: "integer", flags: optional},
		}},
	}
)

func tokens(words string) (all []argument) {
	for word := range strings.FieldsSeq(words) {
		all = append(all, argument{name: strings.ToLower(word), kind: "pure-token", token: word})
	}
	return all
}

// asked gives the proxy's commands that a call names, or all if it names none.
func asked(call *client.Call) []ownCommand {
	return slices.DeleteFunc(slices.Clone(ownCommands), func(own ownCommand) bool {
		return len(call.Args) > 2 && !slices.ContainsFunc(call.Args[2:], own.is)
	})
}

func (c ownCommand) is(name []byte) bool { return resp.Is(name, c.name) }

// statuses is a set of simple strings.
func statuses(words ...string) (set resp.Members) {
	for _, word := range words {
		set = append(set, resp.Value(resp.AppendString(nil, word)))
	}
	return set
}

// widest is the command in the form that may do the most.
func (c ownCommand) widest(call *client.Call) *planner.Command {
	command := call.Table.Command(c.name)
	return cmp.Or(command.Storing, command)
}

// flags gives the command's flags, and its categories in the ACL.
func (c ownCommand) flags(call *client.Call) (flags, categories []string) {
	switch command := c.widest(call); {
	case command.DenyOOM:
		return []string{"write", "denyoom"}, []string{"@write", "@bitmap", "@slow"}
	case command.Write:
		return []string{"write"}, []string{"@write", "@bitmap", "@slow"}
	case command.ReadOnly:
		return []string{"readonly"}, []string{"@read", "@bitmap", "@slow"}
	}
	return nil, []string{"@slow"}
}

// info is the command's entry in COMMAND.
func (c ownCommand) info(call *client.Call) resp.Value {
	var (
		command           = c.widest(call)
		flags, categories = c.flags(call)
		specs             resp.Members
		first, last, step int
	)
	for _, spec := range command.KeySpecs {
		specs = append(specs, describeKeys(spec))
		if spec.Counted {
			flags = append(flags, "movablekeys")
		} else if spec.Keyword == "" {
			first, last, step = cmp.Or(first, spec.Start), cmp.Or(spec.Last, spec.Start), 1
		}
	}
	return call.Login.Proto.Encode([]any{
		c.name, command.Arity, statuses(flags...), first, last, step, statuses(categories...), statuses(), specs, statuses(),
	})
}

func keyFlags(written bool) resp.Members {
	if written {
		return statuses("RW", "access", "update")
	}
	return statuses("RO", "access")
}

func describeKeys(spec planner.KeySpec) resp.Pairs {
	search := func(kind string, fields ...any) resp.Pairs {
		return resp.Pairs{"type", kind, "spec", resp.Pairs(fields)}
	}
	begin, find := search("index", "index", spec.Start), search("range", "lastkey", spec.Last, "keystep", 1, "limit", 0)
	if spec.Keyword != "" {
		begin = search("keyword", "keyword", strings.ToUpper(spec.Keyword), "startfrom", spec.Start)
	}
	if spec.Counted {
		find = search("keynum", "keynumidx", 0, "firstkey", 1, "keystep", 1)
	}
	return resp.Pairs{"flags", keyFlags(spec.Written), "begin_search", begin, "find_keys", find}
}

func (a argument) docs() resp.Pairs {
	fields := resp.Pairs{"name", a.name, "type", a.kind}
	if a.kind == "key" {
		fields = append(fields, "key_spec_index", a.keySpec)
	}
	if a.token != "" {
		fields = append(fields, "token", a.token)
	}
	if a.flags != nil {
		fields = append(fields, "flags", statuses(a.flags...))
	}
	return withArguments(fields, a.parts)
}

func withArguments(fields resp.Pairs, arguments []argument) resp.Pairs {
	var docs []any
	for _, a := range arguments {
		docs = append(docs, a.docs())
	}
	if docs != nil {
		fields = append(fields, "arguments", docs)
	}
	return fields
}

// commands answers COMMAND and COMMAND INFO.
func commands(run *engine.Run, call *client.Call) ([]byte, error) {
	reply, err := askAny(run, call.Login.Proto, call.Args)
	if err != nil {
		return nil, err
	}
	entries := reply.Elems()
	for _, own := range asked(call) {
		if len(call.Args) <= 2 {
			entries = append(entries, own.info(call))
			continue
		}
		for i, name := range call.Args[2:] {
			if own.is(name) {
				entries[i] = own.info(call)
			}
		}
	}
	return resp.AppendElems(nil, entries), nil
}

func commandCount(run *engine.Run, call *client.Call) ([]byte, error) {
	reply, err := askAny(run, resp.RESP2, call.Args)
	return resp.AppendInt(nil, reply.Int()+int64(len(ownCommands))), err
}

func commandDocs(run *engine.Run, call *client.Call) ([]byte, error) {
	proto := call.Login.Proto
	reply, err := askAny(run, proto, call.Args)
	count, docs := reply.Body()
	added := asked(call)
	docs = append(proto.AppendMap(nil, count/2+len(added)), docs...)
	for _, own := range added {
		docs = resp.AppendBulkString(docs, own.name)
		docs = append(docs, proto.Encode(withArguments(resp.Pairs{"summary", own.summary, "group", own.group}, own.arguments))...)
	}
	return docs, err
}

func commandList(run *engine.Run, call *client.Call) ([]byte, error) {
	reply, err := askAny(run, resp.RESP2, call.Args)
	names := reply.Strings()
	for _, own := range ownCommands {
		if len(call.Args) < 5 || own.passes(call) {
			names = append(names, []byte(own.name))
		}
	}
	return resp.AppendCommand(nil, names), err
}

// passes applies COMMAND LIST's FILTERBY.
func (c ownCommand) passes(call *client.Call) bool {
	filter, value := call.Args[3], strings.ToLower(string(call.Args[4]))
	if resp.Is(filter, "aclcat") {
		_, categories := c.flags(call)
		return slices.Contains(categories, "@"+value)
	}
	return resp.Is(filter, "pattern") && policy.Matcher(value)([]byte(c.name))
}

// commandKeys makes the handler of COMMAND GETKEYS, or of GETKEYSANDFLAGS.
func commandKeys(withFlags bool) engine.Handler {
	return func(run *engine.Run, call *client.Call) ([]byte, error) {
		args := call.Args[2:]
		command, refusal := call.Table.Lookup(args)
		switch {
		case command == nil || !command.IsOwn():
			return askAny(run, call.Login.Proto, call.Args)
		case command.KeySpecs == nil:
			return nil, resp.Error("ERR The command has no key arguments")
		case refusal != "":
			return nil, resp.Error("ERR Invalid number of arguments specified for command")
		}
		var keys []any
		for _, key := range command.Keys(args) {
			if withFlags {
				keys = append(keys, []any{args[key.Position], keyFlags(key.Written)})
			} else {
				keys = append(keys, args[key.Position])
			}
		}
		return call.Login.Proto.Encode(keys), nil
	}
}
