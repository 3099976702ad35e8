package slotmap

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The fields of a line of CLUSTER NODES or nodes.conf.
const (
	FieldID = iota
	FieldAddress
	FieldFlags
	FieldPrimary
	_ // ping sent
	_ // pong received
	FieldEpoch
	_ // link state
	FieldSlots
)

// NodeLine is what CLUSTER NODES or nodes.conf says of one node.
type NodeLine struct {
	ID string
	// IP and Hostname may be empty. The port is the one for the asking connection's use of TLS.
	IP, Port, Hostname string
	Flags              []string
	// PrimaryID is empty for a primary.
	PrimaryID string
	Epoch     int64
	Ranges    []Range
	// Migrating and Importing give the other node's ID, by slot. Only a node's own line has them.
	Migrating, Importing map[int]string
}

// Has reports whether the node has a flag, such as "myself" or "fail?".
func (l NodeLine) Has(flag string) bool { return slices.Contains(l.Flags, flag) }

// Owns reports whether the slot is among the node's.
func (l NodeLine) Owns(slot int) bool {
	return slices.ContainsFunc(l.Ranges, func(r Range) bool { return r.First <= slot && slot <= r.Last })
}

// SameState reports whether both have the same node, role, epoch, slots and open migrations.
func (l NodeLine) SameState(other NodeLine) bool {
	return l.ID == other.ID && l.PrimaryID == other.PrimaryID && l.Epoch == other.Epoch && slices.Equal(l.Ranges, other.Ranges) &&
		maps.Equal(l.Migrating, other.Migrating) && maps.Equal(l.Importing, other.Importing)
}

// ParseNodes reads CLUSTER NODES or nodes.conf.
func ParseNodes(text string) (lines []NodeLine, err error) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "vars ") {
			continue
		}
		parsed, err := parseNodeLine(strings.Fields(line))
		if err != nil {
			return nil, fmt.Errorf("read the line %.300q of the node table: %w", line, err)
		}
		lines = append(lines, parsed)
	}
	return lines, nil
}

// ErrNoSelf is the error for a node table without the line of the node that gave it.
var ErrNoSelf = errors.New("CLUSTER NODES does not list the node itself")

// ParseSelf reads just what a node says of itself, which is all that it knows at first hand.
func ParseSelf(text string) (NodeLine, error) {
	before, _, found := strings.Cut(text, " myself")
	if !found {
		return NodeLine{}, ErrNoSelf
	}
	line, _, _ := strings.Cut(text[strings.LastIndexByte(before, '\n')+1:], "\n")
	lines, err := ParseNodes(line)
	if len(lines) == 0 {
		return NodeLine{}, cmp.Or(err, ErrNoSelf)
	}
	return lines[0], nil
}

// CutIP cuts "ip:port@bus,more" after the IP, which has no brackets even if it is IPv6.
func CutIP(address string) (ip, rest string) {
	hostPort, _, _ := strings.Cut(address, "@")
	end := max(0, strings.LastIndexByte(hostPort, ':'))
	return address[:end], address[end:]
}

func parseNodeLine(fields []string) (l NodeLine, err error) {
	if len(fields) < FieldSlots {
		return l, fmt.Errorf("it has only %d fields", len(fields))
	}
	l = NodeLine{ID: fields[FieldID], Flags: strings.Split(fields[FieldFlags], ","), PrimaryID: strings.TrimPrefix(fields[FieldPrimary], "-")}
	ip, rest := CutIP(fields[FieldAddress])
	ports, names, _ := strings.Cut(strings.TrimPrefix(rest, ":"), ",")
	l.IP = ip
	l.Port, _, _ = strings.Cut(ports, "@")
	l.Hostname, _, _ = strings.Cut(names, ",")
	if l.Epoch, err = strconv.ParseInt(fields[FieldEpoch], 10, 64); err != nil {
		return l, err
	}
	for _, field := range fields[FieldSlots:] {
		if !l.addSlots(field) {
			return l, fmt.Errorf("%q is not a range of slots", field)
		}
	}
	return l, nil
}

// addSlots reads 7, 7-9, [7->-target] or [7-<-source].
func (l *NodeLine) addSlots(field string) bool {
	from, to, isRange := strings.Cut(strings.Trim(field, "[]"), "-")
	first, err := strconv.Atoi(from)
	if err != nil || first >= Slots {
		return false
	}
	last := first
	switch {
	case strings.HasPrefix(to, ">-"):
		l.Migrating = with(l.Migrating, first, to[2:])
	case strings.HasPrefix(to, "<-"):
		l.Importing = with(l.Importing, first, to[2:])
	case isRange:
		last, err = strconv.Atoi(to)
		fallthrough
	default:
		l.Ranges = append(l.Ranges, Range{first, last})
	}
	return err == nil && first <= last && last < Slots
}

func with(open map[int]string, slot int, id string) map[int]string {
	if open == nil {
		open = map[int]string{}
	}
	open[slot] = id
	return open
}
