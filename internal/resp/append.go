package resp

import (
	"errors"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"
)

// Proto is a protocol version. redcon encodes what the two have in common, and Proto's methods the rest.
type Proto uint8

// The protocol versions.
const (
	RESP2 Proto = 2
	RESP3 Proto = 3
)

// AppendHeader appends a type byte and a length.
func AppendHeader(b []byte, kind Kind, length int) []byte {
	return append(strconv.AppendInt(append(b, byte(kind)), int64(length), 10), '\r', '\n')
}

// AppendNull appends the reply for a missing string.
func (p Proto) AppendNull(b []byte) []byte {
	if p == RESP3 {
		return append(b, "_\r\n"...)
	}
	return redcon.AppendNull(b)
}

// AppendNullArray appends the reply for a timeout or an aborted transaction.
func (p Proto) AppendNullArray(b []byte) []byte {
	if p == RESP3 {
		return p.AppendNull(b)
	}
	return AppendHeader(b, Array, -1)
}

// AppendMap appends the header of a map.
func (p Proto) AppendMap(b []byte, pairs int) []byte {
	if p == RESP3 {
		return AppendHeader(b, Map, pairs)
	}
	return AppendHeader(b, Array, 2*pairs)
}

// AppendSet appends the header of a set.
func (p Proto) AppendSet(b []byte, count int) []byte { return AppendHeader(b, p.orArray(Set), count) }

// AppendPush appends the header of a message that no command asked for.
func (p Proto) AppendPush(b []byte, count int) []byte { return AppendHeader(b, p.orArray(Push), count) }

func (p Proto) orArray(kind Kind) Kind {
	if p == RESP3 {
		return kind
	}
	return Array
}

// AppendVerbatim appends text that is meant for people, as INFO's is.
func (p Proto) AppendVerbatim(b []byte, text string) []byte {
	if p != RESP3 {
		return redcon.AppendBulkString(b, text)
	}
	b = append(AppendHeader(b, Verbatim, len("txt:")+len(text)), "txt:"...)
	return append(append(b, text...), '\r', '\n')
}

// AppendError appends err as an error reply: an [Error] in its chain as it is, and any other under the code ERR.
func AppendError(b []byte, err error) []byte {
	if reply, ok := errors.AsType[Error](err); ok {
		return redcon.AppendError(b, string(reply))
	}
	return redcon.AppendError(b, "ERR "+err.Error())
}

// AppendCommand appends a request.
func AppendCommand(b []byte, args [][]byte) []byte {
	b = redcon.AppendArray(b, len(args))
	for _, arg := range args {
		b = redcon.AppendBulk(b, arg)
	}
	return b
}

// Command makes the arguments of a request from strings, byte slices and integers. A slice of either kind of string
// is spread, and byte slices are not copied.
func Command(words ...any) [][]byte {
	args := make([][]byte, 0, len(words))
	for _, word := range words {
		switch w := word.(type) {
		case string:
			args = append(args, []byte(w))
		case []byte:
			args = append(args, w)
		case int:
			args = append(args, strconv.AppendInt(nil, int64(w), 10))
		case int64:
			args = append(args, strconv.AppendInt(nil, w, 10))
		case uint64:
			args = append(args, strconv.AppendUint(nil, w, 10))
		case [][]byte:
			args = append(args, w...)
		case []string:
			for _, s := range w {
				args = append(args, []byte(s))
			}
		default:
			panic("resp: a command's word must be a string, bytes or an integer")
		}
	}
	return args
}

// Args is a command: its name, and then its arguments.
type Args = [][]byte

// OK is the reply +OK. Nobody may change it.
var OK = AppendString(nil, "OK")[:5:5]

// AppendString appends a simple string.
func AppendString(b []byte, text string) []byte { return redcon.AppendString(b, text) }

// AppendInt appends an integer.
func AppendInt(b []byte, n int64) []byte { return redcon.AppendInt(b, n) }

// AppendBulk appends a bulk string.
func AppendBulk(b, text []byte) []byte { return redcon.AppendBulk(b, text) }

// AppendBulkString is AppendBulk for a string.
func AppendBulkString(b []byte, text string) []byte { return redcon.AppendBulkString(b, text) }

// AppendArray appends the header of an array.
func AppendArray(b []byte, count int) []byte { return redcon.AppendArray(b, count) }

// AppendElems appends an array of values that are encoded already.
func AppendElems[V ~[]byte](b []byte, elems []V) []byte {
	size := maxLengthLine
	for _, elem := range elems {
		size += len(elem)
	}
	b = AppendArray(slices.Grow(b, size), len(elems))
	for _, elem := range elems {
		b = append(b, elem...)
	}
	return b
}

// CommandSize is enough room for AppendCommand.
func CommandSize(args Args) int {
	const framing = len("$4294967296\r\n\r\n")
	size := framing
	for _, arg := range args {
		size += framing + len(arg)
	}
	return size
}

// CommandsSize is the sum of CommandSize.
func CommandsSize(commands []Args) (size int) {
	for _, args := range commands {
		size += CommandSize(args)
	}
	return size
}
