package lua

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
	"github.com/bitspan/bitspan/proxy/engine/lua/stdlib"
	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// Host runs a script's commands. An error other than a [Refusal] stops the script, which cannot catch it.
// The host may keep args; the script does not keep the reply.
type Host interface {
	// Call runs a command, and gives its reply in a protocol version. A blocking command must not wait. discarded says
	// that the script will only look whether the reply is an error.
	Call(args resp.Args, proto resp.Proto, discarded bool) (resp.Value, error)
	// Allowed reports whether the caller's ACL allows a command.
	Allowed(args resp.Args) (bool, error)
}

// Refusal is a host's reason not to run a command. The script gets it as an error in the server's words.
type Refusal string

// The refusals.
const (
	UnknownCommand Refusal = "Unknown Redis command called from script"
	WrongArity     Refusal = "Wrong number of args calling Redis command from script"
	// NotInScripts is for a command with the flag "noscript".
	NotInScripts Refusal = "This Redis command is not allowed from script"
	// NotReadOnly is for a write under [Call.ReadOnly] or [NoWrites].
	NotReadOnly Refusal = "Write commands are not allowed from read-only scripts."
)

func (r Refusal) Error() string { return string(r) }

// Call is what one run gets.
type Call struct {
	Keys, Args [][]byte
	// Proto is the client's protocol version.
	Proto resp.Proto
	// ReadOnly is set for EVAL_RO and its like. Refusing each write is up to the host.
	ReadOnly bool
	// Seed starts math.random, as math.randomseed does.
	Seed int32
	Limits
	// Log, if set, gets what redis.log says. The levels go from 0 for debug to 3 for a warning.
	Log func(level int, message string)
	// Busy, if set, is called on the host's goroutine, once the script has computed for busyAfter since its start or its
	// last command. It is the chance to move the script off an event loop.
	Busy func()
}

const busyAfter = 200 * time.Microsecond

// Limits bound one run. A zero field means its default.
type Limits struct {
	// Time bounds the script's own computing, without its waits for the host.
	Time time.Duration
	// Memory bounds the bytes that the script holds at once, with its arguments, its stack and its reply. Between two
	// measurements it may hold a quarter more.
	Memory int
}

// The default limits. Redis, too, calls a script busy after five seconds.
const (
	DefaultTime   = 5 * time.Second
	DefaultMemory = 256 << 20
)

// maxCommands bounds a run's calls to the host.
const maxCommands = 1_000_000

// What a script was stopped for. The error that Run gives wraps one of these, and states the limit.
var (
	ErrTimeLimit    = errors.New("the script was stopped at bitspan's time limit")
	ErrMemoryLimit  = errors.New("the script was stopped at bitspan's memory limit")
	ErrCommandLimit = errors.New("the script was stopped at bitspan's limit on commands")
)

// ErrKilled is the cause to cancel a run with for SCRIPT KILL and FUNCTION KILL.
const ErrKilled = resp.Error("ERR Script killed by user with SCRIPT KILL...")

func limitError(err error, limit any) error {
	return fmt.Errorf("%w (%v); do less in one call, or give its keys one {tag} so that it runs on a node", err, limit)
}

// Server is the kind of server that scripts are to see, as INFO gives it.
type Server struct {
	// RedisVersion is like "8.8.0". Valkey says "7.2.4".
	RedisVersion string
	// ValkeyVersion is empty for Redis.
	ValkeyVersion string
}

func (s Server) isValkey() bool { return s.ValkeyVersion != "" }

// predates reports whether s is a Redis from before a release.
func (s Server) predates(major, minor int) bool {
	return !s.isValkey() && versionNumber(s.RedisVersion) < major<<16|minor<<8
}

// versionNumber turns "8.2.1" into 0x080201.
func versionNumber(version string) int {
	var major, minor, patch int
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch) // a missing part counts as 0
	return major<<16 | minor<<8 | patch
}

// Runtime compiles and runs scripts for one kind of server. Any goroutine may use it.
type Runtime struct {
	// Server never changes.
	Server   Server
	commands reading.Commands
	// Idle machines. Scripts and functions see different globals.
	forScripts, forFunctions sync.Pool
}

// NewRuntime makes a runtime.
func NewRuntime(server Server, commands reading.Commands) *Runtime {
	return &Runtime{Server: server, commands: commands}
}

// machine is a Lua state with Redis's globals. These are read-only, so that a run leaves nothing to the next.
type machine struct {
	*vm.State
	server    Server
	libraries *stdlib.Libraries
	// A function's globals come from one of these: the first while its library loads, and then the second.
	loadGlobals, callGlobals *vm.Table
	job
}

// job is what a machine knows of the current run.
type job struct {
	Call
	ctx  context.Context
	host Host
	// deadline moves on by each wait for the host.
	deadline time.Time
	commands int
	// busyAt is when Busy is due, or zero once it has been called.
	busyAt time.Time
	// scriptProto is the version that redis.setresp has chosen.
	scriptProto resp.Proto
	// callbacks is set while a library loads, and gets its functions. registered, if set, is told of each.
	callbacks  *vm.Table
	registered func(name string, flags Flags)
}

func (r *Runtime) use(ctx context.Context, forFunctions bool, host Host, call Call, body func(m *machine)) error {
	pool := &r.forScripts
	if forFunctions {
		pool = &r.forFunctions
	}
	m, ok := pool.Get().(*machine)
	if !ok {
		m = newMachine(r.Server, forFunctions)
	}
	call.Time, call.Memory = cmp.Or(call.Time, DefaultTime), cmp.Or(call.Memory, DefaultMemory)
	now := time.Now()
	m.job = job{Call: call, ctx: ctx, host: host, deadline: now.Add(call.Time), busyAt: now.Add(busyAfter), scriptProto: resp.RESP2}
	m.libraries.Reset(call.Seed)
	err := m.Run(call.Memory, func() { body(m) })
	m.job = job{}
	if !forFunctions {
		m.setArguments(false, false)
	}
	pool.Put(m)
	if errors.Is(err, vm.ErrMemory) {
		return limitError(ErrMemoryLimit, fmt.Sprint(call.Memory, " bytes"))
	}
	return err
}

func newMachine(server Server, forFunctions bool) *machine {
	m := &machine{State: vm.NewState(), server: server}
	m.Poll = m.poll
	t, globals := m.Main, m.Globals
	m.libraries = stdlib.Open(t, globals, stdlib.Options{
		Clock: !server.predates(7, 4), ArrayMetatable: !server.isValkey() && !server.predates(8, 4),
	})
	m.publish(globals, m.callAPI(forFunctions))
	if forFunctions {
		api := m.commonAPI()
		t.SetField(api, "register_function", m.registerFunction)
		api.Meta = globals.Meta
		m.loadGlobals, m.callGlobals, m.Globals = t.NewTable(0, 0), globals, t.NewTable(0, 0)
		m.publish(m.loadGlobals, api)
		m.Globals.Meta = t.Record("__index", globals)
	} else {
		m.setArguments(false, false)
	}
	for _, table := range []*vm.Table{m.Globals, m.loadGlobals, m.StringMeta} {
		t.Protect(table)
	}
	return m
}

// publish adds the table "redis" to globals, and makes reading a missing global an error.
func (m *machine) publish(globals, api *vm.Table) {
	m.Main.Set(globals, "redis", api)
	if m.server.isValkey() {
		m.Main.Set(globals, "server", api)
	}
	globals.Meta = m.Main.Record("__index", func(t *vm.Thread) int {
		name, ok := vm.ToString(t.Arg(2))
		if !ok {
			t.Errorf("Second argument to luaProtectedTableError must be a string or number")
		}
		t.Errorf("Script attempted to access nonexistent global variable '%s'", vm.CString(name))
		return 0
	})
}

// override changes a field of a table that scripts cannot change.
func (m *machine) override(table *vm.Table, name string, value vm.Value) {
	defer func(was bool) { table.ReadOnly = was }(table.ReadOnly)
	table.ReadOnly = false
	m.Main.Set(table, name, value)
}

func (m *machine) setArguments(keys, args vm.Value) {
	m.override(m.Globals, "KEYS", keys)
	m.override(m.Globals, "ARGV", args)
}

func (m *machine) poll(t *vm.Thread) error {
	if m.Busy != nil && !m.busyAt.IsZero() && time.Until(m.busyAt) < 0 {
		m.busyAt = time.Time{}
		t.OnMain(m.Busy)
	}
	return m.stopped()
}

func (m *machine) stopped() error {
	if m.ctx.Err() != nil {
		return context.Cause(m.ctx)
	}
	if time.Until(m.deadline) < 0 {
		return limitError(ErrTimeLimit, m.Time)
	}
	return nil
}

// ask calls the host. It returns the refusal, if there is one, and stops the script for any other error.
func (m *machine) ask(t *vm.Thread, call func() error) Refusal {
	m.commands++
	if m.commands > maxCommands {
		t.Stop(limitError(ErrCommandLimit, maxCommands))
	}
	err := m.stopped()
	if err == nil {
		start := time.Now()
		t.OnMain(func() { err = call() })
		now := time.Now()
		m.deadline, m.busyAt = m.deadline.Add(now.Sub(start)), now.Add(busyAfter)
	}
	refusal, refused := errors.AsType[Refusal](err)
	if err != nil && !refused {
		t.Stop(err)
	}
	return refusal
}

func (m *machine) list(items [][]byte) *vm.Table {
	t := m.Main
	table := t.NewTable(len(items), 0)
	for i, item := range items {
		t.SetAt(table, i+1, t.NewString(item))
	}
	return table
}

func (m *machine) run(s *Script) resp.Value {
	t := m.Main
	var result vm.Value
	var where vm.Position
	thrown, ok := t.Try(func() {
		if s.isFunction {
			// Loading the library for each call keeps one call from leaving state to the next, which no replay would have.
			result = t.Call(m.load(s.program).Get(strings.ToLower(s.Name)), m.list(m.Keys), m.list(m.Args))
		} else {
			t.Unheld(func() { m.setArguments(m.list(m.Keys), m.list(m.Args)) })
			result = t.Call(t.Load(s.program))
		}
	}, func(thrown vm.Value) vm.Value {
		where, _ = t.Position(0)
		if where.Source == vm.NativeSource {
			where, _ = t.Position(1)
		}
		return thrown
	})
	w := replyWriter{t.NewBuffer(), m}
	if ok {
		t.Push(result)
		w.value(result, 0)
		return w.Bytes()
	}
	text, name := errorText(thrown), " "+s.Name+","
	if m.server.isValkey() {
		name = ""
	}
	if where.Source != "" {
		text += fmt.Sprintf(" script:%s on %s:%d.", name, where.Source, where.Line)
	}
	w.line(resp.SimpleError, text)
	return w.Bytes()
}

// errorText is the reply for an error that a script did not catch.
func errorText(thrown vm.Value) string {
	table, ok := thrown.(*vm.Table)
	if !ok {
		return "ERR " + vm.CString(vm.Describe(thrown))
	}
	if text, ok := vm.ToString(table.Get("err")); ok {
		return vm.CString(text)
	}
	return "ERR unknown error"
}
