package planner

import (
	"fmt"
	"slices"
	"strings"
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
func (t *Table) addAll(entries []any) ([]*Command, error) {
	commands := make([]*Command, 0, len(entries))
	for _, entry := range entries {
		fields := list(entry)
		if len(fields) <= fieldSubcommands {
			return nil, fmt.Errorf("the reply to COMMAND has an entry of %d fields, without key specs: bitspan needs Redis 7.0 or later, or Valkey", len(fields))
		}
		c, err := readCommand(fields)
		if err != nil {
			return nil, err
		}
		subcommands, err := t.addAll(list(fields[fieldSubcommands]))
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

func readCommand(fields []any) (*Command, error) {
	name, _ := fields[fieldName].(string)
	flags := fields[fieldFlags]
	c := &Command{
		Name:     strings.ToLower(name),
		Arity:    integer(fields[fieldArity]),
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
		return nil, fmt.Errorf("the reply to COMMAND has an entry without a name or an arity: %v", fields[:fieldFlags])
	}
	for _, entry := range list(fields[fieldKeySpecs]) {
		if spec, known := readKeySpec(entry); known {
			c.keySpecs = append(c.keySpecs, spec)
		}
	}
	return c, nil
}

func readKeySpec(entry any) (spec keySpec, known bool) {
	flags := field(entry, "flags")
	spec.written = has(flags, "RW") || has(flags, "OW") || has(flags, "RM")

	begin := field(entry, "begin_search")
	switch detail := field(begin, "spec"); field(begin, "type") {
	case "index":
		spec.start = integer(field(detail, "index"))
	case "keyword":
		keyword, _ := field(detail, "keyword").(string)
		spec.keyword, spec.start = strings.ToLower(keyword), integer(field(detail, "startfrom"))
	default:
		return spec, false
	}

	find := field(entry, "find_keys")
	detail := field(find, "spec")
	spec.step = max(1, integer(field(detail, "keystep")))
	switch field(find, "type") {
	case "range":
		spec.last, spec.limit = integer(field(detail, "lastkey")), integer(field(detail, "limit"))
	case "keynum":
		spec.counted = true
		spec.countAt, spec.firstAt = integer(field(detail, "keynumidx")), integer(field(detail, "firstkey"))
	default:
		return spec, false
	}
	return spec, true
}

func list(value any) []any {
	items, _ := value.([]any)
	return items
}

func integer(value any) int {
	n, _ := value.(int64)
	return int(n)
}

func has(flags any, flag string) bool { return slices.Contains(list(flags), any(flag)) }

// field reads a map that RESP2 has flattened into a list.
func field(pairs any, name string) any {
	for items := list(pairs); len(items) >= 2; items = items[2:] {
		if items[0] == any(name) {
			return items[1]
		}
	}
	return nil
}
