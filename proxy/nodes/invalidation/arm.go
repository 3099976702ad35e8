package invalidation

import (
	"context"
	"errors"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// arming is the work of having a shard track some entries.
type arming struct {
	entries []*entry
	// err is set before done is closed.
	err  error
	done chan struct{}
}

// arm reads each key on its owner's tracking link. Keys that cannot be armed are given up.
func (h *Hub) arm(a *arming) {
	defer close(a.done)
	defer panics.Catch(&a.err)
	for len(a.entries) > 0 && a.err == nil {
		a.err = h.cluster.OnSlot(h.life, slotmap.Slot(a.entries[0].key), func(_ context.Context, target nodes.Place) (err error) {
			a.entries, err = h.read(target, a.entries)
			return err
		})
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range a.entries {
		for w := range e.watchers {
			w.drop(e)
		}
	}
}

// read tries entries on one node, and returns those that are not yet armed. Its error is about the first entry.
func (h *Hub) read(target nodes.Place, entries []*entry) (rest []*entry, err error) {
	push, err := h.keyLinks.to(target.Addr)
	if err != nil {
		return entries, err
	}
	batch, commands := entries, []resp.Args{}
	if target.Asking {
		batch, commands = entries[:1], append(commands, resp.Command("ASKING"))
	}
	h.mu.Lock()
	for _, e := range batch {
		// From here on the link's end counts as a loss, so none can slip in between the reply and its handling.
		e.push = push
		commands = append(commands, resp.Command("EXISTS", e.key))
	}
	h.mu.Unlock()
	replies, err := push.Do(commands...)
	if err != nil {
		return entries, err
	}
	if len(replies) != len(commands) {
		push.Close()
		return entries, errors.New("a node did not answer each command once")
	}
	replies = replies[len(commands)-len(batch):]

	h.mu.Lock()
	defer h.mu.Unlock()
	for i, e := range batch {
		if replies[i].Err() == nil {
			e.arming, e.absent = nil, replies[i].Int() == 0
		} else {
			e.push, rest = nil, append(rest, e)
		}
	}
	return append(rest, entries[len(batch):]...), replies[0].Err()
}
