// Package stdlib has the libraries that Redis gives its scripts, apart from the table "redis". None reaches the host.
//
// Their results and errors are those of Redis's C libraries, byte for byte. That is why Go's JSON and MessagePack
// packages are not used: they accept other input, and spell numbers, keys and errors otherwise.
package stdlib

import (
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// fields lists a library's contents, in the order that Redis adds them, which shows in pairs.
type fields []struct {
	name  string
	value any
}

func (list fields) addTo(t *vm.Thread, table *vm.Table) *vm.Table {
	for _, f := range list {
		t.SetField(table, f.name, f.value)
	}
	return table
}

func (list fields) table(t *vm.Thread) *vm.Table { return list.addTo(t, t.NewTable(0, len(list))) }

// Options are what differs between servers.
type Options struct {
	// Clock adds os.clock, and ArrayMetatable adds cjson.decode_array_with_array_mt.
	Clock, ArrayMetatable bool
}

// Libraries holds what a script can change in the libraries of one state.
type Libraries struct {
	random generator
	json   jsonConfig
}

// Open adds the libraries to a table of globals.
func Open(t *vm.Thread, globals *vm.Table, options Options) *Libraries {
	l := &Libraries{}
	text := stringLibrary(t)
	t.StringMeta = t.Record("__index", text)
	fields{
		{"_G", globals}, {"assert", assert}, {"collectgarbage", collectGarbage}, {"error", raise}, {"gcinfo", gcInfo},
		{"getmetatable", getMetatable}, {"loadstring", loadString}, {"load", load}, {"next", next}, {"pcall", pcall},
		{"rawequal", rawEqual}, {"rawget", rawGet}, {"rawset", rawSet}, {"select", selectArgs},
		{"setmetatable", setMetatable}, {"tonumber", toNumber}, {"tostring", toString}, {"type", typeName},
		{"unpack", unpack}, {"xpcall", xpcall}, {"_VERSION", "Lua 5.1"},
		{"ipairs", iterate(t.NewFunction(nextItem, nil), 0.0)}, {"pairs", iterate(t.NewFunction(next, nil), nil)},
		{"coroutine", coroutineLibrary(t)}, {"table", tableLibrary(t)}, {"string", text}, {"math", mathLibrary(t, &l.random)},
		{"cjson", jsonLibrary(t, &l.json, options)}, {"struct", structLibrary(t)}, {"cmsgpack", msgpackLibrary(t)},
		{"bit", bitLibrary(t)},
	}.addTo(t, globals)
	if options.Clock {
		t.SetField(globals, "os", fields{{"clock", clock}}.table(t))
	}
	return l
}

// Reset undoes what earlier scripts have changed, and seeds math.random.
func (l *Libraries) Reset(seed int32) {
	l.random.seed(seed)
	l.json = defaultJSON
}

// clock goes by the work done, since a replay must see the same time.
func clock(t *vm.Thread) int {
	const stepsPerSecond = 1e8
	return t.Return(float64(t.Steps()) / stepsPerSecond)
}

func assert(t *vm.Thread) int {
	if !vm.IsTrue(t.Any(1)) {
		t.Errorf("%s", vm.CString(t.OptionalText(2, "assertion failed!")))
	}
	return t.ArgCount()
}

func collectGarbage(t *vm.Thread) int {
	if t.Arg(1) == nil {
		return t.Return(0.0)
	}
	option := t.Option(1, "stop", "restart", "collect", "count", "step", "setpause", "setstepmul")
	return t.Return([]vm.Value{0.0, 0.0, 0.0, float64(t.Used()) / 1024, true, 200.0, 200.0}[option])
}

func gcInfo(t *vm.Thread) int { return t.Return(float64(t.Used() / 1024)) }

func raise(t *vm.Thread) int { return raiseAt(t, t.Arg(1), t.Int(2, 1)) }

// raiseAt raises a value, after a level's position if it is text.
func raiseAt(t *vm.Thread, thrown vm.Value, level int) int {
	if text, ok := vm.ToString(thrown); ok && level > 0 {
		t.AllocString(len(text))
		thrown = t.Where(level) + text
	}
	t.Raise(thrown)
	return 0
}

func getMetatable(t *vm.Thread) int {
	meta := t.Metatable(t.Any(1))
	if meta == nil {
		return t.Return(nil)
	}
	if shown := meta.Get("__metatable"); shown != nil {
		return t.Return(shown)
	}
	return t.Return(meta)
}

func setMetatable(t *vm.Thread) int {
	table := t.Table(1)
	meta, ok := t.Arg(2).(*vm.Table)
	t.CheckArg(ok || t.Arg(2) == nil && t.ArgCount() >= 2, 2, "nil or table expected")
	if t.Metamethod(table, "__metatable") != nil {
		t.Errorf("cannot change a protected metatable")
	}
	t.CheckWritable(table)
	table.Meta = meta
	return t.Return(table)
}

func loadString(t *vm.Thread) int { return compile(t, t.Text(1), t.OptionalText(2, t.Text(1))) }

func load(t *vm.Thread) int {
	name, reader, source := t.OptionalText(2, "=(load)"), t.Function(1), t.NewBuffer()
	thrown, ok := t.Try(func() {
		for piece := t.Call(reader); piece != nil && piece != ""; piece = t.Call(reader) {
			text, ok := vm.ToString(piece)
			if !ok {
				t.Errorf("reader function must return a string")
			}
			source.Add(text)
		}
	}, nil)
	if !ok {
		return t.Return(nil, thrown)
	}
	return compile(t, source.String(), name)
}

func compile(t *vm.Thread, source, name string) int {
	fn, err := t.LoadSource(source, vm.CString(name))
	if err != nil {
		return t.Return(nil, err.Error())
	}
	return t.Return(fn)
}

func next(t *vm.Thread) int {
	if key, value := t.Next(t.Table(1), t.Arg(2)); key != nil {
		return t.Return(key, value)
	}
	return t.Return(nil)
}

func nextItem(t *vm.Thread) int {
	i := t.Int(2) + 1
	if value := t.Table(1).At(i); value != nil {
		return t.Return(float64(i), value)
	}
	return 0
}

func iterate(iterator *vm.Function, start vm.Value) vm.Native {
	return func(t *vm.Thread) int { return t.Return(iterator, t.Table(1), start) }
}

// pcall is Redis's, which turns a command's error into its text.
func pcall(t *vm.Thread) int {
	count := t.Return(true)
	thrown, ok := t.Try(func() { count += t.Invoke(t.Arg(1), t.Args(2)...) }, nil)
	if ok {
		return count
	}
	if table, isTable := thrown.(*vm.Table); isTable {
		text := t.Index(table, "err")
		if _, isText := vm.ToString(text); !isText {
			return t.Return(false, table, text) // Redis leaves the field on the stack
		}
		thrown = text
	}
	return t.Return(false, thrown)
}

func xpcall(t *vm.Thread) int {
	handler, count := t.Any(2), t.Return(true)
	thrown, ok := t.Try(func() { count += t.Invoke(t.Arg(1)) }, func(thrown vm.Value) vm.Value { return t.Call(handler, thrown) })
	if ok {
		return count
	}
	return t.Return(false, thrown)
}

func rawEqual(t *vm.Thread) int { return t.Return(t.RawEqual(t.Any(1), t.Any(2))) }

func rawGet(t *vm.Thread) int {
	table, key := t.Table(1), t.Any(2)
	t.Scan(key)
	return t.Return(table.Get(key))
}

func rawSet(t *vm.Thread) int {
	t.Set(t.Table(1), t.Any(2), t.Any(3))
	return t.Return(t.Arg(1))
}

func selectArgs(t *vm.Thread) int {
	if s, ok := t.Arg(1).(string); ok && strings.HasPrefix(s, "#") {
		return t.Return(float64(t.ArgCount() - 1))
	}
	i := min(t.Int(1), t.ArgCount())
	if i < 0 {
		i += t.ArgCount()
	}
	t.CheckArg(i >= 1, 1, "index out of range")
	return t.ArgCount() - i
}

func toNumber(t *vm.Thread) int {
	base := t.Int(2, 10)
	if base == 10 {
		if n, ok := t.ToNumber(t.Any(1)); ok {
			return t.Return(n)
		}
		return t.Return(nil)
	}
	t.Scan(t.Arg(1))
	text := strings.Trim(vm.CString(t.Text(1)), vm.Spaces)
	t.CheckArg(base >= 2 && base <= 36, 2, "base out of range")
	text, negative := strings.CutPrefix(text, "-")
	if !negative {
		text = strings.TrimPrefix(text, "+")
	}
	if base == 16 {
		text = strings.TrimPrefix(strings.ToLower(text), "0x")
	}
	// As with C's strtoul, too much gives the largest value, and a minus wraps around.
	n, err := strconv.ParseUint(text, base, 64)
	if err != nil && n == 0 {
		return t.Return(nil)
	}
	if negative && err == nil {
		n = -n
	}
	return t.Return(float64(n))
}

func toString(t *vm.Thread) int {
	v := t.Any(1)
	if handler := t.Metamethod(v, "__tostring"); handler != nil {
		return t.Return(t.Call(handler, v))
	}
	t.AllocString(32)
	return t.Return(vm.Describe(v))
}

func typeName(t *vm.Thread) int { return t.Return(vm.TypeName(t.Any(1))) }

func unpack(t *vm.Thread) int {
	table := t.Table(1)
	first, last := t.Int(2, 1), t.Int(3, table.Len())
	count := max(last-first+1, 0)
	if count > 0 && !t.HasRoom(count) {
		t.Errorf("too many results to unpack")
	}
	t.Work(count)
	for i := first; i <= last; i++ {
		t.Push(table.At(i))
	}
	return count
}

func coroutineLibrary(t *vm.Thread) *vm.Table {
	create := func(t *vm.Thread) *vm.Thread {
		fn, ok := t.Arg(1).(*vm.Function)
		t.CheckArg(ok && !fn.IsNative(), 1, "Lua function expected")
		return t.NewThread(fn)
	}
	given := func(t *vm.Thread) *vm.Thread {
		co, ok := t.Arg(1).(*vm.Thread)
		t.CheckArg(ok, 1, "coroutine expected")
		return co
	}
	return fields{
		{"create", func(t *vm.Thread) int { return t.Return(create(t)) }},
		{"resume", func(t *vm.Thread) int {
			t.Push(true)
			count, ok := t.Resume(given(t), t.Args(2))
			if !ok {
				return t.Return(false, t.Pop())
			}
			return 1 + count
		}},
		{"running", func(t *vm.Thread) int {
			if t == t.Main {
				return t.Return(nil)
			}
			return t.Return(t)
		}},
		{"status", func(t *vm.Thread) int { return t.Return(given(t).Status()) }},
		{"wrap", func(t *vm.Thread) int {
			co := create(t)
			return t.Return(t.NewFunction(func(t *vm.Thread) int {
				count, ok := t.Resume(co, t.Args(1))
				if !ok {
					raiseAt(t, t.Pop(), 1)
				}
				return count
			}, co))
		}},
		{"yield", (*vm.Thread).Yield},
	}.table(t)
}
