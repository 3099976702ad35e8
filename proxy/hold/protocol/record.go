package protocol

import (
	"encoding/binary"
	"strconv"
)

// recordVersion starts each record. Records are a stored format: a later release must read every version.
const recordVersion = 1

type recordKind byte

const (
	// pending has a slot's writes, and becomes done with them. The first done record decides the transaction.
	pending recordKind = 'p'
	done    recordKind = 'd'
	// repeatable has the writes for all the slots of a node, and stays as it is. The transaction is decided for as long
	// as all its records are there.
	repeatable recordKind = 'r'
)

// record is a field of a slot's pending key, which is a hash. The field's name stands for the transaction.
//
//	version  kind  proxy  hold  db  order  grows  count slot...  replaces  hasRest rest  count (slot commands wire)...  temporary...
//
// Version and kind are bytes, and the other numbers are varints. replaces, rest, wire and each temporary follow their lengths.
type record struct {
	name string
	kind recordKind
	// proxy and hold say whose it is.
	proxy, hold uint64
	db          int
	// order is the transaction's place among those of its proxy. Only done records have it.
	order uint64
	// grows says that the rest may need any key.
	grows bool
	// slots are those that have a record. To keep the size linear, only the first one's pending or done record names them
	// all, and has rest. The others name the first.
	slots []int
	// replaces names the stage before this one.
	replaces string
	rest     []byte
	parts    []Part
	// temporary has the names of the keys that go with this slot's record.
	temporary []Field
}

func recordName(proxy, serial uint64) string {
	var room [32]byte
	return string(strconv.AppendUint(append(strconv.AppendUint(room[:0], proxy, 36), '.'), serial, 36))
}

// appendHead appends all but the parts.
func (r *record) appendHead(b []byte, kind recordKind, whole bool, parts int) []byte {
	slots, rest, order := r.slots, r.rest, uint64(0)
	if !whole {
		slots, rest = slots[:1], nil
	}
	if kind == done {
		order = r.order
	}
	b = appendNumbers(append(b, recordVersion, byte(kind)), r.proxy, r.hold, uint64(r.db), order, number(r.grows), uint64(len(slots)))
	for _, slot := range slots {
		b = binary.AppendUvarint(b, uint64(slot))
	}
	b = append(binary.AppendUvarint(b, uint64(len(r.replaces))), r.replaces...)
	b = append(appendNumbers(b, number(rest != nil), uint64(len(rest))), rest...)
	return binary.AppendUvarint(b, uint64(parts))
}

func appendPart(b []byte, p *Part) []byte {
	return append(appendNumbers(b, uint64(p.Slot), uint64(p.Commands), uint64(len(p.Wire))), p.Wire...)
}

func appendNames(b []byte, keys []Field) []byte {
	for _, key := range keys {
		b = append(binary.AppendUvarint(b, uint64(len(key.Name))), key.Name...)
	}
	return b
}

// decodeRecord gives nil for what is no record of a known version.
func decodeRecord(f Field, slots int) *record {
	d := decoder{b: f.Value}
	slot := func() int {
		n := d.number()
		d.bad = d.bad || n >= uint64(slots)
		return int(n)
	}
	known := d.byte() == recordVersion
	r := &record{name: f.Name, kind: recordKind(d.byte()), proxy: d.number(), hold: d.number(), db: int(d.number()), order: d.number()}
	r.grows = d.number() != 0
	for range d.count() {
		r.slots = append(r.slots, slot())
	}
	r.replaces = string(d.bytes())
	if hasRest, rest := d.number() != 0, d.bytes(); hasRest {
		r.rest = rest
	}
	for range d.count() {
		r.parts = append(r.parts, Part{Slot: slot(), Commands: d.count(), Wire: d.bytes(), Write: true})
	}
	for len(d.b) > 0 && !d.bad {
		r.temporary = append(r.temporary, Field{Name: string(d.bytes())})
	}
	switch {
	case !known || d.bad || len(r.slots) == 0:
		return nil
	case r.kind == pending && len(r.parts) == 1, r.kind == done, r.kind == repeatable:
		return r
	default:
		return nil
	}
}

// Parts gives what the field's record has yet to write, in a cluster of so many slots.
func (f Field) Parts(slots int) []Part {
	if r := decodeRecord(f, slots); r != nil {
		return r.parts
	}
	return nil
}

// names yields the slots that the record refers to.
func (r *record) names(yield func(int) bool) {
	for _, slot := range r.slots {
		if !yield(slot) {
			return
		}
	}
	for i := range r.parts {
		if !yield(r.parts[i].Slot) {
			return
		}
	}
}
