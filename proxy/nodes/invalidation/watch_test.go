package invalidation

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

type heard []string

func (h *heard) Changed(keys []string) { *h = append(*h, keys...) }
func (h *heard) Lost()                 { *h = append(*h, "all") }

func newHub() *Hub {
	return New(nodes.New(discovery.New(discovery.Config{}), link.Config{}), memory.New(64<<20))
}

func keyNames(line string) []resp.Value {
	return resp.Value(resp.AppendCommand(nil, resp.Command(strings.Fields(line)))).Elems()
}

// tracked stands in for a node that tracks a key on a link, so that arming it takes no I/O.
func tracked(h *Hub, push *link.Push, w *Watch, key string) {
	if h.entries[key] == nil {
		h.entries[key] = &entry{key: key, watchers: map[*Watch]struct{}{}, push: push}
	}
	w.Arm(resp.Command(key), func(error) {})
}

func TestAWatchHearsOfEachKeyOnceAndOfItsOwnLinksLoss(t *testing.T) {
	var one, other heard
	h, first, second := newHub(), new(link.Push), new(link.Push)
	w, v := h.Watch(&one), h.Watch(&other)
	tracked(h, first, w, "a")
	tracked(h, first, v, "a")
	tracked(h, first, w, "b")
	tracked(h, second, v, "c")
	h.changed(keyNames("a unwatched a"))
	h.lost(first)
	v.Close()
	h.changed(keyNames("b c"))
	if got := fmt.Sprint(one, other); got != "[a all] [a]" || h.bytes != 0 || len(h.entries) != 0 {
		t.Errorf("they heard %s, and %d bytes are left", got, h.bytes)
	}
}

func TestAKeyThatIsGivenUpForRoomIsReportedAsChanged(t *testing.T) {
	var plain, pinned heard
	h, push := newHub(), new(link.Push)
	w, padding := h.Watch(&plain), strings.Repeat("x", 100<<10)
	tracked(h, push, h.PinnedWatch(&pinned), "pinned")
	const keys = 200
	for i := range keys {
		tracked(h, push, w, fmt.Sprint(i, padding))
	}
	if len(plain) == 0 || len(plain)+len(w.keys) != keys || pinned != nil || h.bytes > h.budget.Capacity()/memoryShare {
		t.Errorf("%d keys were reported and %d kept, in %d bytes; the pinned watch heard %q", len(plain), len(w.keys), h.bytes, pinned)
	}
}

func TestPrefixesOfSeveralListenersMayOverlap(t *testing.T) {
	var all, users heard
	h := newHub()
	if h.Follow(&all, []string{""}) != nil || h.Follow(&users, []string{"user:", "u2"}) != nil {
		t.Fatal("cannot follow")
	}
	h.prefixes.changed(keyNames("user:1 user u2 {a}bitspan:tmp:x"))
	h.Unfollow(&users, []string{"user:", "u2"})
	h.prefixes.changed(keyNames("user:2"))
	if !slices.Equal(all, heard{"user:1", "user", "u2", "user:2"}) || !slices.Equal(users, heard{"user:1", "u2"}) {
		t.Errorf("they heard %q and %q", all, users)
	}
}
