package bitmap

import "math/bits"

// AppendOffsets appends the offsets of set bits, from the offset from on, until
// dst holds most. The part starts at the bitmap's byte at. As in Redis, offset
// 0 is the highest bit of the first byte.
func AppendOffsets(dst []int64, part []byte, at int, from int64, most int) []int64 {
	for i := int(max(from/8-int64(at), 0)); i < len(part) && len(dst) < most; i++ {
		for i+8 < len(part) && load(part[i:]) == 0 {
			i += 8
		}
		for b := part[i]; b != 0 && len(dst) < most; {
			bit := bits.LeadingZeros8(b)
			b &^= 0x80 >> bit
			if offset := int64(at+i)*8 + int64(bit); offset >= from {
				dst = append(dst, offset)
			}
		}
	}
	return dst
}
