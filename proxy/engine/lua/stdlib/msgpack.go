package stdlib

import (
	"math"

	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// MessagePack's type bytes. Each of the last five starts a run of types whose number doubles in size.
const (
	packedFixMap, packedFixArray, packedFixString = 0x80, 0x90, 0xa0
	packedNil, packedFalse, packedTrue            = 0xc0, 0xc2, 0xc3
	packedFloat32, packedFloat64                  = 0xca, 0xcb

	packedUint8, packedInt8, packedString8, packedArray16, packedMap16 = 0xcc, 0xd0, 0xd9, 0xdc, 0xde
)

// maxPackedDepth is the depth at which a table is packed as nil.
const maxPackedDepth = 16

func msgpackLibrary(t *vm.Thread) *vm.Table {
	return fields{
		{"pack", pack},
		{"unpack", func(t *vm.Thread) int { return unpackValues(t, 0, 0) }},
		{"unpack_one", func(t *vm.Thread) int { return unpackValues(t, 1, t.Long(2, 0)) }},
		{"unpack_limit", func(t *vm.Thread) int { return unpackValues(t, t.Long(2), t.Long(3, 0)) }},
		{"_NAME", "cmsgpack"}, {"_VERSION", "lua-cmsgpack 0.4.0"},
	}.table(t)
}

type packer struct {
	*vm.Buffer
	t *vm.Thread
}

func pack(t *vm.Thread) int {
	t.CheckArg(t.ArgCount() > 0, 0, "MessagePack pack needs input.")
	t.CheckArg(t.HasRoom(t.ArgCount()), 0, "Too many arguments for MessagePack pack.")
	p := packer{t.NewBuffer(), t}
	for _, v := range t.Args(1) {
		p.value(v, 0)
	}
	return t.Return(p.String())
}

func (p packer) put(kind byte, n uint64, size int) {
	p.AddBytes(kind)
	putInteger(p.Buffer, n, size, true)
}

// sized writes n in the first type of a run that holds magnitude.
func (p packer) sized(kind byte, size int, n, magnitude uint64) {
	for ; size < 8 && magnitude>>(8*size) != 0; size *= 2 {
		kind++
	}
	p.put(kind, n, size)
}

func (p packer) header(length int, fixed byte, fixedLimit int, kind byte, size int) {
	if length < fixedLimit {
		p.AddBytes(fixed | byte(length))
	} else {
		p.sized(kind, size, uint64(length), uint64(length))
	}
}

func (p packer) value(v vm.Value, depth int) {
	if table, ok := v.(*vm.Table); ok && depth < maxPackedDepth {
		p.table(table, depth+1)
		return
	}
	switch v := v.(type) {
	case string:
		p.header(len(v), packedFixString, 32, packedString8, 1)
		p.Add(v)
	case float64:
		p.number(v)
	case bool:
		if v {
			p.AddBytes(packedTrue)
		} else {
			p.AddBytes(packedFalse)
		}
	default:
		p.AddBytes(packedNil)
	}
}

func (p packer) number(f float64) {
	switch n := vm.Int64(f); {
	case float64(n) != f && float64(float32(f)) == f:
		p.put(packedFloat32, uint64(math.Float32bits(float32(f))), 4)
	case float64(n) != f:
		p.put(packedFloat64, math.Float64bits(f), 8)
	case n >= -32 && n <= math.MaxInt8:
		p.AddBytes(byte(n))
	case n > 0:
		p.sized(packedUint8, 1, uint64(n), uint64(n))
	default:
		p.sized(packedInt8, 1, uint64(n), uint64(^n)<<1)
	}
}

func (p packer) table(table *vm.Table, depth int) {
	count, highest, isList := 0, 0.0, true
	for key := range p.t.Pairs(table) {
		n, _ := key.(float64)
		count, highest, isList = count+1, max(highest, n), isList && n > 0 && n == math.Floor(n)
	}
	if isList && highest == float64(count) {
		p.header(count, packedFixArray, 16, packedArray16, 2)
		for i := range count {
			p.value(table.At(i+1), depth)
		}
		return
	}
	p.header(count, packedFixMap, 16, packedMap16, 2)
	for key, value := range p.t.Pairs(table) {
		p.value(key, depth)
		p.value(value, depth)
	}
}

type unpacker struct {
	t    *vm.Thread
	rest string
}

// unpackValues gives all values if limit and offset are 0, and else the next offset and up to limit values.
func unpackValues(t *vm.Thread, limit, offset int) int {
	input, all := t.Text(1), limit == 0 && offset == 0
	if offset < 0 || limit < 0 {
		t.Errorf("Invalid request to unpack with offset of %d and limit of %d.", int32(offset), len(input))
	} else if offset > len(input) {
		t.Errorf("Start offset %d greater than input length %d.", int32(offset), len(input))
	}
	u := unpacker{t, input[offset:]}
	var values []vm.Value
	for u.rest != "" && (all || len(values) < limit) {
		values = append(values, u.value(len(values)+1))
	}
	switch {
	case all:
		return t.Return(values...)
	case u.rest == "":
		t.Push(-1.0)
	default:
		t.Push(float64(len(input) - len(u.rest)))
	}
	return 1 + t.Return(values...)
}

func (u *unpacker) take(size uint64) (taken string) {
	if size > uint64(len(u.rest)) {
		u.t.Errorf("Missing bytes in input.")
	}
	taken, u.rest = u.rest[:size], u.rest[size:]
	return taken
}

func (u *unpacker) unsigned(size uint64) uint64 { return getInteger(u.take(size), true) }

// value reads one value. slots is how much of Lua's stack cmsgpack would be using, which bounds the depth.
func (u *unpacker) value(slots int) vm.Value {
	u.t.Work(1)
	kind := u.unsigned(1)
	u.t.NeedRoom(slots, "too many return values at once; use unpack_one or unpack_limit instead.")
	switch {
	case kind < packedFixMap || kind >= 0xe0:
		return float64(int8(kind))
	case kind < packedFixArray:
		return u.table(kind-packedFixMap, true, slots)
	case kind < packedFixString:
		return u.table(kind-packedFixArray, false, slots)
	case kind < packedNil:
		return u.t.Substring(u.take(kind - packedFixString))
	case kind == packedNil:
		return nil
	case kind == packedFalse || kind == packedTrue:
		return kind == packedTrue
	case kind == packedFloat32:
		return float64(math.Float32frombits(uint32(u.unsigned(4))))
	case kind == packedFloat64:
		return math.Float64frombits(u.unsigned(8))
	case kind >= packedMap16:
		return u.table(u.unsigned(2<<(kind-packedMap16)), true, slots)
	case kind >= packedArray16:
		return u.table(u.unsigned(2<<(kind-packedArray16)), false, slots)
	case kind >= packedString8:
		return u.t.Substring(u.take(u.unsigned(1 << (kind - packedString8))))
	case kind-packedInt8 < 4:
		size := 1 << (kind - packedInt8)
		return float64(signExtend(u.unsigned(uint64(size)), size))
	case kind-packedUint8 < 4:
		return float64(int64(u.unsigned(1 << (kind - packedUint8)))) // cmsgpack, too, wraps from 2^63 on
	}
	u.t.Errorf("Bad data format in input.")
	return nil
}

func (u *unpacker) table(length uint64, isMap bool, slots int) *vm.Table {
	table := u.t.NewTable(0, 0)
	for i := range length {
		key := vm.Value(float64(i + 1))
		if isMap {
			key = u.value(slots + 1)
		}
		u.t.Set(table, key, u.value(slots+2))
	}
	return table
}
