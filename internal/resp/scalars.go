package resp

import "bytes"

// Scalars reads the strings, numbers and nulls of a whole Value in order, however they are nested. Unlike Elems it
// allocates nothing, and gives the same for a list of pairs in either protocol version.
type Scalars []byte

// Next is the text of the next scalar. That of a null is nil, and that of an empty string is not. ok is false at the end.
func (s *Scalars) Next() (text []byte, ok bool) {
	for in := *s; len(in) > 0; {
		kind := Kind(in[0])
		if kind.isLine() {
			end := bytes.IndexByte(in, '\r')
			*s = in[end+2:]
			if kind == Null {
				return nil, true
			}
			return in[1:end:end], true
		}
		size, start, _ := lengthLine(in, 0)
		in = in[start:]
		switch {
		case size < 0:
			*s = in
			return nil, true
		case kind == Bulk || kind == BulkError || kind == Verbatim:
			*s = in[size+2:]
			return in[:size:size], true
		}
	}
	*s = nil
	return nil, false
}
