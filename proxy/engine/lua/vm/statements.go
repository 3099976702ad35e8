package vm

import (
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"

	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
)

// Program is a compiled chunk: a tree of Go closures. Any number of states may run it at once.
type Program struct {
	main *proto
	// name is the chunk's name, and short is how errors spell it.
	name, short string
	// bytes is what it counts as while a script holds it.
	bytes int
}

// proto is a compiled function.
type proto struct {
	*syntax.Function
	program    *Program
	start      *site
	body       statement
	stackBytes int
}

// flow says how a statement ended.
type flow uint8

const (
	proceed flow = iota
	broke
	// After these two, the values from Thread.results on are the results, or the function to call and its arguments.
	returned
	tailCall
)

type statement func(t *Thread) flow

type compiler struct {
	*syntax.Chunk
	program  *Program
	function *syntax.Function
	// line is the last that has been passed. Lua reports an operation at the line where its last operand ends.
	line int
}

// Compile prepares a chunk to run under a name such as "@user_script".
func Compile(chunk *syntax.Chunk, name string) *Program {
	c := compiler{Chunk: chunk, program: &Program{name: name, short: shortName(name)}, line: 1}
	c.program.main = c.proto(chunk.Main)
	return c.program
}

func shortName(name string) string {
	const longest = 43
	if strings.HasPrefix(name, "@") || strings.HasPrefix(name, "=") {
		return name[1:min(len(name), 60)]
	}
	end := min(strings.IndexAny(name+"\n", "\r\n"), longest)
	if end < len(name) {
		name = name[:end] + "..."
	}
	return `[string "` + name + `"]`
}

// Load makes the function that runs a program.
func (t *Thread) Load(p *Program) *Function {
	t.Alloc(functionBytes)
	return &Function{object: t.newObject(), proto: p.main}
}

// LoadSource compiles a source for a script, at the cost of its memory.
func (t *Thread) LoadSource(source, name string) (*Function, error) {
	bytes := min(len(source), syntax.MaxSource)*sourceBytes + len(name) + 1024
	t.Alloc(bytes)
	chunk, err := syntax.Parse(source, shortName(name))
	if err != nil {
		return nil, err
	}
	program := Compile(chunk, name)
	program.bytes = bytes
	return t.Load(program), nil
}

func (c *compiler) proto(f *syntax.Function) *proto {
	outer := c.function
	c.function = f
	p := &proto{Function: f, program: c.program, start: &site{line: c.line}, stackBytes: (f.Depth + 2) * levelBytes}
	p.body = c.block(f.Body)
	c.function = outer
	return p
}

func (c *compiler) block(list []ast.Stmt) statement {
	body := make([]statement, len(list))
	for i, s := range list {
		body[i] = c.statement(s)
	}
	return func(t *Thread) flow {
		t.Work(1 + len(body))
		for _, s := range body {
			if outcome := s(t); outcome != proceed {
				return outcome
			}
		}
		return proceed
	}
}

func (c *compiler) statement(s ast.Stmt) statement {
	c.line = max(c.line, s.Line())
	switch s := s.(type) {
	case *ast.LocalAssignStmt:
		return c.local(s)
	case *ast.AssignStmt:
		return c.assignment(s)
	case *ast.FuncCallStmt:
		prepare, at := c.callOperands(s.Expr.(*ast.FuncCallExpr))
		at.statement = true
		return func(t *Thread) flow {
			top := t.top
			prepare(t)
			t.call(top, at.left)
			t.top = top
			return proceed
		}
	case *ast.DoBlockStmt:
		return c.block(s.Stmts)
	case *ast.IfStmt:
		condition, then, otherwise := c.expression(s.Condition), c.block(s.Then), c.block(s.Else)
		return func(t *Thread) flow {
			if IsTrue(condition(t)) {
				return then(t)
			}
			return otherwise(t)
		}
	case *ast.WhileStmt:
		condition, body := c.expression(s.Condition), c.block(s.Stmts)
		return func(t *Thread) (outcome flow) {
			for outcome == proceed && IsTrue(condition(t)) {
				outcome = body(t)
			}
			return afterLoop(outcome)
		}
	case *ast.RepeatStmt:
		body, condition := c.block(s.Stmts), c.expression(s.Condition)
		return func(t *Thread) flow {
			outcome := body(t)
			for outcome == proceed && !IsTrue(condition(t)) {
				outcome = body(t)
			}
			return afterLoop(outcome)
		}
	case *ast.NumberForStmt:
		return c.numericFor(s)
	case *ast.GenericForStmt:
		return c.genericFor(s)
	case *ast.ReturnStmt:
		return c.returning(s.Exprs)
	default:
		return func(*Thread) flow { return broke }
	}
}

func afterLoop(outcome flow) flow {
	if outcome == broke {
		return proceed
	}
	return outcome
}

// declare starts a new variable. Closures that were made before keep the old one.
func (t *Thread) declare(local *syntax.Local, v Value) {
	t.stack[t.base+local.Slot] = v
	if local.Captured {
		t.Alloc(cellBytes)
		t.stack[t.base+local.Slot] = &cell{value: v}
	}
}

// declareAll gives variables the values from a slot on, and drops those.
func (t *Thread) declareAll(locals []*syntax.Local, from int) {
	t.setTop(from + len(locals))
	for i, local := range locals {
		t.declare(local, t.stack[from+i])
	}
	t.top = from
}

func (c *compiler) local(s *ast.LocalAssignStmt) statement {
	locals := c.Declares[s]
	if len(locals) > 1 || len(s.Exprs) != 1 {
		values := c.list(s.Exprs)
		return func(t *Thread) flow {
			from := t.top
			values(t)
			t.declareAll(locals, from)
			return proceed
		}
	}
	local, value := locals[0], c.expression(s.Exprs[0])
	if syntax.IsRecursive(s) && local.Captured {
		return func(t *Thread) flow {
			t.declare(local, nil)
			t.stack[t.base+local.Slot].(*cell).value = value(t)
			return proceed
		}
	}
	return func(t *Thread) flow {
		t.declare(local, value(t))
		return proceed
	}
}

// cellOf finds a variable that closures share.
func (c *compiler) cellOf(local *syntax.Local) func(t *Thread) *cell {
	if local.Owner == c.function {
		return func(t *Thread) *cell { return t.stack[t.base+local.Slot].(*cell) }
	}
	i := slices.Index(c.function.Upvalues, local)
	return func(t *Thread) *cell { return t.frame.fn.upvalues[i] }
}

func (c *compiler) setter(local *syntax.Local) func(t *Thread, v Value) {
	if !local.Captured {
		return func(t *Thread, v Value) { t.stack[t.base+local.Slot] = v }
	}
	find := c.cellOf(local)
	return func(t *Thread, v Value) { find(t).value = v }
}

// target is the left side of an assignment: a variable, or else a table and a key.
type target struct {
	set        func(t *Thread, v Value)
	table, key expression
	name       variable
}

func (c *compiler) target(e ast.Expr) target {
	if field, ok := e.(*ast.AttrGetExpr); ok {
		return target{table: c.expression(field.Object), key: c.expression(field.Key), name: c.nameOf(field.Object)}
	}
	name := e.(*ast.IdentExpr)
	if local := c.Uses[name]; local != nil {
		return target{set: c.setter(local)}
	}
	return target{table: globals, key: constant(name.Value)}
}

func (c *compiler) assignment(s *ast.AssignStmt) statement {
	targets := make([]target, len(s.Lhs))
	for i, e := range s.Lhs {
		targets[i] = c.target(e)
	}
	if set := targets[0].set; set != nil && len(targets) == 1 && len(s.Rhs) == 1 {
		value := c.expression(s.Rhs[0])
		return func(t *Thread) flow {
			set(t, value(t))
			return proceed
		}
	}
	values := c.list(s.Rhs)
	at := &site{line: c.line}
	if s.LastLine() != 0 {
		at.line = s.LastLine() // a function's definition
	}
	return func(t *Thread) flow {
		top := t.top
		for i := range targets {
			if target := &targets[i]; target.set == nil {
				t.Push(target.table(t))
				t.Push(target.key(t))
			}
		}
		from := t.top
		values(t)
		t.setTop(from + len(targets))
		t.frame.at = at
		for i, operands := len(targets)-1, from; i >= 0; i-- {
			if target := &targets[i]; target.set != nil {
				target.set(t, t.stack[from+i])
			} else {
				operands -= 2
				t.assign(t.stack[operands], t.stack[operands+1], t.stack[from+i], target.name)
			}
		}
		t.top = top
		return proceed
	}
}

func (c *compiler) numericFor(s *ast.NumberForStmt) statement {
	bounds := []expression{c.expression(s.Init), c.expression(s.Limit), c.expression(s.Step)}
	at, local := &site{line: c.line}, c.Declares[s][0]
	body := c.block(s.Stmts)
	return func(t *Thread) (outcome flow) {
		from := t.top
		for _, bound := range bounds {
			t.Push(bound(t))
		}
		var numbers [3]float64
		for i, what := range [...]string{"initial value", "limit", "step"} {
			var ok bool
			if numbers[i], ok = t.ToNumber(t.stack[from+i]); !ok {
				t.frame.at = at
				t.failf("'for' %s must be a number", what)
			}
		}
		t.top = from
		limit, step := numbers[1], numbers[2]
		// Lua steps back once and then forward, which can round.
		for i := numbers[0] - step + step; outcome == proceed && (step > 0 && i <= limit || !(step > 0) && i >= limit); i += step {
			t.declare(local, number(i))
			outcome = body(t)
		}
		return afterLoop(outcome)
	}
}

func (c *compiler) genericFor(s *ast.GenericForStmt) statement {
	const controls = 3 // the iterator, its state and the last key
	at := &site{line: s.Exprs[0].Line(), left: variable{"local", "(for generator)"}}
	values, locals, body := c.list(s.Exprs), c.Declares[s], c.block(s.Stmts)
	return func(t *Thread) (outcome flow) {
		from := t.top
		values(t)
		t.setTop(from + controls)
		for outcome == proceed {
			t.pushAll(t.stack[from : from+controls])
			t.frame.at = at
			t.callNested(from+controls, variable{})
			if t.top == from+controls || t.stack[from+controls] == nil {
				break
			}
			t.stack[from+controls-1] = t.stack[from+controls]
			t.declareAll(locals, from+controls)
			outcome = body(t)
		}
		if outcome == returned || outcome == tailCall {
			return outcome
		}
		t.top = from
		return proceed
	}
}

func (c *compiler) returning(list []ast.Expr) statement {
	if len(list) == 1 {
		if call, ok := list[0].(*ast.FuncCallExpr); ok && !call.AdjustRet {
			return c.tailCall(call)
		}
	}
	values := c.list(list)
	return func(t *Thread) flow {
		from := t.top
		values(t)
		t.results = from
		return returned
	}
}

func (c *compiler) tailCall(e *ast.FuncCallExpr) statement {
	prepare, at := c.callOperands(e)
	return func(t *Thread) flow {
		from, outcome := t.top, tailCall
		prepare(t)
		// A Go function's errors name the line that called it, so that frame stays.
		if t.callable(from, at.left).native != nil {
			t.call(from, at.left)
			outcome = returned
		}
		t.results = from
		return outcome
	}
}
