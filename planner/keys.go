package planner

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
)

// KeySpec says where some of a command's keys are, as COMMAND describes it.
type KeySpec struct {
	// The keys begin at Start, or after a Keyword, in lower case, that is looked for from there.
	// A negative Start counts from the end, and the search then goes backwards.
	Start   int
	Keyword string

	// Either the argument countAt holds their number and firstAt is the first,
	Counted          bool
	countAt, firstAt int
	// or they run up to Last. A negative one counts from the end, after the
	// remaining arguments have been divided by limit.
	Last, limit int

	step    int
	Written bool
}

// syntax marks the commands that need a look beyond their key specs.
type syntax uint8

const (
	syntaxPlain     syntax = iota
	syntaxSort             // STORE's key is in no spec
	syntaxGeoradius        // of several STOREs, the last counts
	syntaxStreams          // a group may be named STREAMS, and only BLOCK blocks
	syntaxMayBlock         // a module's command with a BLOCK option
	syntaxQuery            // each action may name a key
	syntaxBitScan          // IDS names a dictionary
	syntaxSetbit
	syntaxBitfield
)

// span is a run of keys among a command's arguments. It includes both ends.
type span struct {
	first, last, step int
	written           bool
}

// spans appends where the keys are. Like a node, it finds none in a command
// whose count of keys is wrong, so that any node may give the error.
func (c *Command) spans(args resp.Args, spans []span) []span {
	switch c.syntax {
	case syntaxSort:
		if !c.Write {
			return withStore(spans, 0)
		}
		store, _ := sortOptions(args)
		return withStore(spans, store)
	case syntaxGeoradius:
		return withStore(spans, georadiusStore(args))
	case syntaxQuery:
		return querySpans(args, spans)
	case syntaxBitScan:
		return bitScanSpans(args, spans)
	case syntaxStreams:
		first, _ := streamOptions(args)
		// Some nodes route an unbalanced list by its first half, too.
		if rest := len(args) - first; rest > 1 {
			spans = append(spans, span{first, first + rest/2 - 1, 1, c.Write})
		}
		return spans
	default:
	}
	for i := range c.KeySpecs {
		spec := &c.KeySpecs[i]
		first := spec.begin(args)
		if first <= 0 || first >= len(args) {
			continue
		}
		last := first + spec.Last
		switch {
		case spec.Counted:
			if first+spec.countAt >= len(args) {
				return nil
			}
			count := leadingInteger(args[first+spec.countAt])
			first += spec.firstAt
			if count < 1 || count > (len(args)-first)/spec.step {
				return nil
			}
			last = first + (count-1)*spec.step
		case spec.Last < 0 && spec.limit > 1:
			last += (len(args) - first) / spec.limit
		case spec.Last < 0:
			last = len(args) + spec.Last
		}
		spans = append(spans, span{first, min(last, len(args)-1), spec.step, spec.Written})
	}
	return spans
}

func (spec *KeySpec) begin(args resp.Args) int {
	if spec.Keyword == "" {
		return spec.Start
	}
	i, step := spec.Start, 1
	if i < 0 {
		i, step = len(args)+i, -1
	}
	for ; i > 0 && i < len(args); i += step {
		if resp.Is(args[i], spec.Keyword) {
			return i + 1
		}
	}
	return 0
}

// leadingInteger reads a count as a node does when it routes: with C's atoi.
func leadingInteger(arg []byte) int {
	for len(arg) > 0 && (arg[0] == ' ' || arg[0]-'\t' <= '\r'-'\t') {
		arg = arg[1:]
	}
	if len(arg) > 0 && arg[0] == '+' {
		arg = arg[1:]
	}
	n := 0
	for _, b := range arg {
		if b-'0' > 9 || n > 1<<27 {
			break
		}
		n = n*10 + int(b-'0')
	}
	return n
}

func withStore(spans []span, store int) []span {
	spans = append(spans, span{1, 1, 1, false})
	if store > 0 {
		spans = append(spans, span{store, store, 1, true})
	}
	return spans
}

// SortsByPattern reports whether a SORT may have BY or GET, which read keys that it does not name. A nil argument may be anything.
func SortsByPattern(args resp.Args) bool {
	_, byPattern := sortOptions(args)
	return byPattern
}

// sortOptions gives the position of STORE's key, or 0.
func sortOptions(args resp.Args) (store int, byPattern bool) {
	for i := 2; i < len(args); i++ {
		switch more := i+1 < len(args); {
		case args[i] == nil:
			byPattern = true
		case resp.Is(args[i], "by") && more && args[i+1] != nil && !slices.Contains(args[i+1], '*'):
			i++ // it only says not to sort
		case resp.Is(args[i], "by"), resp.Is(args[i], "get"):
			i, byPattern = i+1, true
		case resp.Is(args[i], "limit"):
			i += 2
		case resp.Is(args[i], "store") && more:
			i++
			store = i
		}
	}
	return store, byPattern
}

func georadiusStore(args resp.Args) (store int) {
	for i := 5; i+1 < len(args); i++ {
		if resp.Is(args[i], "store") || resp.Is(args[i], "storedist") {
			i++
			store = i
		}
	}
	return store
}

// streamOptions reads XREAD or XREADGROUP up to STREAMS, and returns the
// position after it.
func streamOptions(args resp.Args) (first int, blocks bool) {
	for i := 1; i < len(args); i++ {
		switch {
		case resp.Is(args[i], "group"):
			i += 2
		case resp.Is(args[i], "block"):
			blocks = true
		case resp.Is(args[i], "streams"):
			return i + 1, blocks
		}
	}
	return len(args), blocks
}

// Key is one key of a command.
type Key struct {
	// Position is its index in the arguments.
	Position int
	// Written is set if the command may change it.
	Written bool
}

// Keys returns the keys of a command that Lookup has accepted, in the order of
// Route.Keys.
func (c *Command) Keys(args resp.Args) []Key {
	var keys []Key
	for _, s := range c.spans(args, nil) {
		for i := s.first; i <= s.last; i += s.step {
			keys = append(keys, Key{i, s.written && c.Write})
		}
	}
	return keys
}

// WrittenKeys returns those of a command's keys that it may change.
func (c *Command) WrittenKeys(args resp.Args, keys [][]byte) (written [][]byte) {
	switch {
	case !c.Write || c.Class == ClassPubSub:
		return nil
	case len(c.KeySpecs) == 1 && c.syntax != syntaxSort:
		return keys
	}
	var room [4]span
	for _, s := range c.spans(args, room[:0]) {
		for i := s.first; s.written && i <= s.last; i += s.step {
			written = append(written, args[i])
		}
	}
	return written
}
