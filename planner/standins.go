package planner

import (
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
)

// shortArg is the size beyond which an argument that is no key cannot matter to the ACL.
const shortArg = 256

// AppendStandIns appends the commands that the ACL must allow for this one to run. For one of the proxy's own, each key
// needs the command that reveals the same. Long values are left out, so that they are not sent twice.
func (c *Command) AppendStandIns(commands []resp.Args, args resp.Args, keys [][]byte) []resp.Args {
	switch {
	case c.IsOwn():
		return c.appendOwnStandIns(commands, args)
	case c.Class == ClassPubSub || !slices.ContainsFunc(args, func(arg []byte) bool { return len(arg) > shortArg }):
		return append(commands, args)
	}
	short := make(resp.Args, len(args))
	for i, arg := range args {
		if len(arg) <= shortArg {
			short[i] = arg
		}
	}
	for _, key := range c.Keys(args) {
		short[key.Position] = args[key.Position]
	}
	return append(commands, short)
}

// standIns reads commands such as "GETBIT key 0", with commas between them.
func standIns(text string) (all []resp.Args) {
	for line := range strings.SplitSeq(text, ",") {
		all = append(all, resp.Command(strings.Fields(line)))
	}
	return all
}

// withKey puts a key in each place where a stand-in has the word "key".
func withKey(standIn resp.Args, key []byte) resp.Args {
	args := slices.Clone(standIn)
	for i, arg := range args {
		if string(arg) == "key" {
			args[i] = key
		}
	}
	return args
}

// appendOwnStandIns appends a stand-in for each key. If there are two kinds, the first is for the keys that are written.
func (c *Command) appendOwnStandIns(commands []resp.Args, args resp.Args) []resp.Args {
	if len(c.KeySpecs) == 0 && c.standIns != nil {
		return append(commands, c.standIns[0])
	}
	var room [4]span
	for _, s := range c.spans(args, room[:0]) {
		model := c.standIns[len(c.standIns)-1]
		if s.written {
			model = c.standIns[0]
		}
		for _, key := range args[s.first : s.last+1] {
			commands = append(commands, withKey(model, key))
		}
	}
	return commands
}
