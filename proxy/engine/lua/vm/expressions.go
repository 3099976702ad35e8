package vm

import (
	"github.com/yuin/gopher-lua/ast"

	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
)

type (
	// expression gives one value, and leaves the stack as it was.
	expression func(t *Thread) Value
	// pusher pushes any number of values.
	pusher func(t *Thread)
)

func constant(v Value) expression { return func(*Thread) Value { return v } }

func globals(t *Thread) Value { return t.Globals }

func (c *compiler) nameOf(e ast.Expr) variable {
	switch e := e.(type) {
	case *ast.IdentExpr:
		switch local := c.Uses[e]; {
		case local == nil:
			return variable{"global", e.Value}
		case local.Owner == c.function:
			return variable{"local", e.Value}
		default:
			return variable{"upvalue", e.Value}
		}
	case *ast.AttrGetExpr:
		if key, ok := e.Key.(*ast.StringExpr); ok {
			return variable{"field", CString(key.Value)}
		}
		return variable{"field", "?"}
	}
	return variable{}
}

func (c *compiler) expression(e ast.Expr) expression {
	c.line = max(c.line, e.Line())
	switch e := e.(type) {
	case *ast.TrueExpr:
		return constant(true)
	case *ast.FalseExpr:
		return constant(false)
	case *ast.NumberExpr:
		n, _ := ScanNumber(e.Value)
		return constant(n)
	case *ast.StringExpr:
		return constant(e.Value)
	case *ast.IdentExpr:
		return c.variable(e)
	case *ast.AttrGetExpr:
		return c.indexing(e)
	case *ast.FuncCallExpr, *ast.Comma3Expr:
		values := c.multiple(e)
		return func(t *Thread) Value {
			at := t.top
			values(t)
			return t.first(at)
		}
	case *ast.FunctionExpr:
		return c.closure(e)
	case *ast.TableExpr:
		return c.constructor(e)
	case *ast.LogicalOpExpr:
		left, right, decisive := c.expression(e.Lhs), c.expression(e.Rhs), e.Operator == "or"
		return func(t *Thread) Value {
			if v := left(t); IsTrue(v) == decisive {
				return v
			}
			return right(t)
		}
	case *ast.RelationalOpExpr:
		return c.comparison(e)
	case *ast.ArithmeticOpExpr:
		op := operators[e.Operator]
		operands, at := c.operands(e)
		return func(t *Thread) Value {
			a, b := operands(t)
			return t.arithmetic(op, a, b, at)
		}
	case *ast.StringConcatOpExpr:
		return c.concatenation(e)
	case *ast.UnaryMinusOpExpr:
		operand, at := c.expression(e.Expr), c.site(e)
		return func(t *Thread) Value {
			v := operand(t)
			return t.arithmetic(negation, v, v, at)
		}
	case *ast.UnaryNotOpExpr:
		operand := c.expression(e.Expr)
		return func(t *Thread) Value { return !IsTrue(operand(t)) }
	case *ast.UnaryLenOpExpr:
		operand, at := c.expression(e.Expr), c.site(e)
		return func(t *Thread) Value { return t.length(operand(t), at) }
	default:
		return constant(nil)
	}
}

func (t *Thread) length(v Value, at *site) Value {
	switch v := v.(type) {
	case string:
		return number(float64(len(v)))
	case *Table:
		return number(float64(v.Len()))
	}
	t.frame.at = at
	t.failOn("get length of", v, at.left)
	return nil
}

// site describes an operation whose operands have just been compiled.
func (c *compiler) site(e ast.Expr) *site {
	left, right := syntax.Operands(e)
	return &site{line: c.line, left: c.nameOf(left), right: c.nameOf(right)}
}

func (c *compiler) operands(e ast.Expr) (func(t *Thread) (a, b Value), *site) {
	first, second := syntax.Operands(e)
	left, right := c.expression(first), c.expression(second)
	at := c.site(e)
	if at.left.kind == "local" {
		// Lua reads a local variable only when it applies the operator.
		return func(t *Thread) (a, b Value) {
			b = right(t)
			return left(t), b
		}, at
	}
	return func(t *Thread) (a, b Value) {
		t.Push(left(t))
		b = right(t)
		return t.Pop(), b
	}, at
}

func (c *compiler) variable(e *ast.IdentExpr) expression {
	local := c.Uses[e]
	switch {
	case local == nil:
		return field(globals, e.Value, &site{line: c.line})
	case local.Captured:
		find := c.cellOf(local)
		return func(t *Thread) Value { return find(t).value }
	}
	slot := local.Slot
	return func(t *Thread) Value { return t.stack[t.base+slot] }
}

// field reads a key that is known, and so hashed, beforehand.
func field(object expression, name string, at *site) expression {
	key, hash := Value(name), hashString(name)
	return func(t *Thread) Value {
		v := object(t)
		if table, ok := v.(*Table); ok {
			if found := table.lookup(key, hash); found != nil {
				return found
			}
		}
		t.frame.at = at
		return t.index(v, key, at.left)
	}
}

func (c *compiler) indexing(e *ast.AttrGetExpr) expression {
	if key, ok := e.Key.(*ast.StringExpr); ok {
		object := c.expression(e.Object)
		c.line = max(c.line, key.Line())
		return field(object, key.Value, c.site(e))
	}
	operands, at := c.operands(e)
	return func(t *Thread) Value {
		v, key := operands(t)
		t.frame.at = at
		return t.index(v, key, at.left)
	}
}

func (c *compiler) comparison(e *ast.RelationalOpExpr) expression {
	operands, at := c.operands(e)
	if want := e.Operator == "=="; want || e.Operator == "~=" {
		return func(t *Thread) Value {
			a, b := operands(t)
			t.frame.at = at
			return t.equal(a, b) == want
		}
	}
	swapped, orEqual := e.Operator[0] == '>', len(e.Operator) == 2
	return func(t *Thread) Value {
		a, b := operands(t)
		if swapped {
			a, b = b, a
		}
		t.frame.at = at
		return t.order(a, b, orEqual)
	}
}

func (c *compiler) concatenation(e ast.Expr) expression {
	var parts []expression
	var names []variable
	for e != nil {
		part := e
		if chain, ok := e.(*ast.StringConcatOpExpr); ok {
			part, e = chain.Lhs, chain.Rhs
		} else {
			e = nil
		}
		parts, names = append(parts, c.expression(part)), append(names, c.nameOf(part))
	}
	at := &site{line: c.line}
	return func(t *Thread) Value {
		from := t.top
		for _, part := range parts {
			t.Push(part(t))
		}
		t.frame.at = at
		return t.concat(from, names)
	}
}

func (c *compiler) closure(e *ast.FunctionExpr) expression {
	p := c.proto(c.Functions[e])
	c.line = max(c.line, e.LastLine())
	finders := make([]func(*Thread) *cell, len(p.Upvalues))
	for i, local := range p.Upvalues {
		finders[i] = c.cellOf(local)
	}
	return func(t *Thread) Value {
		t.Alloc(functionBytes + 8*len(finders))
		fn := &Function{object: t.newObject(), proto: p, upvalues: make([]*cell, len(finders))}
		for i, find := range finders {
			fn.upvalues[i] = find(t)
		}
		return fn
	}
}

// sizeHint rounds a constructor's size up to four significant bits, as Lua's bytecode does.
func sizeHint(n int) int {
	shift := 0
	for ; n >= 16; shift++ {
		n = (n + 1) / 2
	}
	return n << shift
}

// constructor stores list items in batches, as Lua does. That decides which wins in {"a", [1] = "b"}.
func (c *compiler) constructor(e *ast.TableExpr) expression {
	const batch = 50
	type entry struct {
		push pusher
		// at is set for an entry with a key.
		at *site
	}
	entries := make([]entry, len(e.Fields))
	items, fields := 0, 0
	for i, f := range e.Fields {
		switch {
		case f.Key != nil:
			key, value := c.expression(f.Key), c.expression(f.Value)
			entries[i] = entry{func(t *Thread) { t.Push(key(t)); t.Push(value(t)) }, &site{line: c.line}}
			fields++
		case i == len(e.Fields)-1 && syntax.IsMultiple(f.Value):
			entries[i].push = c.multiple(f.Value)
		default:
			value := c.expression(f.Value)
			entries[i].push = func(t *Thread) { t.Push(value(t)) }
			items++
		}
	}
	items, fields = sizeHint(items), sizeHint(fields)
	return func(t *Thread) Value {
		table := t.NewTable(items, fields)
		t.Push(table)
		from, stored := t.top, 0
		for i, entry := range entries {
			entry.push(t)
			if entry.at != nil {
				t.frame.at = entry.at
				t.Set(table, t.stack[t.top-2], t.stack[t.top-1])
				t.top -= 2
			}
			if waiting := t.top - from; waiting >= batch || i == len(entries)-1 {
				if stored+waiting > len(table.array) {
					t.resize(table, stored+waiting, len(table.nodes))
				}
				stored += copy(table.array[stored:], t.stack[from:t.top])
				t.top = from
			}
		}
		return t.Pop()
	}
}

// list pushes the values of expressions, of which the last may give any number.
func (c *compiler) list(list []ast.Expr) pusher {
	var singles []expression
	var last pusher
	for i, e := range list {
		if i == len(list)-1 && syntax.IsMultiple(e) {
			last = c.multiple(e)
		} else {
			singles = append(singles, c.expression(e))
		}
	}
	return func(t *Thread) {
		t.Work(len(singles))
		for _, single := range singles {
			t.Push(single(t))
		}
		if last != nil {
			last(t)
		}
	}
}

// multiple pushes all values of a call, or of "...".
func (c *compiler) multiple(e ast.Expr) pusher {
	call, ok := e.(*ast.FuncCallExpr)
	if !ok {
		return func(t *Thread) { t.pushAll(t.extraArgs()) }
	}
	prepare, at := c.callOperands(call)
	return func(t *Thread) {
		from := t.top
		prepare(t)
		t.call(from, at.left)
	}
}

// callOperands pushes a call's function and arguments.
func (c *compiler) callOperands(e *ast.FuncCallExpr) (pusher, *site) {
	if e.Func != nil {
		fn := c.expression(e.Func)
		at := &site{line: c.line, left: c.nameOf(e.Func)}
		args := c.list(e.Args)
		return func(t *Thread) {
			t.Push(fn(t))
			args(t)
			t.frame.at = at
		}, at
	}
	receiver := c.expression(e.Receiver)
	method := field(func(t *Thread) Value { return t.stack[t.top-1] }, e.Method, &site{line: c.line, left: c.nameOf(e.Receiver)})
	at := &site{line: c.line, left: variable{"method", e.Method}}
	args := c.list(e.Args)
	return func(t *Thread) {
		self := receiver(t)
		t.Push(self)
		fn := method(t)
		t.stack[t.top-1] = fn
		t.Push(self)
		args(t)
		t.frame.at = at
	}, at
}
