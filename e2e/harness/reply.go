package harness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
)

// Reply is one reply, exactly as it was on the wire, so == compares type and value.
type Reply string

// Common replies.
const (
	OK     Reply = "+OK\r\n"
	Pong   Reply = "+PONG\r\n"
	Queued Reply = "+QUEUED\r\n"
)

// Int makes an integer reply.
func Int[N ~int | ~int64](n N) Reply { return Reply(fmt.Sprintf(":%d\r\n", n)) }

// Bulk makes a bulk string reply.
func Bulk(text string) Reply { return Reply(fmt.Sprintf("$%d\r\n%s\r\n", len(text), text)) }

// Array makes an array reply.
func Array(elems ...Reply) Reply { return aggregate(fmt.Sprintf("*%d\r\n", len(elems)), elems) }

func aggregate(header string, elems []Reply) Reply {
	var b strings.Builder
	b.WriteString(header)
	for _, elem := range elems {
		b.WriteString(string(elem))
	}
	return Reply(b.String())
}

// Kind is the reply's type.
func (r Reply) Kind() resp.Kind { return resp.Value(r[:min(len(r), 1)]).Kind() }

// IsNull reports whether the reply is a null of either protocol version.
func (r Reply) IsNull() bool { return len(r) <= len("$-1\r\n") && resp.Value(r).IsNull() }

// IsError reports whether the reply is an error.
func (r Reply) IsError() bool { return r.Kind() == resp.SimpleError || r.Kind() == resp.BulkError }

// HasError reports whether the reply is an error whose text starts with prefix.
func (r Reply) HasError(prefix string) bool {
	return r.IsError() && strings.HasPrefix(r.Text(), prefix)
}

// Text is the text of a string, a number or an error.
func (r Reply) Text() string { return resp.Value(r).Text() }

// Int is the integer that the reply is or spells, or else 0.
func (r Reply) Int() int64 { return resp.Value(r).Int() }

// Elems lists an aggregate's elements; for a map, keys and values in turn.
func (r Reply) Elems() []Reply {
	var elems []Reply
	for _, elem := range resp.Value(r).Elems() {
		elems = append(elems, Reply(elem))
	}
	return elems
}

// Texts lists the Text of each element.
func (r Reply) Texts() []string {
	var texts []string
	for _, elem := range resp.Value(r).Elems() {
		texts = append(texts, elem.Text())
	}
	return texts
}

// Sorted orders the elements of an array or a set, or the entries of a map, for
// comparing replies whose order Redis leaves open.
func (r Reply) Sorted() Reply {
	elems := r.Elems()
	if len(elems) == 0 {
		return r
	}
	if r.Kind() == resp.Map {
		var entries []Reply
		for pair := range slices.Chunk(elems, 2) {
			entries = append(entries, pair[0]+pair[1])
		}
		elems = entries
	}
	slices.Sort(elems)
	return aggregate(string(r[:strings.IndexByte(string(r), '\n')+1]), elems)
}

// String shows the reply in a message, cut short if it is long.
func (r Reply) String() string {
	const most = 400
	if len(r) > most {
		return fmt.Sprintf("%q... (%d bytes)", string(r[:most]), len(r))
	}
	return fmt.Sprintf("%q", string(r))
}
