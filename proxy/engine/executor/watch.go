package executor

import (
	"bytes"
	"context"
	"errors"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// watch is a client's WATCH: one private link to each node that has a watched key.
type watch struct {
	links map[string]watchLink // by address
	slots map[int]*watchedSlot
	// lost is set once a change could have gone unseen. EXEC then aborts.
	lost bool
}

type watchLink struct {
	conn  *nodes.Conn
	login nodes.Login
}

type watchedSlot struct {
	target nodes.Target
	keys   [][]byte
	known  map[string]bool
}

func newWatch() *watch { return &watch{links: map[string]watchLink{}, slots: map[int]*watchedSlot{}} }

func watchOf(c *client.Client) *watch {
	w, _ := c.Watch.(*watch)
	return w
}

func unwatch(_ context.Context, call *client.Call) ([]byte, error) {
	if !call.InTransaction { // EXEC still needs the watch, and ends it
		call.Client.Unwatch()
	}
	return redcon.AppendOK(nil), nil
}

func (e *Executor) watch(ctx context.Context, call *client.Call) ([]byte, error) {
	w := watchOf(call.Client)
	if w == nil {
		w = newWatch()
		call.Client.Watch = w
	}
	err := e.addWatches(ctx, call, w)
	if refusal, _ := errors.AsType[resp.Error](err); err != nil && refusal.Code() != "NOPERM" {
		// A client that has pipelined its transaction must not have it run unguarded.
		w.lost = true
	}
	return redcon.AppendOK(nil), err
}

func (e *Executor) addWatches(ctx context.Context, call *client.Call, w *watch) error {
	login := call.Client.Login
	if call.Route.CrossSlot() {
		if err := e.cluster.Judge(ctx, login, call.Args); err != nil {
			return err
		}
	}
	for _, part := range planner.SplitBySlot(call.Command, call.Args).Parts {
		err := e.cluster.OnSlot(ctx, part.Slot, func(target nodes.Target) error {
			return w.add(ctx, e.cluster, login, target, part.Keys)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// add watches keys of one slot.
func (w *watch) add(ctx context.Context, c *nodes.Cluster, login nodes.Login, target nodes.Target, keys [][]byte) (err error) {
	link, held := w.links[target.Addr]
	if !held {
		link.login = login
		if link.conn, err = c.Borrow(context.WithoutCancel(ctx), target.Addr, login); err != nil {
			return err
		}
	}
	err = sendWatch(link.conn, target, keys)
	if _, broken := errors.AsType[*nodes.LinkError](err); broken && held {
		w.lost = true
		delete(w.links, target.Addr)
	}
	if err != nil {
		if !held {
			link.conn.Release()
		}
		return err
	}
	w.links[target.Addr] = link

	slot := slotmap.Slot(keys[0])
	if w.slots[slot] == nil {
		w.slots[slot] = &watchedSlot{target: target, known: map[string]bool{}}
	}
	watched := w.slots[slot]
	w.lost = w.lost || watched.target != target
	for _, key := range keys {
		if !watched.known[string(key)] {
			watched.known[string(key)], watched.keys = true, append(watched.keys, bytes.Clone(key))
		}
	}
	return nil
}

func sendWatch(conn *nodes.Conn, target nodes.Target, keys [][]byte) error {
	reply, err := conn.Try(nodes.Request{Args: resp.Command("WATCH", keys)}, target.Asking)
	if err != nil {
		return err
	}
	return reply.Err()
}

func (w *watch) slotSet() map[int]bool {
	slots := map[int]bool{}
	if w != nil {
		for slot := range w.slots {
			slots[slot] = true
		}
	}
	return slots
}

// Release gives the links back, with nothing watched.
func (w *watch) Release() {
	for _, link := range w.links {
		(&guard{conn: link.conn}).release()
	}
	clear(w.links)
}

// verify ends the watch, and fails unless every key is unchanged and still where it was watched.
func (w *watch) verify() error {
	for _, watched := range w.slots {
		// Watching again changes nothing, but is redirected if the keys have moved.
		if sendWatch(w.links[watched.target.Addr].conn, watched.target, watched.keys) != nil {
			return errTripped
		}
	}
	for addr, link := range w.links {
		reply, err := link.conn.Try(nodes.Request{}, false)
		if err != nil || reply.IsNull() {
			return errTripped
		}
		if reply.Err() != nil {
			return reply.Err()
		}
		link.conn.Release()
		delete(w.links, addr)
	}
	return nil
}

// guard is a link that watches the keys of one slot, and runs that slot's batch.
type guard struct {
	conn   *nodes.Conn // nil once given back
	asking bool
}

// asGuard hands over the watch's own link, if that watches one slot and has the right login.
func (w *watch) asGuard(login nodes.Login) *guard {
	for _, watched := range w.slots {
		if link := w.links[watched.target.Addr]; len(w.slots) == 1 && link.login == login {
			delete(w.links, watched.target.Addr)
			return &guard{link.conn, watched.target.Asking}
		}
	}
	return nil
}

func (w *watch) newGuard(ctx context.Context, c *nodes.Cluster, slot int, login nodes.Login) (*guard, error) {
	watched := w.slots[slot]
	conn, err := c.Borrow(ctx, watched.target.Addr, login)
	if _, broken := errors.AsType[*nodes.LinkError](err); broken {
		return nil, errTripped
	} else if err != nil {
		return nil, err
	}
	if sendWatch(conn, watched.target, watched.keys) != nil {
		conn.Release()
		return nil, errTripped
	}
	return &guard{conn, watched.target.Asking}, nil
}

// exec sends EXEC only once the node has queued everything. A link that died while it waited is then known not to
// have run the transaction. A redirect cannot be followed, because the watch would stay behind.
func (g *guard) exec(c *nodes.Cluster, request nodes.Request) (resp.Value, error) {
	conn := g.conn
	g.conn = nil
	commands := append([][][]byte{resp.Command("MULTI")}, request.Multi...)
	if g.asking {
		commands = append([][][]byte{resp.Command("ASKING")}, commands...)
	}
	replies, err := conn.Do(commands...)
	if err != nil {
		return nil, errTripped
	}
	if failure := firstError([][]resp.Value{replies}); failure != nil {
		conn.Close()
		if bounced(c, conn, failure.Err()) {
			return nil, errTripped
		}
		return resp.AppendError(nil, nodes.Blame(resp.Error(failure.Bytes()), "EXECABORT")), nil
	}
	defer conn.Release()
	reply, err := conn.Try(nodes.Request{Args: resp.Command("EXEC"), Write: true, Grow: request.Grow}, false)
	if err == nil && reply.IsNull() || bounced(c, conn, err) {
		return nil, errTripped
	}
	return reply, err
}

// bounced reports whether err is a redirect, and has the cluster learn from it.
func bounced(c *nodes.Cluster, conn *nodes.Conn, err error) bool {
	reply, _ := errors.AsType[resp.Error](err)
	bounce := nodes.ParseBounce(reply, conn.Addr())
	if bounce.Kind != nodes.NoBounce {
		c.Follow(bounce, false)
	}
	return bounce.Kind != nodes.NoBounce
}

func (g *guard) release() {
	if g.conn == nil {
		return
	}
	if replies, err := g.conn.Do(resp.Command("UNWATCH")); err != nil || replies[0].Err() != nil {
		g.conn.Close()
	} else {
		g.conn.Release()
	}
	g.conn = nil
}
