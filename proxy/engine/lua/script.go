// Package lua runs a Redis script or function in the proxy, as Redis would. It does no I/O: a [Host] runs the commands.
//
// The same script, arguments, seed and replies always give the same commands and the same result, so a run can be replayed.
package lua

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// Flags are what a shebang line or redis.register_function declares.
type Flags uint8

// The flags, in the order of flagNames.
const (
	NoWrites Flags = 1 << iota
	AllowOOM
	AllowStale
	NoCluster
	AllowCrossSlotKeys
	// Undeclared marks a script with no shebang line, for which Redis keeps its older rules.
	Undeclared
)

var flagNames = []string{"no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"}

// flagNamed returns 0 for an unknown name.
func flagNamed(name string) Flags {
	for i, known := range flagNames {
		if name == known {
			return 1 << i
		}
	}
	return 0
}

// Script is a compiled script, or one function of a library. It never changes, and any goroutines may run it at once.
type Script struct {
	// Name is a script's SHA-1, or a function's name.
	Name  string
	Flags Flags
	// Reading tells whether it can run on a node.
	Reading *reading.Reading

	runtime    *Runtime
	program    *vm.Program
	isFunction bool
}

func sha1Hex(text string) string {
	sum := sha1.Sum([]byte(text))
	return hex.EncodeToString(sum[:])
}

// Compile compiles and reads the source of an EVAL. Keep the result for as long as its SHA-1 is in use.
// The error is a [resp.Error].
func (r *Runtime) Compile(source string) (*Script, error) {
	flags, body, err := scriptFlags(source)
	if err != nil {
		return nil, err
	}
	chunk, err := syntax.Parse(body)
	if err != nil {
		return nil, resp.Error("ERR Error compiling script (new function): user_script:" + err.Error())
	}
	return &Script{
		Name: sha1Hex(source), Flags: flags, Reading: reading.Script(chunk, r.commands),
		runtime: r, program: vm.Compile(chunk, "@user_script"),
	}, nil
}

// cutShebang splits off the words of the first line. body keeps the line's end, so that its lines keep their numbers.
func cutShebang(source string) (words []string, body string, ok bool) {
	end := strings.IndexByte(source, '\n')
	if end < 0 {
		return nil, "", false
	}
	// Redis splits it as it does a command that is typed on one line.
	line, _, err := new(resp.Framer).Next([]byte(source[:end+1]), resp.Limits{})
	for _, word := range line.Args {
		words = append(words, string(word))
	}
	return words, source[end:], err == nil
}

func scriptFlags(source string) (flags Flags, body string, err error) {
	if !strings.HasPrefix(source, "#!") {
		return Undeclared, source, nil
	}
	words, body, ok := cutShebang(source)
	switch {
	case body == "":
		return 0, "", resp.Error("ERR Invalid script shebang")
	case !ok:
		return 0, "", resp.Error("ERR Invalid engine in script shebang")
	case words[0] != "#!lua":
		return 0, "", resp.Error("ERR Unexpected engine in script shebang: " + words[0])
	}
	for _, word := range words[1:] {
		names, ok := strings.CutPrefix(word, "flags=")
		if !ok {
			return 0, "", resp.Error("ERR Unknown lua shebang option: " + word)
		} else if names == "" {
			continue
		}
		for name := range strings.SplitSeq(names, ",") {
			if flagNamed(name) == 0 {
				return 0, "", resp.Error("ERR Unexpected flag in script shebang: " + name)
			}
			flags |= flagNamed(name)
		}
	}
	return flags, body, nil
}

// Run runs the script until it ends, passes a limit, or ctx is done. It calls the host only on the calling goroutine.
//
// A script's own errors are replies. The error is set, and the reply is nil, only if the script was stopped: it is then
// [ErrTimeLimit], [ErrMemoryLimit], [ErrCommandLimit], the cause of ctx, or the host's own error.
func (s *Script) Run(ctx context.Context, host Host, call Call) (resp.Value, error) {
	if call.ReadOnly && s.Flags&(Undeclared|NoWrites) == 0 {
		return resp.Value("-ERR Can not execute a script with write flag using *_ro command.\r\n"), nil
	}
	var reply resp.Value
	err := s.runtime.use(ctx, s.isFunction, host, call, func(m *machine) { reply = m.run(s) })
	return reply, err
}
