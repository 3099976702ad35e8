// Package vm runs Lua 5.1 from the tree that gopher-lua's parser makes. It has no library, and does no I/O.
//
// gopher-lua's own machine cannot stand in for Redis's: it spells numbers and errors differently, walks tables in
// another order (which reaches stored data through cjson.encode), has no read-only tables, and cannot count memory.
//
// A run depends on nothing but its inputs. Only the point at which [State.Poll] stops it can vary.
package vm

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
)

// Value is nil, a bool, a float64, a string, a *Table, a *Function, a *Thread or [Null].
type Value = any

// Null is cjson.null, the only userdata that a script can have.
type Null struct{}

// object is the part that tables, functions and threads share.
type object struct {
	// id stands in for the address, which would differ from run to run.
	id uint32
	// mark is the last measurement that reached it.
	mark uint32
}

func (o *object) header() *object { return o }

type reference interface{ header() *object }

// Function is a closure, or a function written in Go.
type Function struct {
	object
	native   Native
	proto    *proto
	upvalues []*cell
	// bound is a value that native uses, and that so counts as memory in use.
	bound Value
}

// Native is a function written in Go. It pushes its results, and returns their number.
type Native func(t *Thread) int

// IsNative reports whether f is written in Go.
func (f *Function) IsNative() bool { return f.native != nil }

// cell holds a variable that closures share.
type cell struct {
	value Value
	mark  uint32
}

// TypeName is what Lua's type gives.
func TypeName(v Value) string {
	switch v.(type) {
	case nil:
		return "nil"
	case bool:
		return "boolean"
	case float64:
		return "number"
	case string:
		return "string"
	case *Table:
		return "table"
	case *Function:
		return "function"
	case *Thread:
		return "thread"
	default:
		return "userdata"
	}
}

// IsTrue reports whether v is neither nil nor false.
func IsTrue(v Value) bool {
	b, isBool := v.(bool)
	return b || !isBool && v != nil
}

// Describe is tostring without metamethods.
func Describe(v Value) string {
	switch v := v.(type) {
	case nil:
		return "nil"
	case bool:
		return strconv.FormatBool(v)
	case Null:
		return "userdata: (nil)"
	case reference:
		return fmt.Sprintf("%s: 0x7f%010x", TypeName(v), uint64(v.header().id)<<4)
	}
	s, _ := ToString(v)
	return s
}

// ToString gives the text of a string or a number.
func ToString(v Value) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case float64:
		return FormatNumber(v, 14), true
	}
	return "", false
}

// FormatNumber is C's %.*g.
func FormatNumber(n float64, digits int) string {
	switch {
	case digits >= 14 && n != 0 && math.Abs(n) < 1e14 && n == math.Trunc(n):
		return strconv.FormatInt(int64(n), 10)
	case !math.IsInf(n, 0) && !math.IsNaN(n):
		return strconv.FormatFloat(n, 'g', digits, 64)
	}
	word := "inf"
	if math.IsNaN(n) {
		word = "nan"
	}
	if math.Signbit(n) {
		return "-" + word
	}
	return word
}

// Spaces are the bytes that C's isspace accepts.
const Spaces = " \t\n\v\f\r"

// CString is s as C sees it: up to its first zero byte.
func CString(s string) string {
	s, _, _ = strings.Cut(s, "\x00")
	return s
}

// ToNumber gives the value of a number, or of a string that spells one.
func (t *Thread) ToNumber(v Value) (float64, bool) {
	switch v := v.(type) {
	case float64:
		return v, true
	case string:
		t.Work(len(v))
		text := strings.Trim(CString(v), Spaces)
		n, size := ScanNumber(text)
		return n, size > 0 && size == len(text)
	}
	return 0, false
}

// ScanNumber reads the number that s starts with, as C's strtod does. size is 0 if there is none.
func ScanNumber(s string) (n float64, size int) {
	at, sign := 0, 1.0
	accept := func(set string) bool {
		ok := at < len(s) && strings.IndexByte(set, s[at]) >= 0
		if ok {
			at++
		}
		return ok
	}
	run := func(set string) (count int) {
		for accept(set) {
			count++
		}
		return count
	}
	if accept("+-") && s[0] == '-' {
		sign = -1
	}
	start := at
	has := func(word string) bool { return strings.EqualFold(s[start:min(len(s), start+len(word))], word) }
	const decimal = "0123456789"
	digits, exponent, suffix := decimal, "eE", ""
	switch {
	case has("infinity"):
		return math.Inf(int(sign)), at + len("infinity")
	case has("inf"):
		return math.Inf(int(sign)), at + len("inf")
	case has("nan"):
		return math.Copysign(math.Float64frombits(0x7ff8<<48), sign), at + len("nan")
	case has("0x"):
		at, digits, exponent, suffix = at+2, decimal+"abcdefABCDEF", "pP", "p0"
	}
	count := run(digits)
	if accept(".") {
		count += run(digits)
	}
	if count == 0 && suffix != "" {
		return math.Copysign(0, sign), start + 1
	} else if count == 0 {
		return 0, 0
	}
	size = at
	if accept(exponent) {
		accept("+-")
		if run(decimal) > 0 {
			size, suffix = at, ""
		}
	}
	n, _ = strconv.ParseFloat(s[:size]+suffix, 64) // out of range, it gives infinity as C does
	return n, size
}

// Int64 is C's cast to a signed integer on x86-64, where all that does not fit becomes the lowest value.
func Int64(n float64) int64 {
	if n >= -(1<<63) && n < 1<<63 {
		return int64(n)
	}
	return math.MinInt64
}

// Uint64 is C's cast to an unsigned integer on x86-64.
func Uint64(n float64) uint64 {
	if n >= 1<<63 {
		return uint64(Int64(n-(1<<63))) ^ 1<<63
	}
	return uint64(Int64(n))
}

// Pow is C's pow. Go's gathers rounding errors as it multiplies, so whole powers are worked out with more digits.
func Pow(x, y float64) float64 {
	result := math.Pow(x, y)
	exact := x == math.Trunc(x) && y >= 0 && math.Abs(result) < 1<<53
	if exact || y != math.Trunc(y) || math.Abs(y) > 1<<20 || result == 0 || math.IsInf(result, 0) || math.IsNaN(x) {
		return result
	}
	const precision = 128
	power, square := big.NewFloat(1).SetPrec(precision), big.NewFloat(x).SetPrec(precision)
	for n := int(math.Abs(y)); n > 0; n >>= 1 {
		if n&1 != 0 {
			power.Mul(power, square)
		}
		square.Mul(square, square)
	}
	if y < 0 {
		power.Quo(big.NewFloat(1), power)
	}
	result, _ = power.Float64()
	return result
}
