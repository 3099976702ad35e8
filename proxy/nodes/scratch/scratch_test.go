package scratch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/bitspan/bitspan/slotmap"
)

func TestKeysAreNewAndInTheirSlot(t *testing.T) {
	for slot := range slotmap.Slots {
		if key := Key(slot); slotmap.Slot(key) != slot || !IsKey(key) || !IsKey([]byte(key)) || key == Key(slot) {
			t.Fatalf("Key(%d) = %q", slot, key)
		}
	}
	for _, name := range []string{"", "{", "{}", "{a}", "bitspan:tmp:1", "{user:1}bitspan:tmp:1", "{0}bitspan:tm", "{}bitspan:tmp:1"} {
		if IsKey(name) {
			t.Errorf("%q is a user's key", name)
		}
	}
}

func TestTurnsComeInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			turns Turns
			plans sync.WaitGroup
			order []int
		)
		first, _ := turns.Take(t.Context(), "a", "b", "a")
		for i, keys := range [][]string{{"a"}, {"b", "a"}, {"a", "b"}} {
			plans.Go(func() {
				done, _ := turns.Take(t.Context(), keys...)
				order = append(order, i)
				done()
			})
			synctest.Wait()
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := turns.Take(ctx, "0", "b"); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled wait gave %v", err)
		}
		first()
		plans.Wait()
		if !slices.Equal(order, []int{0, 1, 2}) || len(turns.lines) != 0 {
			t.Errorf("order %v, with %d lines left", order, len(turns.lines))
		}
	})
}
