package gather

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/txn"
)

// Redis's format of a HyperLogLog: a header, and then its registers, of six bits each or as runs.
const (
	headerSize    = 16
	registerCount = 1 << 14
	denseSize     = headerSize + registerCount*6/8
	// highestRank is the most that a register can count: the bits of a hash that do not choose it, and one.
	highestRank = 51

	errNoHyperLogLog = resp.Error("WRONGTYPE Key is not a valid HyperLogLog string value.")
	errCorrupted     = resp.Error("INVALIDOBJ Corrupted HLL object detected")

	// roundSketches bounds the HyperLogLogs that are in memory at once.
	roundSketches = 256
)

// registers is a union of HyperLogLogs.
type registers [registerCount]byte

func planPfcount(call *client.Call) txn.Plan {
	return reading(call.Args[1:], func(a *txn.Attempt) ([]byte, error) {
		all := new(registers)
		for keys := range slices.Chunk(call.Args[1:], roundSketches) {
			held := a.Memory.Held()
			values, err := readEach(a, "GET", keys)
			if err != nil {
				return nil, err
			}
			if err := compute(a, len(values)*denseSize, func() error { return all.mergeReplies(values) }); err != nil {
				return nil, err
			}
			a.Memory.ShrinkTo(held)
		}
		return resp.AppendInt(nil, all.estimate()), nil
	})
}

func (r *registers) mergeReplies(values []resp.Value) error {
	for _, value := range values {
		const dense, sparse = 0, 1
		switch sketch := value.Bytes(); {
		case value.IsNull():
		case value.Err() != nil:
			return value.Err()
		case len(sketch) < headerSize || !bytes.HasPrefix(sketch, []byte("HYLL")):
			return errNoHyperLogLog
		case sketch[4] == dense && len(sketch) == denseSize:
			r.mergeDense(sketch[headerSize:])
		case sketch[4] != sparse:
			return errNoHyperLogLog
		case !r.mergeSparse(sketch[headerSize:]):
			return errCorrupted
		}
	}
	return nil
}

// mergeDense takes eight registers at a time, each in a byte of one word.
func (r *registers) mergeDense(packed []byte) {
	const tops = 0x8080808080808080
	for at := 0; len(packed) >= 6; at, packed = at+8, packed[6:] {
		theirs := uint64(binary.LittleEndian.Uint32(packed)) | uint64(binary.LittleEndian.Uint16(packed[4:]))<<32
		theirs = theirs&0xffffff | theirs>>24<<32
		theirs = theirs&0x00000fff00000fff | theirs<<4&0x0fff00000fff0000
		theirs = theirs&0x003f003f003f003f | theirs<<2&0x3f003f003f003f00
		ours := binary.LittleEndian.Uint64(r[at:])
		oursIsGreater := ((ours | tops) - theirs) & tops >> 7 * 0xff
		binary.LittleEndian.PutUint64(r[at:], ours&oursIsGreater|theirs&^oursIsGreater)
	}
}

// mergeSparse reports whether the runs cover just the registers.
func (r *registers) mergeSparse(runs []byte) bool {
	at := 0
	for i := 0; i < len(runs) && at <= registerCount; i++ {
		switch run := runs[i]; {
		case run&0x80 != 0: // 1, a rank and a length
			for range run&3 + 1 {
				if at < registerCount {
					r[at] = max(r[at], run>>2&31+1)
				}
				at++
			}
		case run&0x40 == 0: // 00 and a number of zeros
			at += int(run) + 1
		default: // 01 and a number of zeros, which goes on in the next byte
			at += int(run&0x3f)<<8 + 1
			i++
			if i < len(runs) {
				at += int(runs[i])
			}
		}
	}
	return at == registerCount
}

// estimate is algorithm 6 of Otmar Ertl, "New cardinality estimation algorithms for HyperLogLog sketches", which Redis
// uses too. The conversions keep operations from being fused, which would round otherwise.
func (r *registers) estimate() int64 {
	// Each byte of a word has its own counters, so that an increment need not wait for the last.
	var lanes [8][64]uint16
	for at := 0; at < registerCount; at += 8 {
		if word := binary.LittleEndian.Uint64(r[at:]); word != 0 {
			lanes[0][word&63]++
			lanes[1][word>>8&63]++
			lanes[2][word>>16&63]++
			lanes[3][word>>24&63]++
			lanes[4][word>>32&63]++
			lanes[5][word>>40&63]++
			lanes[6][word>>48&63]++
			lanes[7][word>>56&63]++
		}
	}
	const m = float64(registerCount)
	counts := [64]float64{0: m}
	for rank := 1; rank < len(counts); rank++ {
		for lane := range lanes {
			counts[rank] += float64(lanes[lane][rank])
		}
		counts[0] -= counts[rank]
	}
	z := float64(m * tau(1-counts[highestRank]/m))
	for rank := highestRank - 1; rank > 0; rank-- {
		z = float64((z + counts[rank]) / 2)
	}
	z += float64(m * sigma(counts[0]/m))
	return int64(math.Round(m * m / (2 * math.Ln2) / z))
}

func sigma(x float64) float64 {
	if x == 1 {
		return math.Inf(1)
	}
	sum := x
	for weight, before := 1.0, -1.0; sum != before; weight *= 2 {
		x *= x
		before, sum = sum, sum+float64(x*weight)
	}
	return sum
}

func tau(x float64) float64 {
	if x == 0 || x == 1 {
		return 0
	}
	sum := 1 - x
	for weight, before := 0.5, -1.0; sum != before; weight /= 2 {
		x = math.Sqrt(x)
		before, sum = sum, sum-float64((1-x)*(1-x)*weight)
	}
	return sum / 3
}
