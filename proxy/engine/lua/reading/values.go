package reading

import (
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"

	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
)

// kind says what a value stands for. Nil and the booleans have none: as a command's argument they are an error.
type kind uint8

const (
	// anything is any string or number, or any table or function that has escaped.
	anything kind = iota
	literalText
	literalNumber
	fromKeys
	fromArgv
	aTable
	aFunction
	// builtin is a global or one of its fields, such as "redis.call".
	builtin
)

type value struct {
	kind kind
	// text is a literal's, or the name of a builtin.
	text string
	// index is the place in ARGV, or 0 for any.
	index    int
	table    *table
	function *function
}

func (v value) isConstant() bool { return v.kind == literalText || v.kind == literalNumber }

// isData reports whether anything includes v.
func (v value) isData() bool { return v.kind <= fromArgv }

// mayBe reports whether v can be a text, in any case.
func (v value) mayBe(text string) bool {
	return v.isConstant() && strings.EqualFold(v.text, text) || !v.isConstant() && v.kind != aTable && v.kind != aFunction
}

// set is the values that an expression can have. One that is stored only grows.
type set []value

var unknown = set{{kind: anything}}

// mostValues is the size from which a set takes no more literals, so that a loop which builds strings has an end.
const mostValues = 24

// tuple is a list of values, such as a call's arguments.
type tuple struct {
	fixed []set
	// If open, the list may be shorter than fixed, or go on with any number of rest.
	rest set
	open bool
}

var unknowns = tuple{rest: unknown, open: true}

func (t tuple) at(i int) set {
	if i < len(t.fixed) {
		return t.fixed[i]
	}
	return t.rest
}

func (t tuple) from(i int) tuple {
	t.fixed = t.fixed[min(i, len(t.fixed)):]
	return t
}

// table stands for all tables that one constructor makes.
type table struct {
	// fields has what is stored under a literal name, items under a number, and computed under any other subscript.
	fields          map[string]*set
	items, computed set
	// all has all three.
	all     set
	maker   *function
	isArgv  bool
	escaped bool
}

// function stands for all closures of one text.
type function struct {
	*syntax.Function
	extraArgs, results tuple
	callees            set
	commands           []redisCall
	live, escaped      bool
	// In a library, atLoad is set if it can run while that loads, and atCall if it can during an FCALL.
	atLoad, atCall bool
	// names are those that it may be registered under, and keys and argv are the tables that it then gets.
	names      set
	keys, argv set
}

// site is a place in the source.
type site struct {
	line int
	// fallback, if not nil, runs next when the statement gets an error reply.
	statement, fallback ast.Stmt
	// key is the variable that a call there has as its second argument, if any.
	key *syntax.Local
}

// redisCall is one use of redis.call or redis.pcall.
type redisCall struct {
	site
	args tuple
	// caught is set for redis.pcall.
	caught bool
}

// merge adds values to a set, and reports whether it grew.
func (a *analysis) merge(into *set, values set) (grew bool) {
	for _, v := range values {
		if v.isData() && len(*into) >= mostValues && !slices.Contains(*into, v) {
			v = unknown[0]
		}
		if a.spend(1+len(*into)/4) && !slices.ContainsFunc(*into, func(old value) bool { return old == v || old.kind == anything && v.isData() }) {
			*into, grew = append(slices.Clip(*into), v), true
		}
	}
	return grew
}

// add is merge for a set that is stored.
func (a *analysis) add(into *set, values set) {
	if a.merge(into, values) {
		a.changed = true
	}
}

func (a *analysis) union(sets ...set) (all set) {
	for _, s := range sets {
		a.merge(&all, s)
	}
	return all
}

func (a *analysis) flatten(t tuple) set { return a.union(a.union(t.fixed...), t.rest) }

// mergeTuple makes a tuple include another, and reports whether it grew.
func (a *analysis) mergeTuple(into *tuple, t tuple) (grew bool) {
	into.open = true
	for len(into.fixed) < len(t.fixed) && a.spend(1) {
		into.fixed, grew = append(into.fixed, into.rest), true
	}
	for i := range into.fixed {
		grew = a.merge(&into.fixed[i], t.at(i)) || grew
	}
	return a.merge(&into.rest, t.rest) || grew
}

// addTuple is mergeTuple for one that is stored. Its fixed part is cut short, or a recursion could add to it for ever.
func (a *analysis) addTuple(into *tuple, t tuple) {
	const longest = 16
	if len(t.fixed) > longest {
		t = tuple{fixed: t.fixed[:longest], rest: a.flatten(t.from(longest))}
	}
	if a.mergeTuple(into, t) {
		a.changed = true
	}
}

// mark sets a flag that the result depends on.
func (a *analysis) mark(flag *bool) {
	a.changed = a.changed || !*flag
	*flag = true
}

// escape gives values up to code that is not followed, which may call a function with anything and change a table.
func (a *analysis) escape(values set) {
	for _, v := range values {
		switch {
		case v.kind == aTable:
			a.mark(&v.table.escaped)
		case v.kind == aFunction && a.isLibrary:
			// It could come back in a later call, with the keys of this one.
			a.lose("hands on a function in a way that cannot be followed")
		case v.kind == aFunction:
			a.mark(&v.function.escaped)
			a.enter(v.function, unknowns)
		case v.kind == builtin && slices.Contains(mustBeFollowed, v.text):
			a.lose("hands on " + v.text + " in a way that cannot be followed")
		}
	}
}

// subscript is how a table is indexed, as far as the source shows.
type subscript struct {
	// name is set for a literal string.
	name *string
	// isNumber is set if it can only be a number, and index if that is a literal.
	isNumber bool
	index    int
}

func (a *analysis) read(objects set, k subscript) (found set) {
	for _, object := range objects {
		switch t := object.table; {
		case object.kind == builtin && k.name != nil && !strings.Contains(object.text, "."):
			a.merge(&found, set{{kind: builtin, text: object.text + "." + *k.name}})
		case object.kind != aTable:
			a.escape(set{object})
			a.merge(&found, unknown)
		case k.name != nil:
			a.merge(&found, a.union(*t.field(*k.name), t.computed))
		case t.isArgv && k.index > 0 && !a.argumentsMoved:
			a.merge(&found, set{{kind: fromArgv, index: k.index}})
		case k.isNumber:
			a.merge(&found, a.union(t.items, t.computed))
		default:
			a.merge(&found, t.all)
		}
		if object.kind == aTable && object.table.escaped {
			a.merge(&found, unknown)
		}
	}
	return found
}

func (t *table) field(name string) *set {
	if t.fields[name] == nil {
		t.fields[name] = new(set)
	}
	return t.fields[name]
}

func (a *analysis) store(t *table, k subscript, values set) {
	a.add(&t.all, values)
	switch {
	case k.name != nil:
		a.add(t.field(*k.name), values)
	case k.isNumber:
		a.add(&t.items, values)
	default:
		a.add(&t.computed, values)
	}
}

// write is store for tables that already exist.
func (a *analysis) write(objects set, k subscript, values set) {
	for _, object := range objects {
		if object.kind != aTable {
			a.escape(values)
			continue
		}
		a.store(object.table, k, values)
		if object.table.isArgv {
			a.mark(&a.argumentsMoved)
		}
		if a.outlastsCall(object.table.maker) {
			a.mark(&object.table.escaped)
		}
	}
}

// outlastsCall reports whether what the running function stores in something of owner's may be there in a later
// FCALL. A key of this call is then no longer one of its KEYS.
func (a *analysis) outlastsCall(owner *function) bool {
	return a.running.atCall && owner != nil && owner.atLoad
}
