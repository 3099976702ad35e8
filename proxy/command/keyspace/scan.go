package keyspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/fanout"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	defaultCount = 10
	// stretchesPerScan bounds the round trips of one SCAN that finds little.
	stretchesPerScan = 64
	keysPerStep      = 4096
	// maxRestarts bounds how often KEYS starts a stretch again before it gives up.
	maxRestarts = 16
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

func (k *keyspace) scan(ctx context.Context, call *client.Call) ([]byte, error) {
	number, err := strconv.ParseUint(string(call.Args[1]), 10, 64)
	if err != nil {
		return nil, resp.Error("ERR invalid cursor")
	}
	options, count := call.Args[2:], int64(defaultCount)
	for i := 0; i+1 < len(options); i += 2 {
		if planner.Is(options[i], "count") {
			count, _ = resp.ParseInt(options[i+1]) // the node refuses a bad one
		}
	}

	var keys [][]byte
	at := decodeCursor(number)
	for range stretchesPerScan {
		p, err := k.stride(ctx, at, options, count, call.Grow)
		if err != nil {
			return nil, err
		}
		if keys, at = append(keys, p.keys...), p.next; !p.left || at.done() || int64(len(keys)) >= count {
			break
		}
	}
	return appendKeys(redcon.AppendBulkString(redcon.AppendArray(nil, 2), strconv.FormatUint(at.encode(), 10)), keys), nil
}

// keys scans, because KEYS on each shard would miss the keys that move meanwhile, and would stall the nodes.
func (k *keyspace) keys(ctx context.Context, call *client.Call) ([]byte, error) {
	var keys [][]byte
	options, restarts := resp.Command("MATCH", call.Args[1], "COUNT", keysPerStep), 0
	for at := (cursor{}); !at.done(); {
		p, err := k.step(ctx, at, options, call.Grow)
		if err != nil {
			return nil, err
		}
		if p.restarted {
			if restarts++; restarts > maxRestarts {
				return nil, errors.New("slots keep moving, so KEYS cannot list them all; try again when the reshard is over")
			}
		}
		keys, at = append(keys, p.keys...), p.next
	}
	slices.SortFunc(keys, bytes.Compare)
	return appendKeys(nil, slices.CompactFunc(keys, bytes.Equal)), nil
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
func (k *keyspace) step(ctx context.Context, at cursor, options [][]byte, grow func(int) error) (p page, err error) {
	err = k.cluster.OnSlot(ctx, at.slot, func(owner nodes.Target) error {
		if at.atTarget {
			addr, err := k.migrationTarget(ctx, owner.Addr, at.slot)
			if err != nil {
				return err
			}
			if addr != "" {
				p, err = k.stepOn(ctx, addr, at, options, grow)
				return err
			}
			at = cursor{slot: at.slot} // the migration is over, and the owner has all the keys
		}
		p, err = k.stepOn(ctx, owner.Addr, at, options, grow)
		return err
	})
	return p, err
}

// migrationTarget is the address of the node to which a slot is migrating, or "" if it is not.
func (k *keyspace) migrationTarget(ctx context.Context, owner string, slot int) (string, error) {
	replies, err := k.cluster.Ask(ctx, owner, nodes.Own(resp.RESP2), resp.Command("CLUSTER", "NODES"))
	if err != nil {
		return "", err
	}
	id := fanout.ReadSelf(replies[0].Text()).Migrating[slot]
	if id == "" {
		return "", replies[0].Err()
	}
	for _, shard := range k.cluster.Map().All() {
		if shard.Primary.ID == id {
			return shard.Primary.Addr, nil
		}
	}
	return "", &nodes.LinkError{Addr: owner, Err: fmt.Errorf("slot %d is migrating to %s, which is no primary", slot, id)}
}

// stepOn words the SCAN from what was last seen of the node, and looks at the node again in the same transaction. The
// result counts only if the node was as expected.
func (k *keyspace) stepOn(ctx context.Context, addr string, at cursor, options [][]byte, grow func(int) error) (page, error) {
	conn, err := k.cluster.Borrow(ctx, addr, nodes.Own(resp.RESP2))
	if err != nil {
		return page{}, err
	}
	defer conn.Release()
	for expected := k.lastSeen(addr); ; {
		request := nodes.Request{Multi: [][][]byte{resp.Command("INFO", "server"), resp.Command("CLUSTER", "NODES")}}
		planned, scanning := expected.stretchAt(at)
		if scanning {
			request.Multi = append(request.Multi, resp.Command("SCAN", planned.nodeCursor(at), options))
		}
		request.Grow = aboveFirst(1<<20, grow)
		reply, err := conn.Try(request, false)
		if err != nil {
			return page{}, err
		}
		replies := reply.Elems()
		for _, part := range append(replies, reply) {
			if part.Err() != nil {
				return page{}, part.Err()
			}
		}

		expected = readNode(replies[0].Text(), replies[1].Text())
		k.remember(addr, expected)
		actual, ok := expected.stretchAt(at)
		if !ok {
			return page{}, &nodes.LinkError{Addr: addr, Err: fmt.Errorf("it does not have slot %d", at.slot)}
		}
		if scanning && actual == planned {
			return readPage(replies[2], actual, at, grow)
		}
	}
}

// aboveFirst counts only the memory beyond some that is soon garbage, or a long scan would add up all its replies.
func aboveFirst(free int, grow func(int) error) func(int) error {
	return func(n int) error {
		if free -= n; free >= 0 {
			return nil
		}
		return grow(min(n, -free))
	}
}

func readPage(reply resp.Value, s stretch, at cursor, grow func(int) error) (page, error) {
	parts := reply.Elems()
	nodeCursor, err := strconv.ParseUint(parts[0].Text(), 10, 64)
	if err != nil {
		return page{}, err
	}
	p, held := page{restarted: !s.resumes(at)}, 0
	p.next, p.left = s.after(nodeCursor)
	for _, elem := range parts[1].Elems() {
		key := elem.Bytes()
		if slot := slotmap.Slot(key); slot >= s.First && slot <= s.Last && !scratch.IsKey(key) {
			p.keys = append(p.keys, bytes.Clone(key))
			held += 2*len(key) + keyOverhead // once more in the reply
		}
	}
	return p, grow(held)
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
