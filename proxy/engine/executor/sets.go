package executor

import (
	"context"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// smallSet is the size up to which a set is always fetched whole.
	smallSet = 256
	// memberOverhead is about what a member costs in a map and a slice, beyond its bytes.
	memberOverhead = 128
)

// sets fetches the sets that are not much larger than the result can be, and only asks the others about its members.
func (e *Executor) sets(ctx context.Context, call *client.Call, plan planner.Sets) ([]byte, error) {
	var large [][]byte
	if plan.Op != planner.SetUnion {
		sizes, err := e.read(ctx, call, onEach("SCARD", plan.Keys, nil))
		if failure := firstError(sizes); err != nil || failure != nil {
			return failure, err
		}
		plan.Keys, large = bySize(plan, sizes)
	}
	fetched, err := e.read(ctx, call, plan.Pieces())
	if failure := firstError(fetched); err != nil || failure != nil {
		return failure, err
	}
	members, err := combineSets(call, plan.Op, fetched)
	for _, key := range large {
		if err != nil || len(members) == 0 {
			break
		}
		members, err = e.sift(ctx, call, members, key, plan.Op == planner.SetIntersection)
	}
	if err != nil {
		return nil, err
	}
	return appendMembers(call, plan, members), nil
}

// onEach returns one command for each key.
func onEach(name string, keys, rest [][]byte) []planner.Piece {
	pieces := make([]planner.Piece, len(keys))
	for i, key := range keys {
		pieces[i] = planner.Piece{Slot: slotmap.Slot(key), Commands: [][][]byte{resp.Command(name, key, rest)}}
	}
	return pieces
}

func bySize(plan planner.Sets, sizes [][]resp.Value) (small, large [][]byte) {
	most := sizes[0][0].Int()
	if plan.Op == planner.SetIntersection {
		for _, size := range sizes {
			most = min(most, size[0].Int())
		}
	}
	for i, key := range plan.Keys {
		if sizes[i][0].Int() <= max(2*most, smallSet) {
			small = append(small, key)
		} else {
			large = append(large, key)
		}
	}
	return small, large
}

// sift keeps the members that are in a set, or those that are not.
func (e *Executor) sift(ctx context.Context, call *client.Call, members [][]byte, key []byte, in bool) ([][]byte, error) {
	replies, err := e.read(ctx, call, onEach("SMISMEMBER", [][]byte{key}, members))
	if err != nil {
		return nil, err
	}
	kept := members[:0]
	for i, found := range replies[0][0].Elems() {
		if (found.Int() == 1) == in {
			kept = append(kept, members[i])
		}
	}
	return kept, replies[0][0].Err()
}

// combineSets takes replies to SMEMBERS. The result is in the order in which its members first appear.
func combineSets(call *client.Call, op planner.SetOp, sets [][]resp.Value) ([][]byte, error) {
	var members [][]byte
	// seen counts the sets that have a member.
	seen := map[string]*int{}
	for i, set := range sets {
		adds := i == 0 || op == planner.SetUnion
		if count, body := set[0].Body(); adds {
			// The members are copied twice: into the map, and into the reply.
			if err := call.Grow(count*memberOverhead + 2*len(body)); err != nil {
				return nil, err
			}
		}
		for _, element := range set[0].Elems() {
			member := element.Bytes()
			if count := seen[string(member)]; count != nil {
				*count++
			} else if adds {
				seen[string(member)], members = new(1), append(members, member)
			}
		}
	}
	return slices.DeleteFunc(members, func(member []byte) bool {
		count := *seen[string(member)]
		return op == planner.SetIntersection && count < len(sets) || op == planner.SetDifference && count > 1
	}), nil
}

func appendMembers(call *client.Call, plan planner.Sets, members [][]byte) []byte {
	if plan.Count {
		if plan.Limit > 0 {
			members = members[:min(len(members), plan.Limit)]
		}
		return redcon.AppendInt(nil, int64(len(members)))
	}
	reply := call.Client.Login.Proto.AppendSet(nil, len(members))
	for _, member := range members {
		reply = redcon.AppendBulk(reply, member)
	}
	return reply
}
