package tracking

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
)

// rightsInterval is how soon a BCAST client's messages follow a change of its user's key patterns.
const rightsInterval = time.Second

// broadcast is a client's BCAST mode: a [changes.Listener] that passes on only the keys that the client's user may
// read. No command asks the ACL about a key alone, so it matches the user's patterns itself.
type broadcast struct {
	to       *tracker
	prefixes []string
	readable atomic.Pointer[[]string]
	stop     context.CancelFunc
}

// newBroadcast follows the user's patterns until stop is called or ctx ends.
func newBroadcast(ctx context.Context, c *nodes.Cluster, to *tracker) (*broadcast, error) {
	patterns, err := readablePatterns(ctx, c, to.client.Details().User)
	if err != nil {
		return nil, err
	}
	b := &broadcast{to: to}
	b.readable.Store(&patterns)
	ctx, b.stop = context.WithCancel(ctx)
	go b.followRights(ctx, c)
	return b, nil
}

func (b *broadcast) followRights(ctx context.Context, c *nodes.Cluster) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rightsInterval):
		}
		patterns, err := readablePatterns(ctx, c, b.to.client.Details().User)
		if err == nil && !slices.Equal(patterns, *b.readable.Swap(&patterns)) {
			b.Lost() // the client may have read a key whose change was kept from it
		}
	}
}

// readablePatterns gives those of the user and of its selectors, ready for path.Match.
func readablePatterns(ctx context.Context, c *nodes.Cluster, name string) (patterns []string, err error) {
	user, err := c.Do(ctx, acl.GetUser(name, resp.RESP2))
	for _, selector := range append([]resp.Value{user}, user.Field("selectors").Elems()...) {
		for rule := range strings.SplitSeq(selector.Field("keys").Text(), " ") {
			if access, pattern, ok := strings.Cut(rule, "~"); ok && access != "%W" && acl.MayUseDatabase(selector) {
				patterns = append(patterns, bytewise(pattern))
			}
		}
	}
	return patterns, cmp.Or(err, user.Err())
}

// bytewise makes path.Match compare as Redis does: byte by byte, with nothing special about a slash.
func bytewise(text string) string {
	runes := make([]rune, len(text))
	for i := range runes {
		if runes[i] = rune(text[i]); text[i] == '/' {
			runes[i] = 0x100
		}
	}
	return string(runes)
}

func (b *broadcast) Changed(keys []string) {
	patterns, unsure := *b.readable.Load(), false
	if !slices.Contains(patterns, "*") {
		keys = slices.DeleteFunc(keys, func(key string) bool {
			key = bytewise(key)
			return !slices.ContainsFunc(patterns, func(pattern string) bool {
				matches, err := path.Match(pattern, key)
				unsure = unsure || err != nil // Redis makes sense of any pattern, also of one such as "[a"
				return matches
			})
		})
	}
	if unsure {
		b.Lost()
	} else {
		b.to.Changed(keys)
	}
}

func (b *broadcast) Lost() { b.to.Lost() }

// followed is the prefixes of a client that may be in any mode.
func (b *broadcast) followed() []string {
	if b == nil {
		return nil
	}
	return b.prefixes
}
