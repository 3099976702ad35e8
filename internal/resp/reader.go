package resp

import (
	"bufio"
	"errors"
	"io"
	"slices"
)

// Reader reads replies from a blocking stream.
type Reader struct {
	in *bufio.Reader
}

// NewReader makes a Reader.
func NewReader(r io.Reader) *Reader { return &Reader{bufio.NewReaderSize(r, 16<<10)} }

// Buffered is the number of bytes that can be read without waiting.
func (r *Reader) Buffered() int { return r.in.Buffered() }

// Read reads raw bytes, for the contents that follow a Header.
func (r *Reader) Read(p []byte) (int, error) { return r.in.Read(p) }

// Peek waits for the next value and gives its kind.
func (r *Reader) Peek() (Kind, error) {
	first, err := r.in.Peek(1)
	if err != nil {
		return 0, err
	}
	return Kind(first[0]), nil
}

// Value reads one whole value. If grow is not nil it is told of each increase of the memory held, before that is
// allocated, and may refuse it.
func (r *Reader) Value(grow func(bytes int) error) (Value, error) {
	var (
		scanner Scanner
		value   []byte
	)
	for want := 1; ; {
		if _, err := r.in.Peek(want); err != nil {
			return nil, err
		}
		ready, _ := r.in.Peek(r.in.Buffered())
		n, done, err := scanner.Scan(ready)
		if err != nil {
			return nil, err
		}
		if need := len(value) + n + int(min(scanner.skip, maxReserve)); need > cap(value) {
			if scanner.values > 0 || scanner.inLine {
				need += need / 2
			}
			if grow != nil {
				if err := grow(need - cap(value)); err != nil {
					return nil, err
				}
			}
			value = slices.Grow(value, need-len(value))
		}
		value = append(value, ready[:n]...)
		_, _ = r.in.Discard(n) // buffered, so it cannot fail
		if done {
			return value, nil
		}
		want = len(ready) - n + 1
	}
}

// maxReserve is how far a string's announced length is trusted: Redis's default limit, and CRLF.
const maxReserve = 512<<20 + 2

// Header reads only the length line of a bulk string or an aggregate, so that the caller can stream its contents. The
// length of a null is -1. Check the kind with Peek first.
func (r *Reader) Header() (length int64, err error) {
	line, err := r.in.ReadSlice('\n')
	if err != nil {
		return 0, err
	}
	if Kind(line[0]) == Null {
		return -1, nil
	}
	length, _, valid := lengthLine(line, 0)
	if !valid || length < -1 {
		return 0, errors.New("the reply does not start with a length")
	}
	return length, nil
}

// EndBulk reads the CRLF after a streamed bulk string.
func (r *Reader) EndBulk() error {
	_, err := r.in.Discard(2)
	return err
}
