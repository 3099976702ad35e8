package resp

import (
	"bytes"
	"strings"
)

// Kind is the byte that a value starts with.
type Kind byte

// The kinds of RESP2, then those that RESP3 adds.
const (
	Simple      Kind = '+'
	SimpleError Kind = '-'
	Integer     Kind = ':'
	Bulk        Kind = '$'
	Array       Kind = '*'
	Null        Kind = '_'
	Boolean     Kind = '#'
	Double      Kind = ','
	BigNumber   Kind = '('
	BulkError   Kind = '!'
	Verbatim    Kind = '='
	Map         Kind = '%'
	Set         Kind = '~'
	Push        Kind = '>'
	Attribute   Kind = '|'
)

func (k Kind) isLine() bool {
	switch k {
	case Simple, SimpleError, Integer, Null, Boolean, Double, BigNumber:
		return true
	default:
		return false
	}
}

// Error is an error reply, without its leading dash. It reaches a client as it is.
type Error string

func (e Error) Error() string { return string(e) }

// Code is the error's first word, such as NOPERM.
func (e Error) Code() string {
	code, _, _ := strings.Cut(string(e), " ")
	return code
}

// Value is one whole reply, still encoded, so that it can be passed on as it is. Its methods decode on demand, and
// give a zero result for a value of another kind.
type Value []byte

// Kind is the value's type.
func (v Value) Kind() Kind {
	if len(v) == 0 {
		return 0
	}
	return Kind(v[0])
}

// IsNull reports whether v is a null of either protocol version.
func (v Value) IsNull() bool {
	return v.Kind() == Null || string(v) == "$-1\r\n" || string(v) == "*-1\r\n"
}

// Err is v as an [Error], or nil if it is no error.
func (v Value) Err() error {
	if kind := v.Kind(); kind != SimpleError && kind != BulkError {
		return nil
	}
	return Error(v.Bytes())
}

// Code is the first word of an error, and empty for any other value.
func (v Value) Code() string {
	if v.Err() == nil {
		return ""
	}
	return Error(v.Bytes()).Code()
}

// Bytes is the text of a string, a number or an error.
func (v Value) Bytes() []byte {
	const formatPrefix = len("txt:")
	switch kind := v.Kind(); {
	case v.IsNull():
		return nil
	case kind.isLine():
		return bytes.TrimSuffix(v[1:], []byte("\r\n"))
	case kind == Bulk || kind == BulkError || kind == Verbatim:
		size, start, _ := lengthLine(v, 0)
		text := v[start : start+int(max(size, 0))]
		if kind == Verbatim {
			return text[min(formatPrefix, len(text)):]
		}
		return text
	default:
		return nil
	}
}

// Text is Bytes as a string.
func (v Value) Text() string { return string(v.Bytes()) }

// Int is the integer that v is, or that its text spells.
func (v Value) Int() int64 {
	if n, ok := ParseInt(v.Bytes()); ok {
		return n
	}
	return 0
}

// Body is the number of elements of an array, set, push or map, and their bytes. A map's keys and values both count.
func (v Value) Body() (count int, body []byte) {
	kind := v.Kind()
	if kind != Array && kind != Set && kind != Push && kind != Map {
		return 0, nil
	}
	length, start, _ := lengthLine(v, 0)
	if kind == Map {
		length *= 2
	}
	return int(max(length, 0)), v[start:]
}

// Elems is the elements that Body counts. They share v's bytes.
func (v Value) Elems() []Value {
	count, body := v.Body()
	elems := make([]Value, count)
	for i := range elems {
		var s Scanner
		size, _, _ := s.Scan(body)
		elems[i], body = Value(body[:size:size]), body[size:]
	}
	return elems
}

// Field is the value that a map has under a name, or nil. RESP2 flattens a map into an array.
func (v Value) Field(name string) Value {
	for elems := v.Elems(); len(elems) >= 2; elems = elems[2:] {
		if string(elems[0].Bytes()) == name {
			return elems[1]
		}
	}
	return nil
}

// Strings is the Bytes of each element.
func (v Value) Strings() [][]byte {
	count, body := v.Body()
	texts := make([][]byte, count)
	for i := range texts {
		var s Scanner
		size, _, _ := s.Scan(body)
		texts[i], body = Value(body[:size:size]).Bytes(), body[size:]
	}
	return texts
}

// FirstError is the first of the replies that is an error, or nil.
func FirstError(replies ...[]Value) Value {
	for _, part := range replies {
		for _, reply := range part {
			if reply.Err() != nil {
				return reply
			}
		}
	}
	return nil
}

// OwnReply gives err if it is itself an error reply, and otherwise the empty one. The proxy's own failures may wrap a
// reply, and are none.
func OwnReply(err error) Error {
	reply, _ := err.(Error) //nolint:errorlint // as above
	return reply
}
