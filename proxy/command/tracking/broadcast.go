package tracking

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
)

// rightsInterval is how soon a BCAST client's messages follow a change of its user's key patterns.
const rightsInterval = time.Second

// broadcast is a client's BCAST mode: an [invalidation.Listener] that passes on only the keys that the client's user may
// read. No command asks the ACL about a key alone, so it matches the user's patterns itself.
type broadcast struct {
	to       *tracker
	prefixes []string
	readable atomic.Pointer[readable]
}

// readable is the key patterns that a user or one of its selectors may read.
type readable struct {
	patterns []string
	matchers []func(key []byte) bool
}

func readableBy(ctx context.Context, c *nodes.Cluster, name string) (*readable, error) {
	r := &readable{}
	user, err := c.Do(ctx, acl.GetUser(name, resp.RESP2))
	for _, selector := range append([]resp.Value{user}, user.Field("selectors").Elems()...) {
		for rule := range strings.SplitSeq(selector.Field("keys").Text(), " ") {
			if access, pattern, ok := strings.Cut(rule, "~"); ok && access != "%W" && acl.MayUseDatabase(selector) {
				r.patterns, r.matchers = append(r.patterns, pattern), append(r.matchers, policy.Matcher(pattern))
			}
		}
	}
	return r, cmp.Or(err, user.Err())
}

func (r *readable) lacks(key string) bool {
	name := []byte(key)
	return !slices.ContainsFunc(r.matchers, func(matches func([]byte) bool) bool { return matches(name) })
}

func (b *broadcast) Changed(keys []string) {
	b.to.Changed(slices.DeleteFunc(keys, b.readable.Load().lacks))
}

func (b *broadcast) Lost() { b.to.Lost() }

// followed is the prefixes. It may be called on nil, for a client outside BCAST mode.
func (b *broadcast) followed() []string {
	if b == nil {
		return nil
	}
	return b.prefixes
}

// broadcasts keeps the patterns of all BCAST clients current, with one reading of the ACL for each user.
type broadcasts struct {
	cluster *nodes.Cluster

	mu  sync.Mutex
	all map[*broadcast]struct{}
	// stop ends the goroutine that reads the ACL while there is any client.
	stop context.CancelFunc
}

func (bs *broadcasts) add(ctx context.Context, b *broadcast) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if len(bs.all) == 0 {
		bs.all = map[*broadcast]struct{}{}
		ctx, bs.stop = context.WithCancel(ctx)
		go bs.followRights(ctx)
	}
	bs.all[b] = struct{}{}
}

func (bs *broadcasts) remove(b *broadcast) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	delete(bs.all, b)
	if len(bs.all) == 0 {
		bs.stop()
	}
}

func (bs *broadcasts) followRights(ctx context.Context) {
	for pause.For(ctx, rightsInterval) {
		for user, clients := range bs.byUser() {
			bs.refresh(ctx, user, clients)
		}
	}
}

func (bs *broadcasts) byUser() map[string][]*broadcast {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	users := map[string][]*broadcast{}
	for b := range bs.all {
		user := b.to.client.Details().User
		users[user] = append(users[user], b)
	}
	return users
}

func (bs *broadcasts) refresh(ctx context.Context, user string, clients []*broadcast) {
	defer panics.Contain(func() {
		for _, b := range clients {
			b.to.client.Kill()
		}
	})
	now, err := readableBy(ctx, bs.cluster, user)
	if err != nil {
		return
	}
	for _, b := range clients {
		before := b.readable.Swap(now)
		if !slices.Equal(before.patterns, now.patterns) {
			b.Lost() // the client may have read a key whose change was kept from it
		}
	}
}
