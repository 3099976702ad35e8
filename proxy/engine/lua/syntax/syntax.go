// Package syntax parses Lua 5.1 with gopher-lua's parser, and finds the variable that each name means. Running a script
// and reading it both start from its result, which never changes afterwards.
package syntax

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

const (
	// MaxSource is the size of the longest source. Its tree takes about a hundred times as much.
	MaxSource = 2 << 20
	// maxDepth bounds the depth of the tree, and so the stack of all that walks it.
	maxDepth = 2000

	maxLocals   = 200 // Lua's own limits, for each function
	maxUpvalues = 60
)

// Chunk is a parsed source. It has no ast.FuncDefStmt: each has become an assignment.
type Chunk struct {
	Main *Function
	// Uses has the variable of each name that is not a global.
	Uses map[*ast.IdentExpr]*Local
	// Declares has the variables that a local or a for statement makes.
	Declares  map[ast.Stmt][]*Local
	Functions map[*ast.FunctionExpr]*Function
}

// Function is the text of one function.
type Function struct {
	Params []*Local
	Vararg bool
	// Arg is the variable "arg", if the function uses it. Unless UsesDots, it holds a table of the extra arguments.
	Arg      *Local
	UsesDots bool
	Body     []ast.Stmt
	// Upvalues are the variables of enclosing functions that it, or a function inside it, uses.
	Upvalues []*Local
	// Slots is how many of its variables exist at once, and Depth how deep its tree is.
	Slots, Depth int
}

// Local is one variable.
type Local struct {
	Name  string
	Owner *Function
	Slot  int
	// Captured is set if an inner function uses it.
	Captured bool
	used     bool
}

// Parse parses a source. An error starts with name and a line's number, as Lua's do.
func Parse(source, name string) (*Chunk, error) {
	failAt := func(line int, message string) error { return fmt.Errorf("%s:%d: %s", name, line, message) }
	if len(source) > MaxSource {
		return nil, failAt(1, fmt.Sprintf("the source is longer than bitspan's limit of %d bytes", MaxSource))
	}
	body, err := parse.Parse(strings.NewReader(source), "")
	if fault, ok := errors.AsType[*parse.Error](err); ok && fault.Pos.Line != parse.EOF {
		return nil, failAt(fault.Pos.Line, fmt.Sprintf("%s near '%.40s'", fault.Message, fault.Token))
	} else if err != nil {
		return nil, failAt(1+strings.Count(source, "\n"), "syntax error near '<eof>'")
	}
	r := resolver{Chunk: &Chunk{
		Uses: map[*ast.IdentExpr]*Local{}, Declares: map[ast.Stmt][]*Local{}, Functions: map[*ast.FunctionExpr]*Function{},
	}}
	r.Main = r.function(&ast.ParList{HasVargs: true}, body)
	if r.fault != "" {
		return nil, failAt(r.line, r.fault)
	}
	return r.Chunk, nil
}

// IsRecursive reports whether s is "local function", whose body sees its own name. The parser marks it only by its last line.
func IsRecursive(s *ast.LocalAssignStmt) bool { return s.LastLine() != 0 }

// IsMultiple reports whether e gives any number of values when it ends a list.
func IsMultiple(e ast.Expr) bool {
	switch e := e.(type) {
	case *ast.FuncCallExpr:
		return !e.AdjustRet
	case *ast.Comma3Expr:
		return !e.AdjustRet
	}
	return false
}

type resolver struct {
	*Chunk
	scope       *scope
	depth, line int
	// fault is the first error, at which line stops.
	fault string
}

// scope is a function that is being resolved.
type scope struct {
	*Function
	outer        *scope
	visible      []*Local
	loops, depth int
}

func (r *resolver) fail(message string) { r.fault = cmp.Or(r.fault, message) }

func (r *resolver) function(params *ast.ParList, body []ast.Stmt) *Function {
	f := &Function{Vararg: params.HasVargs, Body: body}
	r.scope = &scope{Function: f, outer: r.scope, depth: r.depth}
	f.Params = r.declare(params.Names...)
	var arg *Local
	if f.Vararg && r.scope.outer != nil {
		arg = r.declare("arg")[0]
	}
	r.block(body)
	if arg != nil && arg.used {
		f.Arg = arg
	}
	r.scope = r.scope.outer
	return f
}

func (r *resolver) declare(names ...string) []*Local {
	s := r.scope
	if len(s.visible)+len(names) > maxLocals {
		r.fail(fmt.Sprintf("a function has more than %d local variables", maxLocals))
	}
	locals := make([]*Local, len(names))
	for i, name := range names {
		locals[i] = &Local{Name: name, Owner: s.Function, Slot: len(s.visible)}
		s.visible = append(s.visible, locals[i])
	}
	s.Slots = max(s.Slots, len(s.visible))
	return locals
}

func (r *resolver) find(s *scope, name string) *Local {
	if s == nil {
		return nil
	}
	for _, local := range slices.Backward(s.visible) {
		if local.Name == name {
			local.used = true
			return local
		}
	}
	local := r.find(s.outer, name)
	if local != nil && !slices.Contains(s.Upvalues, local) {
		local.Captured = true
		s.Upvalues = append(s.Upvalues, local)
		if len(s.Upvalues) > maxUpvalues {
			r.fail(fmt.Sprintf("a function has more than %d upvalues", maxUpvalues))
		}
	}
	return local
}

// enter goes one level down, and reports whether to carry on. The caller comes up again in either case.
func (r *resolver) enter(node ast.PositionHolder) bool {
	r.depth++
	if r.fault == "" {
		r.line = max(r.line, node.Line())
	}
	r.scope.Depth = max(r.scope.Depth, r.depth-r.scope.depth)
	if r.depth > maxDepth {
		r.fail("chunk has too many syntax levels")
	}
	return r.fault == ""
}

func (r *resolver) leave() { r.depth-- }

// block resolves statements, and then expressions that still see their variables.
func (r *resolver) block(body []ast.Stmt, after ...ast.Expr) {
	visible := len(r.scope.visible)
	for i, s := range body {
		if definition, ok := s.(*ast.FuncDefStmt); ok {
			body[i] = assignment(definition)
		}
		r.stmt(body[i])
	}
	r.exprs(after...)
	r.scope.visible = r.scope.visible[:visible]
}

func assignment(s *ast.FuncDefStmt) ast.Stmt {
	target := s.Name.Func
	if target == nil {
		target = &ast.AttrGetExpr{Object: s.Name.Receiver, Key: &ast.StringExpr{Value: s.Name.Method}}
		s.Func.ParList.Names = slices.Insert(s.Func.ParList.Names, 0, "self")
	}
	assign := &ast.AssignStmt{Lhs: []ast.Expr{target}, Rhs: []ast.Expr{s.Func}}
	assign.SetLine(s.Line())
	assign.SetLastLine(s.Line())
	return assign
}

func (r *resolver) loop(s ast.Stmt, names []string, body []ast.Stmt, after ...ast.Expr) {
	visible := len(r.scope.visible)
	r.Declares[s] = r.declare(names...)
	r.scope.loops++
	r.block(body, after...)
	r.scope.loops--
	r.scope.visible = r.scope.visible[:visible]
}

func (r *resolver) stmt(s ast.Stmt) {
	defer r.leave()
	if !r.enter(s) {
		return
	}
	switch s := s.(type) {
	case *ast.AssignStmt:
		r.exprs(s.Lhs...)
		r.exprs(s.Rhs...)
	case *ast.LocalAssignStmt:
		if IsRecursive(s) {
			r.Declares[s] = r.declare(s.Names...)
			r.exprs(s.Exprs...)
		} else {
			r.exprs(s.Exprs...)
			r.Declares[s] = r.declare(s.Names...)
		}
	case *ast.FuncCallStmt:
		r.exprs(s.Expr)
	case *ast.DoBlockStmt:
		r.block(s.Stmts)
	case *ast.WhileStmt:
		r.exprs(s.Condition)
		r.loop(s, nil, s.Stmts)
	case *ast.RepeatStmt:
		r.loop(s, nil, s.Stmts, s.Condition)
	case *ast.IfStmt:
		r.exprs(s.Condition)
		r.block(s.Then)
		r.block(s.Else)
	case *ast.NumberForStmt:
		if s.Step == nil {
			s.Step = &ast.NumberExpr{Value: "1"}
		}
		r.exprs(s.Init, s.Limit, s.Step)
		r.loop(s, []string{s.Name}, s.Stmts)
	case *ast.GenericForStmt:
		r.exprs(s.Exprs...)
		r.loop(s, s.Names, s.Stmts)
	case *ast.ReturnStmt:
		r.exprs(s.Exprs...)
	case *ast.BreakStmt:
		if r.scope.loops == 0 {
			r.fail("no loop to break")
		}
	default:
		r.fail("Lua 5.1 has no goto and no labels")
	}
}

func (r *resolver) exprs(list ...ast.Expr) {
	for _, e := range list {
		if e != nil {
			r.expr(e)
		}
	}
}

func (r *resolver) expr(e ast.Expr) {
	defer r.leave()
	if !r.enter(e) {
		return
	}
	switch e := e.(type) {
	case *ast.IdentExpr:
		if local := r.find(r.scope, e.Value); local != nil {
			r.Uses[e] = local
		}
	case *ast.Comma3Expr:
		r.scope.UsesDots = true
		if !r.scope.Vararg {
			r.fail("cannot use '...' outside a vararg function near '...'")
		}
	case *ast.FunctionExpr:
		r.Functions[e] = r.function(e.ParList, e.Stmts)
	case *ast.TableExpr:
		for _, field := range e.Fields {
			r.exprs(field.Key, field.Value)
		}
	case *ast.FuncCallExpr:
		r.exprs(e.Func, e.Receiver)
		r.exprs(e.Args...)
	default:
		r.exprs(Operands(e))
	}
}

// Operands returns the operands of an operator or an index. Those that e does not have are nil.
func Operands(e ast.Expr) (left, right ast.Expr) {
	switch e := e.(type) {
	case *ast.AttrGetExpr:
		return e.Object, e.Key
	case *ast.LogicalOpExpr:
		return e.Lhs, e.Rhs
	case *ast.RelationalOpExpr:
		return e.Lhs, e.Rhs
	case *ast.StringConcatOpExpr:
		return e.Lhs, e.Rhs
	case *ast.ArithmeticOpExpr:
		return e.Lhs, e.Rhs
	case *ast.UnaryMinusOpExpr:
		return e.Expr, nil
	case *ast.UnaryNotOpExpr:
		return e.Expr, nil
	case *ast.UnaryLenOpExpr:
		return e.Expr, nil
	}
	return nil, nil
}
