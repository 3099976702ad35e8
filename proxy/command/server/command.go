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

func integer(n int) resp.Value { return resp.AppendInt(nil, int64(n)) }

func statuses(proto resp.Proto, words ...string) resp.Value {
	b := proto.AppendSet(nil, len(words))
	for _, word := range words {
		b = resp.AppendString(b, word)
	}
	return b
}

// widest is the command in the form that may do the most.
func (c ownCommand) widest(call *client.Call) *planner.Command {
	command := call.Table.Command(c.name)
	return cmp.Or(command.Storing, command)
}

func (c ownCommand) categories(call *client.Call) []string {
	switch command := c.widest(call); {
	case command.Write:
		return []string{"@write", "@bitmap", "@slow"}
	case command.ReadOnly:
		return []string{"@read", "@bitmap", "@slow"}
	}
	return []string{"@slow"}
}

func (c ownCommand) info(call *client.Call) resp.Value {
	proto, command := call.Login.Proto, c.widest(call)
	var (
		flags             []string
		first, last, step int
	)
	for _, flag := range []struct {
		name string
		set  bool
	}{{"write", command.Write}, {"readonly", command.ReadOnly}, {"denyoom", command.DenyOOM}} {
		if flag.set {
			flags = append(flags, flag.name)
		}
	}
	specs := command.KeySpecs
	described := proto.AppendSet(nil, len(specs))
	for _, spec := range specs {
		described = append(described, describeKeys(proto, spec)...)
		if spec.Counted {
			flags = append(flags, "movablekeys")
		} else if spec.Keyword == "" {
			first, last, step = cmp.Or(first, spec.Start), cmp.Or(spec.Last, spec.Start), 1
		}
	}
	return array([]resp.Value{
		bulk(c.name), integer(command.Arity), statuses(proto, flags...), integer(first), integer(last), integer(step),
		statuses(proto, c.categories(call)...), statuses(proto), described, statuses(proto),
	})
}

func keyFlags(proto resp.Proto, written bool) resp.Value {
	if written {
		return statuses(proto, "RW", "access", "update")
	}
	return statuses(proto, "RO", "access")
}

func describeKeys(proto resp.Proto, spec planner.KeySpec) resp.Value {
	search := func(kind string, fields ...resp.Value) resp.Value {
		return pairs(proto, []resp.Value{bulk("type"), bulk(kind), bulk("spec"), pairs(proto, fields)})
	}
	begin := search("index", bulk("index"), integer(spec.Start))
	if spec.Keyword != "" {
		begin = search("keyword", bulk("keyword"), bulk(strings.ToUpper(spec.Keyword)), bulk("startfrom"), integer(spec.Start))
	}
	find := search("range", bulk("lastkey"), integer(spec.Last), bulk("keystep"), integer(1), bulk("limit"), integer(0))
	if spec.Counted {
		find = search("keynum", bulk("keynumidx"), integer(0), bulk("firstkey"), integer(1), bulk("keystep"), integer(1))
	}
	return pairs(proto, []resp.Value{bulk("flags"), keyFlags(proto, spec.Written), bulk("begin_search"), begin, bulk("find_keys"), find})
}

func (a argument) docs(proto resp.Proto) resp.Value {
	fields := []resp.Value{bulk("name"), bulk(a.name), bulk("type"), bulk(a.kind)}
	if a.kind == "key" {
		fields = append(fields, bulk("key_spec_index"), integer(a.keySpec))
	}
	if a.token != "" {
		fields = append(fields, bulk("token"), bulk(a.token))
	}
	if a.flags != nil {
		fields = append(fields, bulk("flags"), statuses(proto, a.flags...))
	}
	return withArguments(proto, fields, a.parts)
}

func withArguments(proto resp.Proto, fields []resp.Value, arguments []argument) resp.Value {
	var docs []resp.Value
	for _, a := range arguments {
		docs = append(docs, a.docs(proto))
	}
	if docs != nil {
		fields = append(fields, bulk("arguments"), array(docs))
	}
	return pairs(proto, fields)
}

// commands answers COMMAND and COMMAND INFO.
func (s *server) commands(run *engine.Run, call *client.Call) ([]byte, error) {
	reply, err := s.askAny(run, call.Login.Proto, call.Args)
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
	return array(entries), nil
}

func (s *server) commandCount(run *engine.Run, call *client.Call) ([]byte, error) {
	reply, err := s.askAny(run, resp.RESP2, call.Args)
	return integer(int(reply.Int()) + len(ownCommands)), err
}

func (s *server) commandDocs(run *engine.Run, call *client.Call) ([]byte, error) {
	proto := call.Login.Proto
	reply, err := s.askAny(run, proto, call.Args)
	if err != nil {
		return nil, err
	}
	entries := reply.Elems()
	for _, own := range asked(call) {
		fields := []resp.Value{bulk("summary"), bulk(own.summary), bulk("group"), bulk(own.group)}
		entries = append(entries, bulk(own.name), withArguments(proto, fields, own.arguments))
	}
	return pairs(proto, entries), nil
}

func (s *server) commandList(run *engine.Run, call *client.Call) ([]byte, error) {
	reply, err := s.askAny(run, resp.RESP2, call.Args)
	if err != nil {
		return nil, err
	}
	names := reply.Elems()
	for _, own := range ownCommands {
		if len(call.Args) < 5 || own.passes(call) {
			names = append(names, bulk(own.name))
		}
	}
	return array(names), nil
}

// passes applies COMMAND LIST's FILTERBY.
func (c ownCommand) passes(call *client.Call) bool {
	filter, value := call.Args[3], strings.ToLower(string(call.Args[4]))
	if resp.Is(filter, "aclcat") {
		return slices.Contains(c.categories(call), "@"+value)
	}
	return resp.Is(filter, "pattern") && policy.Matcher(value)([]byte(c.name))
}

// commandKeys answers COMMAND GETKEYS and GETKEYSANDFLAGS.
func (s *server) commandKeys(run *engine.Run, call *client.Call) ([]byte, error) {
	proto, args := call.Login.Proto, call.Args[2:]
	command, refusal := call.Table.Lookup(args)
	if command == nil || !command.IsOwn() {
		return s.askAny(run, proto, call.Args)
	}
	switch {
	case command.KeySpecs == nil:
		return nil, resp.Error("ERR The command has no key arguments")
	case refusal != "":
		return nil, resp.Error("ERR Invalid number of arguments specified for command")
	}
	var keys []resp.Value
	for _, key := range command.Keys(args) {
		entry := bulk(string(args[key.Position]))
		if call.Command.Name == "command|getkeysandflags" {
			entry = array([]resp.Value{entry, keyFlags(proto, key.Written)})
		}
		keys = append(keys, entry)
	}
	return array(keys), nil
}
