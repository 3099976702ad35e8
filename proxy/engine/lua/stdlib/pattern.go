package stdlib

import (
	"strings"

	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

const (
	maxCaptures = 32
	// maxChoices bounds the places that a match may go back to, and so its stack.
	maxChoices = 5000

	noMatch = -1
	// A capture has one of these as its end while it is open, or if it is "()".
	stillOpen    = -1
	positionOnly = -2
)

// matcher matches a Lua pattern by backtracking. That can take exponential time, so it counts its work.
type matcher struct {
	t                *vm.Thread
	subject, pattern string
	captures         []capture
	depth            int
}

type capture struct{ start, end int }

func newMatcher(t *vm.Thread) *matcher {
	m := &matcher{t: t, subject: t.Text(1), pattern: t.Text(2)}
	t.Scan(m.pattern)
	m.pattern = vm.CString(m.pattern)
	return m
}

// anchor removes a leading ^, and reports whether there was one.
func (m *matcher) anchor() (anchored bool) {
	m.pattern, anchored = strings.CutPrefix(m.pattern, "^")
	return anchored
}

// matchAt returns the end of a match that starts at an offset.
func (m *matcher) matchAt(at int) int {
	m.captures, m.depth = m.captures[:0], 0
	return m.try(at, m.pattern)
}

func (m *matcher) try(at int, pattern string) int {
	m.depth++
	if m.depth > maxChoices {
		m.t.Errorf("pattern too complex")
	}
	end := m.match(at, pattern)
	m.depth--
	return end
}

// byteAt is 0 outside s, like the end of a C string.
func byteAt(s string, i int) byte {
	if i < 0 || i >= len(s) {
		return 0
	}
	return s[i]
}

func (m *matcher) match(at int, p string) int {
	for m.t.Work(1); p != "" && at != noMatch; m.t.Work(1) {
		switch {
		case strings.HasPrefix(p, "()"):
			return m.open(capture{at, positionOnly}, p[2:])
		case p[0] == '(':
			return m.open(capture{at, stillOpen}, p[1:])
		case p[0] == ')':
			return m.close(at, p[1:])
		case p == "$" && at == len(m.subject):
			return at
		case p == "$":
			return noMatch
		case strings.HasPrefix(p, "%b"):
			at = m.balanced(at, p[2:])
			p = p[4:]
		case strings.HasPrefix(p, "%f"):
			at, p = m.frontier(at, p[2:])
		case p[0] == '%' && isDigit(byteAt(p, 1)):
			at, p = m.repeated(at, int(p[1])-'1'), p[2:]
		default:
			var class string
			class, p = m.cutClass(p)
			switch quantifier := byteAt(p, 0); {
			case quantifier == '?':
				return m.longest(at, class, p[1:], 0, 1)
			case quantifier == '*':
				return m.longest(at, class, p[1:], 0, len(m.subject))
			case quantifier == '+':
				return m.longest(at, class, p[1:], 1, len(m.subject))
			case quantifier == '-':
				return m.shortest(at, class, p[1:])
			case !m.accepts(class, at):
				return noMatch
			}
			at++
		}
	}
	return at
}

func (m *matcher) longest(at int, class, rest string, least, most int) int {
	count := 0
	for count < most && m.accepts(class, at+count) {
		count++
	}
	for ; count >= least; count-- {
		if end := m.try(at+count, rest); end != noMatch {
			return end
		}
	}
	return noMatch
}

func (m *matcher) shortest(at int, class, rest string) int {
	for ; ; at++ {
		if end := m.try(at, rest); end != noMatch || !m.accepts(class, at) {
			return end
		}
	}
}

func (m *matcher) open(c capture, rest string) int {
	if len(m.captures) == maxCaptures {
		m.t.Errorf("too many captures")
	}
	m.captures = append(m.captures, c)
	end := m.try(c.start, rest)
	if end == noMatch {
		m.captures = m.captures[:len(m.captures)-1]
	}
	return end
}

func (m *matcher) close(at int, rest string) int {
	i := len(m.captures) - 1
	for i >= 0 && m.captures[i].end != stillOpen {
		i--
	}
	if i < 0 {
		m.t.Errorf("invalid pattern capture")
	}
	m.captures[i].end = at
	end := m.try(at, rest)
	if end == noMatch {
		m.captures[i].end = stillOpen
	}
	return end
}

func (m *matcher) balanced(at int, pair string) int {
	if len(pair) < 2 {
		m.t.Errorf("unbalanced pattern")
	}
	if byteAt(m.subject, at) != pair[0] {
		return noMatch
	}
	for at, depth := at+1, 1; at < len(m.subject); at++ {
		m.t.Work(1)
		switch m.subject[at] {
		case pair[1]:
			depth--
			if depth == 0 {
				return at + 1
			}
		case pair[0]:
			depth++
		}
	}
	return noMatch
}

func (m *matcher) frontier(at int, p string) (int, string) {
	if !strings.HasPrefix(p, "[") {
		m.t.Errorf("missing '[' after '%%f' in pattern")
	}
	set, rest := m.cutClass(p)
	if inSet(set, byteAt(m.subject, at-1)) || !inSet(set, byteAt(m.subject, at)) {
		return noMatch, rest
	}
	return at, rest
}

// repeated matches the text of an earlier capture.
func (m *matcher) repeated(at, i int) int {
	if i < 0 || i >= len(m.captures) || m.captures[i].end == stillOpen {
		m.t.Errorf("invalid capture index")
	}
	c := m.captures[i]
	if c.end == positionOnly {
		return noMatch
	}
	m.t.Work((c.end - c.start) / 8)
	if !strings.HasPrefix(m.subject[at:], m.subject[c.start:c.end]) {
		return noMatch
	}
	return at + c.end - c.start
}

// cutClass splits off what matches one byte: a byte, a class such as %d, or a set in brackets.
func (m *matcher) cutClass(p string) (class, rest string) {
	size := 1
	switch p[0] {
	case '%':
		size++
		if len(p) < size {
			m.t.Errorf("malformed pattern (ends with '%%')")
		}
	case '[':
		if byteAt(p, 1) == '^' {
			size++
		}
		for first := size; size == first || byteAt(p, size) != ']'; size++ {
			if size >= len(p) {
				m.t.Errorf("malformed pattern (missing ']')")
			} else if p[size] == '%' {
				size++
			}
		}
		size++
		m.t.Work(size)
	}
	return p[:size], p[size:]
}

func (m *matcher) accepts(class string, at int) bool {
	if at >= len(m.subject) {
		return false
	}
	m.t.Work(len(class))
	switch c := m.subject[at]; class[0] {
	case '.':
		return true
	case '%':
		return inClass(class[1], c)
	case '[':
		return inSet(class, c)
	default:
		return c == class[0]
	}
}

func inSet(set string, c byte) bool {
	members, negated := strings.CutPrefix(set[1:len(set)-1], "^")
	for found := false; members != ""; {
		switch {
		case members[0] == '%' && len(members) > 1:
			found, members = inClass(members[1], c), members[2:]
		case len(members) > 2 && members[1] == '-':
			found, members = members[0] <= c && c <= members[2], members[3:]
		default:
			found, members = members[0] == c, members[1:]
		}
		if found {
			return !negated
		}
	}
	return negated
}

func isDigit(c byte) bool  { return c-'0' < 10 }
func isLetter(c byte) bool { return c|0x20-'a' < 26 }

func inClass(class, c byte) (in bool) {
	switch class | 0x20 {
	case 'a':
		in = isLetter(c)
	case 'c':
		in = c < ' ' || c == 0x7f
	case 'd':
		in = isDigit(c)
	case 'l':
		in = c-'a' < 26
	case 'p':
		in = c > ' ' && c < 0x7f && !isLetter(c) && !isDigit(c)
	case 's':
		in = strings.IndexByte(vm.Spaces, c) >= 0
	case 'u':
		in = c-'A' < 26
	case 'w':
		in = isLetter(c) || isDigit(c)
	case 'x':
		in = isDigit(c) || c|0x20-'a' < 6
	case 'z':
		in = c == 0
	default:
		return class == c
	}
	return in == (class >= 'a')
}

// capture returns the ith capture: a part of the subject, or a position. A pattern with none captures the whole match.
func (m *matcher) capture(i, start, end int) vm.Value {
	c := capture{start, end}
	if i < len(m.captures) {
		c = m.captures[i]
	} else if i > 0 {
		m.t.Errorf("invalid capture index")
	}
	switch c.end {
	case stillOpen:
		m.t.Errorf("unfinished capture")
	case positionOnly:
		return float64(c.start + 1)
	}
	return m.subject[c.start:c.end]
}

// pushCaptures pushes copies of the captures, and at least so many.
func (m *matcher) pushCaptures(start, end, least int) int {
	count := max(len(m.captures), least)
	for i := range count {
		v := m.capture(i, start, end)
		if part, ok := v.(string); ok {
			v = m.t.Substring(part)
		}
		m.t.Push(v)
	}
	return count
}

// search is string.find if positions is set, and else string.match.
func search(t *vm.Thread, positions bool) int {
	m := newMatcher(t)
	at := min(max(fromStart(t.Long(3, 1), m.subject)-1, 0), len(m.subject))
	if positions && (vm.IsTrue(t.Arg(4)) || !strings.ContainsAny(m.pattern, "^$*+?.([%-")) {
		text := t.Text(2)
		found := strings.Index(m.subject[at:], text)
		if found < 0 {
			t.Scan(m.subject[at:])
			return t.Return(nil)
		}
		t.Work(found / 8)
		return t.Return(float64(at+found+1), float64(at+found+len(text)))
	}
	for anchored := m.anchor(); ; at++ {
		switch end := m.matchAt(at); {
		case end != noMatch && positions:
			return t.Return(float64(at+1), float64(end)) + m.pushCaptures(at, end, 0)
		case end != noMatch:
			return m.pushCaptures(at, end, 1)
		case anchored || at == len(m.subject):
			return t.Return(nil)
		}
	}
}

func gmatch(t *vm.Thread) int {
	m, from := newMatcher(t), 0
	texts := t.NewTable(2, 0)
	t.SetAt(texts, 1, t.Arg(1))
	t.SetAt(texts, 2, t.Arg(2))
	return t.Return(t.NewFunction(func(t *vm.Thread) int {
		m := &matcher{t: t, subject: m.subject, pattern: m.pattern}
		for at := from; at <= len(m.subject); at++ {
			if end := m.matchAt(at); end != noMatch {
				from = max(end, at+1)
				return m.pushCaptures(at, end, 1)
			}
		}
		return 0
	}, texts))
}

func gsub(t *vm.Thread) int {
	m, b := newMatcher(t), t.NewBuffer()
	most, anchored := t.Int(4, len(m.subject)+1), m.anchor()
	kind := vm.TypeName(t.Arg(3))
	t.CheckArg(kind == "string" || kind == "number" || kind == "function" || kind == "table", 3, "string/function/table expected")
	count, copied := 0, 0
	for at := 0; count < most && at <= len(m.subject); {
		end := m.matchAt(at)
		if end != noMatch {
			b.Add(m.subject[copied:at])
			m.replace(b, at, end)
			count, copied = count+1, end
		}
		at = max(end, at+1)
		if anchored {
			break
		}
	}
	b.Add(m.subject[copied:])
	return t.Return(b.String(), float64(count))
}

func (m *matcher) replace(b *vm.Buffer, start, end int) {
	t := m.t
	var result vm.Value
	switch with := t.Arg(3).(type) {
	case *vm.Function:
		result = t.CallWith(with, func() { m.pushCaptures(start, end, 1) })
	case *vm.Table:
		key := m.capture(0, start, end)
		if part, ok := key.(string); ok && with.Meta != nil {
			key = t.Substring(part) // a metamethod could keep it
		}
		result = t.Index(with, key)
	default:
		m.expand(b, t.Text(3), start, end)
		return
	}
	if !vm.IsTrue(result) {
		result = m.subject[start:end]
	}
	text, ok := vm.ToString(result)
	if !ok {
		t.Errorf("invalid replacement value (a %s)", vm.TypeName(result))
	}
	b.Add(text)
}

func (m *matcher) expand(b *vm.Buffer, template string, start, end int) {
	for {
		literal, rest, found := strings.Cut(template, "%")
		b.Add(literal)
		switch c := byteAt(rest, 0); {
		case !found:
			return
		case c == '0':
			b.Add(m.subject[start:end])
		case isDigit(c):
			text, _ := vm.ToString(m.capture(int(c-'1'), start, end))
			b.Add(text)
		default:
			b.AddBytes(c)
		}
		template = rest[min(len(rest), 1):]
	}
}
