package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
)

// The fields of one entry in the reply to COMMAND.
const (
	fieldName        = 0
	fieldArity       = 1
	fieldFlags       = 2
	fieldKeySpecs    = 8
	fieldSubcommands = 9
)

// addAll reads entries of the reply to COMMAND, with their subcommands.
func (t *Table) addAll(entries []resp.Value) ([]*Command, error) {
	commands := make([]*Command, 0, len(entries))
	for _, entry := range entries {
		fields := entry.Elems()
		if len(fields) <= fieldSubcommands {
			return nil, fmt.Errorf("the reply to COMMAND has an entry of %d fields, without key specs: bitspan needs Redis 7.0 or later, or Valkey", len(fields))
		}
		c, err := readCommand(fields)
		if err != nil {
			return nil, err
		}
		subcommands, err := t.addAll(fields[fieldSubcommands].Elems())
		if err != nil {
			return nil, err
		}
		if len(subcommands) > 0 {
			c.subcommands = newIndex(subcommands)
		}
		commands = append(commands, c)
	}
	t.commands = append(t.commands, commands...)
	return commands, nil
}

func readCommand(fields []resp.Value) (*Command, error) {
	flags := fields[fieldFlags].Elems()
	c := &Command{
		Name:     strings.ToLower(fields[fieldName].Text()),
		Arity:    int(fields[fieldArity].Int()),
		Write:    has(flags, "write"),
		ReadOnly: has(flags, "readonly"),
		DenyOOM:  has(flags, "denyoom"),
		Blocking: has(flags, "blocking"),
		NoAuth:   has(flags, "no_auth"),
		NoMulti:  has(flags, "no_multi"),
		Admin:    has(flags, "admin"),
		NoScript: has(flags, "noscript"),
	}
	if c.Name == "" || c.Arity == 0 {
		return nil, fmt.Errorf("the reply to COMMAND has an entry without a name or an arity: %q", fields[:fieldFlags])
	}
	for _, entry := range fields[fieldKeySpecs].Elems() {
		if spec, known := readKeySpec(entry); known {
			c.KeySpecs = append(c.KeySpecs, spec)
		}
	}
	return c, nil
}

func readKeySpec(entry resp.Value) (spec KeySpec, known bool) {
	flags, begin, find := entry.Field("flags").Elems(), entry.Field("begin_search"), entry.Field("find_keys")
	number := func(search resp.Value, name string) int { return int(search.Field("spec").Field(name).Int()) }
	spec.Written, spec.step = has(flags, "RW") || has(flags, "OW") || has(flags, "RM"), max(1, number(find, "keystep"))
	switch begin.Field("type").Text() {
	case "index":
		spec.Start = number(begin, "index")
	case "keyword":
		spec.Keyword, spec.Start = strings.ToLower(begin.Field("spec").Field("keyword").Text()), number(begin, "startfrom")
	default:
		return spec, false
	}
	switch find.Field("type").Text() {
	case "range":
		spec.Last, spec.limit = number(find, "lastkey"), number(find, "limit")
	case "keynum":
		spec.Counted, spec.countAt, spec.firstAt = true, number(find, "keynumidx"), number(find, "firstkey")
	default:
		return spec, false
	}
	return spec, true
}

func has(flags []resp.Value, name string) bool {
	return slices.ContainsFunc(flags, func(flag resp.Value) bool { return string(flag.Bytes()) == name })
}
