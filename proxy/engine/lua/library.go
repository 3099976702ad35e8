package lua

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// Library is what FUNCTION LOAD was given. It never changes.
type Library struct {
	Name string
	// functions is indexed by foldName.
	functions map[string]*Script
}

// Function returns the function with this name in any case, or nil.
func (l *Library) Function(name string) *Script { return l.functions[foldName(name)] }

// Functions returns all functions, sorted by name.
func (l *Library) Functions() []*Script {
	return slices.SortedFunc(maps.Values(l.functions), func(a, b *Script) int { return strings.Compare(a.Name, b.Name) })
}

func foldName(name string) string { return strings.ToLower(name) }

const nameRule = " names can only contain letters, numbers, or underscores(_) and must be at least one character long"

func isName(name string) bool {
	return name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == ""
}

// loadTime is how long a library's body may run. Redis allows half a second, but the proxy may be busier than a node.
const loadTime = 2 * time.Second

// Load compiles and reads a library, and runs its body to find its functions.
func (r *Runtime) Load(ctx context.Context, source string) (*Library, error) {
	name, body, err := libraryName(source)
	if err != nil {
		return nil, err
	}
	chunk, err := syntax.Parse(body)
	if err != nil {
		return nil, resp.Error("ERR Error compiling function: user_function:" + err.Error())
	}
	program, readingOf := vm.Compile(chunk, "@user_function"), reading.Library(chunk, r.commands)
	library := &Library{Name: name, functions: map[string]*Script{}}
	err = r.use(ctx, true, nil, Call{Limits: Limits{Time: loadTime}}, func(m *machine) {
		thrown, ok := m.Main.Try(func() {
			for key, f := range m.load(program) {
				library.functions[key] = &Script{Name: f.name, Flags: f.flags, runtime: r, program: program, isFunction: true}
			}
		}, nil)
		if !ok {
			m.Main.Stop(resp.Error("ERR Error registering functions: " + errorText(thrown)))
		}
	})
	if err != nil {
		return nil, err
	} else if len(library.functions) == 0 {
		return nil, resp.Error("ERR No functions registered")
	}
	for _, f := range library.Functions() {
		f.Reading = readingOf(f.Name)
	}
	return library, nil
}

func libraryName(source string) (name, body string, err error) {
	if !strings.HasPrefix(source, "#!") {
		return "", "", resp.Error("ERR Missing library metadata")
	}
	words, body, ok := cutShebang(source)
	if !ok {
		return "", "", resp.Error("ERR Invalid library metadata")
	}
	for i, word := range words[1:] {
		if !strings.HasPrefix(strings.ToLower(word), "name=") {
			return "", "", resp.Error("ERR Invalid metadata value given: " + word)
		} else if i > 0 {
			return "", "", resp.Error("ERR Invalid metadata value, name argument was given multiple times")
		}
		name = word[len("name="):]
	}
	switch engine := words[0][len("#!"):]; {
	case len(words) == 1:
		return "", "", resp.Error("ERR Library name was not given")
	case !isName(name):
		return "", "", resp.Error("ERR Library" + nameRule)
	case !strings.EqualFold(engine, "lua"):
		return "", "", resp.Error("ERR Engine '" + engine + "' not found")
	}
	return name, body, nil
}

// registration is one call of redis.register_function.
type registration struct {
	name     string
	callback *vm.Function
	flags    Flags
}

// load runs a library's body, which sees only a part of the table "redis".
func (m *machine) load(program *vm.Program) map[string]registration {
	registered := map[string]registration{}
	m.registered = registered
	m.override(m.Globals.Meta, "__index", m.loadGlobals)
	m.Main.Call(m.Main.Load(program))
	m.override(m.Globals.Meta, "__index", m.callGlobals)
	m.registered = nil
	return registered
}

func (m *machine) registerFunction(t *vm.Thread) int {
	var r registration
	var fault string
	switch {
	case m.registered == nil:
		fault = "redis.register_function can only be called on FUNCTION LOAD command"
	case t.ArgCount() == 1:
		r, fault = namedRegistration(t)
	case t.ArgCount() == 2:
		r, fault = positionalRegistration(t)
	default:
		fault = "wrong number of arguments to redis.register_function"
	}
	if fault != "" {
		raise(t, m.words(fault))
	}
	t.AllocString(len(r.name))
	if !isName(r.name) {
		raise(t, "Library"+nameRule)
	} else if _, exists := m.registered[foldName(r.name)]; exists {
		raise(t, "Function already exists in the library")
	}
	t.Keep(r.name)
	t.Keep(r.callback)
	m.registered[foldName(r.name)] = r
	return 0
}

func positionalRegistration(t *vm.Thread) (r registration, fault string) {
	var ok bool
	if r.name, ok = vm.ToString(t.Arg(1)); !ok {
		return r, "first argument to redis.register_function must be a string"
	}
	if r.callback, ok = t.Arg(2).(*vm.Function); !ok {
		return r, "second argument to redis.register_function must be a function"
	}
	return r, ""
}

func namedRegistration(t *vm.Thread) (r registration, fault string) {
	table, ok := t.Arg(1).(*vm.Table)
	if !ok {
		return r, "calling redis.register_function with a single argument is only applicable to Lua table (representing named arguments)."
	}
	named := false
	for key, value := range t.Pairs(table) {
		t.Scan(key)
		field, ok := vm.ToString(key)
		text, isText := vm.ToString(value)
		field = strings.ToLower(field)
		switch {
		case !ok:
			return r, "named argument key given to redis.register_function is not a string"
		case (field == "function_name" || field == "description") && !isText:
			return r, field + " argument given to redis.register_function must be a string"
		case field == "function_name":
			r.name, named = text, true
		case field == "callback":
			if r.callback, ok = value.(*vm.Function); !ok {
				return r, "callback argument given to redis.register_function must be a function"
			}
		case field == "flags":
			r.flags, fault = functionFlags(t, value)
			if fault != "" {
				return r, fault
			}
		case field != "description":
			return r, "unknown argument given to redis.register_function"
		}
	}
	if !named {
		return r, "redis.register_function must get a function name argument"
	} else if r.callback == nil {
		return r, "redis.register_function must get a callback argument"
	}
	return r, ""
}

func functionFlags(t *vm.Thread, v vm.Value) (flags Flags, fault string) {
	list, ok := v.(*vm.Table)
	if !ok {
		return 0, "flags argument to redis.register_function must be a table representing function flags"
	}
	for i := 1; list.At(i) != nil; i++ {
		t.Work(1)
		name, _ := list.At(i).(string)
		flag := flagNamed(strings.ToLower(name))
		if flag == 0 {
			return 0, "unknown flag given"
		}
		flags |= flag
	}
	return flags, ""
}
