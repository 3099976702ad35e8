package lua_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/resp"
)

// grammar makes text from rules. A <name> in a choice is replaced by one of that rule's choices. Past some depth it
// takes the first, which must lead to an end.
type grammar map[string][]string

func (g grammar) expand(random *rand.Rand, text string, depth int) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "<")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		name, rest, _ := strings.Cut(after, ">")
		choices := g[name]
		if choices == nil {
			out.WriteString("<")
			text = after
			continue
		}
		choice := choices[random.IntN(len(choices))]
		if depth <= 0 && strings.Contains(choice, "<") {
			choice = choices[0]
		}
		out.WriteString(g.expand(random, choice, depth-1))
		text = rest
	}
}

// rounds cuts a number of cases down under the race detector, which makes them five times as slow.
func rounds(n int) int {
	if harness.Race {
		return n / 5
	}
	return n
}

func split(choices string) []string { return strings.Split(choices, " | ") }

var programs = grammar{
	"number": split("1 | 2 | 3 | 5 | 7 | 10 | 0.1 | 2.5 | 255 | 1e15 | 1e100 | 123456789012 | 0xff | 4294967296"),
	"text":   split(`'a' | 'abc' | '' | '10' | ' 0x1F ' | '1e2' | 'a,b c' | '\0\255' | ARGV[2] | KEYS[1]`),
	"name":   split("id | name | ts | data | opts | delay | priority | a | b | x | attempts | parentKey"),
	"var":    split("a | b | c"),
	"key":    split("1 | 2 | 3 | 4 | 5 | 6 | 8 | 9 | 17 | 100 | 0 | -1 | 1.5 | 50000000 | true | '<name>' | '<name>' | #t+1 | #t+1 | #t"),
	"n": split("<number> | <var> | <var> | (<n> + <n>) | (<n> - <n>) | <n> * <n> | <n> / <number> | (<n> % <number>) | - <var> | #t | #<text> | " +
		"math.floor(<n>) | math.max(<n>, <n>) | bit.bxor(<n>, <n>) | f(<n>) | (<c> and <n> or <n>) | ('10' + <n>) | select('#', <list>)"),
	"s": split("<text> | (<s> .. <s>) | (<s> .. <number> ) | tostring(<number> / 3) | (<s>):upper() | (<s>):sub(<key>) | type(<any>) | " +
		"(<s>):rep(2) | cjson.encode(<table>) | cmsgpack.pack(<any>) | string.format('%5.2f%s', <number>, <s>)"),
	"c":     split("true | false | (<n> < <n>) | (<s> <= <s>) | (<any> == <any>) | not <c> | (<c> or <c>) | (t[<key>] ~= nil)"),
	"any":   split("<n> | <n> | <s> | <s> | <c> | nil | <table> | t[<key>]"),
	"list":  split("<any> | <any>, <list> | <any>, <list> | unpack({<list>}) | g(<list>)"),
	"table": split("{} | {<list>} | {<fields>} | {<fields>, <list>}"),
	"fields": split("<name> = <number> | <name> = <any>, <fields> | <name> = <any>, <fields> | [<key>] = <any>, <fields> | " +
		"<number>, <fields>"),
	"block": split("<do> | <do> <block> | <do>\n<block> | <do> <do> <block>"),
	"do": split("t[<key>] = <number> | t[<key>] = <any> | t[<key>] = <any> | t[<key>] = nil | t.<name> = <any> | <var> = <n> | a, b = b, a | " +
		"<var>, t[<key>] = <n>, <any> | local <var> = <n> | table.insert(t, <any>) | table.remove(t) | table.insert(t, 1, <n>) | " +
		"note(<list>) | note(<list>) | note(#t, t) | if <c> then <block> else <block> end | for i = 1, 3 do local a = i <block> end | " +
		"for _, b in ipairs{1, 2} do <block> if <c> then break end end | repeat local c = <n> <block> until c | " +
		"note(pcall(function() <block> return <any> + <any>, <any> .. <any> end)) | " +
		"do local h = function(a, ...) <block> return ... end note(h(<n>, <list>)) end | " +
		"note(redis.pcall('<command>', KEYS[<index>], <argument>)) | note(redis.pcall('hset', KEYS[3], <argument>, <argument>))"),
	"command":  split("set | append | incrby | rpush | getset | lpop | hget"),
	"index":    split("1 | 2"),
	"argument": split("<number> | <s> | <number> / 8 | - <number>"),
}

const programFrame = `local a, b, c, t, notes = 1, 2, 3, {}, {}
local function note(...) notes[#notes+1] = show(...) end
local function f(x) c = c + 1 return x end
local function g(...) return ... end
<block> <block>
return {notes, show(a, b, c, #t, t)}`

func TestGeneratedProgramsMatchRedis(t *testing.T) {
	r, random, finished := newRig(t, harness.Redis88), rand.New(rand.NewPCG(1, 1)), 0
	count := rounds(1500)
	for i := 0; i < count && !t.Failed(); i++ {
		script := show + programs.expand(random, programFrame, 7)
		if !r.same(resp.RESP2, script, argv...).IsError() {
			finished++
		}
		if i%25 == 0 {
			r.sameData(script)
		}
	}
	if finished < count/2 && !t.Failed() {
		t.Errorf("only %d of %d programs ran to their end", finished, count)
	}
}

var inputs = grammar{
	"subject": split("a | a<subject> | b<subject> | ab<subject> | 1<subject> |  <subject> | (<subject>)<subject> | A.<subject> | \x00<subject>"),
	"pattern": split("<item> | <item><pattern> | <item><pattern> | (<pattern>)<pattern> | (<pattern>) | ^<pattern> | <pattern>$"),
	"item":    split("a | <class> | <class>* | <class>+ | <class>- | <class>? | <class>* | () | %1 | %b() | %f[%w] | <broken>"),
	"class":   split("a | b | . | %a | %d | %s | %W | %p | %u | %l | %c | %x | %z | %. | [ab] | [^a] | [a-c1] | [%d%s] | []] | [a-]"),
	"broken":  split("b | a | ( | ) | [a | % | %f | %b | %2 | ] | -"),
	"with":    split("x |  | %0 | %1 | %2%1 | %% | %x | <with><with>"),

	"format":    split("%<flags><width><precision><letter>"),
	"flags":     split(" |  | - | + | 0 | # | +0 | - "),
	"width":     split(" |  | 3 | 12"),
	"precision": split(" |  | .0 | .3 | .14 | .20"),
	"letter":    split("d | i | u | o | x | X | e | E | f | g | G | s | q | c"),
	"numeral": split("0 | 1 | -1 | 65 | 0.5 | -2.5 | 1e15 | 123456.789 | 1e-5 | 0.0001 | 1e100 | 9007199254740993 | 1e19 | -1e19 | inf | " +
		"100000 | 1e6 | 2147483648 | 255 | -129 | 65536"),
	"spelling": split("1 | <spelling><spelling> | <spelling><spelling> | 0 | 9 | . | e | - | + | 0x | f | p |   | inf | nan | _"),

	"json": split(`1 | <numeral> | "<chars>" | true | null | [] | {} | [<json>,<json>] | [<json>] | {"<chars>":<json>} | ` +
		`{"id":<json>,"name":<json>,"<chars>":<json>} |  <json> | <junk>`),
	"chars": split(`a | k<chars> | \n<chars> | \u00e9<chars> | \ud83d\ude00 | /<chars> | é | \/ | \u0000 | \x | \ud83d | \u12`),
	"junk":  split(`, | [ | } | <json>: | [<json>,] | tru | " | - | 0x1f | +1 | 01 | {1:2} | [1 2] | NaN | 1.e3`),

	"layout": split("<option> | <option><layout> | <option><layout>"),
	"option": split("b | B | h | H | l | L | T | i | I | i3 | I2 | I6 | f | d | x | s | c2 | c0 | > | < | ! | !4 |   | !3 | z | i33"),
}

func TestGeneratedInputsMatchRedis(t *testing.T) {
	r, random := newRig(t, harness.Redis88), rand.New(rand.NewPCG(2, 2))
	// Each script gets many rows of arguments at once, as a, b and c.
	for _, c := range []struct{ calls, a, b, c string }{
		{"try(a.find, a, b), try(a.match, a, b, 2), try(a.gsub, a, b, c), " +
			"try(function() local t = {} for x, y in a:gmatch(b) do t[#t+1] = {x, y} end return t end)", "<subject>", "<pattern>", "<with>"},
		{"try(a.format, a, tonumber(b))", "<format>", "<numeral>", ""},
		{"tonumber(a), tonumber(a, 16), tostring(b / c):gsub('-nan', 'nan')", "<spelling>", "<numeral>", "<numeral>"},
		{"try(cjson.decode, a), try(function() local v = cjson.decode(a) return cjson.encode(v), cmsgpack.pack(v), cmsgpack.unpack(cmsgpack.pack(v)) end)", "<json>", "", ""},
		{"try(struct.size, a), try(function() local s = struct.pack(a, b, c, b, c, b) return s, struct.unpack(a, s) end)", "<layout>", "<numeral>", "<numeral>"},
		{"try(cmsgpack.unpack, a), try(cmsgpack.unpack_one, a, 1)", "bytes", "", ""},
		{"try(function() local t = {} for i = 1, #a do t[i] = {a:byte(i) % 4, i} end table.sort(t, function(x, y) return x[1] < y[1] end) return t end)", "bytes", "", ""},
		{"bit.tobit(a), bit.rol(a, b), bit.arshift(a, b), bit.tohex(a, b % 20 == b % 20 and b % 20 - 10 or 1), a % 7", "<numeral>", "<numeral>", ""},
	} {
		script := show + `local function try(...) return show(pcall(...)) end local out = {}
			for i = 1, #ARGV, 3 do local a, b, c = unpack(ARGV, i, i + 2) out[#out+1] = show(a, b, c, ` + c.calls + `) end return out`
		var args []string
		for range rounds(1500) {
			for _, rule := range []string{c.a, c.b, c.c} {
				args = append(args, inputs.expand(random, rule, 6))
			}
			if c.a == "bytes" {
				args[len(args)-3] = randomBytes(random)
			}
		}
		r.sameRows(c.calls, script, args)
	}
}

func randomBytes(random *rand.Rand) string {
	bytes := make([]byte, random.IntN(24))
	for i := range bytes {
		bytes[i] = byte([]int{random.IntN(4), 0x80 + random.IntN(0x60), 0xc0 + random.IntN(0x20)}[random.IntN(3)])
	}
	return string(bytes)
}

func (r *rig) sameRows(what, script string, args []string) {
	r.t.Helper()
	want, got := r.oracle[resp.RESP2].Must("EVAL", script, 0, args).Elems(), r.eval(script, newCall(resp.RESP2, args))
	if len(got.Elems()) != len(want) || len(want) == 0 {
		r.t.Fatalf("%s: %v", what, got)
	}
	wrong := 0
	for i, row := range got.Elems() {
		if row != want[i] && wrong < 4 {
			wrong++
			r.compare(what, row, want[i])
		}
	}
}

// Redis's way to find the shortest digits now and then misses them, so only the value must be equal then.
func TestNumbersReachCommandsAsOnRedis(t *testing.T) {
	r, random := newRig(t, harness.Redis88), rand.New(rand.NewPCG(3, 3))
	const script = `local out = {} for i, n in ipairs(ARGV) do out[i] = redis.call('echo', n + 0) end return out`
	var args []string
	for range 2000 {
		args = append(args, fmt.Sprintf("%de%d", random.Int64N(1<<random.IntN(56))*int64(1-2*random.IntN(2)), random.IntN(50)-25))
	}
	got, want := r.eval(script, newCall(resp.RESP2, args)).Texts(), r.oracle[resp.RESP2].Must("EVAL", script, 0, args).Texts()
	different := 0
	for i := range args {
		a, _ := strconv.ParseFloat(got[i], 64)
		b, _ := strconv.ParseFloat(want[i], 64)
		if got[i] == want[i] {
			continue
		}
		if different++; a != b || len(want[i]) < 16 {
			t.Errorf("%s is sent as %s, and by Redis as %s", args[i], got[i], want[i])
		}
	}
	t.Logf("%d of %d are spelled otherwise", different, len(args))
}

// Where several arguments are wrong, the order of the checks is the C compiler's choice, so only failing is compared.
func TestOddArgumentsMatchRedis(t *testing.T) {
	r := newRig(t, harness.Redis88)
	const script = show + `local f, out = _G[ARGV[1]], {}
		if ARGV[2] then f = f[ARGV[2]] end
		local function value(i) return (select(i, nil, false, 0, -1, 2.5, 3, 2 ^ 40, '', '2', 'b%', {}, {3, 1, 2}, function() end)) end
		local function try(label, ok, ...)
			out[#out+1] = label .. (ok and show(...):gsub('0x%x+', ''):gsub('%d%.%d+', function(n) return ('%.12g'):format(n) end) or 'fails')
		end
		for i = 1, 13 do
			try(i .. ':', pcall(f, value(i)))
			for j = 1, 13 do
				try(i .. ',' .. j .. ':', pcall(f, value(i), value(j)))
				local k = (i * 5 + j) % 13 + 1
				try(i .. ',' .. j .. ',' .. k .. ':', pcall(f, value(i), value(j), value(k)))
			end
		end
		return out`
	for _, name := range strings.Fields(`assert next rawget rawset select setmetatable tonumber tostring unpack ipairs
		string.byte string.char string.find string.format string.gsub string.match string.rep string.sub string.upper
		table.concat table.foreach table.foreachi table.insert table.maxn table.remove table.sort
		math.fmod math.ldexp math.log math.max math.modf math.pow bit.band bit.lshift bit.tohex cjson.decode cjson.encode
		cmsgpack.pack cmsgpack.unpack_limit cmsgpack.unpack_one struct.pack struct.unpack coroutine.resume redis.sha1hex`) {
		r.sameRows(name, script, strings.Split(name, "."))
	}
}
