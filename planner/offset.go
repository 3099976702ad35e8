package planner

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/bitspan/bitspan/internal/resp"
)

// CheckBitOffset refuses a SETBIT or BITFIELD that would write a bit beyond
// limit. It leaves malformed commands to Redis, and allocates only to refuse.
func (c *Command) CheckBitOffset(args resp.Args, limit uint64) (refusal string) {
	if c.syntax == syntaxSetbit {
		if offset, ok := decimal(args[2]); ok && offset > limit {
			return offsetRefusal(args[2], offset, limit)
		}
	}
	if c.syntax != syntaxBitfield {
		return ""
	}
	for rest := args[2:]; len(rest) >= 4; {
		switch {
		case resp.Is(rest[0], "overflow"):
			rest = rest[2:]
		case resp.Is(rest[0], "get"):
			rest = rest[3:]
		case resp.Is(rest[0], "set"), resp.Is(rest[0], "incrby"):
			if last, ok := lastBit(rest[1], rest[2]); ok && last > limit {
				return offsetRefusal(rest[2], last, limit)
			}
			rest = rest[4:]
		default:
			return ""
		}
	}
	return ""
}

// lastBit returns the offset of the last bit of a field such as "u8" at "#3".
func lastBit(encoding, offset []byte) (last uint64, ok bool) {
	if len(encoding) == 0 || len(offset) == 0 {
		return 0, false
	}
	width, ok := decimal(encoding[1:])
	if !ok || width < 1 || width > 64 {
		return 0, false
	}
	unit := uint64(1)
	if offset[0] == '#' {
		unit, offset = width, offset[1:]
	}
	index, ok := decimal(offset)
	return multiplyAdd(index, unit, width-1), ok
}

// decimal reads digits. A number too large for 64 bits reads as the largest.
func decimal(text []byte) (n uint64, ok bool) {
	for _, b := range text {
		if b-'0' > 9 {
			return 0, false
		}
		n = multiplyAdd(n, 10, uint64(b-'0'))
	}
	return n, len(text) > 0
}

func multiplyAdd(a, b, c uint64) uint64 {
	high, low := bits.Mul64(a, b)
	sum, carry := bits.Add64(low, c, 0)
	if high != 0 || carry != 0 {
		return math.MaxUint64
	}
	return sum
}

func offsetRefusal(offset []byte, last, limit uint64) string {
	return fmt.Sprintf("ERR bit offset %s is out of range: limits.maxBitOffset is %d, and this write needs a value of %s. "+
		"The usual cause is a hashed or 64-bit ID used as an offset; map IDs to dense integers",
		excerpt(offset, excerptLimit), limit, Size(int64(last/8)+1))
}
