package scripts

import (
	"bytes"
	"context"
	"strings"
	"sync/atomic"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/lua"
	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
	"github.com/bitspan/bitspan/proxy/engine/script"
)

// These stand for a name that the cluster does not know.
var (
	noScript   = &Code{failure: resp.Error("NOSCRIPT No matching script. Please use EVAL.")}
	noFunction = &Code{failure: resp.Error("ERR Function not found")}
)

// Code is what the proxy knows of a script or a function. Any goroutine may use it.
type Code struct {
	// name is a script's SHA-1, or a function's name. source is the script's, or the library's.
	name, library string
	source        []byte
	// failure is why it has no reading.
	failure error
	reading *reading.Reading
	flags   lua.Flags
	// publishes says that it may send a message.
	publishes bool

	// compiled is large, so a script has it only once it has run in the proxy. compressed is made at that first run.
	compiled   atomic.Pointer[lua.Script]
	compressed atomic.Pointer[script.Source]
	// strayedUntil is the time, in Unix nanoseconds, up to which it runs in the proxy because it has left its tag's slot.
	strayedUntil atomic.Int64
	logged       atomic.Bool
}

// newCode takes the reason why there is no compiled script, if so.
func newCode(name string, source []byte, compiled *lua.Script, failure error) *Code {
	if compiled == nil {
		return &Code{name: name, source: source, failure: failure}
	}
	publishes := bytes.Contains(bytes.ToLower(source), []byte("publish"))
	return &Code{name: name, library: compiled.Library, source: source, reading: compiled.Reading, flags: compiled.Flags, publishes: publishes}
}

// Catalog is what the nodes say of themselves.
type Catalog interface {
	Table() *planner.Table
	// Greeting is a reply to HELLO.
	Greeting() resp.Value
}

// lua gives the runtime for the kind of server that the cluster has now.
func (s *Store) lua() *lua.Runtime {
	greeting := s.catalog.Greeting()
	server := lua.Server{RedisVersion: greeting.Field("version").Text()}
	if greeting.Field("server").Text() == "valkey" {
		server = lua.Server{RedisVersion: "7.2.4", ValkeyVersion: server.RedisVersion}
	}
	if current := s.runtime.Load(); current == nil || current.Server != server {
		s.runtime.Store(lua.NewRuntime(server, s.catalog.Table))
	}
	return s.runtime.Load()
}

// codeOf reads a script, once.
func (s *Store) codeOf(entry *cached) *Code {
	if entry.code.Load() == nil {
		compiled, err := s.lua().Compile(string(entry.body))
		entry.code.CompareAndSwap(nil, newCode(string(entry.sha[:]), entry.body, compiled, err))
	}
	return entry.code.Load()
}

// compileCall gives what a call runs, from the source of its script or library.
func (s *Store) compileCall(ctx context.Context, call *client.Call, source []byte) (*lua.Script, error) {
	if call.Command.Takes != planner.TakesFunction {
		return s.lua().Compile(string(source))
	}
	library, err := s.lua().Load(ctx, string(source))
	if err != nil {
		return nil, err
	}
	if function := library[strings.ToLower(string(call.Args[1]))]; function != nil {
		return function, nil
	}
	return nil, noFunction.failure
}

// cachedFor gives the script that a command's first argument stands for, or nil if it is unknown or a function.
func (s *Store) cachedFor(takes planner.Takes, name []byte) *cached {
	switch takes {
	case planner.TakesSource:
		return s.lookup(digestOf(name))
	case planner.TakesSHA:
		return s.lookup(parseDigest(name))
	default:
		return nil
	}
}

// Read finds out about the script that a command's first argument stands for. The error is a failure to reach the nodes.
func (s *Store) Read(run *engine.Run, takes planner.Takes, name []byte) (code *Code, err error) {
	entry, caller := s.cachedFor(takes, name), run.Caller
	if entry != nil && entry.code.Load() != nil {
		return entry.code.Load(), nil
	}
	err = run.Work(func(ctx context.Context) (err error) {
		switch {
		case entry != nil:
			code = s.codeOf(entry)
		case takes == planner.TakesSource:
			code = s.codeOf(&cached{sha: digestOf(name), body: name})
		case takes == planner.TakesSHA:
			code, err = s.fetch(ctx, caller, parseDigest(name))
		default:
			code, err = s.readFunction(ctx, name)
		}
		return err
	})
	return code, err
}
