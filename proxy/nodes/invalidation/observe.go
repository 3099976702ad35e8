package invalidation

import (
	"context"
	"slices"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// Observer reads keys on tracking links of its own, so that a reply takes its place among the invalidations in the
// node's own order. A cache that is told of no change between two replies on one link knows that there was none.
type Observer struct{ links *links }

// Observer makes an Observer. changed is given the name of a key that has changed, in some database of some node, and
// lost a link on which any key may have. They are called with no lock held, and must not block.
func (h *Hub) Observer(changed func(key []byte), lost func(*link.Push)) *Observer {
	own := h.newLinks(func(keys []resp.Value) {
		for _, key := range keys {
			changed(key.Bytes())
		}
	}, lost)
	own.quiet = true
	return &Observer{own}
}

// Observe sends reads to a node, which then tracks their keys. Of the login only Replica and DB count. saw gets each
// reply between the invalidations that came before it and those after it. It may still be called after a failure.
func (o *Observer) Observe(ctx context.Context, addr string, login link.Login, reads []resp.Args, saw func(*link.Push, int, resp.Value)) error {
	var before, after []resp.Args
	if login.Replica {
		before, after = append(before, resp.Command("READONLY")), append(after, resp.Command("READWRITE"))
	}
	if login.DB != 0 {
		before, after = append(before, resp.Command("SELECT", login.DB)), append(after, resp.Command("SELECT", 0))
	}
	ask := func() error {
		push, err := o.links.to(addr)
		if err != nil {
			return err
		}
		var refusal error
		_, err = push.DoEach(func(i int, reply resp.Value) {
			switch {
			case refusal != nil:
			case i < len(before):
				refusal = reply.Err()
			case i < len(before)+len(reads):
				saw(push, i-len(before), reply)
			}
		}, slices.Concat(before, reads, after)...)
		if err != nil { // refusal may yet be written
			return err
		}
		return refusal
	}
	// Others share the link, so a caller that gives up leaves it alone.
	done := make(chan error, 1)
	go func() { done <- panics.Try(ask) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
