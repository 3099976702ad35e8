package ids

import (
	"fmt"
	"testing"
)

// Users' dictionaries have these names and bytes, so the values here must never change.
func TestTheStoredFormat(t *testing.T) {
	l := newLayout([]byte("users"))
	for _, c := range []struct{ member, stored, key string }{
		{"123e4567-e89b-12d3-a456-426614174000", "\xff\x12\x3e\x45\x67\xe8\x9b\x12\xd3\xa4\x56\x42\x66\x14\x17\x40\x00", "9 {hcx}bitspan:ids:b2:users"},
		{"123E4567-E89B-12D3-A456-426614174000", "123E4567-E89B-12D3-A456-426614174000", "4 {een}bitspan:ids:b13:users"},
		{"123e4567-e89b-12d3-a456+426614174000", "123e4567-e89b-12d3-a456+426614174000", "13 {dfm}bitspan:ids:b1:users"},
		{"18446744073709551615", "18446744073709551615", "7 {94o}bitspan:ids:b2:users"},
		{"", "", "25 {7bv}bitspan:ids:b12:users"},
		{"\xfe", "\xfe\xfe", "21 {n89}bitspan:ids:b7:users"},
		{"\xff0123456789abcdef", "\xfe\xff0123456789abcdef", "5 {197}bitspan:ids:b0:users"},
	} {
		stored := encode([]byte(c.member))
		partition, bucket := place(stored)
		key := fmt.Sprintf("%d %s", partition, l.key(partition, bucketKey, bucket))
		if string(stored) != c.stored || key != c.key || string(decode(stored)) != c.member {
			t.Errorf("%q is stored as %q in %q, and comes back as %q", c.member, stored, key, decode(stored))
		}
	}
}
