package query

import (
	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
)

var set, del = []byte("SET"), []byte("DEL")

// Stores are the commands that put a BITOP's result in place. They go in one
// MULTI if there are several.
type Stores struct {
	Commands []resp.Args
	// Answer is the command whose reply, if it is an error or FromShard is set, is the BITOP's.
	Answer    int
	FromShard bool
}

// StoreResult stores a result that the proxy has worked out in full.
func StoreResult(destination, result []byte) Stores {
	if len(result) == 0 {
		return Stores{Commands: []resp.Args{{del, destination}}}
	}
	return Stores{Commands: []resp.Args{{set, destination, result}}}
}

// StoreOnShard finishes the BITOP on the destination's shard, with only the
// operators that every engine has. values has those of the folds, and
// temporary makes a new name in the slot.
func (p *Bitop) StoreOnShard(values []bitmap.Planes, temporary func() []byte) Stores {
	r := recipe{temporary: temporary}
	uploaded := make([][][]byte, len(values))
	for i, planes := range values {
		for digit, plane := range planes {
			key := r.key()
			r.commands = append(r.commands, resp.Command("SET", key, plane))
			for range 1 << digit { // the second plane of ONE stands for two sources
				uploaded[i] = append(uploaded[i], key)
			}
		}
	}
	var keys [][]byte
	for _, operand := range p.operands {
		if operand.stays {
			keys = append(keys, operand.key)
		} else {
			keys = append(keys, uploaded[operand.fold]...)
		}
	}

	switch {
	case p.singlesOutFirst():
		r.firstAgainstRest(p.op, p.Destination, keys[0], keys[1:])
	case p.op == "ONE":
		r.one(p.Destination, keys)
	default:
		r.bitop(p.op, p.Destination, keys...)
	}
	stores := Stores{Commands: r.commands, Answer: len(r.commands) - 1, FromShard: true}
	if len(r.temporaries) > 0 {
		stores.Commands = append(stores.Commands, resp.Command("UNLINK", r.temporaries))
	}
	return stores
}

type recipe struct {
	commands    []resp.Args
	temporaries [][]byte
	temporary   func() []byte
}

func (r *recipe) key() []byte {
	r.temporaries = append(r.temporaries, r.temporary())
	return r.temporaries[len(r.temporaries)-1]
}

func (r *recipe) bitop(op string, destination []byte, sources ...[]byte) {
	r.commands = append(r.commands, resp.Command("BITOP", op, destination, sources))
}

// union returns a key with the OR of the sources. EXEC goes on after an error,
// so that key starts as a list: if a source has the wrong type it stays one,
// and whatever reads it fails too, before the destination is touched.
func (r *recipe) union(sources [][]byte) []byte {
	key := r.key()
	r.commands = append(r.commands, resp.Command("LPUSH", key, ""))
	r.bitop("OR", key, sources...)
	return key
}

func (r *recipe) firstAgainstRest(op string, destination, x []byte, rest [][]byte) {
	y := r.union(rest)
	switch op {
	case "ANDOR":
		r.bitop("AND", destination, x, y)
	case "DIFF":
		r.bitop("AND", y, x, y)
		r.bitop("XOR", destination, x, y)
	case "DIFF1":
		r.bitop("OR", y, x, y)
		r.bitop("XOR", destination, x, y)
	}
}

func (r *recipe) one(destination []byte, sources [][]byte) {
	all, seen, twice, shared := r.union(sources), r.key(), r.key(), r.key()
	before := sources[0]
	for i, source := range sources[1:] {
		r.bitop("AND", shared, before, source)
		r.bitop("OR", twice, twice, shared)
		if i+2 < len(sources) {
			r.bitop("OR", seen, before, source)
			before = seen
		}
	}
	r.bitop("XOR", destination, all, twice)
}
