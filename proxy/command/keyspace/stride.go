package keyspace

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine"
)

// stride is step for a client, whose cursor has no room for an exact place in a large table. It goes on until the
// rounded cursor has moved, and leaves the keys beyond that cursor to the next page, so that none comes twice.
func (k *keyspace) stride(run *engine.Run, at cursor, options [][]byte, count int64) (page, error) {
	p, err := k.step(run, at, options)
	for err == nil && !p.left && p.next != p.next.rounded() && p.next.rounded().samePlace(at) {
		before := p.keys
		count *= 2
		options = resp.Command(options, "COUNT", count) // the last COUNT wins
		p, err = k.step(run, p.next, options)
		p.keys = append(before, p.keys...)
	}
	if err != nil || p.next == p.next.rounded() {
		return p, err
	}

	// The last step has passed the rounded cursor, so one of its size from there covers all that it found beyond.
	ahead, err := k.step(run, p.next.rounded(), options)
	if err != nil {
		return page{}, err
	}
	beyond := make(map[string]bool, len(ahead.keys))
	for _, key := range ahead.keys {
		beyond[string(key)] = true
	}
	p.keys = slices.DeleteFunc(p.keys, func(key []byte) bool { return beyond[string(key)] })
	if ahead.next == ahead.next.rounded() || ahead.restarted {
		// Nothing shows that the table is still large, and in another one these keys may lie before the cursor.
		ahead.keys = append(p.keys, ahead.keys...)
		return ahead, nil
	}
	return p, nil
}
