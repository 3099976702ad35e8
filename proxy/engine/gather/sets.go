package gather

import (
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/txn"
)

const (
	// smallSet is the size up to which a set is always fetched whole.
	smallSet = 256
	// memberOverhead is about what a member costs in a map and a slice, beyond its bytes.
	memberOverhead = 128
)

type operation uint8

const (
	union operation = iota
	intersection
	difference
)

// sets plans a read of sets in the proxy, so that it needs no shard that takes writes.
func sets(op operation) txn.Planner {
	return func(call *client.Call) txn.Plan {
		return combining(op, call.Route.Keys, func(members [][]byte) []byte {
			reply := call.Login.Proto.AppendSet(nil, len(members))
			for _, member := range members {
				reply = resp.AppendBulk(reply, member)
			}
			return reply
		})
	}
}

// intersectionSize leaves a malformed SINTERCARD to Redis, which words its error best.
func intersectionSize(call *client.Call) txn.Plan {
	keys, limit := call.Route.Keys, int64(0)
	if string(call.Args[1]) != strconv.Itoa(len(keys)) {
		return planImport(call)
	}
	for option := range slices.Chunk(call.Args[2+len(keys):], 2) {
		valid := len(option) == 2 && resp.Is(option[0], "limit")
		if valid {
			limit, valid = resp.ParseInt(option[1])
		}
		if !valid || limit < 0 {
			return planImport(call)
		}
	}
	return combining(intersection, keys, func(members [][]byte) []byte {
		if limit > 0 {
			return resp.AppendInt(nil, min(int64(len(members)), limit))
		}
		return resp.AppendInt(nil, int64(len(members)))
	})
}

func combining(op operation, keys [][]byte, reply func(members [][]byte) []byte) txn.Plan {
	return txn.Plan{Reads: keys, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
		members, err := combine(a, op, keys)
		if failure, own := err.(resp.Error); own { //nolint:errorlint // only a node's own reply
			return txn.Fail(failure), nil
		}
		return txn.Answer(reply(members)), err
	}}
}

func readEach(a *txn.Attempt, name string, keys, rest [][]byte) ([]resp.Value, error) {
	commands := make([]resp.Args, len(keys))
	for i, key := range keys {
		commands[i] = resp.Command(name, key, rest)
	}
	replies, err := a.Read(commands...)
	if failure := txn.FirstError(replies); failure != nil {
		return nil, failure.Err()
	}
	return replies, err
}

// combine fetches the sets that are not much larger than the result can be, and only asks the others about its members.
func combine(a *txn.Attempt, op operation, keys [][]byte) ([][]byte, error) {
	var large [][]byte
	if op != union {
		sizes, err := readEach(a, "SCARD", keys, nil)
		if err != nil {
			return nil, err
		}
		keys, large = bySize(op, keys, sizes)
	}
	fetched, err := readEach(a, "SMEMBERS", keys, nil)
	if err != nil {
		return nil, err
	}
	members, err := combineFetched(a, op, fetched)
	if err != nil || len(members) == 0 {
		return nil, err
	}
	answers, err := readEach(a, "SMISMEMBER", large, members)
	for _, answer := range answers {
		for i, found := range answer.Elems() {
			if (found.Int() == 1) != (op == intersection) {
				members[i] = nil
			}
		}
	}
	return slices.DeleteFunc(members, func(member []byte) bool { return member == nil }), err
}

func bySize(op operation, keys [][]byte, sizes []resp.Value) (small, large [][]byte) {
	most := sizes[0].Int()
	if op == intersection {
		for _, size := range sizes {
			most = min(most, size.Int())
		}
	}
	for i, key := range keys {
		if sizes[i].Int() <= max(2*most, smallSet) {
			small = append(small, key)
		} else {
			large = append(large, key)
		}
	}
	return small, large
}

// combineFetched takes replies to SMEMBERS. The result is in the order in which its members first appear.
func combineFetched(a *txn.Attempt, op operation, sets []resp.Value) ([][]byte, error) {
	var members [][]byte
	// seen counts the sets that have a member.
	seen := map[string]*int{}
	for i, set := range sets {
		adds := i == 0 || op == union
		if count, body := set.Body(); adds {
			// The members are copied twice: into the map, and into the reply.
			if err := a.Memory.Grow(count*memberOverhead + 2*len(body)); err != nil {
				return nil, err
			}
		}
		for _, element := range set.Elems() {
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
		return op == intersection && count < len(sets) || op == difference && count > 1
	}), nil
}
