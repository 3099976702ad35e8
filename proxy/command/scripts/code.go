package scripts

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/lua"
	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
	"github.com/bitspan/bitspan/proxy/engine/script"
)

const (
	errNoScript   = resp.Error("NOSCRIPT No matching script. Please use EVAL.")
	errNoFunction = resp.Error("ERR Function not found")
)

// Code is what the proxy knows of a script or a function. Any goroutine may use it.
type Code struct {
	// name is a script's SHA-1, or a function's name. source is the script's, or the library's.
	name, library string
	source        []byte
	// failure is why it has no reading. With no source, that is because it is unknown.
	failure error
	reading *reading.Reading
	flags   lua.Flags
	// publishes says that it may send a message.
	publishes bool

	// compiled is large, so a script has it, and compressed, only once it has run in the proxy.
	compiled   atomic.Pointer[lua.Script]
	compressed atomic.Pointer[script.Source]
	// strayedUntil is the time, in Unix nanoseconds, up to which it runs in the proxy because it has left its tag's slot.
	strayedUntil atomic.Int64
	logged       atomic.Bool
}

func newCode(name string, source []byte, compiled *lua.Script, failure error) *Code {
	c := &Code{name: name, source: source, failure: failure}
	if failure == nil {
		c.reading, c.flags, c.publishes = compiled.Reading, compiled.Flags, bytes.Contains(bytes.ToLower(source), []byte("publish"))
	}
	return c
}

// Catalog is what the nodes say of themselves.
type Catalog interface {
	Table() *planner.Table
	// Greeting is a reply to HELLO.
	Greeting() resp.Value
}

// compiler compiles for the kind of server that the cluster has now.
type compiler struct {
	catalog Catalog

	switching sync.Mutex
	server    lua.Server
	current   *lua.Runtime
}

func (c *compiler) runtime() *lua.Runtime {
	greeting := c.catalog.Greeting()
	server := lua.Server{RedisVersion: greeting.Field("version").Text()}
	if greeting.Field("server").Text() == "valkey" {
		server = lua.Server{RedisVersion: "7.2.4", ValkeyVersion: server.RedisVersion}
	}
	c.switching.Lock()
	defer c.switching.Unlock()
	if server != c.server || c.current == nil {
		c.server, c.current = server, lua.NewRuntime(server, c.catalog.Table)
	}
	return c.current
}

// codeOf reads a script, once.
func (c *compiler) codeOf(entry *remembered) *Code {
	if entry.code.Load() == nil {
		sha := digestOf(entry.body)
		compiled, err := c.runtime().Compile(string(entry.body))
		entry.code.CompareAndSwap(nil, newCode(string(sha[:]), entry.body, compiled, err))
	}
	return entry.code.Load()
}

// compileCall gives what a call runs, from the source of its script or library.
func (c *compiler) compileCall(ctx context.Context, call *client.Call, source []byte) (*lua.Script, error) {
	if call.Command.Takes != planner.TakesFunction {
		return c.runtime().Compile(string(source))
	}
	library, err := c.runtime().Load(ctx, string(source))
	if err != nil {
		return nil, err
	}
	if function := library.Function(string(call.Args[1])); function != nil {
		return function, nil
	}
	return nil, errNoFunction
}

// Read finds out about the script that a command's first argument stands for. The error is a failure to reach the nodes.
func (k *Keeper) Read(run *engine.Run, takes planner.Takes, name []byte) (code *Code, err error) {
	var entry *remembered
	switch takes {
	case planner.TakesSource:
		entry = k.lookup(digestOf(name))
		if entry == nil {
			entry = &remembered{body: name}
		}
	case planner.TakesSHA:
		entry = k.lookup(parseDigest(name))
	default:
	}
	if entry != nil && entry.code.Load() != nil {
		return entry.code.Load(), nil
	}
	caller := run.Caller
	err = run.Work(func(ctx context.Context) (err error) {
		if takes == planner.TakesFunction {
			code, err = k.readFunction(ctx, name)
			return err
		}
		if entry == nil {
			entry, err = k.fetch(ctx, caller, parseDigest(name))
		}
		code = (&Code{failure: errNoScript})
		if entry != nil {
			code = k.codeOf(entry)
		}
		return err
	})
	return code, err
}
