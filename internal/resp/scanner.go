package resp

import (
	"bytes"
	"math"
)

// maxLengthLine is the longest line that holds a length: a type byte, an int64 and CRLF.
const maxLengthLine = 23

// Scanner finds where each reply ends in a stream, in constant memory.
type Scanner struct {
	values int64 // values of this reply that have not begun
	skip   int64 // bytes left of a bulk string, with its CRLF
	inLine bool  // a simple string, number or the like has begun and its LF has not come
}

// Idle reports whether the scanner stands between two replies.
func (s *Scanner) Idle() bool { return *s == Scanner{} }

// Announced is the bytes that are yet to come of the string under way.
func (s *Scanner) Announced() int { return int(s.skip) }

// Scan accepts the first n bytes of in, and reports whether they finish a reply. If they do not, in[n:] is the start
// of a length line, to be passed again with what follows it.
func (s *Scanner) Scan(in []byte) (n int, done bool, err error) {
	if len(in) > 0 && s.Idle() {
		s.values = 1
	}
	for n < len(in) {
		switch {
		case s.skip > 0:
			step := min(s.skip, int64(len(in)-n))
			s.skip -= step
			n += int(step)
		case s.inLine:
			end := bytes.IndexByte(in[n:], '\n')
			if end < 0 {
				return len(in), false, nil
			}
			s.inLine = false
			n += end + 1
		default:
			size, err := s.begin(in[n:])
			if size == 0 {
				return n, false, err
			}
			n += size
		}
		if s.Idle() {
			return n, true, nil
		}
	}
	return n, false, nil
}

// begin accepts the start of a value, and returns the number of bytes taken.
func (s *Scanner) begin(in []byte) (int, error) {
	kind := Kind(in[0])
	if kind.isLine() {
		s.values--
		s.inLine = true
		return 1, nil
	}
	length, next, valid := lengthLine(in[:min(len(in), maxLengthLine)], 0)
	if next == 0 && len(in) < maxLengthLine {
		return 0, nil
	}
	if !valid || length < -1 || length > math.MaxInt64/8 || s.values > math.MaxInt64/2 {
		return 0, ProtocolError("invalid length in a reply")
	}
	s.values--
	switch kind {
	case Bulk, BulkError, Verbatim:
		if length >= 0 {
			s.skip = length + 2
		}
	case Array, Set, Push:
		s.values += max(length, 0)
	case Map:
		s.values += 2 * max(length, 0)
	case Attribute:
		s.values += 2*max(length, 0) + 1 // and the value that it describes
	default:
		return 0, ProtocolError("unknown type in a reply")
	}
	return next, nil
}
