package planner

import (
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
)

// ownCommands returns the commands that only the proxy has.
func ownCommands() []*Command {
	var (
		first, second = keySpec{start: 1, step: 1}, keySpec{start: 2, step: 1}
		written       = keySpec{start: 1, step: 1, written: true}
		counted       = keySpec{start: 1, counted: true, firstAt: 1, step: 1}
		stored        = keySpec{start: 3, keyword: "store", step: 1, written: true}
	)
	storing := &Command{Name: "bitspan.query", Arity: -5, Write: true, DenyOOM: true, keySpecs: []keySpec{counted, stored}}
	storing.classify()
	return []*Command{
		{Name: "bitspan.count", Arity: -3, ReadOnly: true, keySpecs: []keySpec{{start: 2, last: -1, step: 1}}},
		{Name: "bitspan.retention", Arity: -3, ReadOnly: true, keySpecs: []keySpec{{start: 1, last: -1, step: 1}}},
		{Name: "bitspan.scan", Arity: -3, ReadOnly: true, keySpecs: []keySpec{first}},
		{Name: "bitspan.query", Arity: -5, ReadOnly: true, keySpecs: []keySpec{counted}, Storing: storing},
		{Name: "bitspan.add", Arity: -4, Write: true, DenyOOM: true, keySpecs: []keySpec{written, second}},
		{Name: "bitspan.rem", Arity: -4, Write: true, DenyOOM: true, keySpecs: []keySpec{written, second}},
		{Name: "bitspan.has", Arity: -4, ReadOnly: true, keySpecs: []keySpec{first, second}},
		{Name: "bitspan.offsets", Arity: -3, Write: true, DenyOOM: true, keySpecs: []keySpec{written}},
		{Name: "bitspan.dropids", Arity: 2, Write: true, keySpecs: []keySpec{written}},
		{Name: "bitspan.explain", Arity: -2},
		{Name: "bitspan.status", Arity: 1},
		{Name: "bitspan.top", Arity: -1},
	}
}

// IsOwn reports whether the command is the proxy's, and unknown to the nodes.
func (c *Command) IsOwn() bool { return strings.HasPrefix(c.Name, "bitspan.") }

// KeySpec says where some keys of one of the proxy's own commands are, as COMMAND words it.
type KeySpec struct {
	// The keys begin at Start, or after a Keyword that is looked for from there.
	Start   int
	Keyword string
	// Counted says that their number comes first. Otherwise Last is 0 for one key, and -1 for all further arguments.
	Counted bool
	Last    int
	Written bool
}

// KeySpecs describes the keys of one of the proxy's own commands.
func (c *Command) KeySpecs() (specs []KeySpec) {
	for _, spec := range c.keySpecs {
		specs = append(specs, KeySpec{spec.start, strings.ToUpper(spec.keyword), spec.counted, spec.last, spec.written})
	}
	return specs
}

// QueryKeys gives the number of sources of a BITSPAN.QUERY, or else its refusal.
func QueryKeys(args resp.Args) (count int, refusal string) {
	switch n, isNumber := resp.ParseInt(args[1]); {
	case !isNumber || n < 1:
		return 0, "ERR numkeys should be greater than 0"
	case n > int64(len(args)-2):
		return 0, "ERR Number of keys can't be greater than number of args"
	default:
		return int(n), ""
	}
}

// querySpans finds the sources of a BITSPAN.QUERY, its destinations and its dictionaries. It stops at an action that is
// malformed, for which the whole query is refused.
func querySpans(args resp.Args, spans []span) []span {
	count, refusal := QueryKeys(args)
	if refusal != "" {
		return nil
	}
	spans = append(spans, span{2, 1 + count, 1, false})
	for i := 2 + count; i+1 < len(args); {
		switch word := args[i]; {
		case resp.Is(word, "count"):
			i += 2
		case resp.Is(word, "scan"):
			i += 4
		case resp.Is(word, "store"):
			spans, i = append(spans, span{i + 1, i + 1, 1, true}), i+3
		case resp.Is(word, "ids"):
			spans, i = append(spans, span{i + 1, i + 1, 1, false}), i+2
		default:
			return spans
		}
	}
	return spans
}

// queryForm gives the form of BITSPAN.QUERY that the arguments have.
func (c *Command) queryForm(args resp.Args) (form *Command, refusal string) {
	_, refusal = QueryKeys(args)
	for _, s := range querySpans(args, nil) {
		if s.written {
			return c.Storing, refusal
		}
	}
	return c, refusal
}

// bitScanSpans finds the bitmap of a BITSPAN.SCAN, and any dictionary.
func bitScanSpans(args resp.Args, spans []span) []span {
	spans = append(spans, span{1, 1, 1, false})
	for i := 3; i+1 < len(args); i += 2 {
		if resp.Is(args[i], "ids") {
			spans = append(spans, span{i + 1, i + 1, 1, false})
		}
	}
	return spans
}

// standIn is a command that the ACL knows. A nil argument stands for a key.
type standIn resp.Args

// standIns reads commands such as "GETBIT key 0", with commas between them.
func standIns(text string) (all []standIn) {
	for line := range strings.SplitSeq(text, ",") {
		var command standIn
		for word := range strings.FieldsSeq(line) {
			if word == "key" {
				command = append(command, nil)
			} else {
				command = append(command, []byte(word))
			}
		}
		all = append(all, command)
	}
	return all
}

func (s standIn) with(key []byte) resp.Args {
	args := make(resp.Args, len(s))
	for i, arg := range s {
		args[i] = arg
		if arg == nil {
			args[i] = key
		}
	}
	return args
}

// appendOwnStandIns appends a stand-in for each key. If there are two kinds, the first is for the keys that are written.
func (c *Command) appendOwnStandIns(commands []resp.Args, args resp.Args) []resp.Args {
	if len(c.keySpecs) == 0 && c.standIns != nil {
		return append(commands, c.standIns[0])
	}
	var room [4]span
	for _, s := range c.spans(args, room[:0]) {
		model := c.standIns[len(c.standIns)-1]
		if s.written {
			model = c.standIns[0]
		}
		for _, key := range args[s.first : s.last+1] {
			commands = append(commands, model.with(key))
		}
	}
	return commands
}
