// Package planner decides how a command runs on a cluster. It does no I/O.
package planner

import (
	"bytes"
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
)

// Command is what the proxy knows about one command or subcommand. It never
// changes once its table is made.
type Command struct {
	// Name is in lower case. A subcommand's is like "client|list".
	Name string
	// Arity counts the name too. A negative one is a minimum, as in COMMAND.
	Arity int
	// Write marks a command that may write or publish, scripts included. It is
	// never resent when its outcome is unknown.
	Write bool
	// ReadOnly marks a keyed read, which tracking covers and, unless it is
	// PrimaryOnly, a replica may serve.
	ReadOnly bool
	// DenyOOM marks a write that a node refuses at maxmemory.
	DenyOOM bool

	Script, Blocking, NoAuth, NoMulti, NoScript bool
	// KeySpecs say where its keys are, unless its syntax needs a closer look. Nobody may change them.
	KeySpecs []KeySpec
	// Admin marks a command that MONITOR does not show.
	Admin bool
	// Index is its place in its table's Commands.
	Index int

	Traits
	// Unlisted marks a command that the proxy knows only from COMMAND, and
	// cannot serve in full: it has no key to route by, or may have several.
	Unlisted bool

	// Unchecked marks a command that a node runs whoever owns its keys, as Valkey
	// 9.1 does MSETEX, or whoever owns all but the first. It must not be sent on
	// its own, not even to be judged.
	Unchecked bool

	// Storing, if not nil, is the form of a read-only command that Lookup gives if the arguments store something.
	Storing *Command

	refusal     string
	arityError  string
	word        string // the last word of Name
	subcommands index

	onlyKey int // the position of the key, if there is always exactly one
	// lacksBitops is set on BITOP when the engine has only AND, OR, XOR and NOT.
	lacksBitops bool
}

// Table holds a server's commands, and the proxy's own. Any goroutine may use it.
type Table struct {
	top      index
	commands []*Command
}

// NewTable makes a table from the reply to COMMAND. It adds the BITSPAN.* commands.
func NewTable(commandReply resp.Value) (*Table, error) {
	entries := commandReply.Elems()
	if len(entries) == 0 {
		return nil, fmt.Errorf("the reply to COMMAND lists no commands")
	}
	t := &Table{}
	top, err := t.addAll(entries)
	if err != nil {
		return nil, err
	}
	added := ownCommands()
	t.commands = append(t.commands, added...)
	t.top = newIndex(append(top, added...))
	slices.SortFunc(t.commands, func(a, b *Command) int { return cmp.Compare(a.Name, b.Name) })
	for i, c := range t.commands {
		c.Index = i
		c.classify()
	}
	t.adaptToEngine()
	return t, nil
}

// Commands returns every command and subcommand, sorted by name. The caller
// must not modify the slice.
func (t *Table) Commands() []*Command { return t.commands }

// Command returns the command with this exact Name, or nil.
func (t *Table) Command(name string) *Command {
	i, found := slices.BinarySearchFunc(t.commands, name, func(c *Command, name string) int {
		return cmp.Compare(c.Name, name)
	})
	if !found {
		return nil
	}
	return t.commands[i]
}

// Lookup finds the command or subcommand that args, which must not be empty,
// names in any case. The refusal is Redis's error for an unknown command or a
// wrong number of arguments. cmd is nil only when the command is unknown.
func (t *Table) Lookup(args resp.Args) (cmd *Command, refusal string) {
	cmd = t.top.find(args[0])
	if cmd == nil {
		return nil, unknownCommand(args)
	}
	if cmd.subcommands != nil && len(args) > 1 {
		parent := cmd
		cmd = parent.subcommands.find(args[1])
		if cmd == nil {
			return nil, fmt.Sprintf("ERR unknown subcommand '%s'. Try %s HELP.",
				excerpt(args[1], excerptLimit), strings.ToUpper(parent.Name))
		}
	}
	if len(args) != cmd.Arity && (cmd.Arity > 0 || len(args) < -cmd.Arity) {
		return cmd, cmd.arityError
	}
	if cmd.Storing != nil {
		return cmd.queryForm(args)
	}
	return cmd, ""
}

// excerptLimit is how many bytes of a client's text Redis repeats in an error.
const excerptLimit = 128

func unknownCommand(args resp.Args) string {
	text := "ERR unknown command '" + excerpt(args[0], excerptLimit) + "'"
	if len(args) == 1 {
		return text
	}
	quoted := ""
	for _, arg := range args[1:] {
		if len(quoted) >= excerptLimit {
			break
		}
		quoted += "'" + excerpt(arg, excerptLimit-len(quoted)) + "' "
	}
	return text + ", with args beginning with: " + quoted
}

var lineBreaks = strings.NewReplacer("\r", " ", "\n", " ")

// excerpt makes a client's text fit an error line, in the way that Redis does.
func excerpt(text []byte, limit int) string {
	text, _, _ = bytes.Cut(text[:min(len(text), limit)], []byte{0})
	return lineBreaks.Replace(string(text))
}

// index is a hash table with open addressing that ignores case. A Go map would
// need the name copied and folded first.
type index []*Command

func newIndex(commands []*Command) index {
	x := make(index, 4<<bits.Len(uint(len(commands))))
	for _, c := range commands {
		c.word = c.Name[strings.IndexByte(c.Name, '|')+1:]
		i := x.home([]byte(c.word))
		for x[i] != nil {
			i = (i + 1) & (len(x) - 1)
		}
		x[i] = c
	}
	return x
}

func (x index) home(word []byte) int {
	hash := uint32(len(word))
	for _, b := range word {
		hash = hash*33 + uint32(b|0x20)
	}
	return int(hash*0x9E3779B1>>12) & (len(x) - 1)
}

func (x index) find(word []byte) *Command {
	for i := x.home(word); ; i = (i + 1) & (len(x) - 1) {
		if c := x[i]; c == nil || resp.Is(word, c.word) {
			return c
		}
	}
}
