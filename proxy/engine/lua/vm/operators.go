package vm

import (
	"math"
	"strings"
)

// maxDelegations bounds a chain of __index or __newindex tables.
const maxDelegations = 100

// Metatable returns v's metatable, or nil.
func (t *Thread) Metatable(v Value) *Table {
	switch v := v.(type) {
	case *Table:
		return v.Meta
	case string:
		return t.StringMeta
	}
	return nil
}

// Metamethod returns a field of v's metatable, or nil.
func (t *Thread) Metamethod(v, event Value) Value {
	if meta := t.Metatable(v); meta != nil {
		return meta.Get(event)
	}
	return nil
}

// Index is v[key].
func (t *Thread) Index(v, key Value) Value { return t.index(v, key, variable{}) }

func (t *Thread) index(v, key Value, name variable) Value {
	for range maxDelegations {
		table, isTable := v.(*Table)
		if isTable {
			t.Scan(key)
			if found := table.Get(key); found != nil || table.Meta == nil {
				return found
			}
		}
		handler := t.Metamethod(v, "__index")
		switch _, isFunction := handler.(*Function); {
		case isFunction:
			return t.Call(handler, v, key)
		case handler == nil && isTable:
			return nil
		case handler == nil:
			t.failOn("index", v, name)
		}
		v, name = handler, variable{}
	}
	t.failf("loop in gettable")
	return nil
}

func (t *Thread) assign(v, key, value Value, name variable) {
	for range maxDelegations {
		handler := t.Metamethod(v, "__newindex")
		if table, ok := v.(*Table); ok {
			if handler == nil || table.Get(key) != nil {
				t.Set(table, key, value)
				return
			}
			// Lua makes the key's node before it looks for a handler.
			t.Set(table, key, nil)
		} else if handler == nil {
			t.failOn("index", v, name)
		}
		if _, isFunction := handler.(*Function); isFunction {
			t.Call(handler, v, key, value)
			return
		}
		v, name = handler, variable{}
	}
	t.failf("loop in settable")
}

// operator is an arithmetic one.
type operator struct {
	event Value
	apply func(a, b float64) float64
}

var (
	negation  = operator{"__unm", func(a, _ float64) float64 { return -a }}
	operators = map[string]operator{
		"+": {"__add", func(a, b float64) float64 { return a + b }},
		"-": {"__sub", func(a, b float64) float64 { return a - b }},
		"*": {"__mul", func(a, b float64) float64 { return a * b }},
		"/": {"__div", func(a, b float64) float64 { return a / b }},
		// The conversion keeps the compiler from fusing two roundings into one.
		"%": {"__mod", func(a, b float64) float64 { return a - float64(math.Floor(a/b)*b) }},
		"^": {"__pow", Pow},
	}
)

// smallNumbers spares the commonest results an allocation.
var smallNumbers = func() (boxed [1024]Value) {
	for i := range boxed {
		boxed[i] = float64(i)
	}
	return boxed
}()

func number(n float64) Value {
	if n >= 1 && n < float64(len(smallNumbers)) && n == float64(int(n)) {
		return smallNumbers[int(n)]
	}
	return n
}

func (t *Thread) eitherMetamethod(a, b, event Value) Value {
	if handler := t.Metamethod(a, event); handler != nil {
		return handler
	}
	return t.Metamethod(b, event)
}

func (t *Thread) arithmetic(op operator, a, b Value, at *site) Value {
	x, leftOK := t.ToNumber(a)
	y, rightOK := t.ToNumber(b)
	if leftOK && rightOK {
		return number(op.apply(x, y))
	}
	t.frame.at = at
	handler := t.eitherMetamethod(a, b, op.event)
	if handler == nil && leftOK {
		t.failOn("perform arithmetic on", b, at.right)
	} else if handler == nil {
		t.failOn("perform arithmetic on", a, at.left)
	}
	return t.Call(handler, a, b)
}

// sharedMetamethod returns the handler of a comparison, which both operands must have.
func (t *Thread) sharedMetamethod(a, b, event Value) Value {
	if handler := t.Metamethod(a, event); handler != nil && handler == t.Metamethod(b, event) {
		return handler
	}
	return nil
}

// RawEqual is == without metamethods.
func (t *Thread) RawEqual(a, b Value) bool {
	t.Scan(a)
	return a == b
}

func (t *Thread) equal(a, b Value) bool {
	if t.RawEqual(a, b) {
		return true
	}
	if table, ok := a.(*Table); !ok || table.Meta == nil {
		return false
	}
	handler := t.sharedMetamethod(a, b, "__eq")
	return handler != nil && IsTrue(t.Call(handler, a, b))
}

// Less is a < b.
func (t *Thread) Less(a, b Value) bool { return t.order(a, b, false) }

func (t *Thread) order(a, b Value, orEqual bool) bool {
	switch x := a.(type) {
	case float64:
		if y, ok := b.(float64); ok {
			return x < y || orEqual && x == y
		}
	case string:
		if y, ok := b.(string); ok {
			t.Scan(a)
			return x < y || orEqual && x == y
		}
	}
	if TypeName(a) != TypeName(b) {
		t.failf("attempt to compare %s with %s", TypeName(a), TypeName(b))
	}
	if handler := t.sharedMetamethod(a, b, "__le"); orEqual && handler != nil {
		return IsTrue(t.Call(handler, a, b))
	}
	handler := t.sharedMetamethod(a, b, "__lt")
	if handler == nil {
		t.failf("attempt to compare two %s values", TypeName(a))
	}
	if orEqual {
		return !IsTrue(t.Call(handler, b, a))
	}
	return IsTrue(t.Call(handler, a, b))
}

func isText(v Value) bool {
	switch v.(type) {
	case string, float64:
		return true
	}
	return false
}

// concat joins the values from a slot on, from the right, and drops them.
func (t *Thread) concat(from int, names []variable) Value {
	for t.top > from+1 {
		first := t.top
		for first > from && isText(t.stack[first-1]) {
			first--
		}
		var joined Value
		if first <= t.top-2 {
			joined = t.join(t.stack[first:t.top])
		} else {
			first = t.top - 2
			a, b := t.stack[first], t.stack[first+1]
			handler := t.eitherMetamethod(a, b, "__concat")
			if handler == nil && isText(a) {
				t.failOn("concatenate", b, names[first+1-from])
			} else if handler == nil {
				t.failOn("concatenate", a, names[first-from])
			}
			joined = t.Call(handler, a, b)
		}
		t.stack[first], t.top = joined, first+1
	}
	return t.Pop()
}

func (t *Thread) join(parts []Value) string {
	var few [8]string
	texts, length := few[:0], 0
	for _, part := range parts {
		text, _ := ToString(part)
		texts, length = append(texts, text), length+len(text)
	}
	t.AllocString(length)
	return strings.Join(texts, "")
}
