package query

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
)

// The limits of one query. They keep the planning short, since it runs on an event loop.
const (
	maxLength   = 8 << 10
	maxNesting  = 32
	maxOperands = 50_000
)

// parser reads the expressions of one query:
//
//	or      = xor {OR xor}
//	xor     = and {XOR and}
//	and     = operand {AND operand}
//	operand = NOT operand | $n | "(" or ")" | (ANY | ALL) "(" list ")" | (ATLEAST | EXACTLY) "(" number "," list ")"
//	list    = ($n..$m | or) {"," ($n..$m | or)}
type parser struct {
	// sources has the source of each key, by its position.
	sources []int
	// length and operands are sums over all the expressions.
	length, operands int

	text   string
	action int
	// token is in upper case, and empty at the end. It lies between start and end.
	token      string
	start, end int
	nesting    int
	// err is the first. After it every token is empty, so that all loops end.
	err error
}

// parse gives an expression whose inputs are sources. action is its number, for errors.
func (p *parser) parse(text []byte, action int) (bitmap.Expr, error) {
	p.length += len(text)
	if p.length > maxLength {
		return bitmap.Expr{}, resp.Error(fmt.Sprintf("ERR a query's expressions can have at most %d bytes in all; a range such as $1..$30 is short", maxLength))
	}
	p.text, p.action, p.end = string(text), action, 0
	p.advance()
	e := p.binary(0)
	if p.token != "" {
		p.expected("AND, XOR, OR or the end")
	}
	return e, p.err
}

func (p *parser) advance() {
	if p.err != nil {
		return
	}
	rest := strings.TrimLeft(p.text[p.end:], " \t\r\n")
	size := min(len(rest), 1)
	switch {
	case strings.HasPrefix(rest, ".."):
		size = 2
	case strings.HasPrefix(rest, "$"):
		size = len(rest) - len(strings.TrimLeft(rest[1:], "0123456789"))
	default:
		size = max(size, len(rest)-len(strings.TrimLeftFunc(rest, isAlphanumeric)))
	}
	p.start = len(p.text) - len(rest)
	p.token, p.end = strings.ToUpper(rest[:size]), p.start+size
}

func isAlphanumeric(r rune) bool { return r >= '0' && r <= '9' || r|0x20 >= 'a' && r|0x20 <= 'z' }

func (p *parser) fail(format string, args ...any) {
	if p.err != nil {
		return
	}
	const shown = 20
	place := "its end"
	if rest := p.text[p.start:]; rest != "" {
		place = strconv.QuoteToASCII(rest[:min(len(rest), shown)])
	}
	p.token = ""
	p.err = resp.Error(fmt.Sprintf("ERR bad expression in action %d, at character %d (%s): %s", p.action, p.start+1, place, fmt.Sprintf(format, args...)))
}

func (p *parser) expected(what string) { p.fail("expected %s", what) }

func (p *parser) accept(token string) bool {
	found := p.token == token
	if found {
		p.advance()
	}
	return found
}

func (p *parser) require(token, what string) {
	if !p.accept(token) {
		p.expected(what)
	}
}

// loosestFirst has the binary operators by precedence.
var loosestFirst = []bitmap.Op{bitmap.Or, bitmap.Xor, bitmap.And}

func (p *parser) binary(level int) bitmap.Expr {
	if level == len(loosestFirst) {
		return p.operand()
	}
	e, op := p.binary(level+1), loosestFirst[level]
	if p.token == string(op) {
		e = apply(op, e)
	}
	for p.accept(string(op)) {
		e.Operands = append(e.Operands, p.binary(level+1))
	}
	return e
}

func (p *parser) operand() (e bitmap.Expr) {
	if strings.HasPrefix(p.token, "$") {
		first := p.position()
		if keys := p.keys(first, first); len(keys) > 0 {
			e = keys[0]
		}
		if p.token == ".." {
			p.fail("a range can only be in the list of ANY, ALL, ATLEAST or EXACTLY")
		}
		return e
	}
	p.nesting++
	defer func() { p.nesting-- }()
	switch {
	case p.nesting > maxNesting:
		p.fail("it is nested more than %d deep", maxNesting)
	case p.accept("NOT"):
		return apply(bitmap.Not, p.operand())
	case p.accept("("):
		e = p.binary(0)
		p.require(")", "AND, XOR, OR or )")
	case p.accept("ANY"):
		return p.call(bitmap.Or)
	case p.accept("ALL"):
		return p.call(bitmap.And)
	case p.accept("ATLEAST"):
		return p.call(bitmap.AtLeast)
	case p.accept("EXACTLY"):
		return p.call(bitmap.Exactly)
	default:
		p.expected("a key's position such as $1, NOT, ANY, ALL, ATLEAST, EXACTLY or (")
	}
	return e
}

func (p *parser) call(op bitmap.Op) bitmap.Expr {
	e := bitmap.Expr{Op: op}
	p.require("(", "(")
	if op == bitmap.AtLeast || op == bitmap.Exactly {
		n, err := strconv.ParseInt(p.token, 10, 32)
		if err != nil {
			p.expected("a number")
		}
		e.N = int(n)
		p.advance()
		p.require(",", "a comma")
	}
	for more := true; more; more = p.accept(",") {
		e.Operands = append(e.Operands, p.item()...)
	}
	p.require(")", "a comma or )")
	return e
}

// item reads a range or an expression.
func (p *parser) item() []bitmap.Expr {
	if !strings.HasPrefix(p.token, "$") || !strings.HasPrefix(strings.TrimLeft(p.text[p.end:], " \t\r\n"), "..") {
		return []bitmap.Expr{p.binary(0)}
	}
	first := p.position()
	p.advance()
	start := p.start
	last := p.position()
	if last < first && p.err == nil {
		p.start = start
		p.fail("the range ends before it starts")
	}
	return p.keys(first, last)
}

// position reads $n.
func (p *parser) position() int {
	digits, isKey := strings.CutPrefix(p.token, "$")
	n, _ := strconv.Atoi(digits)
	if !isKey || n < 1 || n > len(p.sources) {
		p.fail("expected a key's position, from $1 to $%d", len(p.sources))
	}
	p.advance()
	return n
}

func (p *parser) keys(first, last int) (inputs []bitmap.Expr) {
	p.operands += last - first + 1
	if p.operands > maxOperands {
		p.fail("a query's expressions can name at most %d keys in all", maxOperands)
	}
	for n := first; n <= last && p.err == nil; n++ {
		inputs = append(inputs, bitmap.Expr{N: p.sources[n-1]})
	}
	return inputs
}
