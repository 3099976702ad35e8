package keyspace

import (
	"cmp"
	"errors"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	defaultCount = 10
	// stretchesPerScan bounds the round trips of one SCAN that finds little.
	stretchesPerScan = 64
)

// page is the result of one step of a scan.
type page struct {
	keys [][]byte
	next cursor
	// left says that a stretch was finished, and restarted that it had to be started again.
	left, restarted bool
}

func (k *keyspace) scan(run *engine.Run, call *client.Call) ([]byte, error) {
	number, err := strconv.ParseUint(string(call.Args[1]), 10, 64)
	if err != nil {
		return nil, resp.Error("ERR invalid cursor")
	}
	options, count := call.Args[2:], int64(defaultCount)
	for i := 0; i+1 < len(options); i += 2 {
		if resp.Is(options[i], "count") {
			count, _ = resp.ParseInt(options[i+1]) // the node refuses a bad one
		}
	}

	var keys [][]byte
	at := decodeCursor(number)
	for range stretchesPerScan {
		p, err := k.stride(run, at, options, count)
		if err != nil {
			return nil, err
		}
		keys, at = append(keys, p.keys...), p.next
		if !p.left || at.done() || int64(len(keys)) >= count {
			break
		}
	}
	return appendKeys(resp.AppendBulkString(resp.AppendArray(nil, 2), strconv.FormatUint(at.encode(), 10)), keys), nil
}

func appendKeys(b []byte, keys [][]byte) []byte {
	return resp.AppendCommand(slices.Grow(b, resp.CommandSize(keys)), keys)
}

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

// step runs one SCAN on the node that has the cursor's slot.
func (k *keyspace) step(run *engine.Run, at cursor, options [][]byte) (page, error) {
	for {
		p, err := k.stepOnOwner(run, at, options)
		switch {
		case err == nil:
			run.Renew()
			return p, nil
		case !errors.Is(err, errElsewhere):
			return p, err
		case run.Late():
			return p, nodes.TimedOut(at.slot, err)
		}
		k.cluster.Suspect()
		if err := run.Sleep(nodes.RetryPause); err != nil {
			return p, err
		}
	}
}

var errElsewhere = errors.New("its node is not the one that the slot map has")

func (k *keyspace) stepOnOwner(run *engine.Run, at cursor, options [][]byte) (page, error) {
	target := nodes.Slot(at.slot)
	if at.atTarget {
		reply, err := run.Do(nodes.Request{Target: target, Login: run.Own(), Args: resp.Command("CLUSTER", "NODES")})
		self, unreadable := slotmap.ParseSelf(reply.Text())
		if err = cmp.Or(err, reply.Err(), unreadable); err != nil {
			return page{}, err
		}
		id, shards := self.Migrating[at.slot], run.Map().All()
		switch i := slices.IndexFunc(shards, func(shard slotmap.Shard) bool { return shard.Primary.ID == id }); {
		case id == "":
			at = cursor{slot: at.slot} // the migration is over, and the owner has all the keys
		case i < 0:
			return page{}, errElsewhere
		default:
			target.Addr = shards[i].Primary.Addr
		}
	}
	return k.stepOn(run, target, at, options)
}

// stepOn chooses the node's cursor from what was last seen of the node. The result counts only if the node was still as expected.
func (k *keyspace) stepOn(run *engine.Run, target nodes.Target, at cursor, options [][]byte) (page, error) {
	for q := k.question(run, target); ; {
		planned, scanning := q.expected.stretchAt(at)
		q.scan = nil
		if scanning {
			q.scan = resp.Command("SCAN", planned.nodeCursor(at), options)
		}
		answers, err := k.ask(run, q)
		if err != nil {
			return page{}, err
		}
		found := answers[0]
		q.expected = found.node
		actual, ok := found.node.stretchAt(at)
		if !ok {
			return page{}, errElsewhere
		}
		if scanning && actual == planned {
			p := page{restarted: !actual.resumes(at)}
			p.next, p.left = actual.after(found.cursor)
			p.keys, err = found.keep(run.Memory, func(slot int) bool { return slot >= actual.First && slot <= actual.Last })
			return p, err
		}
	}
}
