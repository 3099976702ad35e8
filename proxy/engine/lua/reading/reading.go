// Package reading proves, without running a script, which keys it can touch. Where it cannot prove a thing it says so,
// and never guesses.
//
// It follows which values each variable, table and function can ever have, in any order of the statements, until
// nothing changes. Then it looks at what can reach redis.call.
package reading

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
)

// Scope is how far a script or a command can reach. A larger one includes the smaller.
type Scope uint8

const (
	// OwnKeys means only the keys that it is given.
	OwnKeys Scope = iota
	// NamedKeys means further keys, but each by its name.
	NamedKeys
	// CaughtKeys is NamedKeys for a command whose error the script may catch, so that nobody learns of a node's refusal.
	CaughtKeys
	// Keyspace means that one node's answer may be wrong, even if that node has all keys that are named.
	Keyspace
)

// Verdict is how far a call can reach.
type Verdict struct {
	Scope Scope
	// Reason says why, in words for a user.
	Reason string
}

func (v *Verdict) widen(to Verdict) {
	if to.Scope > v.Scope {
		*v = to
	}
}

// Reading is the result for one script or function. It never changes.
type Reading struct {
	commands Commands
	verdict  Verdict
	// deferred are the calls whose command comes from ARGV, as in Redisson and Bull.
	deferred []deferredCommand
}

// mostDeferred bounds the work that each run leaves to Verdict: the deferred calls, their arguments, and the names to try.
const mostDeferred = 16

type deferredCommand struct {
	command
	// index is the argument that names the command, from 1, or 0 if any may.
	index int
}

// command is what a Reading keeps of a redisCall: enough to find its keys once its name is known.
type command struct {
	line int
	// args are the arguments after the command's name. If open, there may be fewer, or any number of rest as well.
	args []argument
	rest argument
	open bool
	// caught says that its error may not end the script.
	caught bool
}

type argument struct {
	// text is set if it is always the same.
	text  []byte
	isKey bool
}

// Script reads the source of an EVAL.
func Script(chunk *syntax.Chunk, commands Commands) *Reading {
	a := analyse(chunk, false)
	return a.result(a.live, commands)
}

// Library reads a library, and returns what gives the reading for a function's name.
func Library(chunk *syntax.Chunk, commands Commands) func(name string) *Reading {
	a := analyse(chunk, true)
	return func(name string) *Reading {
		if a.lost != "" {
			return a.result(nil, commands)
		}
		var reached []*function
		seen := map[*function]bool{}
		reach := func(f *function) {
			if !seen[f] {
				seen[f], reached = true, append(reached, f)
			}
		}
		for _, f := range a.live {
			if a.spend(1) && slices.ContainsFunc(f.names, func(v value) bool { return v.mayBe(name) }) {
				reach(f)
			}
		}
		for i := 0; i < len(reached); i++ {
			a.spend(len(reached[i].callees))
			for _, callee := range reached[i].callees {
				reach(callee.function)
			}
		}
		return a.result(reached, commands)
	}
}

func (a *analysis) result(functions []*function, commands Commands) *Reading {
	r := &Reading{commands: commands, verdict: Verdict{OwnKeys, "it uses only its KEYS"}}
	for _, f := range functions {
		for _, use := range f.commands {
			if a.spend(len(use.args.fixed) * len(use.args.fixed) * len(use.args.at(0))) {
				use.caught = a.catches || use.caught && (use.fallback == nil || !a.spend(len(f.commands)) || !use.fallsBack(f.commands))
				r.add(use, a.argumentsMoved)
			}
		}
	}
	if a.lost != "" {
		return &Reading{verdict: Verdict{Keyspace, a.lost}}
	}
	return r
}

func (r *Reading) add(use redisCall, argumentsMoved bool) {
	c := command{line: use.line, rest: describe(use.args.rest), open: use.args.open, caught: use.caught}
	for _, values := range use.args.from(1).fixed {
		c.args = append(c.args, describe(values))
	}
	for _, name := range use.args.at(0) {
		switch {
		case name.isConstant():
			r.verdict.widen(c.verdict([]byte(name.text), r.commands))
		case name.kind != fromArgv || max(len(r.deferred), len(c.args)) >= mostDeferred:
			r.verdict.widen(c.computed())
		case argumentsMoved:
			r.deferred = append(r.deferred, deferredCommand{c, 0})
		default:
			r.deferred = append(r.deferred, deferredCommand{c, name.index})
		}
	}
}

func describe(values set) argument {
	if len(values) == 1 && values[0].isConstant() {
		return argument{text: []byte(values[0].text)}
	}
	return argument{isKey: !slices.ContainsFunc(values, func(v value) bool { return v.kind != fromKeys })}
}

// Verdict is that of a call with these ARGV. They matter only to a script that takes a command's name from them.
func (r *Reading) Verdict(args [][]byte) Verdict {
	verdict := r.verdict
	for _, d := range r.deferred {
		names := args
		if d.index > 0 {
			names = args[min(d.index-1, len(args)):min(d.index, len(args))]
		}
		if len(names) > mostDeferred {
			verdict.widen(d.computed())
			continue
		}
		for _, name := range names {
			verdict.widen(d.verdict(name, r.commands))
		}
	}
	return verdict
}

func (c command) computed() Verdict {
	return Verdict{Keyspace, fmt.Sprintf("line %d computes the name of its command", c.line)}
}

func (c command) verdict(name []byte, commands Commands) (verdict Verdict) {
	args, shortest := c.args, len(c.args)
	if c.open {
		// The number of arguments is unknown, so each is tried, up to one at which the places of any command's keys only repeat.
		args, shortest = slices.Concat(args, slices.Repeat([]argument{c.rest}, len(args)+6)), 0
	}
	words := [][]byte{name}
	for _, arg := range args {
		words = append(words, arg.text)
	}
	because := func(scope Scope, reason string) {
		if scope == NamedKeys && c.caught {
			scope, reason = CaughtKeys, reason+", and may catch its error"
		}
		verdict.widen(Verdict{scope, fmt.Sprintf("line %d calls %s%s", c.line, strings.ToUpper(string(name)), reason)})
	}
	for count := shortest; count <= len(args); count++ {
		switch positions, scope := commands.keys(words[:1+count]); {
		case scope == Keyspace:
			because(Keyspace, ", which can need every shard")
			return verdict
		case scope == NamedKeys:
			because(NamedKeys, " with arguments that decide which of them are keys")
		case slices.ContainsFunc(positions, func(i int) bool { return !args[i-1].isKey }):
			because(NamedKeys, " with a key that may not be one of its KEYS")
		}
	}
	return verdict
}
