package txn

import (
	"cmp"
	"fmt"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/engine"
)

// longestPlain bounds a string that travels as it is. A node takes far longer over a dump, but that is compressed, and a
// longer string is likely to be a bitmap with few bits set.
const longestPlain = 2 << 20

// Value is a key's, on its way to another slot.
type Value struct {
	// bytes is empty if there is no such key.
	bytes  []byte
	dumped bool
	expiry int64
}

// ReadValue reads a key of any type. An error reply is the command's own.
func ReadValue(a *Attempt, command *planner.Command, key []byte) (Value, error) {
	longest := min(longestPlain, importLimit(a))
	replies, err := a.Read(resp.Command("GETRANGE", key, 0, longest), resp.Command("PEXPIRETIME", key))
	if err != nil || replies[1].Err() != nil || replies[1].Int() == -2 {
		return Value{}, cmp.Or(err, resp.FirstError(replies).Err())
	}
	v := Value{bytes: replies[0].Bytes(), expiry: replies[1].Int()}
	if replies[0].Err() == nil && len(v.bytes) > 0 && int64(len(v.bytes)) <= longest {
		return v, nil
	}
	if replies, err = a.Read(resp.Command("DUMP", key)); err != nil {
		return Value{}, err
	}
	v.bytes, v.dumped = replies[0].Bytes(), true
	return v, cmp.Or(replies[0].Err(), CheckImport(a, command, len(v.bytes)))
}

// Create gives the commands that put the value under a name that is not in use, with no expiry.
func (v Value) Create(name string) []resp.Args {
	switch {
	case len(v.bytes) == 0:
		return nil
	case v.dumped:
		return []resp.Args{resp.Command("RESTORE", name, 0, v.bytes)}
	}
	return []resp.Args{resp.Command("SET", name, v.bytes)}
}

// Expire gives the commands that give a key the value's expiry.
func (v Value) Expire(key []byte) []resp.Args {
	if v.expiry <= 0 {
		return nil
	}
	return []resp.Args{resp.Command("PEXPIREAT", key, v.expiry)}
}

func importLimit(view engine.View) int64 { return min(view.Limits().Bulk, view.Limits().Request/2) }

// CheckImport bounds the bytes that one command copies into a slot. A node closes a link that sends it too much. The
// error is a reply, and so the command's own.
func CheckImport(view engine.View, command *planner.Command, size int) error {
	if int64(size) <= importLimit(view) {
		return nil
	}
	return resp.Error(fmt.Sprintf("ERR %s would copy %s between slots, and the nodes' proto-max-bulk-len and client-query-buffer-limit allow %s; "+
		"give its keys one {tag}", command.Title(), planner.Size(int64(size)), planner.Size(importLimit(view))))
}
