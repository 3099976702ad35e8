package lua

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// loadTime is how long a library's body may run. Redis allows half a second, but the proxy may be busier than a node.
const loadTime = 2 * time.Second

// Load compiles and reads a library, and runs its body to find its functions. It gives them by their names in lower case.
// It refuses what Redis does, but not in Redis's words: a client gets those from the nodes, which run its FUNCTION LOAD.
func (r *Runtime) Load(ctx context.Context, source string) (map[string]*Script, error) {
	words, body := cutShebang(source)
	if len(words) != 2 || !strings.EqualFold(words[0], "#!lua") {
		return nil, errShebang
	}
	option, library, _ := strings.Cut(words[1], "=")
	if !strings.EqualFold(option, "name") || !isName(library) {
		return nil, errShebang
	}
	chunk, err := syntax.Parse(body, "user_function")
	if err != nil {
		return nil, err
	}
	program, readingOf := vm.Compile(chunk, "@user_function"), reading.Library(chunk, r.commands)
	functions := map[string]*Script{}
	err = r.use(ctx, true, nil, Call{Limits: Limits{Time: loadTime}}, func(m *machine) {
		m.registered = func(name string, flags Flags) {
			functions[strings.ToLower(name)] = &Script{Name: name, Library: library, Flags: flags, runtime: r, program: program, isFunction: true}
		}
		if thrown, ok := m.Main.Try(func() { m.load(program) }, nil); !ok {
			m.Main.Stop(errors.New(errorText(thrown)))
		}
	})
	if err != nil {
		return nil, err
	} else if len(functions) == 0 {
		return nil, errors.New("the library registers no function")
	}
	// The readings share one budget, so the order decides which of them it lasts for.
	for _, name := range slices.Sorted(maps.Keys(functions)) {
		functions[name].Reading = readingOf(name)
	}
	return functions, nil
}

func isName(name string) bool {
	return name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == ""
}

// load runs a library's body, which sees only a part of the table "redis". It gives the functions, by their names in lower case.
func (m *machine) load(program *vm.Program) *vm.Table {
	t := m.Main
	callbacks := t.NewTable(0, 0)
	t.Push(callbacks) // there it counts as memory until the run ends
	m.callbacks = callbacks
	m.override(m.Globals.Meta, "__index", m.loadGlobals)
	t.Call(t.Load(program))
	m.override(m.Globals.Meta, "__index", m.callGlobals)
	m.callbacks = nil
	return callbacks
}

func (m *machine) registerFunction(t *vm.Thread) int {
	if m.callbacks == nil {
		raise(t, m.words("redis.register_function can only be called on FUNCTION LOAD command"))
	}
	name, callback, flags, ok := registration(t)
	t.AllocString(len(name))
	key := vm.Value(strings.ToLower(name))
	if !ok || !isName(name) || callback == nil || m.callbacks.Get(key) != nil {
		raise(t, "redis.register_function has wrong arguments, or a name that is taken") // a library's body has no pcall
	}
	t.Set(m.callbacks, key, callback)
	if m.registered != nil {
		m.registered(name, flags)
	}
	return 0
}

// registration reads the arguments of redis.register_function: a name and a function, or one table of named ones.
func registration(t *vm.Thread) (name string, callback *vm.Function, flags Flags, ok bool) {
	table, named := t.Arg(1).(*vm.Table)
	if !named {
		name, _ = vm.ToString(t.Arg(1))
		callback, _ = t.Arg(2).(*vm.Function)
		return name, callback, 0, t.ArgCount() == 2
	}
	for key, value := range t.Pairs(table) {
		t.Scan(key)
		switch field, _ := key.(string); strings.ToLower(field) {
		case "function_name":
			name, ok = vm.ToString(value)
		case "description":
			_, ok = vm.ToString(value)
		case "callback":
			callback, ok = value.(*vm.Function)
		case "flags":
			flags, ok = functionFlags(t, value)
		default:
			ok = false
		}
		if !ok {
			break
		}
	}
	return name, callback, flags, ok && t.ArgCount() == 1
}

func functionFlags(t *vm.Thread, v vm.Value) (flags Flags, ok bool) {
	list, ok := v.(*vm.Table)
	for i := 1; ok && list.At(i) != nil; i++ {
		t.Work(1)
		name, _ := list.At(i).(string)
		flag := flagsByName[strings.ToLower(name)]
		flags, ok = flags|flag, flag != 0
	}
	return flags, ok
}
