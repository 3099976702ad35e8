package stdlib

import (
	"fmt"
	"math"

	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// jsonConfig holds the settings of one cjson table. A switch is 0 for off and 1 for on.
type jsonConfig struct {
	convertSparse, sparseRatio, sparseSafe int
	encodeDepth, decodeDepth               int
	precision, keepBuffer                  int
	// encodeInvalid may also be 2, for null.
	encodeInvalid, decodeInvalid int
	markArrays                   int
}

var defaultJSON = jsonConfig{
	sparseRatio: 2, sparseSafe: 10, encodeDepth: 1000, decodeDepth: 1000, precision: 14, keepBuffer: 1, decodeInvalid: 1,
}

// arrayMark is the field of a metatable that makes even an empty table an array.
const arrayMark = "__is_cjson_array"

func jsonLibrary(t *vm.Thread, c *jsonConfig, options Options) *vm.Table {
	list := fields{
		{"encode", c.encode}, {"decode", c.decode},
		{"encode_sparse_array", configure(choice(&c.convertSparse), integer(&c.sparseRatio, 0, math.MaxInt32), integer(&c.sparseSafe, 0, math.MaxInt32))},
		{"encode_max_depth", configure(integer(&c.encodeDepth, 1, math.MaxInt32))},
		{"decode_max_depth", configure(integer(&c.decodeDepth, 1, math.MaxInt32))},
		{"encode_number_precision", configure(integer(&c.precision, 1, 14))},
		{"encode_keep_buffer", configure(choice(&c.keepBuffer))},
		{"encode_invalid_numbers", configure(choice(&c.encodeInvalid, "null"))},
		{"decode_invalid_numbers", configure(choice(&c.decodeInvalid))},
		{"new", func(t *vm.Thread) int {
			own := defaultJSON
			return t.Return(jsonLibrary(t, &own, options))
		}},
		{"null", vm.Null{}}, {"_NAME", "cjson"}, {"_VERSION", "2.1.0"},
	}
	table := list.table(t)
	if options.ArrayMetatable {
		t.SetField(table, "decode_array_with_array_mt", configure(choice(&c.markArrays)))
	}
	return table
}

// setting takes its new value from an argument, unless that is nil, and returns its value.
type setting func(t *vm.Thread, arg int) vm.Value

func configure(settings ...setting) vm.Native {
	return func(t *vm.Thread) int {
		t.CheckArg(t.ArgCount() <= len(settings), len(settings)+1, "found too many arguments")
		for i, s := range settings {
			t.Push(s(t, i+1))
		}
		return len(settings)
	}
}

func integer(value *int, least, most int) setting {
	return func(t *vm.Thread, arg int) vm.Value {
		n := t.Int(arg, *value)
		t.CheckArg(n >= least && n <= most, 1, fmt.Sprintf("expected integer between %d and %d", least, most))
		*value = n
		return float64(n)
	}
}

func choice(value *int, further ...string) setting {
	words := append([]string{"off", "on"}, further...)
	return func(t *vm.Thread, arg int) vm.Value {
		switch t.Arg(arg) {
		case nil:
		case false:
			*value = 0
		case true:
			*value = 1
		default:
			*value = t.Option(arg, words...)
		}
		if *value > 1 {
			return words[*value]
		}
		return *value == 1
	}
}

type jsonEncoder struct {
	*jsonConfig
	*vm.Buffer
	t *vm.Thread
}

func (c *jsonConfig) encode(t *vm.Thread) int {
	t.CheckArg(t.ArgCount() == 1, 1, "expected 1 argument")
	e := jsonEncoder{c, t.NewBuffer(), t}
	e.value(t.Arg(1), 1)
	return t.Return(e.String())
}

func (e jsonEncoder) refuse(v vm.Value, reason string) {
	e.t.Errorf("Cannot serialise %s: %s", vm.TypeName(v), reason)
}

func (e jsonEncoder) value(v vm.Value, depth int) {
	switch v := v.(type) {
	case string:
		e.text(v)
	case float64:
		e.number(v)
	case bool:
		e.Add(vm.Describe(v))
	case nil, vm.Null:
		e.Add("null")
	case *vm.Table:
		if depth > min(e.encodeDepth, vm.MaxResults) {
			e.t.Errorf("Cannot serialise, excessive nesting (%d)", depth)
		}
		if vm.IsTrue(e.t.Metamethod(v, arrayMark)) {
			e.array(v, v.Len(), depth)
		} else if length := e.arrayLength(v); length > 0 {
			e.array(v, length, depth)
		} else {
			e.object(v, depth)
		}
	default:
		e.refuse(v, "type not supported")
	}
}

var jsonEscapes = func() (escapes [256]string) {
	for c := range ' ' {
		escapes[c] = fmt.Sprintf(`\u%04x`, c)
	}
	escapes[0x7f] = `\u007f`
	for i := range len(jsonEscaped) {
		escapes[jsonEscaped[i]] = `\` + jsonEscapeLetters[i:i+1]
	}
	return escapes
}()

// Each byte of jsonEscaped is written as a backslash and the letter in the same place.
const jsonEscaped, jsonEscapeLetters = "\"\\/\b\t\n\f\r", `"\/btnfr`

func (e jsonEncoder) text(s string) {
	e.Add(`"`)
	copied := 0
	for i := range len(s) {
		if escape := jsonEscapes[s[i]]; escape != "" {
			e.Add(s[copied:i], escape)
			copied = i + 1
		}
	}
	e.Add(s[copied:], `"`)
}

func (e jsonEncoder) number(n float64) {
	switch invalid := math.IsInf(n, 0) || math.IsNaN(n); {
	case invalid && e.encodeInvalid == 0:
		e.refuse(n, "must not be NaN or Inf")
	case invalid && e.encodeInvalid == 2:
		e.Add("null")
	case math.IsNaN(n):
		e.Add("nan")
	default:
		e.Add(vm.FormatNumber(n, e.precision))
	}
}

// arrayLength is 0 for a table that is to be an object.
func (e jsonEncoder) arrayLength(table *vm.Table) int {
	highest, count := 0.0, 0
	for key := range e.t.Pairs(table) {
		n, ok := key.(float64)
		if !ok || n < 1 || n != math.Floor(n) {
			return 0
		}
		highest, count = max(highest, n), count+1
	}
	if highest > math.MaxInt32 {
		return 0
	}
	if e.sparseRatio > 0 && int(highest) > max(count*e.sparseRatio, e.sparseSafe) {
		if e.convertSparse == 0 {
			e.refuse(table, "excessively sparse array")
		}
		return 0
	}
	return int(highest)
}

func (e jsonEncoder) array(table *vm.Table, length, depth int) {
	e.Add("[")
	for i := 1; i <= length; i++ {
		if i > 1 {
			e.Add(",")
		}
		e.value(table.At(i), depth+1)
	}
	e.Add("]")
}

func (e jsonEncoder) object(table *vm.Table, depth int) {
	e.Add("{")
	separator := ""
	for key, value := range e.t.Pairs(table) {
		e.Add(separator)
		separator = ","
		switch key := key.(type) {
		case string:
			e.text(key)
		case float64:
			e.Add(`"`)
			e.number(key)
			e.Add(`"`)
		default:
			e.refuse(key, "table key must be a number or string")
		}
		e.Add(":")
		e.value(value, depth+1)
	}
	e.Add("}")
}
