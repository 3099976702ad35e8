package server

import (
	"path"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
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
	choices           []string
}

var (
	optional, multiple = []string{"optional"}, []string{"multiple"}

	ownCommands = []ownCommand{
		{"bitspan.count", "Counts the set bits of a bitwise operation on keys in any slots, and stores nothing.", "bitmap", []argument{
			{name: "operation", kind: "oneof", choices: strings.Fields("AND OR XOR NOT DIFF DIFF1 ANDOR ONE")},
			{name: "key", kind: "key", flags: multiple},
		}},
		{"bitspan.explain", "Shows how a command would run, and runs nothing.", "server", []argument{
			{name: "command", kind: "string"}, {name: "arg", kind: "string", flags: slices.Concat(optional, multiple)},
		}},
		{"bitspan.retention", "Counts a cohort's set bits, and those that it shares with each other key.", "bitmap", []argument{
			{name: "cohort", kind: "key"}, {name: "key", kind: "key", flags: multiple},
		}},
		{"bitspan.scan", "Iterates over the offsets of the set bits of a key.", "bitmap", []argument{
			{name: "key", kind: "key"}, {name: "cursor", kind: "integer"},
			{name: "count", kind: "integer", token: "COUNT", flags: optional},
		}},
		{"bitspan.status", "Shows the shards, their nodes and lag, and the routing policy.", "server", nil},
	}
)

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

func (c ownCommand) info(call *client.Call) resp.Value {
	proto := call.Login.Proto
	none, command := statuses(proto), call.Table.Command(c.name)
	firstKey, lastKey := command.KeyRange()
	flags, categories, step, keySpecs := none, statuses(proto, "@slow"), 0, none
	if firstKey > 0 {
		flags, categories, step = statuses(proto, "readonly"), statuses(proto, "@read", "@bitmap", "@slow"), 1
		search := func(kind string, spec ...resp.Value) resp.Value {
			return pairs(proto, []resp.Value{bulk("type"), bulk(kind), bulk("spec"), pairs(proto, spec)})
		}
		keySpecs = append(proto.AppendSet(nil, 1), pairs(proto, []resp.Value{
			bulk("flags"), statuses(proto, "RO", "access"),
			bulk("begin_search"), search("index", bulk("index"), integer(firstKey)),
			bulk("find_keys"), search("range", bulk("lastkey"), integer(min(lastKey, 0)), bulk("keystep"), integer(1), bulk("limit"), integer(0)),
		})...)
	}
	return array([]resp.Value{
		bulk(c.name), integer(command.Arity), flags, integer(firstKey), integer(lastKey), integer(step),
		categories, none, keySpecs, none,
	})
}

func (a argument) docs(proto resp.Proto) resp.Value {
	fields := []resp.Value{bulk("name"), bulk(a.name), bulk("type"), bulk(a.kind)}
	if a.kind == "key" {
		fields = append(fields, bulk("key_spec_index"), integer(0))
	}
	if a.token != "" {
		fields = append(fields, bulk("token"), bulk(a.token))
	}
	if a.flags != nil {
		fields = append(fields, bulk("flags"), statuses(proto, a.flags...))
	}
	var choices []argument
	for _, word := range a.choices {
		choices = append(choices, argument{name: strings.ToLower(word), kind: "pure-token", token: word})
	}
	return withArguments(proto, fields, choices)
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
		if len(call.Args) < 5 || own.passes(call.Args[3], strings.ToLower(string(call.Args[4]))) {
			names = append(names, bulk(own.name))
		}
	}
	return array(names), nil
}

// passes applies COMMAND LIST's FILTERBY.
func (c ownCommand) passes(filter []byte, value string) bool {
	if resp.Is(filter, "aclcat") {
		return value == "slow" || c.group == "bitmap" && (value == "read" || value == "bitmap")
	}
	matches, _ := path.Match(value, c.name) // a broken pattern matches nothing
	return matches && resp.Is(filter, "pattern")
}

// commandKeys answers COMMAND GETKEYS and GETKEYSANDFLAGS.
func (s *server) commandKeys(run *engine.Run, call *client.Call) ([]byte, error) {
	proto, args := call.Login.Proto, call.Args[2:]
	command, refusal := call.Table.Lookup(args)
	if command == nil || !command.IsOwn() {
		return s.askAny(run, proto, call.Args)
	}
	switch firstKey, _ := command.KeyRange(); {
	case firstKey == 0:
		return nil, resp.Error("ERR The command has no key arguments")
	case refusal != "":
		return nil, resp.Error("ERR Invalid number of arguments specified for command")
	}
	var keys []resp.Value
	for _, key := range command.Route(args, nil).Keys {
		entry := bulk(string(key))
		if call.Command.Name == "command|getkeysandflags" {
			entry = array([]resp.Value{entry, statuses(proto, "RO", "access")})
		}
		keys = append(keys, entry)
	}
	return array(keys), nil
}
