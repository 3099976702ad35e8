package vm

import (
	"fmt"
	"strconv"
)

// Lua's own limits.
const (
	maxFrames = 20000
	maxNested = 200
	// MaxResults is how many values a Go function may have on the stack.
	MaxResults = 8000
)

// Thread is a stack of calls: the main one, or a coroutine. Every value in use is on its stack or reachable from
// there, so that memory can be measured.
type Thread struct {
	*State
	object
	stack []Value
	// base is the running function's first slot, and top the first unused one.
	base, top int
	frames    []frame
	frame     *frame
	// results is where a return statement has put its values.
	results int
	coroutine
}

// frame is one call. The first of a thread has no function.
type frame struct {
	fn   *Function
	base int
	// args counts a Go function's arguments, or the extra ones of a Lua function, which lie below base.
	args int
	// at is the place that a Lua function has reached.
	at *site
	// held is memory that is in use until the call returns.
	held int
	// replaced is set if tail calls have removed its caller.
	replaced bool
}

// site is a place in a source, with what errors say about the operands there.
type site struct {
	line        int
	left, right variable
	// statement marks a call whose results nobody takes.
	statement bool
}

// variable names an operand, as in "local 'x'". Its kind is empty if the operand has no name.
type variable struct{ kind, name string }

// raised is the panic that carries a Lua error.
type raised struct{ value Value }

func (t *Thread) reset() {
	const initialFrames = 16
	if len(t.stack) != initialStack || cap(t.frames) != initialFrames {
		t.stack, t.frames = make([]Value, initialStack), make([]frame, initialFrames)
	}
	clear(t.stack)
	clear(t.frames[:initialFrames])
	t.unwind(1, 0)
}

func (t *Thread) unwind(frames, top int) {
	t.frames = t.frames[:frames]
	t.frame = &t.frames[frames-1]
	t.base, t.top = t.frame.base, top
}

// Push puts a value on the stack.
func (t *Thread) Push(v Value) {
	if t.top == len(t.stack) {
		t.reserve(1)
	}
	t.stack[t.top] = v
	t.top++
}

// Pop takes a value off the stack.
func (t *Thread) Pop() Value {
	t.top--
	return t.stack[t.top]
}

func (t *Thread) reserve(slots int) {
	if need := t.top + slots; need > len(t.stack) {
		size := max(need, 2*len(t.stack))
		t.Alloc((size - len(t.stack)) * itemBytes)
		stack := make([]Value, size)
		copy(stack, t.stack[:t.top])
		t.stack = stack
	}
}

func (t *Thread) pushAll(values []Value) {
	t.Work(len(values))
	t.reserve(len(values))
	t.top += copy(t.stack[t.top:], values)
}

// setTop drops values, or adds nils.
func (t *Thread) setTop(top int) {
	if top > t.top {
		t.reserve(top - t.top)
		clear(t.stack[t.top:top])
	}
	t.top = top
}

// Return pushes a Go function's results, and gives their number.
func (t *Thread) Return(values ...Value) int {
	t.pushAll(values)
	return len(values)
}

// callable returns the function to run for the value in a slot. For __call, that value becomes the first argument.
func (t *Thread) callable(at int, name variable) *Function {
	if fn, ok := t.stack[at].(*Function); ok {
		return fn
	}
	fn, ok := t.Metamethod(t.stack[at], "__call").(*Function)
	if !ok {
		t.failOn("call", t.stack[at], name)
	}
	t.Push(nil)
	copy(t.stack[at+1:t.top], t.stack[at:])
	t.stack[at] = fn
	return fn
}

// call runs the function in a slot with the values above it, and leaves its results in their place.
func (t *Thread) call(at int, name variable) {
	fn := t.callable(at, name)
	depth := len(t.frames)
	if depth >= maxFrames {
		t.failf("stack overflow")
	}
	t.frames = append(t.frames, frame{})
	t.frame = &t.frames[depth]
	for t.run(fn, at) == tailCall {
		t.top = at + copy(t.stack[at:], t.stack[t.results:t.top])
		fn, t.frame.replaced = t.stack[at].(*Function), true
	}
	t.unwind(depth, at+copy(t.stack[at:], t.stack[t.results:t.top]))
}

// Discarded reports whether the running Go function was called by a statement, which drops its results.
func (t *Thread) Discarded() bool {
	at := t.frames[len(t.frames)-2].at
	return at != nil && at.statement
}

// run runs fn in the current frame.
func (t *Thread) run(fn *Function, at int) flow {
	f := t.frame
	f.fn, f.base, f.args, f.held = fn, at+1, t.top-at-1, 0
	t.base = f.base
	if fn.native != nil {
		t.Work(1)
		count := fn.native(t)
		t.results = t.top - count
		return returned
	}
	p := fn.proto
	f.at = p.start
	t.Alloc(p.stackBytes)
	f.held = p.stackBytes
	params := len(p.Params)
	if p.Vararg {
		t.setTop(max(t.top, t.base+params))
		f.base, f.args = t.top, t.top-t.base-params
		t.pushAll(t.stack[t.base : t.base+params])
		t.base = f.base
	}
	t.top = min(t.top, t.base+params)
	t.setTop(t.base + p.Slots)
	for _, param := range p.Params {
		if param.Captured {
			t.declare(param, t.stack[t.base+param.Slot])
		}
	}
	if p.Arg != nil {
		t.declare(p.Arg, t.argTable(p))
	}
	outcome := p.body(t)
	if outcome == proceed {
		t.results = t.top
	}
	t.used -= p.stackBytes
	return outcome
}

func (t *Thread) extraArgs() []Value { return t.stack[t.base-t.frame.args : t.base] }

func (t *Thread) argTable(p *proto) Value {
	if p.UsesDots {
		return nil
	}
	table := t.NewTable(t.frame.args, 1)
	copy(table.array, t.extraArgs())
	t.Set(table, "n", float64(t.frame.args))
	return table
}

// Invoke calls a function from Go. It leaves the results on the stack, and returns their number.
func (t *Thread) Invoke(fn Value, args ...Value) int {
	at := t.top
	t.Push(fn)
	t.pushAll(args)
	t.callNested(at, variable{})
	return t.top - at
}

func (t *Thread) callNested(at int, name variable) {
	t.nested++
	if t.nested >= maxNested {
		t.failf("C stack overflow")
	}
	t.call(at, name)
	t.nested--
}

// Call is Invoke for the first result alone.
func (t *Thread) Call(fn Value, args ...Value) Value {
	at := t.top
	t.Invoke(fn, args...)
	return t.first(at)
}

// CallWith is Call for arguments that a function pushes. They count as memory only while the script keeps them.
func (t *Thread) CallWith(fn Value, pushArgs func()) Value {
	at := t.top
	t.Push(fn)
	t.Unheld(pushArgs)
	t.callNested(at, variable{})
	return t.first(at)
}

// first drops the values from a slot on, and returns the first of them.
func (t *Thread) first(at int) (v Value) {
	if t.top > at {
		v = t.stack[at]
	}
	t.top = at
	return v
}

// Try runs body, and catches a Lua error. A handler, if there is one, may replace the error; it still sees the calls
// that led to it.
func (t *Thread) Try(body func(), handler func(thrown Value) Value) (thrown Value, ok bool) {
	frames, top, nested := len(t.frames), t.top, t.nested
	if thrown, ok = catch(body); ok {
		return nil, true
	}
	t.Work(100)
	t.nested = nested
	if handler != nil {
		if len(t.frames) >= maxFrames {
			t.unwind(maxFrames-maxNested, t.top) // the handler needs room
		}
		if _, handled := catch(func() { thrown = handler(thrown) }); !handled {
			thrown, t.nested = "error in error handling", nested
		}
	}
	t.unwind(frames, top)
	return thrown, false
}

func catch(body func()) (thrown Value, ok bool) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case raised:
			thrown = r.value
		default:
			panic(r)
		}
	}()
	body()
	return nil, true
}

// Raise throws a value as a Lua error.
func (t *Thread) Raise(v Value) { panic(raised{v}) }

// Errorf raises the error of a Go function, with the position of its caller.
func (t *Thread) Errorf(format string, args ...any) { t.raiseAt(1, format, args) }

// failf raises the error of an operation, with the position of the running function if that is in Lua.
func (t *Thread) failf(format string, args ...any) { t.raiseAt(0, format, args) }

func (t *Thread) raiseAt(level int, format string, args []any) {
	message := t.Where(level) + fmt.Sprintf(format, args...)
	t.AllocString(len(message))
	t.Raise(message)
}

func (t *Thread) failOn(operation string, v Value, name variable) {
	if name.kind == "" {
		t.failf("attempt to %s a %s value", operation, TypeName(v))
	}
	t.failf("attempt to %s %s '%s' (a %s value)", operation, name.kind, name.name, TypeName(v))
}

// Position is where a call has got to.
type Position struct {
	// Source is the chunk's name, and Line is -1 outside Lua.
	Source string
	Line   int
	short  string
}

// NativeSource is the Source of a Go function.
const NativeSource = "=[C]"

// Position describes the running function at level 0, its caller at level 1, and so on.
func (t *Thread) Position(level int) (Position, bool) {
	for i := len(t.frames) - 1; i > 0 && level >= 0; i, level = i-1, level-1 {
		f := &t.frames[i]
		switch {
		case level == 0 && f.fn.native != nil:
			return Position{Source: NativeSource, Line: -1}, true
		case level == 0:
			return Position{f.fn.proto.program.name, f.at.line, f.fn.proto.program.short}, true
		case f.replaced && level == 1:
			return Position{Source: "=(tail call)", Line: -1}, true
		case f.replaced:
			level--
		}
	}
	return Position{}, false
}

// Where is the prefix that an error gets for a level, such as "user_script:1: ".
func (t *Thread) Where(level int) string {
	if p, _ := t.Position(level); p.Line > 0 {
		return p.short + ":" + strconv.Itoa(p.Line) + ": "
	}
	return ""
}
