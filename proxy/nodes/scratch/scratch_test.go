package scratch

import (
	"testing"

	"github.com/bitspan/bitspan/slotmap"
)

func TestKeysAreNewAndInTheirSlot(t *testing.T) {
	for slot := range slotmap.Slots {
		if key := Key(slot); slotmap.Slot(key) != slot || !slotmap.Reserved(key) || !slotmap.Reserved([]byte(key)) || key == Key(slot) {
			t.Fatalf("Key(%d) = %q", slot, key)
		}
	}
	for _, name := range []string{"", "{", "{}", "{a}", "bitspan:tmp:1", "{user:1}bitspan:tmp:1", "{0}bitspan:tm", "{}bitspan:tmp:1"} {
		if slotmap.Reserved(name) {
			t.Errorf("%q is a user's key", name)
		}
	}
}
