package reading

import (
	"slices"

	"github.com/yuin/gopher-lua/ast"

	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
)

// Libraries such as BullMQ try a command that an old server may lack, and fall back on another:
//
//	local found = redis.pcall('LPOS', list, id)
//	if type(found) == 'table' and found.err then found = search(redis.call('LRANGE', list, 0, -1), id) end
//
// That hides no refusal of the key, since the second command gets it too.

// fallback looks for that pattern at the start of body, and gives the first statement of its branch for an error, or nil.
func (a *analysis) fallback(body []ast.Stmt) ast.Stmt {
	if _, declares := body[0].(*ast.LocalAssignStmt); !declares || len(body) < 2 {
		return nil
	}
	if test, ok := body[1].(*ast.IfStmt); ok && len(test.Then) > 0 && a.holdsForError(test.Condition, a.Declares[body[0]][0]) {
		return test.Then[0]
	}
	return nil
}

// holdsForError reports whether a condition is sure to be true if a variable has an error reply.
func (a *analysis) holdsForError(condition ast.Expr, result *syntax.Local) bool {
	switch e := condition.(type) {
	case *ast.LogicalOpExpr:
		return a.holdsForError(e.Lhs, result) && a.holdsForError(e.Rhs, result)
	case *ast.AttrGetExpr:
		return a.local(e.Object) == result && isText(e.Key, "err")
	case *ast.RelationalOpExpr:
		call, ok := e.Lhs.(*ast.FuncCallExpr)
		return ok && e.Operator == "==" && isText(e.Rhs, "table") && len(call.Args) == 1 && a.local(call.Args[0]) == result &&
			slices.Equal(a.expression(call.Func), set{{kind: builtin, text: "type"}})
	}
	return false
}

// local is the variable that an expression names, or nil.
func (a *analysis) local(e ast.Expr) *syntax.Local {
	name, _ := e.(*ast.IdentExpr)
	return a.Uses[name]
}

func isText(e ast.Expr, text string) bool {
	literal, ok := e.(*ast.StringExpr)
	return ok && literal.Value == text
}

// fallsBack reports whether an error of a command is followed by one of the others on the same key, whose error is not caught.
func (use redisCall) fallsBack(others []redisCall) bool {
	return use.key != nil && slices.ContainsFunc(others, func(other redisCall) bool {
		return other.statement == use.fallback && other.key == use.key && !other.caught
	})
}
