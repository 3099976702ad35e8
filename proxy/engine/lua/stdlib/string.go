package stdlib

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

func stringLibrary(t *vm.Thread) *vm.Table {
	return fields{
		{"byte", toBytes}, {"char", fromBytes},
		{"dump", func(t *vm.Thread) int {
			t.Function(1)
			t.Errorf("unable to dump given function")
			return 0
		}},
		{"find", func(t *vm.Thread) int { return search(t, true) }},
		{"format", format}, {"gfind", gmatch}, {"gmatch", gmatch}, {"gsub", gsub},
		{"len", func(t *vm.Thread) int { return t.Return(float64(len(t.Text(1)))) }},
		{"lower", rewrite(changeCase('A', 'a'))},
		{"match", func(t *vm.Thread) int { return search(t, false) }},
		{"rep", repeat}, {"reverse", rewrite(slices.Reverse)}, {"sub", sub}, {"upper", rewrite(changeCase('a', 'A'))},
	}.table(t)
}

// fromStart turns a position that may count from the end into one that counts from 1.
func fromStart(position int, s string) int {
	if position < 0 {
		position += len(s) + 1
	}
	return max(position, 0)
}

func slice(s string, first, last int) string {
	first, last = max(fromStart(first, s), 1), min(fromStart(last, s), len(s))
	if first > last {
		return ""
	}
	return s[first-1 : last]
}

func sub(t *vm.Thread) int { return t.Return(t.Substring(slice(t.Text(1), t.Long(2), t.Long(3, -1)))) }

func toBytes(t *vm.Thread) int {
	s := t.Text(1)
	first := fromStart(t.Long(2, 1), s)
	s = slice(s, first, t.Long(3, first))
	t.NeedRoom(len(s), "string slice too long")
	t.Work(len(s))
	for i := range len(s) {
		t.Push(float64(s[i]))
	}
	return len(s)
}

func fromBytes(t *vm.Thread) int {
	b := t.NewBuffer()
	for i := 1; i <= t.ArgCount(); i++ {
		c := t.Int(i)
		t.CheckArg(c >= 0 && c <= math.MaxUint8, i, "invalid value")
		b.AddBytes(byte(c))
	}
	return t.Return(b.String())
}

func rewrite(change func([]byte)) vm.Native {
	return func(t *vm.Thread) int {
		b := t.NewBuffer()
		b.Add(t.Text(1))
		change(b.Bytes())
		return t.Return(b.String())
	}
}

func changeCase(from, to byte) func([]byte) {
	return func(text []byte) {
		for i, c := range text {
			if c-from < 26 {
				text[i] = c - from + to
			}
		}
	}
}

func repeat(t *vm.Thread) int {
	s, count := t.Text(1), max(t.Int(2), 0)
	t.AllocString(len(s) * count)
	return t.Return(strings.Repeat(s, count))
}

// directive is what lies between a % and its letter.
type directive struct {
	flags string
	// precision is -1 if there is none.
	width, precision int
}

func format(t *vm.Thread) int {
	rest, b := t.Text(1), t.NewBuffer()
	for arg := 1; ; {
		literal, after, found := strings.Cut(rest, "%")
		b.Add(literal)
		if !found {
			return t.Return(b.String())
		}
		rest, found = strings.CutPrefix(after, "%")
		if found {
			b.Add("%")
			continue
		}
		arg++
		t.CheckArg(arg <= t.ArgCount(), arg, "no value")
		var d directive
		d, rest = readDirective(t, rest)
		letter := rest[:min(len(rest), 1)]
		d.write(t, b, vm.CString(letter), arg)
		rest = rest[len(letter):]
	}
}

func readDirective(t *vm.Thread, s string) (d directive, rest string) {
	const flags = "-+ #0"
	rest = strings.TrimLeft(s, flags)
	d = directive{flags: s[:len(s)-len(rest)], precision: -1}
	if len(d.flags) > len(flags) {
		t.Errorf("invalid format (repeated flags)")
	}
	number := func() (n int) {
		for digits := 0; rest != "" && isDigit(rest[0]); digits++ {
			if digits == 2 {
				t.Errorf("invalid format (width or precision too long)")
			}
			n, rest = n*10+int(rest[0]-'0'), rest[1:]
		}
		return n
	}
	d.width = number()
	if strings.HasPrefix(rest, ".") {
		rest = rest[1:]
		d.precision = number()
	}
	return d, rest
}

func (d directive) has(flag string) bool { return strings.Contains(d.flags, flag) }

var quoting = strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\n", "\\\n", "\r", `\r`, "\x00", `\000`)

func (d directive) write(t *vm.Thread, b *vm.Buffer, letter string, arg int) {
	t.Work(10)
	switch letter {
	case "c":
		b.Add(vm.CString(d.pad("", string([]byte{byte(vm.Int64(t.Number(arg)))}), false)))
	case "d", "i":
		n := vm.Int64(t.Number(arg))
		b.Add(d.pad(d.sign(n < 0), d.digits(strings.TrimPrefix(fmt.Sprint(n), "-")), d.precision < 0))
	case "o", "u", "x", "X":
		n, prefix := vm.Uint64(t.Number(arg)), ""
		digits := d.digits(fmt.Sprintf("%"+strings.Replace(letter, "u", "d", 1), n))
		if d.has("#") && letter == "o" && !strings.HasPrefix(digits, "0") {
			prefix = "0"
		} else if d.has("#") && n != 0 && strings.EqualFold(letter, "x") {
			prefix = "0" + letter
		}
		b.Add(d.pad(prefix, digits, d.precision < 0))
	case "e", "E", "f", "g", "G":
		b.Add(d.float(t.Number(arg), letter))
	case "q":
		s := t.Text(arg)
		t.AllocString(4 * len(s))
		b.Add(`"`, quoting.Replace(s), `"`)
	case "s":
		const tooLongToPad = 100
		s := t.Text(arg)
		if d.precision >= 0 {
			s = s[:min(len(s), d.precision)]
		}
		if len(s) < tooLongToPad {
			s = d.pad("", vm.CString(s), false)
		}
		b.Add(s)
	default:
		t.Errorf("invalid option '%%%s' to 'format'", letter)
	}
}

func (d directive) float(n float64, letter string) string {
	sign, size := d.sign(math.Signbit(n)), math.Abs(n)
	if math.IsInf(n, 0) || math.IsNaN(n) {
		word := vm.FormatNumber(size, 1)
		if letter < "a" {
			word = strings.ToUpper(word)
		}
		return d.pad(sign, word, false)
	}
	if d.precision < 0 {
		d.precision = 6
	} else if strings.EqualFold(letter, "g") {
		d.precision = max(d.precision, 1)
	}
	if d.has("#") {
		return d.pad(sign, fmt.Sprintf("%#.*"+letter, d.precision, size), true)
	}
	return d.pad(sign, fmt.Sprintf("%.*"+letter, d.precision, size), true)
}

func (d directive) sign(negative bool) string {
	switch {
	case negative:
		return "-"
	case d.has("+"):
		return "+"
	case d.has(" "):
		return " "
	}
	return ""
}

// digits gives an integer as many digits as the precision asks for.
func (d directive) digits(digits string) string {
	if d.precision == 0 && digits == "0" {
		return ""
	}
	return strings.Repeat("0", max(d.precision-len(digits), 0)) + digits
}

func (d directive) pad(prefix, body string, zerosAllowed bool) string {
	missing := max(d.width-len(prefix)-len(body), 0)
	switch {
	case d.has("-"):
		return prefix + body + strings.Repeat(" ", missing)
	case d.has("0") && zerosAllowed:
		return prefix + strings.Repeat("0", missing) + body
	}
	return strings.Repeat(" ", missing) + prefix + body
}
