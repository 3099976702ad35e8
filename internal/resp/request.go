// Package resp frames requests and replies of the Redis protocol, RESP2 and RESP3, without copying them.
// It knows no command.
package resp

import (
	"bytes"
	"fmt"
	"math"
	"slices"
)

const (
	// MaxLine bounds an inline command and a length line, as in Redis.
	MaxLine = 64 << 10
	// MaxArgs bounds the arguments of a request, each of which costs memory beyond its bytes.
	MaxArgs = 1 << 22

	// What Redis lets a client send before it has logged in.
	guestArgs = 10
	guestBulk = 16 << 10
)

// ProtocolError is input that cannot be framed. The connection is of no use after it.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// Limits bound one request.
type Limits struct {
	Bulk    int64 // bytes of one argument
	Request int64 // bytes of the whole request
	Args    int64 // arguments that there is memory for, if not 0
	Guest   bool  // the client has not logged in
}

// Request is one command. It points into the bytes it was framed from.
type Request struct {
	// Args is empty for a blank line or an empty array, which get no reply.
	Args [][]byte
	// Wire is the request in a form that every node accepts.
	Wire []byte
}

// Framer cuts a client's bytes into requests. However a request is fragmented, it is read at most twice.
type Framer struct {
	args [][]byte

	// Of the unfinished request:
	checked int // bytes accepted so far
	left    int // arguments after those bytes
	need    int // its least possible size
}

// Need is the least size of the request that the last call to Next found unfinished.
func (f *Framer) Need() int { return f.need }

// Release drops the framer's references to the last request's bytes.
func (f *Framer) Release() {
	const keep = 64
	if cap(f.args) > keep {
		f.args = nil
	}
	clear(f.args[:cap(f.args)])
}

// Next frames the request at the start of in, and returns its size. A size of 0 means that it is unfinished: call
// again with the same request, of which any part may be given. The request is valid until the next call.
func (f *Framer) Next(in []byte, limits Limits) (Request, int, error) {
	if len(in) == 0 || len(in) < max(f.need, f.checked) {
		return Request{}, 0, nil
	}
	f.need = 0
	if in[0] != '*' {
		return f.inline(in)
	}
	if f.left > 0 {
		if _, _, err := f.bulks(in, limits, false); f.left > 0 || err != nil {
			return Request{}, 0, err
		}
	}

	count, next, valid := lengthLine(in, 0)
	switch {
	case next == 0 && len(in) > MaxLine:
		return Request{}, 0, ProtocolError("too big mbulk count string")
	case next == 0:
		return Request{}, 0, nil
	case !valid || count > math.MaxInt32:
		return Request{}, 0, ProtocolError("invalid multibulk length")
	case limits.Guest && count > guestArgs:
		return Request{}, 0, ProtocolError("unauthenticated multibulk length")
	case count > MaxArgs:
		return Request{}, 0, ProtocolError(fmt.Sprintf("a command may have at most %d arguments", MaxArgs))
	case limits.Args > 0 && count > limits.Args:
		return Request{}, 0, ProtocolError(fmt.Sprintf("a command may have at most %d arguments under this --memory", limits.Args))
	case count <= 0:
		return Request{}, next, nil
	}

	const leastArg = len("$0\r\n\r\n")
	f.args, f.checked, f.left = slices.Grow(f.args[:0], min(int(count), len(in)/leastArg)), next, int(count)
	end, exact, err := f.bulks(in, limits, true)
	if f.left > 0 || err != nil {
		return Request{}, 0, err
	}
	f.checked = 0
	if exact && in[next-1] == '\n' {
		return Request{f.args, in[:end]}, end, nil
	}
	return Request{f.args, AppendCommand(nil, f.args)}, end, nil
}

// bulks accepts arguments until none is left or the input ends. Redis skips a line's end without looking at it and
// Valkey closes the connection on a wrong one, so exact reports whether all were CRLF.
func (f *Framer) bulks(in []byte, limits Limits, collect bool) (end int, exact bool, err error) {
	at, exact := f.checked, true
	for ; f.left > 0; f.left-- {
		size, start, valid := lengthLine(in, at)
		switch {
		case start == 0 && len(in)-at > MaxLine:
			return 0, false, ProtocolError("too big bulk count string")
		case start == 0:
			f.checked = at
			return 0, false, nil
		case in[at] != '$':
			return 0, false, ProtocolError("expected '$', got '" + string(in[at:at+1]) + "'")
		case !valid || size < 0 || size > limits.Bulk:
			return 0, false, ProtocolError("invalid bulk length")
		case limits.Guest && size > guestBulk:
			return 0, false, ProtocolError("unauthenticated bulk length")
		case size > limits.Request-int64(start)-2:
			return 0, false, ProtocolError(fmt.Sprintf("a command may have at most %d bytes", limits.Request))
		}
		stop := start + int(size)
		if stop+2 > len(in) {
			f.checked, f.need = at, stop+2
			return 0, false, nil
		}
		if collect {
			f.args = append(f.args, in[start:stop:stop])
			exact = exact && in[start-1] == '\n' && in[stop] == '\r' && in[stop+1] == '\n'
		}
		at = stop + 2
	}
	return at, exact, nil
}

// lengthLine reads the number after the type byte at in[at]. next is where the following line starts, or 0 if this
// one is unfinished.
func lengthLine(in []byte, at int) (n int64, next int, valid bool) {
	if line := in[at:]; len(line) >= 5 && line[0] != '\r' {
		first, second := line[1]-'0', line[2]-'0'
		if first <= 9 && line[2] == '\r' {
			return int64(first), at + 4, true
		}
		if first-1 <= 8 && second <= 9 && line[3] == '\r' {
			return int64(first*10 + second), at + 5, true
		}
	}
	cr := bytes.IndexByte(in[at:], '\r')
	if cr < 0 || at+cr+2 > len(in) {
		return 0, 0, false
	}
	if cr > 0 {
		n, valid = ParseInt(in[at+1 : at+cr])
	}
	return n, at + cr + 2, valid
}

// ParseInt reads an integer as strictly as Redis does: no plus sign, no space, no leading zero.
func ParseInt(text []byte) (int64, bool) {
	digits, negative := bytes.CutPrefix(text, []byte("-"))
	if len(digits) == 0 || len(digits) > 19 || digits[0] == '0' && len(text) > 1 {
		return 0, false
	}
	var n uint64
	for _, c := range digits {
		if c-'0' > 9 {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if negative {
		return -int64(n), n <= -math.MinInt64
	}
	return int64(n), n <= math.MaxInt64
}

// Is reports whether arg is the lower-case word, in any ASCII case.
func Is(arg []byte, word string) bool {
	if len(arg) != len(word) {
		return false
	}
	for i, b := range arg {
		if b-'A' <= 'Z'-'A' {
			b += 'a' - 'A'
		}
		if b != word[i] {
			return false
		}
	}
	return true
}
