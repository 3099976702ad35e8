package reading

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/yuin/gopher-lua/ast"

	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
)

// budget bounds the steps of one reading, to a fraction of a second.
const budget = 20_000_000

type analysis struct {
	*syntax.Chunk
	isLibrary bool
	variables map[*syntax.Local]*set
	functions map[*syntax.Function]*function
	made      map[*ast.TableExpr]*table
	// live has the functions that can run, and tables all tables, in the order that they were found.
	live   []*function
	tables []*table
	// argumentsMoved is set if ARGV may be changed.
	argumentsMoved bool
	// catches is set if an error of redis.call may be caught.
	catches bool

	running *function
	at      site
	spent   int
	// nested counts the builtins that are calling one another.
	nested  int
	changed bool
	// lost says why nothing can be proved.
	lost string
}

func analyse(chunk *syntax.Chunk, isLibrary bool) *analysis {
	a := &analysis{
		Chunk: chunk, isLibrary: isLibrary, changed: true,
		variables: map[*syntax.Local]*set{}, functions: map[*syntax.Function]*function{}, made: map[*ast.TableExpr]*table{},
	}
	main := a.function(chunk.Main)
	main.atLoad, main.live, a.live = isLibrary, true, []*function{main}
	if !isLibrary {
		a.giveArguments(main)
	}
	for a.changed && a.lost == "" {
		a.changed = false
		for i := 0; i < len(a.live); i++ {
			f := a.live[i]
			a.running, f.commands = f, nil
			a.block(f.Body)
			if f.escaped {
				a.escape(a.flatten(f.results))
			}
		}
		for _, t := range a.tables {
			if a.spend(1) && t.escaped {
				a.escape(t.all)
			}
		}
	}
	return a
}

// spend counts steps, and reports whether to carry on.
func (a *analysis) spend(steps int) bool {
	a.spent += steps
	if a.spent > budget && a.lost == "" {
		a.lost = "it is too intricate to read"
	}
	return a.lost == ""
}

func (a *analysis) lose(reason string) {
	if a.lost == "" {
		a.lost = fmt.Sprintf("line %d %s", a.at.line, reason)
	}
}

func (a *analysis) function(text *syntax.Function) *function {
	if a.functions[text] == nil {
		a.functions[text] = &function{Function: text, extraArgs: tuple{open: true}, results: tuple{open: true}}
	}
	return a.functions[text]
}

func (a *analysis) variable(local *syntax.Local) *set {
	if a.variables[local] == nil {
		a.variables[local] = new(set)
	}
	return a.variables[local]
}

func (a *analysis) newTable(maker *function) *table {
	t := &table{fields: map[string]*set{}, maker: maker}
	a.tables = append(a.tables, t)
	return t
}

// giveArguments makes the KEYS and ARGV of a script or a registered function.
func (a *analysis) giveArguments(f *function) {
	if f.keys != nil {
		return
	}
	keys, argv := a.newTable(nil), a.newTable(nil)
	argv.isArgv = true
	a.store(keys, subscript{isNumber: true}, set{{kind: fromKeys}})
	a.store(argv, subscript{isNumber: true}, set{{kind: fromArgv}})
	f.keys, f.argv = set{{kind: aTable, table: keys}}, set{{kind: aTable, table: argv}}
}

func (a *analysis) declare(locals []*syntax.Local, values tuple) {
	for i, local := range locals {
		a.add(a.variable(local), values.at(i))
	}
}

// enter passes arguments to a function.
func (a *analysis) enter(f *function, args tuple) {
	if !f.live {
		a.mark(&f.live)
		a.live = append(a.live, f)
	}
	a.declare(f.Params, args)
	if f.Vararg {
		a.addTuple(&f.extraArgs, args.from(len(f.Params)))
	}
	if f.Arg != nil {
		a.add(a.variable(f.Arg), unknown)
		a.escape(a.flatten(args.from(len(f.Params))))
	}
}

func (a *analysis) block(body []ast.Stmt) {
	for i, s := range body {
		if a.spend(4) {
			a.at = site{line: s.Line(), statement: s, fallback: a.fallback(body[i:])}
			a.statement(s)
		}
	}
}

func (a *analysis) statement(s ast.Stmt) {
	switch s := s.(type) {
	case *ast.LocalAssignStmt:
		a.declare(a.Declares[s], a.list(s.Exprs))
	case *ast.AssignStmt:
		values := a.list(s.Rhs)
		for i, target := range s.Lhs {
			a.assign(target, values.at(i))
		}
	case *ast.FuncCallStmt:
		a.expression(s.Expr)
	case *ast.DoBlockStmt:
		a.block(s.Stmts)
	case *ast.WhileStmt:
		a.expression(s.Condition)
		a.block(s.Stmts)
	case *ast.RepeatStmt:
		a.block(s.Stmts)
		a.expression(s.Condition)
	case *ast.IfStmt:
		a.expression(s.Condition)
		a.block(s.Then)
		a.block(s.Else)
	case *ast.NumberForStmt:
		a.list([]ast.Expr{s.Init, s.Limit, s.Step})
		a.declare(a.Declares[s], unknowns)
		a.block(s.Stmts)
	case *ast.GenericForStmt:
		controls, locals := a.list(s.Exprs), a.Declares[s]
		last := a.union(controls.at(2), *a.variable(locals[0]))
		a.declare(locals, a.call(controls.at(0), tuple{fixed: []set{controls.at(1), last}}))
		a.block(s.Stmts)
	case *ast.ReturnStmt:
		a.addTuple(&a.running.results, a.list(s.Exprs))
	}
}

func (a *analysis) assign(target ast.Expr, values set) {
	if field, ok := target.(*ast.AttrGetExpr); ok {
		a.write(a.expression(field.Object), a.subscript(field.Key), values)
		return
	}
	local := a.Uses[target.(*ast.IdentExpr)]
	if local == nil {
		a.lose("sets a global variable")
		return
	}
	a.add(a.variable(local), values)
	if owner := a.function(local.Owner); owner != a.running && a.outlastsCall(owner) {
		a.escape(values)
		a.add(a.variable(local), unknown)
	}
}

func (a *analysis) subscript(e ast.Expr) subscript {
	switch e := e.(type) {
	case *ast.StringExpr:
		return subscript{name: &e.Value}
	case *ast.NumberExpr:
		index, _ := strconv.Atoi(e.Value)
		return subscript{isNumber: true, index: index}
	}
	// Subscripts are not followed: pairs gives them back as anything.
	a.escape(a.expression(e))
	_, isNumber := e.(*ast.ArithmeticOpExpr)
	return subscript{isNumber: isNumber}
}

func (a *analysis) list(list []ast.Expr) (t tuple) {
	for i, e := range list {
		if i == len(list)-1 && syntax.IsMultiple(e) {
			last := a.multiple(e)
			return tuple{append(t.fixed, last.fixed...), last.rest, true}
		}
		t.fixed = append(t.fixed, a.expression(e))
	}
	return t
}

func (a *analysis) multiple(e ast.Expr) tuple {
	call, ok := e.(*ast.FuncCallExpr)
	if !ok {
		return a.running.extraArgs
	}
	var callees set
	args := a.list(call.Args)
	if call.Func != nil {
		callees = a.expression(call.Func)
	} else {
		receiver := a.expression(call.Receiver)
		callees, args.fixed = a.read(receiver, subscript{name: &call.Method}), slices.Insert(args.fixed, 0, receiver)
	}
	a.at.line, a.at.key = call.Line(), nil
	if len(call.Args) > 1 {
		a.at.key = a.local(call.Args[1])
	}
	return a.call(callees, args)
}

func (a *analysis) expression(e ast.Expr) set {
	if !a.spend(4) {
		return nil
	}
	switch e := e.(type) {
	case nil, *ast.NilExpr, *ast.TrueExpr, *ast.FalseExpr:
		return nil
	case *ast.StringExpr:
		return set{{kind: literalText, text: e.Value}}
	case *ast.NumberExpr:
		if n, err := strconv.ParseInt(e.Value, 10, 32); err == nil {
			return set{{kind: literalNumber, text: strconv.FormatInt(n, 10)}}
		}
		return unknown
	case *ast.IdentExpr:
		if local := a.Uses[e]; local != nil {
			return *a.variable(local)
		}
		return a.global(e.Value)
	case *ast.AttrGetExpr:
		return a.read(a.expression(e.Object), a.subscript(e.Key))
	case *ast.FuncCallExpr, *ast.Comma3Expr:
		return a.multiple(e).at(0)
	case *ast.FunctionExpr:
		return set{{kind: aFunction, function: a.function(a.Functions[e])}}
	case *ast.TableExpr:
		return a.constructor(e)
	}
	// No script that is followed has metatables, so an operator calls nothing.
	first, second := syntax.Operands(e)
	left, right := a.expression(first), a.expression(second)
	switch e := e.(type) {
	case *ast.LogicalOpExpr:
		if e.Operator == "and" {
			return right
		}
		return a.union(left, right)
	case *ast.RelationalOpExpr, *ast.UnaryNotOpExpr:
		return nil
	case *ast.StringConcatOpExpr:
		return a.concatenation(left, right)
	}
	return unknown
}

// concatenation follows literals that are short enough to be a command's name.
func (a *analysis) concatenation(left, right set) (joined set) {
	const longest = 32
	for _, l := range left {
		for _, r := range right {
			if !l.isConstant() || !r.isConstant() || len(l.text)+len(r.text) > longest {
				return unknown
			}
			a.merge(&joined, set{{kind: literalText, text: l.text + r.text}})
		}
	}
	return joined
}

func (a *analysis) constructor(e *ast.TableExpr) set {
	if a.made[e] == nil {
		a.made[e] = a.newTable(a.running)
	}
	t := a.made[e]
	for i, field := range e.Fields {
		switch {
		case field.Key != nil:
			a.store(t, a.subscript(field.Key), a.expression(field.Value))
		case i == len(e.Fields)-1:
			a.store(t, subscript{isNumber: true}, a.flatten(a.list([]ast.Expr{field.Value})))
		default:
			a.store(t, subscript{isNumber: true}, a.expression(field.Value))
		}
	}
	return set{{kind: aTable, table: t}}
}
