package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/slotmap"
)

// Kind is the way that one call of a command takes through the proxy.
type Kind uint8

const (
	// Forward is safe on a shared link as it is: it does not block, leaves the
	// connection's state alone, and has one reply.
	Forward Kind = iota
	// Scatter reads independent keys in several slots. SplitBySlot gives its parts.
	Scatter
	// Planned needs more than forwarding, and goes to its handler or its plan.
	Planned
	// Local is about the client's own connection.
	Local
	// Refused gets Route.Refusal as its reply.
	Refused
)

func (k Kind) String() string {
	return [...]string{"Forward", "Scatter", "Planned", "Local", "Refused"}[k]
}

// NoSlot is the slot of a command whose keys have none in common.
const NoSlot = -1

// PublishSlot is the slot whose primary takes every PUBLISH, and has all the subscribers of channels and patterns. A
// node counts only its own receivers.
const PublishSlot = 0

// Route says where one call of a command goes.
type Route struct {
	Kind Kind
	// Slot is the slot of all the keys. It is NoSlot if they are in several, or
	// if there are none; any primary may then serve a Forward.
	Slot int
	// Keys point into the arguments. A sharded channel counts as a key.
	Keys [][]byte
	// Refusal is an error line without its leading '-'.
	Refusal string
}

// CrossSlot reports whether the keys are in more than one slot.
func (r Route) CrossSlot() bool { return r.Slot == NoSlot && len(r.Keys) > 0 }

// Route routes a command that Lookup has accepted. It appends to keys[:0], and
// allocates only to grow that, or to word a refusal.
func (c *Command) Route(args, keys [][]byte) Route {
	if c.onlyKey > 0 {
		key := args[c.onlyKey]
		return Route{Kind: c.kind, Slot: slotmap.Slot(key), Keys: append(keys[:0], key)}
	}
	route := Route{Kind: c.kind, Slot: NoSlot, Keys: keys[:0], Refusal: c.refusal}
	if len(c.KeySpecs) == 0 {
		return route
	}
	if refusal := c.blockRefusal(args); refusal != "" {
		route.Kind, route.Refusal = Refused, refusal
		return route
	}
	var room [4]span
	for _, s := range c.spans(args, room[:0]) {
		route.Keys = slices.Grow(route.Keys, max(s.last-s.first, 0)/s.step+1)
		for i := s.first; i <= s.last; i += s.step {
			route.Keys = append(route.Keys, args[i])
		}
	}
	if len(route.Keys) == 0 && len(args) > 1 && c.Unchecked && !c.KeySpecs[0].Counted {
		route.Keys = append(route.Keys, args[1]) // a node routes a module's malformed command by its first key too
	}
	if route.Kind == Forward && c.needsPlan(args) {
		route.Kind = Planned
	}
	if len(route.Keys) == 0 {
		return route
	}
	slot := slotmap.Slot(route.Keys[0])
	for _, key := range route.Keys[1:] {
		if slotmap.Slot(key) != slot {
			return c.acrossSlots(route, key)
		}
	}
	route.Slot = slot
	return route
}

func (c *Command) needsPlan(args resp.Args) bool {
	if c.syntax == syntaxStreams {
		_, blocks := streamOptions(args)
		return blocks
	}
	if c.syntax == syntaxSort {
		return SortsByPattern(args)
	}
	return c.lacksBitops && (resp.Is(args[1], "diff") || resp.Is(args[1], "diff1") || resp.Is(args[1], "andor") || resp.Is(args[1], "one"))
}

// acrossSlots finishes the route of a command whose key stray is not in the
// slot of its first.
func (c *Command) acrossSlots(route Route, stray []byte) Route {
	switch {
	case route.Kind == Local:
	case c.Class == ClassOneSlot:
		route.Kind = Refused
		route.Refusal = fmt.Sprintf("CROSSSLOT %s needs all its keys in one slot, but %s and %s are in two; give them one {tag}",
			c.Title(), quoted(route.Keys[0]), quoted(stray))
	case c.Class == ClassIndependent && !c.Write:
		route.Kind = Scatter
	default:
		route.Kind = Planned
	}
	return route
}

// Title is the command's name as people write it, such as "CLIENT LIST".
func (c *Command) Title() string { return strings.ToUpper(strings.ReplaceAll(c.Name, "|", " ")) }

func quoted(key []byte) string { return "'" + excerpt(key, excerptLimit) + "'" }

// blockRefusal is not empty for a module's command that would block a link that other clients share.
func (c *Command) blockRefusal(args resp.Args) string {
	if c.syntax != syntaxMayBlock || !slices.ContainsFunc(args[min(2, len(args)):], func(arg []byte) bool { return resp.Is(arg, "block") }) {
		return ""
	}
	return "ERR bitspan does not run " + c.Title() + " with BLOCK: it would hold up other clients; poll without BLOCK"
}
