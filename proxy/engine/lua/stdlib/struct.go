package stdlib

import (
	"math"
	"strings"

	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

func structLibrary(t *vm.Thread) *vm.Table {
	return fields{{"pack", packStruct}, {"unpack", unpackStruct}, {"size", structSize}}.table(t)
}

func putInteger(b *vm.Buffer, n uint64, size int, bigEndian bool) {
	for i := range size {
		if bigEndian {
			i = size - 1 - i
		}
		b.AddBytes(byte(n >> (8 * i)))
	}
}

func getInteger(bytes string, bigEndian bool) (n uint64) {
	for i := range len(bytes) {
		if !bigEndian {
			i = len(bytes) - 1 - i
		}
		n = n<<8 | uint64(bytes[i])
	}
	return n
}

func signExtend(n uint64, size int) int64 {
	unused := (64 - 8*size) & 63
	return int64(n) << unused >> unused
}

// layout walks a struct's format, with the sizes of a 64-bit, little-endian server.
type layout struct {
	t         *vm.Thread
	rest      string
	bigEndian bool
	alignment int
}

const integerOptions = "bBhHlLTiI"

var optionSizes = [256]int{'b': 1, 'B': 1, 'x': 1, 'h': 2, 'H': 2, 'f': 4, 'l': 8, 'L': 8, 'T': 8, 'd': 8}

func newLayout(t *vm.Thread) *layout {
	t.Scan(t.Arg(1))
	return &layout{t: t, rest: vm.CString(t.Text(1)), alignment: 1}
}

func (l *layout) number(fallback int) (n int) {
	if !isDigit(byteAt(l.rest, 0)) {
		return fallback
	}
	for ; isDigit(byteAt(l.rest, 0)); l.rest = l.rest[1:] {
		n = n*10 + int(l.rest[0]-'0')
		if n > math.MaxInt32 {
			l.t.Errorf("integral size overflow")
		}
	}
	return n
}

// next reads an option, and gives its size and the padding that it needs at an offset.
func (l *layout) next(offset int) (option byte, size, padding int) {
	const largestInteger = 32
	l.t.Work(1)
	option, l.rest = l.rest[0], l.rest[1:]
	size = optionSizes[option]
	switch option {
	case 'c':
		return option, l.number(1), 0
	case 'i', 'I':
		size = l.number(4)
		if size > largestInteger {
			l.t.Errorf("integral size %d is larger than limit of %d", size, largestInteger)
		}
	}
	if unit := min(size, l.alignment); unit > 0 {
		padding = (unit - offset&(unit-1)) & (unit - 1)
	}
	return option, size, padding
}

// control applies an option that stands for no data.
func (l *layout) control(option byte) {
	switch option {
	case ' ':
	case '<', '>':
		l.bigEndian = option == '>'
	case '!':
		l.alignment = l.number(8)
		if l.alignment == 0 || l.alignment&(l.alignment-1) != 0 {
			l.t.Errorf("alignment %d is not a power of 2", l.alignment)
		}
	default:
		l.t.CheckArg(false, 1, "invalid format option '"+string([]byte{option})+"'")
	}
}

func packStruct(t *vm.Thread) int {
	l, b, arg := newLayout(t), t.NewBuffer(), 1
	// take moves to the next argument. The first one that is missing counts as nil.
	take := func(kind string) int {
		arg++
		t.CheckArg(arg <= t.ArgCount(), arg, kind+" expected, got nil")
		return arg
	}
	for l.rest != "" {
		option, size, padding := l.next(len(b.Bytes()))
		putInteger(b, 0, padding, false)
		switch {
		case strings.IndexByte(integerOptions, option) >= 0:
			putInteger(b, vm.Uint64(t.Number(take("number"))), size, l.bigEndian)
		case option == 'x':
			b.AddBytes(0)
		case option == 'f':
			putInteger(b, uint64(math.Float32bits(float32(t.Number(take("number"))))), size, l.bigEndian)
		case option == 'd':
			putInteger(b, math.Float64bits(t.Number(take("number"))), size, l.bigEndian)
		case option == 's':
			b.Add(t.Text(take("string")), "\x00")
		case option == 'c':
			s := t.Text(take("string"))
			t.CheckArg(len(s) >= size, arg+1, "string too short")
			if size > 0 {
				s = s[:size]
			}
			b.Add(s)
		default:
			l.control(option)
		}
	}
	return t.Return(b.String())
}

func unpackStruct(t *vm.Thread) int {
	l, data, at, count := newLayout(t), t.Text(2), t.Long(3, 1)-1, 0
	t.CheckArg(at != -1, 3, "offset must be 1 or greater")
	take := func(size int) string {
		t.CheckArg(at >= 0 && size >= 0 && size <= len(data)-at, 2, "data string too short")
		at += size
		return data[at-size : at]
	}
	for l.rest != "" {
		option, size, padding := l.next(at)
		at += padding
		bytes := take(size)
		t.NeedRoom(2, "too many results")
		switch {
		case strings.IndexByte(integerOptions, option) >= 0 && option >= 'a':
			count += t.Return(float64(signExtend(getInteger(bytes, l.bigEndian), size)))
		case strings.IndexByte(integerOptions, option) >= 0:
			count += t.Return(float64(getInteger(bytes, l.bigEndian)))
		case option == 'x':
		case option == 'f':
			count += t.Return(float64(math.Float32frombits(uint32(getInteger(bytes, l.bigEndian)))))
		case option == 'd':
			count += t.Return(math.Float64frombits(getInteger(bytes, l.bigEndian)))
		case option == 'c' && size == 0:
			length, ok := t.ToNumber(t.Pop())
			if count == 0 || !ok {
				t.Errorf("format 'c0' needs a previous size")
			}
			t.Push(t.Substring(take(int(vm.Uint64(length)))))
		case option == 'c':
			count += t.Return(t.Substring(bytes))
		case option == 's':
			length := strings.IndexByte(data[at:], 0)
			if length < 0 {
				t.Errorf("unfinished string in data")
			}
			count += t.Return(t.Substring(take(length + 1)[:length]))
		default:
			l.control(option)
		}
	}
	return count + t.Return(float64(at+1))
}

func structSize(t *vm.Thread) int {
	total := 0
	for l := newLayout(t); l.rest != ""; {
		option, size, padding := l.next(total)
		t.CheckArg(option != 's', 1, "option 's' has no fixed size")
		t.CheckArg(option != 'c' || size > 0, 1, "option 'c0' has no fixed size")
		if !isLetter(option) && !isDigit(option) {
			l.control(option)
		}
		total += padding + size
	}
	return t.Return(float64(total))
}
