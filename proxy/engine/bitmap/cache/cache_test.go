package cache

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const large = 1 << 20

var (
	primary, replica = Node{Addr: "a:1"}, Node{Addr: "a:2", Replica: true}
	tracker, other   = new(link.Push), new(link.Push)
	or, and          = bitmap.Kind{Op: bitmap.Or, Planes: 1}, bitmap.Kind{Op: bitmap.And, Planes: 1}
)

// newCache checks at the end of the test that all memory comes back.
func newCache(t *testing.T) *Cache {
	budget := memory.New(64 << 20)
	c := New(invalidation.New(nil, budget), budget)
	t.Cleanup(func() {
		c.lost(tracker)
		c.lost(other)
		if held := budget.Usage().Cache; held != 0 {
			t.Errorf("the empty cache holds %d bytes", held)
		}
	})
	return c
}

// see observes keys of one letter each, as large values on the primary.
func see(c *Cache, keys string) (versions []*Version) {
	for _, key := range []byte(keys) {
		versions = append(versions, c.sight(primary, tracker, []byte{key}, large).Version)
	}
	return versions
}

func keep(draft *Value) {
	draft.Keep()
	draft.Release()
}

// found gives the keys of each value that stands for some of the versions, as in "abc d".
func found(c *Cache, kind bitmap.Kind, versions []*Version) string {
	var values []string
	for _, value := range c.Find(kind, versions) {
		var keys string
		for _, member := range value.Members {
			keys += member.key
		}
		values = append(values, keys)
		value.Release()
	}
	return strings.Join(values, " ")
}

func TestACopyIsFoundOnlyWhileItsKeyIsKnownToBeUnchanged(t *testing.T) {
	key := []byte("a")
	for name, test := range map[string]struct {
		event func(*Cache)
		want  string
	}{
		"another key changes":             {func(c *Cache) { c.changed([]byte("b")) }, "a"},
		"another link is lost":            {func(c *Cache) { c.lost(other) }, "a"},
		"a replica has another length":    {func(c *Cache) { c.sight(replica, other, key, large+1) }, "a"},
		"another database lacks the key":  {func(c *Cache) { c.sight(Node{Addr: primary.Addr, DB: 1}, tracker, key, 0) }, "a"},
		"the key changes":                 {func(c *Cache) { c.changed(key) }, ""},
		"its link is lost":                {func(c *Cache) { c.lost(tracker) }, ""},
		"it is seen on a new link":        {func(c *Cache) { c.sight(primary, other, key, large) }, ""},
		"it expires with no invalidation": {func(c *Cache) { c.sight(primary, tracker, key, 0) }, ""},
		"it has another length":           {func(c *Cache) { c.sight(primary, tracker, key, large+1) }, ""},
	} {
		// The event comes either after the copy is kept, or while it is being filled.
		for _, filling := range []bool{false, true} {
			c := newCache(t)
			draft := c.DraftCopy(see(c, "a")[0], false)
			if !filling {
				keep(draft)
			}
			test.event(c)
			if filling {
				keep(draft)
			}
			if got := found(c, or, see(c, "a")); got != test.want {
				t.Errorf("%s, filling=%v: found %q", name, filling, got)
			}
		}
	}
}

func TestFindCoversEachSourceOnceWithTheWidestValuesThatFit(t *testing.T) {
	for _, test := range []struct {
		kind                bitmap.Kind
		changed, keys, want string
	}{
		{or, "", "abcd", "abc d"},
		{or, "", "cba", "abc"},
		{or, "", "abd", "ab d"},
		{or, "", "ac", "a"},
		{and, "", "abcd", "a d"},
		{or, "c", "abcd", "ab d"},
		{or, "a", "abcd", "d"},
	} {
		c := newCache(t)
		for _, members := range []string{"ab", "abc"} {
			keep(c.DraftCombination(or, see(c, members)))
		}
		for _, v := range see(c, "ad") {
			keep(c.DraftCopy(v, false))
		}
		c.changed([]byte(test.changed))
		if got := found(c, test.kind, see(c, test.keys)); got != test.want {
			t.Errorf("%+v: found %q", test, got)
		}
	}
}

func TestADraftIsMadeOnceAndIsHiddenUnlessItIsKept(t *testing.T) {
	c := newCache(t)
	draft := c.DraftCombination(or, see(c, "ab"))
	if c.DraftCombination(or, see(c, "ba")) != nil || found(c, or, see(c, "ab")) != "" {
		t.Error("a draft was made twice, or found before it was filled")
	}
	draft.Release()
	if got := found(c, or, see(c, "ab")); got != "" {
		t.Errorf("found %q, which was thrown away", got)
	}
}

func TestAKeyThatHasChangedIsCopiedOnlyOnceItHasStoodStill(t *testing.T) {
	c, key := newCache(t), []byte("a")
	see(c, "a")
	c.changed(key)
	for _, want := range []string{"", "a"} {
		seen := c.sight(primary, tracker, key, large)
		c.Use(seen.Version)
		if draft := c.DraftCopy(seen.Version, seen.Steady); draft != nil {
			keep(draft)
		}
		if got := found(c, or, see(c, "a")); got != want {
			t.Errorf("found %q, want %q", got, want)
		}
	}
}

func TestPressureEvictsTheLeastRecentlyUsedAndSparesWhatIsInUse(t *testing.T) {
	c := newCache(t)
	value := bytes.Repeat([]byte("x"), large)
	for _, v := range see(c, "abcd") {
		c.KeepCopy(v, value)
	}
	inUse := c.FindCopy(primary, []byte("a"))
	defer inUse.Release()
	found(c, or, see(c, "b"))
	for _, want := range []string{"a b d", "a b", "a"} {
		// A value's use would count as recent, so the versions are looked at directly.
		c.shrink(large)
		left := slices.DeleteFunc(strings.Fields("a b c d"), func(key string) bool { return len(c.byKey[key][0].values) == 0 })
		if got := strings.Join(left, " "); got != want {
			t.Errorf("%q are left, want %q", got, want)
		}
	}
	c.changed([]byte("a"))
	if len(inUse.Planes) != 1 || !bytes.Equal(inUse.Planes[0], value) {
		t.Error("a value was taken from its user")
	}
}

func TestRecordsOfKeysStayWithinTheirShare(t *testing.T) {
	c := newCache(t)
	for i := range 1 << 13 {
		c.sight(primary, tracker, []byte{byte(i), byte(i >> 8)}, large)
	}
	if held, most := c.budget.Usage().Cache, c.budget.Share()/versionShare; held > most || held < most/2 {
		t.Errorf("they take %d bytes, of %d", held, most)
	}
}
