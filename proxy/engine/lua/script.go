// Package lua runs a Redis script or function in the proxy, as Redis would. It does no I/O: a [Host] runs the commands.
//
// The same script, arguments, seed and replies always give the same commands and the same result, so a run can be replayed.
package lua

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// Flags are what a shebang line or redis.register_function declares.
type Flags uint8

// The flags.
const (
	NoWrites Flags = 1 << iota
	AllowOOM
	NoCluster
	// ignored stands for each flag that means nothing in the proxy.
	ignored
	// Undeclared marks a script with no shebang line, for which Redis keeps its older rules.
	Undeclared
)

var flagsByName = map[string]Flags{
	"no-writes": NoWrites, "allow-oom": AllowOOM, "no-cluster": NoCluster, "allow-stale": ignored, "allow-cross-slot-keys": ignored,
}

var errShebang = errors.New("its first line is no valid shebang for Lua")

// Script is a compiled script, or one function of a library. It never changes, and any goroutines may run it at once.
type Script struct {
	// Name is a script's SHA-1, or the name of a function in that Library.
	Name, Library string
	Flags         Flags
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
// It refuses what Redis does, but not in Redis's words, which the caller gets from a node.
func (r *Runtime) Compile(source string) (*Script, error) {
	flags, body, err := scriptFlags(source)
	if err != nil {
		return nil, err
	}
	chunk, err := syntax.Parse(body, "user_script")
	if err != nil {
		return nil, err
	}
	return &Script{
		Name: sha1Hex(source), Flags: flags, Reading: reading.Script(chunk, r.commands),
		runtime: r, program: vm.Compile(chunk, "@user_script"),
	}, nil
}

// cutShebang splits off the words of a first line that starts with #!, and gives none if it is malformed. body keeps the
// line's end, so that its lines keep their numbers.
func cutShebang(source string) (words []string, body string) {
	end := strings.IndexByte(source, '\n')
	if end < 0 || !strings.HasPrefix(source, "#!") {
		return nil, ""
	}
	// Redis splits it as it does a command that is typed on one line.
	line, _, _ := new(resp.Framer).Next([]byte(source[:end+1]), resp.Limits{})
	for _, word := range line.Args {
		words = append(words, string(word))
	}
	return words, source[end:]
}

func scriptFlags(source string) (flags Flags, body string, err error) {
	if !strings.HasPrefix(source, "#!") {
		return Undeclared, source, nil
	}
	words, body := cutShebang(source)
	if len(words) == 0 || words[0] != "#!lua" {
		return 0, "", errShebang
	}
	for _, word := range words[1:] {
		names, ok := strings.CutPrefix(word, "flags=")
		for name := range strings.SplitSeq(names, ",") {
			if !ok || names != "" && flagsByName[name] == 0 {
				return 0, "", errShebang
			}
			flags |= flagsByName[name]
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
