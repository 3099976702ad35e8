package vm

import (
	"slices"
	"strings"
)

// NewFunction makes a function of Go code. bound is a value that the code keeps alive, or nil.
func (t *Thread) NewFunction(native Native, bound Value) *Function {
	t.Alloc(functionBytes)
	return &Function{object: t.newObject(), native: native, bound: bound}
}

// SetField is Set for a name. A [Native], or a func of that type, becomes a function.
func (t *Thread) SetField(table *Table, name string, value any) {
	switch native := value.(type) {
	case Native:
		value = t.NewFunction(native, nil)
	case func(*Thread) int:
		value = t.NewFunction(native, nil)
	}
	t.Set(table, name, value)
}

// Record makes a table of one field.
func (t *Thread) Record(name string, value Value) *Table {
	table := t.NewTable(0, 1)
	t.SetField(table, name, value)
	return table
}

// ArgCount is the number of the running Go function's arguments.
func (t *Thread) ArgCount() int { return t.frame.args }

// Args returns the arguments from the ith on, counted from 1. They are valid until the next push or call.
func (t *Thread) Args(i int) []Value {
	return t.stack[t.base+min(i-1, t.frame.args) : t.base+t.frame.args]
}

// Arg returns an argument, or nil if there are fewer.
func (t *Thread) Arg(i int) Value {
	if i > t.frame.args {
		return nil
	}
	return t.stack[t.base+i-1]
}

// CheckArg raises an error about an argument unless ok.
func (t *Thread) CheckArg(ok bool, i int, message string) {
	if ok {
		return
	}
	name := variable{name: "?"}
	if at := t.frames[len(t.frames)-2].at; at != nil && at.left.kind != "" {
		name = at.left
	}
	if name.kind == "method" {
		i--
		if i == 0 {
			t.Errorf("calling '%s' on bad self (%s)", name.name, message)
		}
	}
	t.Errorf("bad argument #%d to '%s' (%s)", i, name.name, message)
}

func (t *Thread) wrongType(i int, want string) {
	got := "no value"
	if i <= t.ArgCount() {
		got = TypeName(t.Arg(i))
	}
	t.CheckArg(false, i, want+" expected, got "+got)
}

// Any returns an argument that must be there.
func (t *Thread) Any(i int) Value {
	t.CheckArg(i <= t.ArgCount(), i, "value expected")
	return t.Arg(i)
}

// Table returns an argument that must be a table.
func (t *Thread) Table(i int) *Table {
	table, ok := t.Arg(i).(*Table)
	if !ok {
		t.wrongType(i, "table")
	}
	return table
}

// Function returns an argument that must be a function.
func (t *Thread) Function(i int) *Function {
	fn, ok := t.Arg(i).(*Function)
	if !ok {
		t.wrongType(i, "function")
	}
	return fn
}

// Text returns an argument that must be a string or a number.
func (t *Thread) Text(i int) string {
	s, ok := ToString(t.Arg(i))
	if !ok {
		t.wrongType(i, "string")
	}
	return s
}

// OptionalText is Text with a default for nil.
func (t *Thread) OptionalText(i int, fallback string) string {
	if t.Arg(i) == nil {
		return fallback
	}
	return t.Text(i)
}

// Number returns an argument that must be a number, or spell one.
func (t *Thread) Number(i int) float64 {
	n, ok := t.ToNumber(t.Arg(i))
	if !ok {
		t.wrongType(i, "number")
	}
	return n
}

// Long is Number as a C long, with a default for nil if one is given.
func (t *Thread) Long(i int, fallback ...int) int {
	if len(fallback) > 0 && t.Arg(i) == nil {
		return fallback[0]
	}
	return int(Int64(t.Number(i)))
}

// Int is Long cut to a C int.
func (t *Thread) Int(i int, fallback ...int) int { return int(int32(t.Long(i, fallback...))) }

// Option returns the index of the word that an argument is.
func (t *Thread) Option(i int, words ...string) int {
	given := CString(t.Text(i))
	index := slices.Index(words, given)
	if index < 0 {
		t.CheckArg(false, i, "invalid option '"+given+"'")
	}
	return index
}

// HasRoom reports whether Lua would let the running Go function push so many values.
func (t *Thread) HasRoom(values int) bool { return t.top-t.base+values <= MaxResults }

// NeedRoom raises an error unless HasRoom.
func (t *Thread) NeedRoom(values int, reason string) {
	if !t.HasRoom(values) {
		t.Errorf("stack overflow (%s)", reason)
	}
}

// Substring copies a part of a string, which would otherwise keep the whole alive without being counted for it.
func (t *Thread) Substring(part string) string {
	t.AllocString(len(part))
	return strings.Clone(part)
}

// NewString copies bytes into a Lua string.
func (t *Thread) NewString(bytes []byte) string {
	t.AllocString(len(bytes))
	return string(bytes)
}

// Buffer builds a string in a Go function, within the memory limit.
type Buffer struct {
	t     *Thread
	bytes []byte
}

// NewBuffer makes an empty buffer.
func (t *Thread) NewBuffer() *Buffer { return &Buffer{t: t} }

// grow makes room for n more bytes.
func (b *Buffer) grow(n int) {
	b.t.Work(1 + n/8)
	if need := len(b.bytes) + n; need > cap(b.bytes) {
		size := max(need+need/8, cap(b.bytes)*3/2, 64)
		b.t.Alloc(size - cap(b.bytes))
		b.bytes = append(make([]byte, 0, size), b.bytes...)
	}
}

// Add appends strings.
func (b *Buffer) Add(parts ...string) {
	for _, part := range parts {
		b.grow(len(part))
		b.bytes = append(b.bytes, part...)
	}
}

// AddBytes appends bytes.
func (b *Buffer) AddBytes(bytes ...byte) {
	b.grow(len(bytes))
	b.bytes = append(b.bytes, bytes...)
}

// Bytes returns the buffer's own bytes.
func (b *Buffer) Bytes() []byte { return b.bytes }

// String copies the bytes into a Lua string.
func (b *Buffer) String() string { return b.t.NewString(b.bytes) }
