package planner

import "github.com/bitspan/bitspan/internal/resp"

// Stores are the commands that put a BITOP's result in place. They go in one
// MULTI if there are several.
type Stores struct {
	Commands []resp.Args
	// Answer is the command whose reply, if it is an error or FromShard is set, is the BITOP's.
	Answer    int
	FromShard bool
}

func words(name string, args ...[]byte) [][]byte { return append([][]byte{[]byte(name)}, args...) }

// StoreResult stores a result that the proxy has worked out in full.
func (p *Bitop) StoreResult(result []byte) Stores {
	if len(result) == 0 {
		return Stores{Commands: []resp.Args{words("DEL", p.Destination)}}
	}
	return Stores{Commands: []resp.Args{words("SET", p.Destination, result)}}
}

// StoreOnShard finishes the formula on the destination's shard, with only the
// operators that every engine has. values gives the one or two bitmaps that
// stand for each Combine, and temporary makes a new name in the slot.
func (p *Bitop) StoreOnShard(values map[*Combine][][]byte, temporary func() []byte) Stores {
	r := recipe{temporary: temporary}
	uploaded := map[*Combine][][]byte{}
	for _, c := range p.Combines {
		for _, value := range values[c] {
			key := r.key()
			r.commands = append(r.commands, words("SET", key, value))
			uploaded[c] = append(uploaded[c], key)
		}
	}
	var keys [][]byte
	for _, operand := range p.Operands {
		if operand.Combine == nil {
			keys = append(keys, operand.Key)
		}
		keys = append(keys, uploaded[operand.Combine]...)
	}

	switch {
	case p.singlesOutFirst():
		r.firstAgainstRest(p.Op, p.Destination, keys[0], keys[1:])
	case p.Op == "ONE":
		r.one(p.Destination, keys)
	default:
		r.bitop(p.Op, p.Destination, keys...)
	}
	stores := Stores{Commands: r.commands, Answer: len(r.commands) - 1, FromShard: true}
	if len(r.temporaries) > 0 {
		stores.Commands = append(stores.Commands, words("UNLINK", r.temporaries...))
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
	r.commands = append(r.commands, append(words("BITOP", []byte(op), destination), sources...))
}

// union returns a key with the OR of the sources. EXEC goes on after an error,
// so that key starts as a list: if a source has the wrong type it stays one,
// and whatever reads it fails too, before the destination is touched.
func (r *recipe) union(sources [][]byte) []byte {
	key := r.key()
	r.commands = append(r.commands, words("LPUSH", key, nil))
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
