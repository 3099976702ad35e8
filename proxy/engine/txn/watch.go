package txn

import (
	"bytes"
	"errors"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

var (
	watchWord  = []byte("WATCH")
	existsWord = []byte("EXISTS")
)

// Watch is a client's WATCH: one private link to each node that has a watched key. Its methods may be called on nil.
type Watch struct {
	links *link.Private
	login link.Login
	slots map[int]*watchedSlot
	all   [][]byte
	known map[string]bool
	// lost is set once a change could have gone unseen. EXEC then aborts.
	lost bool
}

type watchedSlot struct {
	at   nodes.Place
	keys [][]byte
}

func newWatch(run *engine.Run) *Watch {
	w := &Watch{links: run.Private(run.Own()), login: run.Own(), slots: map[int]*watchedSlot{}, known: map[string]bool{}}
	w.links.Watching = true
	return w
}

// StartWatch is the handler of WATCH. It asks the ACL itself, so that a check which fails for want of a node aborts the
// transaction that the client may have sent already.
func StartWatch(run *engine.Run, call *client.Call) ([]byte, error) {
	err := run.Check(call.Args)
	if resp.OwnReply(err).Code() == "NOPERM" {
		return nil, err
	}
	w, _ := call.Client.Watch.(*Watch)
	if w == nil {
		w = newWatch(run)
		call.Client.Watch = w
	}
	if err == nil && w.login.DB != run.Caller.DB {
		err = errors.New("bitspan does not WATCH keys of two databases at once; send UNWATCH first")
	}
	if err == nil {
		err = w.add(run, call.Route.Keys)
	}
	w.lost = w.lost || err != nil
	return resp.OK, err
}

// Unwatch is the handler of UNWATCH.
func Unwatch(_ *engine.Run, call *client.Call) ([]byte, error) {
	if !call.InTransaction { // EXEC ends the watch
		call.Client.Unwatch()
	}
	return resp.OK, nil
}

func (w *Watch) add(run *engine.Run, keys [][]byte) error {
	var requests []nodes.Request
	bySlot := map[int]int{}
	for _, key := range keys {
		slot := slotmap.Slot(key)
		i, seen := bySlot[slot]
		if !seen {
			i, bySlot[slot] = len(requests), len(requests)
			requests = append(requests, nodes.Request{Target: nodes.Slot(slot), Login: w.login, Private: w.links, Args: resp.Args{watchWord}})
		}
		requests[i].Args = append(requests[i].Args, key)
	}
	for i, result := range run.Send(requests...) {
		if err := result.Failure(); err != nil {
			return err
		}
		slot := requests[i].Target.Slot
		if w.slots[slot] == nil {
			w.slots[slot] = &watchedSlot{at: result.From}
		}
		watched := w.slots[slot]
		w.lost = w.lost || watched.at != result.From
		for _, key := range requests[i].Args[1:] {
			if !w.known[string(key)] {
				key = bytes.Clone(key)
				w.known[string(key)], watched.keys, w.all = true, append(watched.keys, key), append(w.all, key)
			}
		}
	}
	return nil
}

// Release gives the links back, with nothing watched.
func (w *Watch) Release() { w.links.Release() }

func (w *Watch) keys() [][]byte {
	if w == nil {
		return nil
	}
	return w.all
}

func (w *Watch) broken() bool { return w.lost || w.links.Broken() }

func (w *Watch) onlySlot() (slot int, only bool) {
	for slot = range w.slots {
		break
	}
	return slot, len(w.slots) == 1
}

// on is a request for a watching link. It cannot follow a redirect, because the watch would stay behind.
func (w *Watch) on(at nodes.Place) nodes.Request {
	return nodes.Request{Target: nodes.Target{Scope: nodes.OneNode, Slot: -1, Place: at}, Login: w.login, Private: w.links}
}

// present names a slot's watched keys. It is redirected if one of them now lives, and may have changed, on a node that
// imports the slot.
func (s *watchedSlot) present() resp.Args { return append(resp.Args{existsWord}, s.keys...) }

// guard has the watching link run a transaction for the watched slot.
func (w *Watch) guard(multi nodes.Request) nodes.Request {
	watched := w.slots[multi.Target.Slot]
	request := w.on(watched.at)
	request.Target.Slot, request.Write = multi.Target.Slot, multi.Write
	request.Multi = append(slices.Clip(multi.Multi), watched.present())
	return request
}

// verify ends the watch, and fails unless every key is unchanged and still where it was watched.
func (w *Watch) verify(run *engine.Run) error {
	var requests, execs []nodes.Request
	for _, watched := range w.slots {
		request := w.on(watched.at)
		request.Args = watched.present()
		requests = append(requests, request)
		if !slices.ContainsFunc(execs, func(r nodes.Request) bool { return r.Target.Addr == watched.at.Addr }) {
			execs = append(execs, w.on(nodes.Place{Addr: watched.at.Addr}))
		}
	}
	for _, result := range run.Send(append(requests, execs...)...) {
		if nodes.TurnedDown(result.Err) || result.Reply.IsNull() {
			return errTripped
		}
		if err := result.Failure(); err != nil {
			return err
		}
	}
	return nil
}
