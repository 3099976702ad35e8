package stdlib

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// jsonDecoder reads JSON as cjson does: any bytes in strings, C's syntax for numbers, and an end at a zero byte.
type jsonDecoder struct {
	*jsonConfig
	t     *vm.Thread
	input string
	// The current token began at start and ends before at. kind is its name in errors, or what is wrong with it.
	start, at int
	kind      string
	scalar    vm.Value
}

var jsonPunctuation = [256]string{
	'{': "T_OBJ_BEGIN", '}': "T_OBJ_END", '[': "T_ARR_BEGIN", ']': "T_ARR_END", ':': "T_COLON", ',': "T_COMMA", 0: "T_END",
}

func (c *jsonConfig) decode(t *vm.Thread) int {
	t.CheckArg(t.ArgCount() == 1, 1, "expected 1 argument")
	d := jsonDecoder{jsonConfig: c, t: t, input: t.Text(1)}
	if len(d.input) >= 2 && (d.input[0] == 0 || d.input[1] == 0) {
		t.Errorf("JSON parser does not support UTF-16 or UTF-32")
	}
	t.Work(len(d.input))
	d.next()
	v := d.value(1)
	d.next()
	d.expect("T_END", "the end")
	return t.Return(v)
}

func (d *jsonDecoder) expect(kind, description string) {
	if d.kind != kind {
		d.t.Errorf("Expected %s but found %s at character %d", description, d.kind, d.start+1)
	}
}

func (d *jsonDecoder) next() {
	rest := strings.TrimLeft(d.input[min(d.at, len(d.input)):], " \t\n\r")
	d.at = len(d.input) - len(rest)
	d.start, d.scalar = d.at, nil
	token := func(kind string, scalar vm.Value, size int) { d.kind, d.scalar, d.at = kind, scalar, d.at+size }
	switch c := byteAt(rest, 0); {
	case jsonPunctuation[c] != "":
		token(jsonPunctuation[c], nil, 1)
	case c == '"':
		d.text()
	case strings.HasPrefix(rest, "true"):
		token("T_BOOLEAN", true, len("true"))
	case strings.HasPrefix(rest, "false"):
		token("T_BOOLEAN", false, len("false"))
	case strings.HasPrefix(rest, "null"):
		token("T_NULL", vm.Null{}, len("null"))
	case c == '-' || isDigit(c) || d.decodeInvalid == 1 && isInvalidNumber(rest):
		if n, size := vm.ScanNumber(rest); size > 0 && (d.decodeInvalid == 1 || !isInvalidNumber(rest)) {
			token("T_NUMBER", n, size)
		} else {
			d.kind = "invalid number"
		}
	default:
		d.kind = "invalid token"
	}
}

// isInvalidNumber reports whether s starts with a number that C reads and JSON forbids.
func isInvalidNumber(s string) bool {
	start := strings.ToLower(s[:min(len(s), len("-inf"))])
	unsigned := strings.TrimPrefix(start, "-")
	return start[0] == '+' || strings.HasPrefix(unsigned, "inf") || strings.HasPrefix(unsigned, "nan") ||
		byteAt(unsigned, 0) == '0' && (byteAt(unsigned, 1) == 'x' || isDigit(byteAt(unsigned, 1)))
}

func (d *jsonDecoder) text() {
	var b *vm.Buffer
	for d.at++; ; {
		from := d.at
		for c := byteAt(d.input, d.at); c != '"' && c != '\\' && c != 0; c = byteAt(d.input, d.at) {
			d.at++
		}
		plain := d.input[from:d.at]
		switch c := byteAt(d.input, d.at); {
		case c == 0:
			d.kind, d.start = "unexpected end of string", d.at
			return
		case c == '"' && b == nil:
			d.kind, d.scalar, d.at = "T_STRING", d.t.Substring(plain), d.at+1
			return
		case c == '"':
			b.Add(plain)
			d.kind, d.scalar, d.at = "T_STRING", b.String(), d.at+1
			return
		case b == nil:
			b = d.t.NewBuffer()
		}
		text, size := unescape(d.input[d.at:])
		if size == 0 {
			d.kind, d.start = text, d.at
			return
		}
		b.Add(plain, text)
		d.at += size
	}
}

// unescape reads the escape that s starts with. If size is 0, text says what is wrong with it.
func unescape(s string) (text string, size int) {
	const unit = len(`\u0000`)
	if i := strings.IndexByte(jsonEscapeLetters, byteAt(s, 1)); i >= 0 {
		return jsonEscaped[i : i+1], 2
	} else if byteAt(s, 1) != 'u' {
		return "invalid escape code", 0
	}
	code := func(s string) rune {
		if len(s) >= unit && strings.HasPrefix(s, `\u`) {
			if n, err := strconv.ParseUint(s[2:unit], 16, 16); err == nil {
				return rune(n)
			}
		}
		return -1
	}
	if r := code(s); utf16.IsSurrogate(r) {
		r = utf16.DecodeRune(r, code(s[unit:]))
		if r != unicode.ReplacementChar {
			return string(r), 2 * unit
		}
	} else if r >= 0 {
		return string(r), unit
	}
	return "invalid unicode escape code", 0
}

func (d *jsonDecoder) value(depth int) vm.Value {
	if d.scalar != nil {
		return d.scalar
	}
	isArray := d.kind == "T_ARR_BEGIN"
	if !isArray {
		d.expect("T_OBJ_BEGIN", "value")
	}
	if depth > min(d.decodeDepth, vm.MaxResults) {
		d.t.Errorf("Found too many nested data structures (%d) at character %d", depth, d.at)
	}
	table, end, description := d.t.NewTable(0, 0), "T_OBJ_END", "comma or object end"
	if isArray {
		end, description = "T_ARR_END", "comma or array end"
	}
	if isArray && d.markArrays == 1 {
		table.Meta = d.t.Record(arrayMark, true)
		table.Meta.ReadOnly = true
	}
	d.next()
	for i, more := 1, d.kind != end; more; i++ {
		if isArray {
			d.t.SetAt(table, i, d.value(depth+1))
		} else {
			d.member(table, depth)
		}
		d.next()
		more = d.kind != end
		if more {
			d.expect("T_COMMA", description)
			d.next()
		}
	}
	return table
}

func (d *jsonDecoder) member(table *vm.Table, depth int) {
	d.expect("T_STRING", "object key string")
	key := d.scalar
	d.next()
	d.expect("T_COLON", "colon")
	d.next()
	d.t.Set(table, key, d.value(depth+1))
}
