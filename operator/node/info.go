package node

import (
	"strconv"
	"strings"
)

// Fields holds the named values of INFO and replies like it.
type Fields map[string]string

func parseFields(text, between, within string) Fields {
	f := Fields{}
	for pair := range strings.SplitSeq(text, between) {
		if name, value, found := strings.Cut(pair, within); found {
			f[name] = value
		}
	}
	return f
}

// Number is 0 for a field that the server lacks.
func (f Fields) Number(name string) int64 {
	n, _ := strconv.ParseInt(f[name], 10, 64)
	return n
}

// databases returns the number of keys in each database that INFO lists.
func (f Fields) databases() map[int]int64 {
	keys := map[int]int64{}
	for digits, counts := range f.Group("db") {
		if database, err := strconv.Atoi(digits); err == nil {
			keys[database] = counts.Number("keys")
		}
	}
	return keys
}

// ParseInfo reads the reply to INFO or CLUSTER INFO.
func ParseInfo(text string) Fields { return parseFields(text, "\r\n", ":") }

// Group returns the fields whose names have the prefix and whose values are lists, as in "db0:keys=1,expires=0".
// They are keyed by the rest of the name.
func (f Fields) Group(prefix string) map[string]Fields {
	group := map[string]Fields{}
	for name, value := range f {
		if rest, found := strings.CutPrefix(name, prefix); found && strings.Contains(value, "=") {
			group[rest] = parseFields(value, ",", "=")
		}
	}
	return group
}
