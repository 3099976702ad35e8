package planner

import (
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
)

// ownCommands returns the commands that only the proxy has.
func ownCommands() []*Command {
	var (
		first, second = KeySpec{Start: 1, step: 1}, KeySpec{Start: 2, step: 1}
		written       = KeySpec{Start: 1, step: 1, Written: true}
		counted       = KeySpec{Start: 1, Counted: true, firstAt: 1, step: 1}
		stored        = KeySpec{Start: 3, Keyword: "store", step: 1, Written: true}
	)
	storing := &Command{Name: "bitspan.query", Arity: -5, Write: true, DenyOOM: true, KeySpecs: []KeySpec{counted, stored}}
	storing.classify()
	return []*Command{
		{Name: "bitspan.count", Arity: -3, ReadOnly: true, KeySpecs: []KeySpec{{Start: 2, Last: -1, step: 1}}},
		{Name: "bitspan.retention", Arity: -3, ReadOnly: true, KeySpecs: []KeySpec{{Start: 1, Last: -1, step: 1}}},
		{Name: "bitspan.scan", Arity: -3, ReadOnly: true, KeySpecs: []KeySpec{first}},
		{Name: "bitspan.query", Arity: -5, ReadOnly: true, KeySpecs: []KeySpec{counted}, Storing: storing},
		{Name: "bitspan.add", Arity: -4, Write: true, DenyOOM: true, KeySpecs: []KeySpec{written, second}},
		{Name: "bitspan.rem", Arity: -4, Write: true, DenyOOM: true, KeySpecs: []KeySpec{written, second}},
		{Name: "bitspan.has", Arity: -4, ReadOnly: true, KeySpecs: []KeySpec{first, second}},
		{Name: "bitspan.offsets", Arity: -3, Write: true, DenyOOM: true, KeySpecs: []KeySpec{written}},
		{Name: "bitspan.dropids", Arity: 2, Write: true, KeySpecs: []KeySpec{written}},
		{Name: "bitspan.explain", Arity: -2},
		{Name: "bitspan.status", Arity: 1},
		{Name: "bitspan.top", Arity: -1},
	}
}

// IsOwn reports whether the command is the proxy's, and unknown to the nodes.
func (c *Command) IsOwn() bool { return strings.HasPrefix(c.Name, "bitspan.") }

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
