package bitmap

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

const (
	// largestWrite is the most that goes to a shard with replicas at once. A primary drops a replica that has 256 MiB
	// waiting, by default, and others write too.
	largestWrite = 32 << 20
	uploadPiece  = 8 << 20
	// uploadLife is how long an upload outlasts a proxy that has died.
	uploadLife = time.Minute
)

var (
	errUploadLost = resp.Error("ERR the destination is unchanged: the result was evicted or lost on its way there")
	// errSlotOpen is a slot in a key-by-key migration, where neither node takes
	// a new temporary key together with the destination.
	errSlotOpen = errors.New("the slot is being migrated")
)

// upload changes a write into one that does the same, once its values have been sent ahead at the pace of the replicas.
// It leaves one alone that is small, or whose slot is half migrated, where no command can have two keys.
func (e *evaluation) upload(w *write) error {
	replicas := e.replicasToPace(w.slot, valueBytes(w.Commands))
	if replicas == 0 {
		return nil
	}
	sent, began := *w, e.Now()
	sent.Commands = nil
	for i, args := range w.Commands {
		commands := []resp.Args{args}
		if string(args[0]) == "SET" && len(args[2]) > 0 {
			key, err := e.uploadValue(w.slot, args[2], replicas)
			if err != nil {
				e.discard(sent)
				if errors.Is(err, errSlotOpen) {
					err = nil
				}
				return err
			}
			// EXEC goes on after an error. LPUSH makes a list of an upload that has gone, which fails every BITOP on it.
			sent.uploads, sent.guards = append(sent.uploads, key), append(sent.guards, len(sent.Commands))
			sent.Commands = append(sent.Commands, resp.Command("LPUSH", key, ""))
			commands[0] = resp.Command("RENAME", key, args[1])
			if !w.FromShard {
				commands = []resp.Args{resp.Command("BITOP", "OR", args[1], key), resp.Command("UNLINK", key)}
			}
		}
		if i == w.Answer {
			sent.Answer = len(sent.Commands)
		}
		sent.Commands = append(sent.Commands, commands...)
	}
	*w = sent
	e.excuse(began)
	return nil
}

// replicasToPace is how many replicas a write of that size has to wait for on its way.
func (r *runner) replicasToPace(slot, size int) int {
	if size <= largestWrite {
		return 0
	}
	m := r.Cluster.Map()
	if owner := m.Owner(slot); owner >= 0 {
		return m.Shards()[owner].LiveReplicas()
	}
	return 0
}

// uploadValue gives a temporary key that has the whole value, on each node on which it exists.
func (e *evaluation) uploadValue(slot int, value []byte, replicas int) (key string, err error) {
	_, err = e.Do(nodes.Request{Target: nodes.Slot(slot), Stream: func(ctx context.Context, at nodes.Place) error {
		if at.Asking {
			return errSlotOpen
		}
		conn, err := e.Cluster.Borrow(ctx, at.Addr, e.Own())
		if err != nil {
			return err
		}
		defer conn.Release()
		partial := scratch.Key(slot)
		key = scratch.Key(slot)
		err = e.sendPieces(conn, partial, key, value, replicas)
		if err != nil {
			_, _ = conn.Do(resp.Command("UNLINK", partial), resp.Command("UNLINK", key)) // or else they expire
		}
		if refusal, _ := errors.AsType[resp.Error](err); strings.Contains(string(refusal), "TRYAGAIN") {
			return errSlotOpen
		}
		return err
	}})
	return key, err
}

// sendPieces goes backwards. So the node allocates once, and a key that was evicted meanwhile comes back too short.
func (r *runner) sendPieces(conn *link.Stream, partial, key string, value []byte, replicas int) error {
	for end := len(value); end > 0; end -= uploadPiece {
		start := max(0, end-uploadPiece)
		commands := []resp.Args{
			resp.Command("SETRANGE", partial, start, value[start:end]), resp.Command("PEXPIRE", partial, uploadLife.Milliseconds()),
		}
		if start == 0 {
			commands = append(commands, resp.Command("RENAME", partial, key))
		}
		reply, err := nodes.Exchange(conn, nodes.Request{Multi: commands}, false)
		if err != nil {
			return err
		}
		if reply.Err() != nil {
			return nodes.WithoutExecAbort(resp.Error(reply.Bytes()))
		}
		if length := reply.Elems()[0]; length.Err() != nil {
			return length.Err()
		} else if length.Int() != int64(len(value)) {
			return errUploadLost
		}
		storedBytes.Add(float64(end - start))

		reply, err = nodes.Exchange(conn, nodes.Request{Args: resp.Command("WAIT", replicas, max(1, r.Cluster.Timeout().Milliseconds()/2))}, false)
		if err != nil {
			return err
		}
		replicas = min(replicas, int(reply.Int())) // one that is that slow is not waited for again
	}
	return nil
}

// discard removes the uploads of a write that may not have run. Those that it misses expire.
func (e *evaluation) discard(w write) {
	for _, key := range w.uploads {
		_, _ = e.Do(nodes.Request{Target: nodes.Slot(w.slot), Login: e.Own(), Args: resp.Command("UNLINK", key)})
	}
}

// lostUpload reports whether one of the write's LPUSHes has found no string.
func (w write) lostUpload(replies []resp.Value) bool {
	return slices.ContainsFunc(w.guards, func(i int) bool { return replies[i].Err() == nil })
}
