package keyspace

import (
	"cmp"
	"errors"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	defaultCount = 10
	// stretchesPerScan bounds the round trips of one SCAN that finds little.
	stretchesPerScan = 64
	// keyOverhead is the memory that holding a key takes, besides its bytes.
	keyOverhead = 64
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
		if keys, at = append(keys, p.keys...), p.next; !p.left || at.done() || int64(len(keys)) >= count {
			break
		}
	}
	return appendKeys(resp.AppendBulkString(resp.AppendArray(nil, 2), strconv.FormatUint(at.encode(), 10)), keys), nil
}

func appendKeys(b []byte, keys [][]byte) []byte {
	const framing = 16
	size := framing
	for _, key := range keys {
		size += len(key) + framing
	}
	return resp.AppendCommand(slices.Grow(b, size), keys)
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

// stepOn words the SCAN from what was last seen of the node, and looks at the node again in the same transaction. The
// result counts only if the node was as expected.
func (k *keyspace) stepOn(run *engine.Run, target nodes.Target, at cursor, options [][]byte) (page, error) {
	for expected := k.lastSeen(cmp.Or(target.Addr, run.Map().Primary(at.slot))); ; {
		request := nodes.Request{Target: target, Login: run.Own(), Multi: describe}
		planned, scanning := expected.stretchAt(at)
		if scanning {
			request.Multi = describeAndScan(planned.nodeCursor(at), options)
		}
		result := run.Send(request)[0]
		found, err := readBatch(result, run.Memory)
		if err != nil {
			return page{}, err
		}
		expected = found.node
		k.remember(result.From.Addr, expected)
		actual, ok := expected.stretchAt(at)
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

func describeAndScan(nodeCursor uint64, options [][]byte) []resp.Args {
	return append(slices.Clip(describe), resp.Command("SCAN", nodeCursor, options))
}

// batch is what a node has answered to describe, and to its SCAN if there was one.
type batch struct {
	node   *node
	cursor uint64
	keys   resp.Scalars
}

func readBatch(result nodes.Result, account *memory.Account) (b batch, err error) {
	account.Shrink(len(result.Reply)) // only its keys are kept
	replies := result.Reply.Elems()
	if err := cmp.Or(result.Failure(), txn.FirstError(replies).Err()); err != nil {
		return b, err
	}
	if b.node, err = readNode(replies); err != nil || len(replies) == len(describe) {
		return b, err
	}
	b.keys = resp.Scalars(replies[len(describe)])
	cursor, _ := b.keys.Next()
	b.cursor, err = strconv.ParseUint(string(cursor), 10, 64)
	return b, err
}

// keep copies the keys of some slots, without the proxy's own.
func (b batch) keep(account *memory.Account, wanted func(slot int) bool) ([][]byte, error) {
	const usualKey = 16
	size := len(b.keys)
	keys, text := make([][]byte, 0, size/usualKey), make([]byte, 0, size)
	for key, ok := b.keys.Next(); ok; key, ok = b.keys.Next() {
		if wanted(slotmap.Slot(key)) && !scratch.IsKey(key) {
			text = append(text[len(text):], key...)
			keys = append(keys, text)
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	return keys, account.Grow(2*size + len(keys)*keyOverhead) // once more in the reply
}

func (k *keyspace) lastSeen(addr string) *node {
	k.mu.Lock()
	defer k.mu.Unlock()
	if n := k.seen[addr]; n != nil {
		return n
	}
	return &node{}
}

func (k *keyspace) remember(addr string, n *node) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if m := k.cluster.Map(); m != k.seenUnder {
		k.seen, k.seenUnder = map[string]*node{}, m
	}
	k.seen[addr] = n
}
