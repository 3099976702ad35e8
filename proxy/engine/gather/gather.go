// Package gather plans the commands that read keys of many slots, and write one key or none. Bitmaps have their own
// package. A command's cost follows what one Redis would touch, and one that only reads never writes to a node.
package gather

import (
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/txn"
)

// Planners gives the package's plans, by command.
func Planners() map[string]txn.Planner {
	return map[string]txn.Planner{
		"sunion":      form{op: union}.plan,
		"sinter":      form{op: intersection}.plan,
		"sdiff":       form{op: difference}.plan,
		"sintercard":  form{op: intersection, counts: true}.plan,
		"sinterstore": form{op: intersection, stores: true}.plan,
		"sdiffstore":  form{op: difference, stores: true}.plan,
		"zunion":      form{op: union, sorted: true}.plan,
		"zinter":      form{op: intersection, sorted: true}.plan,
		"zdiff":       form{op: difference, sorted: true}.plan,
		"zintercard":  form{op: intersection, sorted: true, counts: true}.plan,
		"zinterstore": form{op: intersection, sorted: true, stores: true}.plan,
		"zdiffstore":  form{op: difference, sorted: true, stores: true}.plan,

		"pfcount": planPfcount, "lcs": planLcs,

		// These have a result as large as any source.
		"sunionstore": planUnionStore, "zunionstore": planUnionStore, "pfmerge": planPfmerge, "copy": planCopy,

		"zrangestore": besideSource(storeRange), "sort": planSort, "sort_ro": planSort, "geosearchstore": besideSource(storeSearch),
		"georadius": besideSource(storeRadius), "georadiusbymember": besideSource(storeRadius),
	}
}

// compute calls f, which takes about so many nanoseconds, and keeps it off the event loop if that is long.
func compute(a *txn.Attempt, nanoseconds int, f func() error) error {
	const longest = 200_000
	return a.WorkIf(nanoseconds > longest, f)
}

// reading is the plan of a command that only reads. An error reply that answer returns is the command's own failure.
func reading(keys [][]byte, answer func(*txn.Attempt) ([]byte, error)) txn.Plan {
	return txn.Plan{Reads: keys, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
		reply, err := answer(a)
		return txn.OwnFailure(txn.Answer(reply), err)
	}}
}

// readEach sends one command for each key, side by side. Error replies are among the replies.
func readEach(a *txn.Attempt, name string, keys [][]byte) ([]resp.Value, error) {
	commands, word := make([]resp.Args, len(keys)), []byte(name)
	for i, key := range keys {
		commands[i] = resp.Args{word, key}
	}
	return a.Read(commands...)
}
