package reading

import (
	"slices"

	"github.com/bitspan/bitspan/planner"
)

// Commands gives the server's latest table.
type Commands func() *planner.Table

// probes stand in for unknown arguments: the counts and the keywords that can move a command's keys.
var probes = [][]byte{[]byte("0"), []byte("1"), []byte("store"), []byte("streams")}

// keys looks at a command with a known name, in which a nil argument may be anything. With OwnKeys, no other positions
// can be keys. A command that always fails has OwnKeys and no keys.
func (c Commands) keys(args [][]byte) (positions []int, scope Scope) {
	t := c()
	if parent, _ := t.Lookup(args[:1]); parent == nil {
		return nil, OwnKeys
	} else if parent.IsContainer() && len(args) > 1 && args[1] == nil {
		return nil, Keyspace
	}
	cmd, refusal := t.Lookup(args)
	switch {
	case refusal != "" || cmd.Script: // no script may run another
		return nil, OwnKeys
	case needsEveryShard(cmd, args):
		return nil, Keyspace
	case cmd.Unlisted:
		return nil, NamedKeys
	}
	filled := slices.Clone(args)
	var keys []planner.Key
	for n, probe := range probes {
		for i, arg := range args {
			if arg == nil {
				filled[i] = probe
			}
		}
		if n == 0 {
			keys = cmd.Keys(filled)
		} else if !slices.Equal(keys, cmd.Keys(filled)) {
			return nil, NamedKeys
		}
	}
	for _, key := range keys {
		positions = append(positions, key.Position)
	}
	return positions, OwnKeys
}

func needsEveryShard(cmd *planner.Command, args [][]byte) bool {
	switch cmd.Name {
	case "ping", "echo", "publish", "spublish":
		return false
	case "sort", "sort_ro":
		return planner.SortsByPattern(args)
	}
	switch cmd.Class {
	case planner.ClassKeyspace, planner.ClassRefused, planner.ClassConnection, planner.ClassPubSub:
		return true
	default:
		return false
	}
}
