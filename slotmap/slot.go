// Package slotmap maps keys to slots and slots to shards. Its maps are
// immutable, and it does no I/O.
package slotmap

import (
	"strconv"
	"sync"
)

// Slots is the number of hash slots in a Redis Cluster.
const Slots = 16384

// Slot returns the key's hash slot. When the key holds a "{", and the next "}"
// is not right after it, only the text between them counts.
func Slot[K ~string | ~[]byte](key K) int {
	return int(crc16(hashedPart(key)) % Slots)
}

// HasTag reports whether only a part of the key decides its slot.
func HasTag(key []byte) bool { return len(hashedPart(key)) < len(key) }

func hashedPart[K ~string | ~[]byte](key K) K {
	for open := 0; open < len(key); open++ {
		if key[open] != '{' {
			continue
		}
		for end := open + 1; end < len(key); end++ {
			if key[end] != '}' {
				continue
			}
			if end == open+1 {
				return key
			}
			return key[open+1 : end]
		}
		return key
	}
	return key
}

// crc16 is CRC-16/XMODEM, four bytes to a step.
func crc16[K ~string | ~[]byte](text K) uint16 {
	var crc uint16
	for ; len(text) >= 4; text = text[4:] {
		crc = crcTables[3][byte(crc>>8)^text[0]] ^ crcTables[2][byte(crc)^text[1]] ^
			crcTables[1][text[2]] ^ crcTables[0][text[3]]
	}
	for i := 0; i < len(text); i++ {
		crc = crc<<8 ^ crcTables[0][byte(crc>>8)^text[i]]
	}
	return crc
}

// crcTables[n][b] is the checksum of the byte b followed by n zero bytes.
var crcTables = func() (tables [4][256]uint16) {
	const polynomial = 0x1021
	for b := range 256 {
		crc := uint16(b) << 8
		for n := range tables {
			for range 8 {
				crc = crc<<1 ^ (crc>>15)*polynomial
			}
			tables[n][b] = crc
		}
	}
	return tables
}()

// Tag returns a short string of digits and lower-case letters that hashes to
// the slot, so that any key starting with "{" + Tag(slot) + "}" lives there.
func Tag(slot int) string { return tags()[slot] }

// ReservedMarker follows a Tag, in braces, in the names of the proxies' own keys and channels.
const ReservedMarker = "bitspan:tmp:"

// Reserved reports whether a name is of the proxies' own. Clients can neither see nor use such names.
func Reserved[K ~string | ~[]byte](name K) bool {
	if len(name) <= len(ReservedMarker) || name[0] != '{' {
		return false
	}
	for i := 1; i+len(ReservedMarker) < len(name); i++ {
		if name[i] == '}' {
			return string(name[i+1:i+1+len(ReservedMarker)]) == ReservedMarker && string(name[1:i]) == Tag(Slot(name))
		}
	}
	return false
}

var tags = sync.OnceValue(func() *[Slots]string {
	var table [Slots]string
	var buf [8]byte
	for n, missing := int64(0), Slots; missing > 0; n++ {
		tag := strconv.AppendInt(buf[:0], n, 36)
		if slot := Slot(tag); table[slot] == "" {
			table[slot] = string(tag)
			missing--
		}
	}
	return &table
})
